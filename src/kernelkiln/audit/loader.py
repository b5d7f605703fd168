"""Find libraries as glibc's loader would, in a process that has imported torch."""

from __future__ import annotations

import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kernelkiln.audit.environment import PackageFolder
from kernelkiln.audit.inventory import Package
from kernelkiln.audit.scan import NPU_LIBRARY, Binary
from kernelkiln.audit.symbols import Symbols
from kernelkiln.audit.tree import Tree
from kernelkiln.binary.elf import Linkage
from kernelkiln.components.kernels import pattern

_TRIPLETS = {62: "x86_64-linux-gnu", 183: "aarch64-linux-gnu", 21: "powerpc64le-linux-gnu", 3: "i386-linux-gnu"}
_ORIGIN = re.compile(r"\$(ORIGIN\b|\{ORIGIN\})")
_CACHED_PATH = re.compile(rb"(?<=\0)/[^\0]+")
_LOADED_BY_IMPORTING_TORCH = ("libtorch_global_deps.so", "libtorch_python.so", NPU_LIBRARY)

Folder = tuple[Tree, str]


@dataclass(frozen=True, eq=False)
class Loaded:
    tree: Tree
    path: str
    binary: Binary
    linkage: Linkage

    @cached_property
    def symbols(self) -> Symbols | None:
        return self.tree.symbols(self.tree.find(self.path) or self.path)


@dataclass
class Process:
    """The libraries in a process by the names they answer to, and the names that could not be found."""

    loaded: dict[str, Loaded] = field(default_factory=dict)
    missing: dict[str, Loaded] = field(default_factory=dict)
    # What the last load added, beginning with the library that was asked for.
    added: list[Loaded] = field(default_factory=list)


def located(tree: Tree, path: str) -> Loaded | None:
    real = tree.find(path)
    binary = tree.binary(real) if real else None
    return Loaded(tree, path, binary, binary.linkage) if binary and binary.linkage else None


