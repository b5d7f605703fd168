"""A matrix once it has been read and found possible."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from kernelkiln.components import Module, Recipe, component_name, recipe_for
from kernelkiln.errors import InputError, Problem, choose_from
from kernelkiln.hardware import Accelerator
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.soc import Soc
from kernelkiln.layouts import DEFAULT_LAYOUT, Layout
from kernelkiln.matrix.machines import BuildMachine, Runner
from kernelkiln.matrix.patches import Patch
from kernelkiln.matrix.schema import VulnerabilitiesSection
from kernelkiln.platforms import DEFAULT_PLATFORM, Platform, platform_named_in
from kernelkiln.platforms.parts import Stack
from kernelkiln.records.findings import Waiver
from kernelkiln.tables import version_in


@dataclass(frozen=True)
class Target:
    name: str
    arches: tuple[Accelerator, ...]
    cpu: str
    soc: str | None = None

    @property
    def devices(self) -> tuple[Arch, ...]:
        """Its NVIDIA GPUs, by which recipes choose their modules."""
        return tuple(dict.fromkeys(arch.device for arch in self.arches if isinstance(arch, Arch)))

    @property
    def compiled_for(self) -> tuple[Accelerator, ...]:
        return (Soc.parse(self.soc),) if self.soc else self.arches

    @property
    def hardware(self) -> tuple[Accelerator, ...]:
        """Its GPUs, or its family of NPUs."""
        return tuple(dict.fromkeys(each.device for each in self.compiled_for))


@dataclass(frozen=True)
class Component:
    name: str
    version: str
    prebuilt: bool = False
    path: str | None = None
    build_requires: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    modules: tuple[str, ...] = ()
    git: str | None = None
    commit: str | None = None
    ref: str | None = None
    patches: tuple[Patch, ...] = ()
    jit: bool = False
    ahead_of_time: tuple[str, ...] | None = None
    gib_per_job: int | None = None
    platform: str = DEFAULT_PLATFORM.name
    thin_headers: bool = True
    build_apt_packages: tuple[str, ...] = ()
    apt_packages: tuple[str, ...] = ()
    # With none, it is for every device.
    arches: tuple[Accelerator, ...] = ()
    subdirectory: str | None = None

    @property
    def recipe(self) -> Recipe:
        return recipe_for(self.name, self.version, self.platform)

    @property
    def can_compile(self) -> bool:
        return not self.prebuilt

    @property
    def distribution(self) -> str:
        """Its name on the index."""
        return self.recipe.distribution

    @property
    def is_fork(self) -> bool:
        """Whether its source is other than the published one."""
        return bool(self.path or self.git)

    @property
    def is_as_published(self) -> bool:
        """Whether the published wheel is a build of the same thing."""
        return not (self.is_fork or self.recipe.host_only)

    @property
    def may_be_prebuilt(self) -> bool:
        return self.is_as_published and not self.early_patches

    @property
    def published_files(self) -> tuple[str, ...]:
        """Globs of the host-only files that come from the published wheel, where that is of the same source."""
        folder = self.recipe.published_files_source
        is_changed = folder and any(file.startswith(folder) for patch in self.patches for file in patch.touches)
        return self.recipe.published_files if self.is_as_published and not is_changed else ()

    @property
    def early_patches(self) -> tuple[Patch, ...]:
        return tuple(patch for patch in self.patches if not patch.after_compile)

    @property
    def late_patches(self) -> tuple[Patch, ...]:
        return tuple(patch for patch in self.patches if patch.after_compile)


@dataclass(frozen=True)
class Release:
    name: str
    python: str
    cuda: str | None
    cann: str | None
    torch: str | None
    components: tuple[Component, ...]
    packages: tuple[str, ...]
    overrides: tuple[str, ...]
    indexes: tuple[str, ...]
    apt_packages: tuple[str, ...]
    build_base: str
    runtime_base: str
    as_of: date | None
    base_has_toolkit: bool = False
    prebuilt_packages: tuple[str, ...] = ()
    # Those of its cell's target, on which its bases and its packages depend.
    cpu: str = "x86_64"
    soc: str | None = None
    # The toolkit of any platform that has no field of its own above.
    other_toolkits: Mapping[str, str] = field(default_factory=dict, hash=False)
    layout: Layout = DEFAULT_LAYOUT
    # Those of its platform's `options` that it has turned on.
    options: frozenset[str] = frozenset()

    @property
    def toolkits(self) -> dict[str, str]:
        """The versions of its toolkits by platform. A release that passes its checks has one."""
        given = {"cuda": self.cuda, "cann": self.cann, **self.other_toolkits}
        return {name: version for name, version in given.items() if version}

    @property
    def platform(self) -> Platform:
        return platform_named_in(self.toolkits)

    @property
    def toolkit(self) -> str:
        return self.toolkits.get(self.platform.name, "")

    @property
    def stack(self) -> Stack:
        versions = {component.name: component.version for component in self.components}
        soc = Soc.parse(self.soc) if self.soc else None
        return Stack(self.toolkit, self.python, self.torch, self.cpu, versions, soc, self.options)

    def modules_of(self, component: Component, devices: Sequence[Arch]) -> list[Module]:
        """Those that its recipe demands on these GPUs."""
        return [
            module
            for module in component.recipe.modules
            if not self.cuda or module.is_needed(self.cuda, devices)
            if version_in(self.python or "3", module.python)
            and (component.published_files or not module.is_published_file)
        ]

    def component(self, name: str) -> Component | None:
        """By its own name, or by that of its distribution."""
        return next((component for component in self.components if component.name == component_name(name)), None)


@dataclass(frozen=True)
class Cell:
    """A release for a target: one Dockerfile, and one image."""

    release: Release
    target: Target
    waivers: tuple[Waiver, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.release.name}-{self.target.name}"

    @property
    def lock_name(self) -> str:
        """Cells of a release share a lock when they share a CPU and a base."""
        variant = self.release.platform.build.lock_variant(self.release.stack)
        return "-".join(filter(None, (self.release.name, self.target.cpu, variant)))

    @property
    def components(self) -> tuple[Component, ...]:
        """Those of its release that are for any of its devices."""
        return tuple(each for each in self.release.components if self.target_of(each).compiled_for)

    def target_of(self, component: Component) -> Target:
        """Its target, less the devices that the component is not for. A suffix that the component gives is kept."""
        if not component.arches:
            return self.target
        suffixed = {arch for arch in component.arches if arch != arch.device and arch.device in self.target.hardware}
        plain = {arch for arch in self.target.arches if arch.device in component.arches}
        return replace(self.target, arches=tuple(sorted(suffixed | plain)))

    @property
    def buildable(self) -> bool:
        return bool(self.release.toolkit)

    def tag(self, prebuilt: Iterable[str] = ()) -> str:
        names = sorted(set(prebuilt))
        return "-".join([self.name, "prebuilt", *names]) if names else self.name


@dataclass(frozen=True)
class Matrix:
    path: Path
    image: str
    labels: Mapping[str, str]
    cells: tuple[Cell, ...]
    warnings: tuple[Problem, ...]
    builders: tuple[BuildMachine, ...] = ()
    runners: tuple[Runner, ...] = ()
    vulnerabilities: VulnerabilitiesSection | None = None
    zstd: bool = False

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def images_folder(self) -> Path:
        return self.folder / "images"

    def cell(self, name: str) -> Cell:
        for cell in self.cells:
            if cell.name == name:
                return cell
        names = [cell.name for cell in self.cells]
        raise InputError(f"there is no cell {name!r}", choose_from(name, names), str(self.path))

    def builder_for(self, cell: Cell) -> BuildMachine | None:
        return next((builder for builder in self.builders if builder.cpu == cell.target.cpu), None)

    def runner_for(self, cell: Cell, device: Accelerator) -> Runner | None:
        """A machine, or failing that, the team's word that it has none."""
        fitting = [runner for runner in self.runners if runner.cpu == cell.target.cpu and device in runner.hardware]
        return min(fitting, key=lambda runner: runner.unverified is not None, default=None)
