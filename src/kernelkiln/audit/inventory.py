"""Which binaries a subject holds, and which package each belongs to."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from packaging.version import InvalidVersion, Version

from kernelkiln.audit.import_path import Addition, additions_to, named_by, sites_in, system_sites
from kernelkiln.audit.inputs import Subject
from kernelkiln.audit.scan import Binary
from kernelkiln.audit.tree import Tree, is_within, owned_binaries
from kernelkiln.audit.walk import Walk
from kernelkiln.components.kernels import is_nvidia_library, pattern, sentinels, sentinels_in
from kernelkiln.platforms import PLATFORMS, Platform

_METADATA_FOLDER = re.compile(r"([^-]+)(?:-([^-]+))?.*\.(?:dist|egg)-info")

_SEPARATORS = re.compile(r"[-_]")
_ARCH_MARK = re.compile(r"(?i)(?:sm_?)?(\d{2,3})[af]?")

_SITE_DEPTH = 4
_VENDOR_FILES = "(NVIDIA libraries)"


@dataclass(eq=False)
class Library:
    """`path` is where it is in the tree, `file` how a report names it, and `inner` its path in its package."""

    path: str
    file: str
    inner: str
    binary: Binary
    # It was asked about by itself, so its name is no excuse.
    is_alone: bool = False
    # What the other files of its package show: that one is another build of it, or that one links it.
    has_siblings: bool = False
    is_linked: bool = False

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @cached_property
    def is_nvidia(self) -> bool:
        return _is_nvidia(self.path, self.binary)

    @cached_property
    def _looks_optional(self) -> bool:
        below = "/" + self.inner.partition("/")[2]
        is_plugin = pattern("plugin_paths").search(below) and not pattern("extension_names").search(self.name)
        return bool(is_plugin or pattern("known_plugins").search(below) or pattern("test_paths").search(below))

    @property
    def is_optional(self) -> bool:
        return self._looks_optional and not (self.is_alone or self.is_linked)

    @cached_property
    def family(self) -> str:
        """The same for each of several builds of one thing."""
        return _SEPARATORS.sub("", pattern("variant_marks").sub("", self.path))

    @cached_property
    def marks(self) -> list[str]:
        """The parts of its name that would tell one build from another."""
        return [match[0] for match in pattern("variant_marks").finditer(self.inner.partition("/")[2] or self.inner)]

    @cached_property
    def is_named_for_its_gpu(self) -> bool:
        """Its name has an arch in it, and it does hold code of that generation."""
        majors = {int(match[1]) // 10 for mark in self.marks if (match := _ARCH_MARK.fullmatch(mark))}
        return not self.is_alone and any(code.arch.major in majors for code in self.binary.codes)

    @property
    def is_variant(self) -> bool:
        return bool(self.marks) and (self.has_siblings or self.is_named_for_its_gpu)


@dataclass(eq=False)
class Package:
    """`site` is the folder it is installed in, and None for files that no distribution owns."""

    name: str
    version: str | None = None
    site: str | None = None
    libraries: list[Library] = field(default_factory=list)

    @property
    def is_nvidia(self) -> bool:
        return self.name == _VENDOR_FILES or pattern("vendor_packages").fullmatch(self.name) is not None

    @property
    def has_kernels(self) -> bool:
        return any(library.binary.has_kernels for library in self.libraries)

    @property
    def socs(self) -> list[str]:
        return sorted({soc for library in self.libraries for soc in library.binary.socs})

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


@dataclass(frozen=True)
class Inventory:
    subject: Subject
    packages: list[Package]
    # The folders that hold Python packages.
    sites: list[str]
    # Those that were read in full, so that what their packages lack is truly absent.
    whole_sites: frozenset[str] = frozenset()
    not_checked: Sequence[str] = ()

    @property
    def named_platform(self) -> Platform | None:
        """The platform whose chips its binaries name, if they name any."""
        names = (library.binary.platform for package in self.packages for library in package.libraries)
        return next((PLATFORMS[name] for name in names if name), None)


def take_inventory(subject: Subject) -> Inventory:
    tree, top, walk = subject.tree, subject.top, Walk(subject.tree)
    if subject.kind != "library":
        walk.add(top)
    elif binary := tree.binary(top):
        walk.found[top] = binary
    folders, additions = _follow_imports(subject, walk)
    owners = _Owners(tree, walk.metadata_folders + _metadata_above(subject), additions)
    base = posixpath.dirname(top) if subject.kind == "library" else top
    for path, binary in sorted(walk.found.items()):
        package, root = owners.owner(path, binary)
        file = _below(base, path) if subject.kind != "image" and is_within(path, base) else path
        inner = _below(root, path) if root else "/".join(["", *file.split("/")[-2:]])
        package.libraries.append(Library(path, file, inner, binary, is_alone=subject.kind == "library"))
    for package in owners.packages:
        _relate(package.libraries)
    whole = {p.site for p in owners.packages if p.site and any(is_within(p.site, folder) for folder in folders)}
    inside = [package for package in owners.packages if package.libraries or package.site in whole]
    sites = {package.site for package in inside if package.site} if subject.kind != "library" else set()
    others = ", ".join(subject.other_platforms)
    not_checked = (
        [f"the index's images for {others}: {subject.platform} was read, and --cpu picks another"] if others else []
    )
    packages = sorted(inside, key=lambda package: package.name)
    return Inventory(subject, packages, sorted(sites), frozenset(whole & sites), not_checked + walk.not_checked(top))


def _follow_imports(subject: Subject, walk: Walk) -> tuple[list[str], list[tuple[str, Addition]]]:
    """Walk what its Pythons import from elsewhere. Return the folders read whole, and each site's additions."""
    tree, folders, additions = subject.tree, [subject.top], []
    if subject.kind in ("library", "wheel"):
        return folders, []
    for folder in named_by(tree, subject.env) if subject.kind == "image" else ():
        walk.add(folder)
    pending = sorted({posixpath.dirname(folder) for folder in walk.metadata_folders} | _bare_sites(subject))
    for site in pending:
        hidden = {_distribution_or_module(name) for name in tree.names_in(site)} - {"nvidia"}
        for system in system_sites(tree, site):
            if not any(is_within(system, folder) for folder in folders):
                folders.append(system)
                pending.append(system)
                for name in tree.names_in(system):
                    if _distribution_or_module(name) not in hidden:
                        walk.add_entry(system, name)
        for addition in additions_to(tree, site) if site.endswith("-packages") else ():
            additions.append((site, addition))
            for path in addition.paths:
                walk.add_entry(*posixpath.split(path))
    return folders, additions


