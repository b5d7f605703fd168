"""What the audit knows of each package's kernels: a kernels.toml in its folder, and others.toml."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from functools import cache, lru_cache
from pathlib import Path

from kernelkiln.hardware.arch import Arch
from kernelkiln.tables import Row, Snapshot, load_table, snapshot, version_in

_EVERY_ARCH = (0, 999)


@dataclass(frozen=True, eq=False)
class Sentinel:
    """A kernel that must be able to run on `arches` (first and last), or `feature` is lost."""

    package: str
    feature: str
    library: str
    # A regular expression over mangled names. It is compiled on first use, since most audits need few of them.
    kernel: bytes
    versions: str
    arches: tuple[int, int]
    unit: str | None = None
    # Its key in the package's offered.toml.
    id: str | None = None
    # The name of a kernel that the feature's own kernels depend on, when this is one.
    helper: str | None = None
    # Its loss is only a warning.
    optional: bool = False

    @property
    def title(self) -> str:
        return f"{self.feature} ({self.helper})" if self.helper else self.feature

    @property
    def role(self) -> str:
        return f"helper kernel {self.helper}" if self.helper else "kernel"

    def lives_in(self, path: str) -> bool:
        return ends_in(path, self.library)

    def is_for(self, device: Arch) -> bool:
        return self.arches[0] <= device.number <= self.arches[1]


@cache
def _tables() -> dict[str, Row]:
    paths = sorted(Path(__file__).parent.glob("*/kernels.toml"))
    return {path.parent.name: load_table(f"components/{path.parent.name}/kernels.toml") for path in paths}


@cache
def sentinels() -> tuple[Sentinel, ...]:
    found: list[Sentinel] = []
    for package, table in _tables().items():
        found += (own := [_sentinel(package, row) for row in table.get("sentinels", ())])
        for row in table.get("helpers", ()):
            for feature in row["helps"]:
                spans = [each.arches for each in own if each.feature == feature]
                arches = min(first for first, _ in spans), max(last for _, last in spans)
                found.append(_sentinel(package, {**row, "feature": feature, "arches": arches}))
    return tuple(found)


def _sentinel(package: str, row: Row) -> Sentinel:
    return Sentinel(
        package,
        row["feature"],
        row["library"],
        row["kernel"].encode(),
        row.get("versions", ""),
        tuple(row.get("arches", _EVERY_ARCH)),
        row.get("unit"),
        row.get("id"),
        row.get("name"),
        row.get("optional", False),
    )


def features_of(package: str) -> list[str]:
    """All that kiln can tell of it, in any version."""
    return list(dict.fromkeys(row["feature"] for row in _tables().get(package, {}).get("sentinels", ())))


@cache
def offered_features(package: str, version: str | None, device: Arch) -> dict[str, list[Sentinel]]:
    """What upstream offers on the GPU, each with the kernels that it needs, its own first.

    With no version to go by, that is only what holds for every version.
    """
    table = offered_table(package, version)

    def applies(sentinel: Sentinel) -> bool:
        in_version = not sentinel.versions or (version is not None and version_in(version, sentinel.versions))
        is_compiled = not sentinel.id or (table is not None and device.number in table.values.get(sentinel.id, ()))
        return in_version and is_compiled and sentinel.is_for(device)

    offered: dict[str, list[Sentinel]] = {}
    for sentinel in sentinels():
        if sentinel.package == package and (not sentinel.helper or sentinel.feature in offered) and applies(sentinel):
            offered.setdefault(sentinel.feature, []).append(sentinel)
    return offered


def offered_table(package: str, version: str | None) -> Snapshot | None:
    """By sentinel's id, the arches for which the version's CMake compiles its unit, with any toolkit."""
    has_table = version and any(sentinel.id for sentinel in sentinels() if sentinel.package == package)
    return snapshot(f"components/{package}/offered.toml", version) if has_table else None


def sentinels_in(path: str) -> list[Sentinel]:
    """The sentinels whose library this is."""
    return [sentinel for sentinel in sentinels() if sentinel.lives_in(path)] if _any_library().search(path) else []


@cache
def _any_library() -> re.Pattern[str]:
    """It rules out most files in one step, since an environment can hold thousands of cubins."""
    return re.compile("|".join({translate(sentinel.library) for sentinel in sentinels()}))


def kernel_names_are_known(package: str, version: str | None) -> bool:
    return version is not None and version_in(version, _tables()[package]["known"])


@cache
def specialised_kernels() -> re.Pattern[bytes]:
    """Of all packages at once, since they copy kernels from each other."""
    names = [name for table in _tables().values() for name in table.get("specialised_kernels", ())]
    return re.compile("|".join(names).encode())


def called_only_on(path: str) -> Sequence[int] | None:
    """The first and last arch, for a library that is known to be called on some GPUs only."""
    tables = (*_tables().values(), load_table("components/others.toml"))
    libraries = (item for table in tables for item in table.get("specialised_libraries", {}).items())
    return next((arches for glob, arches in libraries if ends_in(path, glob)), None)


def ends_in(path: str, glob: str) -> bool:
    return fnmatchcase(f"/{path}", f"*/{glob}")


@cache
def pattern(name: str) -> re.Pattern[str]:
    """One of the patterns in others.toml."""
    return re.compile(load_table("components/others.toml")[name])


def is_nvidia_library(path: str, soname: str | None) -> bool:
    """It lies in one of NVIDIA's folders, or is a copy from there, which keeps the name that is written inside it."""
    folder, slash, name = path.rpartition("-packages/")[2].rpartition("/")
    if _is_nvidias_folder(folder + slash):
        return not pattern("extension_names").search(name)
    return all(pattern("vendor_libraries").fullmatch(each or "") for each in (soname, name))


@lru_cache(maxsize=256)
def _is_nvidias_folder(folder: str) -> bool:
    return pattern("vendor_paths").search(folder) is not None


def jit_packages() -> dict[str, list[str]]:
    return dict(load_table("components/others.toml")["jit"])


def prunable_files(packages: Iterable[str]) -> list[str]:
    """Globs below site-packages, of those libraries of these packages that may be pruned."""
    table = load_table("components/others.toml")["prunable"]
    return [glob for name in packages if name in table for glob in table[name]["files"]]


def files_unused_by(devices: Sequence[Arch]) -> dict[str, list[str]]:
    """Globs below site-packages, by package. Every package that has such files is a key."""
    unused: dict[str, list[str]] = {}
    for row in load_table("components/others.toml")["only_for"]:
        is_used = any(device.is_among(row["arches"]) for device in devices)
        unused.setdefault(row["package"], []).extend([] if is_used else [row["files"]])
    return unused
