"""A component as the templates see it, and as its cell's promise names it."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePosixPath

from kernelkiln.components.kernels import files_unused_by, prunable_files
from kernelkiln.lock import needs
from kernelkiln.lock.kernels import kernels_of
from kernelkiln.matrix import Cell, Component
from kernelkiln.matrix.patches import Patch
from kernelkiln.records.lock import Lock, Source
from kernelkiln.records.promise import PromisedComponent


@dataclass(frozen=True)
class PatchView:
    name: str
    # In the build's context. Named by its content, so that it is a cache key of nothing else.
    path: str


@dataclass(frozen=True)
class ComponentView:
    name: str
    distribution: str
    title: str
    version: str
    path: str | None
    prebuilt: bool
    has_published_wheel: bool
    # None when it is not compiled.
    source: Source | None
    origin_arg: str
    reuse_arg: str
    env: dict[str, str]
    unused_submodules: tuple[str, ...]
    early_patches: list[PatchView]
    late_patches: list[PatchView]
    patched_package: str | None
    # CMake targets that are not compiled, and files that are not installed, since none of the cell's GPUs runs them.
    left_out: list[str]
    dropped: list[str]
    # A script and its arguments.
    after_wheel: list[str]
    host_only: bool = False
    # The externals that stand in for its submodules, by the path of each.
    submodules: dict[str, str] = field(default_factory=dict)
    # For compile_wheel.py: each is an option and its values.
    compile_options: list[list[str]] = field(default_factory=list)
    apt_packages: list[str] = field(default_factory=list)
    # That the toolchain must be able to compile.
    headers: list[str] = field(default_factory=list)
    published_files: tuple[str, ...] = ()
    subdirectory: str | None = None
    # Globs of the libraries to prune.
    pruned: list[str] = field(default_factory=list)
    # The packages that are installed beside it when it is prebuilt, and globs of their files to drop and to prune.
    kernels: list[str] = field(default_factory=list)
    kernels_dropped: list[str] = field(default_factory=list)
    kernels_pruned: list[str] = field(default_factory=list)

    @property
    def why_not_compiled(self) -> str:
        return (
            f"the matrix declares {self.name} prebuilt" if self.prebuilt else "there is no current lock: run kiln lock"
        )


def origin_arg(component: Component) -> str:
    """The build argument that chooses between a component's source and its published wheel."""
    return "ORIGIN_" + component.name.upper().replace("-", "_")


def reuse_arg(component: Component) -> str:
    """The build argument that chooses between compiling, and the wheel of an earlier compile."""
    return "WHEEL_" + component.name.upper().replace("-", "_")


def patch_view(patch: Patch) -> PatchView:
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", PurePosixPath(patch.file).stem)[:60]
    name = f"{stem}.{patch.sha256[:8]}.patch"
    return PatchView(name, f"images/patches/{name}")


def component_view(component: Component, cell: Cell, lock: Lock | None) -> ComponentView:
    recipe, prunes = component.recipe, "prune" in cell.release.options
    cell = replace(cell, target=cell.target_of(component))
    kernels = [package.name for package in kernels_of(component, lock, cell.target.devices)]
    unused = [m for m in recipe.modules if m.elsewhere != "keep" and not m.serves(cell.target.devices)]
    chosen = recipe.ahead_of_time if component.ahead_of_time is None else ("--must-match", *component.ahead_of_time)
    left_out = [module.name.rpartition(".")[2] for module in unused if module.elsewhere == "leave-out"]
    needed = cell.release.modules_of(component, cell.target.devices)
    return ComponentView(
        name=component.name,
        distribution=component.distribution,
        title=recipe.title,
        version=component.version,
        path=component.path,
        prebuilt=component.prebuilt,
        has_published_wheel=component.may_be_prebuilt,
        source=lock.sources.get(component.name) if lock and component.can_compile else None,
        origin_arg=origin_arg(component),
        reuse_arg=reuse_arg(component),
        env=_variables(component, cell),
        unused_submodules=recipe.unused_submodules,
        early_patches=list(map(patch_view, component.early_patches)),
        late_patches=list(map(patch_view, component.late_patches)),
        patched_package=max((str(patch.package) for patch in component.late_patches), key=len, default=None),
        left_out=left_out,
        dropped=[module.name.replace(".", "/") + ".*so" for module in unused],
        after_wheel=[recipe.after_wheel, *chosen] if recipe.after_wheel else [],
        host_only=recipe.host_only,
        submodules={} if component.is_fork else {path: PurePosixPath(path).name for path in recipe.submodules},
        compile_options=_compile_options(component, cell, left_out),
        apt_packages=sorted(
            {name for each in needed for name in each.apt_packages}.union(
                component.build_apt_packages, component.apt_packages
            )
        ),
        headers=sorted({header for module in needed for header in module.headers}),
        published_files=component.published_files,
        subdirectory=component.subdirectory,
        pruned=prunable_files([component.distribution]) if prunes else [],
        kernels=kernels,
        kernels_dropped=[glob for name in kernels for glob in files_unused_by(cell.target.devices).get(name, ())],
        kernels_pruned=prunable_files(kernels) if prunes else [],
    )


def _compile_options(component: Component, cell: Cell, left_out: list[str]) -> list[list[str]]:
    recipe, devices = component.recipe, cell.target.devices
    entries = [asdict(entry) for entry in recipe.never_run if entry.applies(devices)]
    needed = ("what", "units", "defined", "undefine", "proof")
    options = {
        "--gpus": list(map(str, devices)),
        "--gib-per-job": [str(recipe.gib_per_job_for(devices))],
        "--leave-out": left_out,
        "--never-run": [json.dumps({key: entry[key] for key in needed if entry[key]}) for entry in entries],
    }
    switches = [] if component.thin_headers else [["--full-headers"]]
    return [*switches, *([option, *values] for option, values in options.items() if values)]


def _variables(component: Component, cell: Cell) -> dict[str, str]:
    """The arch list in each tool's spelling, then the recipe's settings, then the matrix's."""
    recipe, platform, stack, devices = (
        component.recipe,
        cell.release.platform,
        cell.release.stack,
        cell.target.compiled_for,
    )
    facts = {"version": component.version, **platform.build.recipe_facts(stack, devices)}
    return {
        **platform.build.variables(stack, recipe, devices),
        # A checkout comes without its history.
        **({"SETUPTOOLS_SCM_PRETEND_VERSION": component.version} if component.is_fork else {}),
        **{name: value.format_map(facts) for name, value in recipe.env.items()},
        **dict(sorted(component.env.items())),
    }


def promised(component: Component, cell: Cell, lock: Lock | None) -> PromisedComponent:
    target = cell.target_of(component)
    needed = cell.release.modules_of(component, target.devices)
    source = lock.sources.get(component.name) if lock else None
    published = lock.environments[needs.RUNTIME].package(component.distribution) if lock else None
    return PromisedComponent(
        name=component.name,
        version=component.version,
        modules=list(component.modules) or [module.name for module in needed if module.has_kernels],
        path=component.path,
        sdist_sha256=source.sdist_sha256 if source else None,
        wheel_sha256=list(published.sha256) if published and component.is_as_published else [],
        distribution=component.distribution if component.distribution != component.name else None,
        git=component.git,
        patches={patch.file: patch.sha256 for patch in component.patches},
        host_modules=[module.name for module in needed if not module.has_kernels and not component.modules],
        jit=component.jit or component.recipe.jit,
        host_only=component.recipe.host_only,
        published_files=list(component.published_files),
        arches=[] if target.hardware == cell.target.hardware else list(map(str, target.hardware)),
        subdirectory=component.subdirectory,
    )