def _bare_sites(subject: Subject) -> set[str]:
    """An environment that has only .pth files, or only the system's packages, has no metadata to find it by."""
    return {subject.top, *sites_in(subject.tree, subject.top)}


def _distribution_or_module(name: str) -> str:
    match = _METADATA_FOLDER.fullmatch(name)
    return f"{normalised(match[1])}.dist-info" if match else name


def _relate(libraries: list[Library]) -> None:
    shared = [library for library in libraries if not library.binary.is_cubin]
    builds = Counter(library.family for library in shared)
    linkers = (library.binary.linkage for library in shared if not library.is_optional)
    linked = {name for linkage in linkers if linkage for name in linkage.needed}
    for library in shared:
        library.has_siblings = builds[library.family] > 1
        library.is_linked = bool(linked & {library.name, library.binary.linkage and library.binary.linkage.soname})


def _is_nvidia(path: str, binary: Binary) -> bool:
    # The driver's libraries are empty files in an image, until the container runtime mounts them.
    soname = posixpath.basename(path) if binary.problem else binary.linkage and binary.linkage.soname
    return is_nvidia_library(path, soname or None)


def _below(folder: str, path: str) -> str:
    """The path from a folder that holds it. Both are normalised already, so relpath would only be slower."""
    return path.removeprefix(folder.rstrip("/") + "/")