class Loader:
    """`guest` is a wheel or folder from elsewhere, and the folder in it that would become the site."""

    def __init__(
        self, environment: PackageFolder, installed: Sequence[Package] = (), guest: Folder | None = None
    ) -> None:
        self.environment = environment
        # Each package that takes symbols from a library that it does not link, with that library.
        self.assumed: set[tuple[str, str]] = set()
        self._installed = installed
        self._tree = environment.tree
        self._guest = guest
        self._found: dict[tuple[int, str], Loaded | None] = {}

    def load(self, library: Loaded, *, after_torch: bool, fallback: Mapping[str, Loaded]) -> Process:
        """`fallback` holds libraries that the package's own Python code may load first."""
        start = self._with_torch if after_torch else self._interpreter
        process = Process(dict(start.loaded))
        self._add(process, library, fallback)
        return process

    def find(self, name: str, package: Package) -> Loaded | None:
        """A library of NVIDIA's that a package opens by its name, looking in their wheels first."""
        if found := self.nvidia_libraries.get(name):
            return found
        linked = (located(self._tree, each.path) for each in package.libraries if each.binary.is_about_gpus)
        if (asker := next(filter(None, linked), None)) is None:
            return None
        home = self.environment.env.get("CUDA_PATH") or "/usr/local/cuda"
        folders = [
            *self._search_order(asker, name, self._paths(asker, asker.linkage.rpath)),
            (self._tree, f"{home}/lib64"),
        ]
        return self._first(name, asker.linkage.machine, folders)

    def has_system_for(self, machine: int) -> bool:
        """False where the system is not known, as for another CPU's environment on this host."""
        return self.environment.has_system and (
            self._first("libc.so.6", machine, self._system_folders("libc.so.6", machine)) is not None
            or any(name.startswith("ld-musl") for name in self._tree.names_in("/lib"))
        )

    @cached_property
    def torch_libraries(self) -> dict[str, Loaded]:
        folders = [self.environment.package_folder(inner) for inner in ("torch/lib", "torch_npu/lib")]
        return self._all_in(filter(None, folders) if folders[0] else ())

    @cached_property
    def nvidia_libraries(self) -> dict[str, Loaded]:
        """Those of NVIDIA's wheels, which packages find and load by path."""
        top = self.environment.package_folder("nvidia")
        return self._all_in(f"{top}/{name}/lib" for name in self._tree.names_in(top)) if top else {}

    @cached_property
    def neighbours(self) -> list[Loaded]:
        """The libraries of the environment's other packages."""
        packages = (package for package in self._installed if package.site in self.environment.sites)
        paths = (library.path for package in packages for library in package.libraries if library.binary.linkage)
        return [found for path in paths if (found := located(self._tree, path))]

    def _all_in(self, folders: Iterable[str]) -> dict[str, Loaded]:
        paths = (f"{folder}/{name}" for folder in folders for name in self._tree.names_in(folder) if ".so" in name)
        return {posixpath.basename(path): found for path in paths if (found := located(self._tree, path))}

    @cached_property
    def _python(self) -> Loaded | None:
        return located(self._tree, self.environment.interpreter) if self.environment.interpreter else None

    @cached_property
    def _interpreter(self) -> Process:
        process = Process()
        if self._python:
            self._add(process, self._python, {})
        return process

    @cached_property
    def _with_torch(self) -> Process:
        process = Process(dict(self._interpreter.loaded))
        for name in _LOADED_BY_IMPORTING_TORCH:
            if library := self.torch_libraries.get(name):
                # When its paths fail it, torch looks through NVIDIA's wheels itself.
                self._add(process, library, self.nvidia_libraries)
        # From CUDA 13 on, the wheels share a folder for each major, and torch looks only in its own.
        own = [f"cu{name.rpartition('.')[2]}" for name in process.loaded if name.startswith("libcudart.so.")]
        for name, library in self.nvidia_libraries.items() if own else ():
            folder = library.path.split("/")[-3]
            is_in_reach = folder in own or not re.fullmatch(r"cu\d+", folder)
            if is_in_reach and pattern("torch_preloads").fullmatch(name) and name not in process.loaded:
                self._add(process, library, self.nvidia_libraries)
        return process

    def _add(self, process: Process, first: Loaded, fallback: Mapping[str, Loaded]) -> None:
        process.added = [first]
        process.loaded.setdefault(first.linkage.soname or posixpath.basename(first.path), first)
        from_python = self._paths(self._python, self._python.linkage.rpath) if self._python else []
        pending = deque([(first, [] if self._python and self._python.linkage.runpath else from_python)])
        while pending:
            library, inherited = pending.popleft()
            linkage = library.linkage
            # RPATH is passed down to dependencies. RUNPATH is not, and switches RPATH off.
            rpath = inherited if linkage.runpath else [*self._paths(library, linkage.rpath), *inherited]
            for name in linkage.needed:
                if name in process.loaded or name in process.missing or pattern("driver_libraries").fullmatch(name):
                    continue
                found = self._first(name, linkage.machine, self._search_order(library, name, rpath))
                if found := found or fallback.get(name):
                    process.loaded[name] = found
                    process.loaded.setdefault(found.linkage.soname or name, found)
                    process.added.append(found)
                    pending.append((found, rpath))
                else:
                    process.missing[name] = library

    def _search_order(self, library: Loaded, name: str, rpath: list[Folder]) -> Iterator[Folder]:
        if "/" in name:
            yield from self._paths(library, [posixpath.dirname(name)])
            return
        if not library.linkage.runpath:
            yield from rpath
        yield from self._paths(library, re.split("[:;]", self.environment.env.get("LD_LIBRARY_PATH", "")))
        yield from self._paths(library, library.linkage.runpath)
        yield from self._system_folders(name, library.linkage.machine)

    def _paths(self, library: Loaded, entries: Iterable[str]) -> list[Folder]:
        folders: list[Folder] = []
        for entry in entries:
            if not _ORIGIN.match(entry):
                folders += [(self._tree, entry)] if entry.startswith("/") else []
                continue
            folder = _ORIGIN.sub(lambda _: posixpath.dirname(library.path), entry)
            folders.append((library.tree, folder))
            if self._guest and library.tree is self._guest[0] and library.path.startswith(self._guest[1]):
                origin = posixpath.relpath(posixpath.dirname(library.path), self._guest[1])
                installed = _ORIGIN.sub(lambda _: f"{self.environment.site}/{origin}", entry)  # noqa: B023
                folders.append((self._tree, posixpath.normpath(installed)))
        return folders

    def _system_folders(self, name: str, machine: int) -> Iterator[Folder]:
        if self.environment.has_system:
            triplet = _TRIPLETS.get(machine, "")
            defaults = (f"/lib/{triplet}", f"/usr/lib/{triplet}", "/lib64", "/usr/lib64", "/lib", "/usr/lib")
            yield from ((self._tree, folder) for folder in (*self._cache.get(name, ()), *defaults))

    @cached_property
    def _cache(self) -> dict[str, list[str]]:
        """The folders that ld.so.cache gives for each name. The loader never reads ld.so.conf."""
        folders: dict[str, list[str]] = {}
        for path in _CACHED_PATH.findall(self._tree.read("/etc/ld.so.cache")):
            folder, name = posixpath.split(path.decode(errors="replace"))
            folders.setdefault(name, []).append(folder)
        return folders

    def _first(self, name: str, machine: int, folders: Iterable[Folder]) -> Loaded | None:
        for tree, folder in folders:
            key = id(tree), f"{folder}/{posixpath.basename(name)}"
            if key not in self._found:
                self._found[key] = located(tree, key[1])
            # The loader passes over a library for another CPU.
            if (found := self._found[key]) and found.linkage.machine == machine:
                return found
        return None
