"""The packages with device code that kiln knows: a folder each, holding a component.toml."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from packaging.version import Version

from kernelkiln.hardware.arch import Arch
from kernelkiln.tables import Row, load_table, rows_for, version_in


@dataclass(frozen=True)
class Module:
    """An extension module that the GPUs in `arches` need, when the toolkit is in the range `cuda`."""

    name: str
    versions: str = ""
    cuda: str = ""
    arches: Sequence[Sequence[int]] = ((0, 999),)
    has_kernels: bool = True
    # For other GPUs: "drop" removes it from a published wheel, and "leave-out" also skips its CMake target.
    elsewhere: Literal["keep", "drop", "leave-out"] = "keep"
    # Where one of its compilers needs more than the recipe allows.
    gib_per_job: int = 0
    # The Pythons that it is built for.
    python: str = ""
    # What its compile needs beyond the toolchain: a GCC, system packages, and the headers that show both are there.
    gcc: int = 0
    apt_packages: Sequence[str] = ()
    headers: Sequence[str] = ()
    # It is one of the recipe's `published_files`, so a fork may lack it.
    is_published_file: bool = False

    def serves(self, devices: Iterable[Arch]) -> bool:
        return any(device.is_among(self.arches) for device in devices)

    def is_needed(self, cuda: str, devices: Iterable[Arch]) -> bool:
        return version_in(cuda, self.cuda) and self.serves(devices)


@dataclass(frozen=True)
class NeverRun:
    """Units whose kernels no call can reach, in a cell that has a GPU in `arches` and none in `unless_arches`."""

    what: str
    # A pattern of source files.
    units: str
    # By file, passages that must be in it.
    proof: Mapping[str, Sequence[str]]
    versions: str = ""
    arches: Sequence[Sequence[int]] = ((0, 999),)
    unless_arches: Sequence[Sequence[int]] = ()
    # Macros that such a unit must be compiled with, and those that the other units must then do without.
    defined: Sequence[str] = ()
    undefine: Sequence[str] = ()

    def applies(self, devices: Sequence[Arch]) -> bool:
        is_ruled_out = any(device.is_among(self.unless_arches) for device in devices)
        return not is_ruled_out and any(device.is_among(self.arches) for device in devices)


@dataclass(frozen=True)
class Recipe:
    """How one version of a package is compiled, and what must come of it."""

    title: str
    distribution: str
    # The folder that Python imports.
    package: str
    needs_torch: bool = False
    # torch's extension builder takes `a` and rejects `f`. Plain code runs on the whole family anyway.
    arch_suffixes: tuple[str, ...] = ("a",)
    # Beside those in its own pyproject.toml.
    build_requires: tuple[str, ...] = ("setuptools", "wheel", "ninja")
    env: Mapping[str, str] = field(default_factory=dict)
    modules: tuple[Module, ...] = ()
    gib_per_job: int = 4
    # Pairs of an arch's number, and what a job needs from that arch up.
    gib_per_job_from: Sequence[Sequence[int]] = ()
    jit: bool = False
    # What its CMake files are configured with, which decides the externals that they ask for.
    cmake_variables: Mapping[str, str] = field(default_factory=dict)
    unused_submodules: tuple[str, ...] = ()
    # Python files of its package that write code for the compiler.
    generators: tuple[str, ...] = ()
    # Packages to install beside it.
    companions: tuple[str, ...] = ()
    # Its dependencies that are published with device code of their own.
    brings_prebuilt: tuple[str, ...] = ()
    # Packages that hold what it would fetch or compile on first use: what it does without each, and where that is.
    published_kernels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # A script in build_scripts/ that compiles `ahead_of_time` into the finished wheel.
    after_wheel: str | None = None
    ahead_of_time: tuple[str, ...] = ()
    # Whether its build imports it, and so needs what it needs at run time.
    imports_itself: bool = False
    same_as_runtime: tuple[str, ...] = ()
    # Those that it can be built for. None is any.
    platforms: tuple[str, ...] | None = None
    # It is built with no device code, so its published wheel cannot stand in for it.
    host_only: bool = False
    # What it needs at run time, where its metadata is for another build.
    requirements_file: str | None = None
    # What a fork needs at run time, where only running its setup would tell, and those that its setup leaves out.
    fork_requirements: tuple[str, ...] = ()
    dropped_requirements: tuple[str, ...] = ()
    # Its repository, when it has no source archive. Each version is a tag with a `v`.
    git: str | None = None
    # Those that its source archive lacks: the URL and revision of each, by its path.
    submodules: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # What its build would download, each as the fields of a FilePin.
    files: tuple[Row, ...] = ()
    # Requirements that settle its conflicts with other components, and packages that it asks for in vain.
    overrides: tuple[str, ...] = ()
    unneeded: tuple[str, ...] = ()
    never_run: tuple[NeverRun, ...] = ()
    # Globs of files with no device code that kiln cannot compile, and takes from the published wheel; their source.
    published_files: tuple[str, ...] = ()
    published_files_source: str | None = None

    def gib_per_job_for(self, devices: Sequence[Arch]) -> int:
        """The modules' units are compiled side by side, so the heaviest decides."""
        by_arch = [gib for lowest, gib in self.gib_per_job_from if any(gpu.number >= lowest for gpu in devices)]
        return max(
            [self.gib_per_job, *by_arch, *(module.gib_per_job for module in self.modules if module.serves(devices))]
        )


@cache
def known_components() -> tuple[str, ...]:
    return tuple(sorted(path.parent.name for path in Path(__file__).parent.glob("*/component.toml")))


def component_table(name: str) -> Row:
    return load_table(f"components/{name}/component.toml") if name in known_components() else {}


@cache
def component_name(name: str) -> str:
    """What kiln calls the component that has this name on the index."""
    return next((known for known in known_components() if component_table(known).get("distribution") == name), name)


def implied_components(name: str, version: str) -> dict[str, str]:
    """The components that this one pins, with their versions."""
    public = Version(version).public
    return {other: pins[public] for other, pins in component_table(name).get("implies", {}).items() if public in pins}


@cache
def recipe_for(name: str, version: str, platform: str = "cuda") -> Recipe:
    """The known recipe, or for any other package that of a plain setuptools project."""
    table = component_table(name)
    settings: dict[str, Any] = {"title": name, "distribution": name, "package": name.replace("-", "_")}
    for row in (table, *rows_for(version, table.get("recipes", ())), table.get("on", {}).get(platform, {})):
        for key in Recipe.__dataclass_fields__.keys() & row.keys():
            settings[key] = tuple(row[key]) if isinstance(row[key], list) else row[key]
    modules = () if settings.get("host_only") else rows_for(version, settings.get("modules", ()))
    settings["modules"] = tuple(Module(**row) for row in modules)
    settings["never_run"] = tuple(NeverRun(**row) for row in rows_for(version, settings.get("never_run", ())))
    return Recipe(**settings)


def is_probed(distribution: str, version: str) -> bool:
    """Whether kiln's probes were written for this version. With any other, a probe may be what is wrong."""
    return version_in(version, component_table(component_name(distribution)).get("probed", ""))