@lru_cache(maxsize=1024)
def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _metadata_above(subject: Subject) -> list[str]:
    """A library or a package's folder, named by itself, still has a version if it is installed."""
    folder = subject.top
    for _ in range(_SITE_DEPTH):
        if folder == "/":
            break
        folder = posixpath.dirname(folder)
        if names := [name for name in subject.tree.names_in(folder) if name.endswith(".dist-info")]:
            return [posixpath.join(folder, name) for name in names]
    return []


class _Owners:
    def __init__(self, tree: Tree, metadata_folders: list[str], additions: list[tuple[str, Addition]]) -> None:
        self._tree = tree
        self._installed: dict[str, dict[str, tuple[Package, str]]] = {}
        self._records: dict[str, set[str]] = {}
        self._loose: dict[str, Package] = {}
        for folder in sorted(metadata_folders):
            site, name = posixpath.split(folder)
            if match := _METADATA_FOLDER.fullmatch(name):
                package = Package(normalised(match[1]), _version(match[2]), site)
                self._installed.setdefault(site, {})[package.name] = package, folder
        self._editable = {
            addition.root: package
            for site, addition in additions
            for package, folder in self._installed.get(site, {}).values()
            if addition.root != site and addition.cause in self._listed(folder)
        }
        # Building an editable install leaves a second copy of its metadata beside its source.
        for root, package in self._editable.items():
            self._installed.get(root, {}).pop(package.name, None)

    @property
    def packages(self) -> list[Package]:
        installed = [package for site in self._installed.values() for package, _ in site.values()]
        return [*installed, *self._loose.values()]

    def owner(self, path: str, binary: Binary) -> tuple[Package, str | None]:
        """Also return the folder that Python imports it from."""
        folder = path
        while folder != "/":
            folder = folder.rpartition("/")[0] or "/"
            if folder in self._installed and (package := self._owner_in(folder, _below(folder, path))):
                return package, folder
            if egg := folder.endswith(".egg") and _METADATA_FOLDER.fullmatch(f"{posixpath.basename(folder)}-info"):
                package = Package(normalised(egg[1]), _version(egg[2]), posixpath.dirname(folder))
                return self._loose.setdefault(folder, package), folder
            if folder in self._editable:
                return self._editable[folder], folder
        name = _VENDOR_FILES if _is_nvidia(path, binary) else _loose_name(path)
        return self._loose.setdefault(name, Package(name)), None

    def _owner_in(self, site: str, inner: str) -> Package | None:
        installed = self._installed[site]
        by_name = installed.get(normalised(inner.partition("/")[0].removesuffix(".libs")))
        # The likeliest first, so that one library does not cost a reading of every RECORD.
        for package, folder in ((by_name,) if by_name else ()) + tuple(installed.values()):
            if inner in self._listed(folder):
                return package
        # A wheel has one distribution, and all of it is that one's.
        alone = next(iter(installed.values())) if len(installed) == 1 and site == "/" else None
        return next((entry[0] for entry in (by_name, alone) if entry), None)

    def _listed(self, folder: str) -> set[str]:
        if folder not in self._records:
            record = self._tree.read(f"{folder}/RECORD")
            self._records[folder] = {line.decode(errors="replace") for line in owned_binaries(record)}
        return self._records[folder]


def _loose_name(path: str) -> str:
    """For a file that no distribution lists: an editable install, a system library, or a file by itself."""
    if here := sentinels_in(path):
        return here[0].package
    parts = path.split("/")
    if plugin := next((part for part in reversed(parts) if pattern("editable_packages").fullmatch(part)), None):
        return normalised(plugin)
    for marker in ("site-packages", "dist-packages"):
        if marker in parts[:-2]:
            return normalised(parts[parts.index(marker) + 1])
    with_sentinels = {sentinel.package for sentinel in sentinels()} | {"torch"}
    return next((part for part in parts[-3:-1] if part in with_sentinels), parts[-1].partition(".")[0] or parts[-1])


def _version(text: str | None) -> str | None:
    try:
        return str(Version(text)) if text else None
    except InvalidVersion:
        return None
