"""A file tree as the audit sees it, whether it is on disk or was read from an archive."""

from __future__ import annotations

import io
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from enum import Enum
from functools import partial
from pathlib import Path
from typing import TypeVar

from kernelkiln.audit.scan import LIBRARY_NAME, Binary, Scanner, reader_paths
from kernelkiln.audit.symbols import Symbols
from kernelkiln.binary.blob import Blob
from kernelkiln.binary.elf import Elf

MAX_LINK_HOPS = 40
MAX_NOTE_BYTES = 16 << 20

# Source, data and link-time inputs. Any other file is opened to see whether it is a binary.
_NEVER_LOADED = frozenset(
    "a bz2 c cc cfg cmake cpp css csv cu cuh gz h hpp html inl jinja jpg js json lock md mo o pem pl pm png proto ptx "  # noqa: SIM905
    "pxd py pyc pyi pyx rst toml ttf txt typed whl xml xz yaml yml zst".split()
)
_UNREAD = {
    "a": "static archives",
    "ptx": "PTX files",
    "whl": "wheels that are not installed",
    **dict.fromkeys(("bz2", "gz", "xz", "zst"), "compressed binaries"),
}
# Most of an environment's files end so, and need no second look.
SOURCE_SUFFIXES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".json")
_OWNED_SUFFIX = re.compile(rb"\.(?:so|cubin|fatbin|pth)")
_OWNED_BINARY = re.compile(rb"([^,]*%s[^,/]*)," % _OWNED_SUFFIX.pattern)

_Read = TypeVar("_Read")


class Kind(Enum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"


class LinkLoopError(Exception):
    pass


def may_be_binary(name: str, folder: str = "") -> bool:
    stem, _, suffix = name.rpartition(".")
    if stem and suffix in _NEVER_LOADED:
        return suffix == "o" and bool(reader_paths("object_files").search(f"{folder}/{name}"))
    # macOS keeps a file's attributes under that name.
    return not name.startswith("._")


def unread_kind(name: str) -> str | None:
    """What a file is, if it may hold device code and kiln does not read it."""
    stem, _, suffix = name.rpartition(".")
    kind = _UNREAD.get(suffix)
    return None if kind == _UNREAD["gz"] and not (LIBRARY_NAME.fullmatch(stem) or stem.endswith(".ptx")) else kind


def is_within(path: str | None, folder: str) -> bool:
    return path is not None and f"{path}/".startswith(f"{folder.rstrip('/')}/")


def owned_binaries(record: bytes) -> list[bytes]:
    """The libraries and .pth files that a distribution's RECORD lists."""
    likely = filter(_OWNED_SUFFIX.search, io.BytesIO(record))
    return [match[1] for match in map(_OWNED_BINARY.match, likely) if match]


class Tree(ABC):
    """Paths are absolute within the tree, and no link leads out of it."""

    scanner: Scanner

    @abstractmethod
    def kind(self, path: str) -> Kind | None:
        """What is at a path that has no link among its parents."""

    @abstractmethod
    def link_target(self, path: str) -> str: ...

    @abstractmethod
    def entries(self, folder: str) -> Iterator[tuple[str, Kind]]:
        """Raises OSError for a folder that cannot be listed."""

    @abstractmethod
    def binary(self, path: str) -> Binary | None:
        """The facts of the file at a resolved path, or None when it is no binary."""

    def symbols(self, path: str) -> Symbols | None:
        """Those of the library at a resolved path. Raises CorruptBinaryError."""
        binary = self.binary(path)
        return binary.symbols if binary else None

    @abstractmethod
    def read_small_file(self, path: str) -> bytes:
        """The content of one of the few small files that the audit reads. Empty when there is none."""

    def resolve(self, path: str) -> str | None:
        """The path with every link followed, or None when nothing is there. Raises LinkLoopError."""
        pending, resolved, hops = path.split("/")[::-1], "", 0
        while pending:
            part = pending.pop()
            if part == "..":
                resolved = resolved.rpartition("/")[0]
            elif part not in ("", "."):
                candidate = f"{resolved}/{part}"
                kind = self.kind(candidate)
                if kind is None:
                    return None
                if kind is not Kind.LINK:
                    resolved = candidate
                    continue
                if (hops := hops + 1) > MAX_LINK_HOPS:
                    raise LinkLoopError(path)
                target = self.link_target(candidate)
                resolved = "" if target.startswith("/") else resolved
                pending += target.split("/")[::-1]
        return resolved or "/"

    def find(self, path: str, kind: Kind = Kind.FILE) -> str | None:
        """The resolved path, if it leads to a thing of that kind."""
        try:
            resolved = self.resolve(path)
        except LinkLoopError:
            return None
        return resolved if resolved and self.kind(resolved) is kind else None

    def read(self, path: str) -> bytes:
        resolved = self.find(path)
        return self.read_small_file(resolved) if resolved else b""

    def names_in(self, folder: str) -> list[str]:
        resolved = self.find(folder, Kind.FOLDER)
        try:
            return sorted(name for name, _ in self.entries(resolved)) if resolved else []
        except OSError:
            return []


class DiskTree(Tree):
    def __init__(self, scanner: Scanner, root: Path = Path("/")) -> None:
        self.scanner = scanner
        self._root = str(root).rstrip("/")
        self._binaries: dict[str, Binary | None] = {}
        self._kinds: dict[str, Kind | None] = {}
        self._symbols: dict[str, Symbols] = {}

    def kind(self, path: str) -> Kind | None:
        if path not in self._kinds:
            try:
                mode = os.lstat(self._root + path).st_mode
            except (OSError, ValueError):
                return None
            kinds = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER, stat.S_IFLNK: Kind.LINK}
            self._kinds[path] = kinds.get(stat.S_IFMT(mode))
        return self._kinds[path]

    def link_target(self, path: str) -> str:
        return os.readlink(self._root + path)  # noqa: PTH115 (Path would tidy the text)

    def entries(self, folder: str) -> Iterator[tuple[str, Kind]]:
        # Opened here, so that it is this call that fails, and read later, so that no list of millions is held.
        return _kinds_in(os.scandir(self._root + folder))

    def binary(self, path: str) -> Binary | None:
        if path not in self._binaries:
            try:
                binary = self._with_blob(path, partial(self.scanner.scan, path))
            except OSError as error:
                binary = Binary(problem=f"it cannot be opened: {error.strerror}")
            if binary is None:
                return None
            self._binaries[path] = binary
        return self._binaries[path]

    def symbols(self, path: str) -> Symbols:
        if path not in self._symbols:
            self._symbols[path] = self._with_blob(path, lambda blob: Symbols.read(Elf(blob), with_needed=True))
            self.scanner.budget.spend(self._symbols[path].size)
        return self._symbols[path]

    def _with_blob(self, path: str, read: Callable[[Blob], _Read]) -> _Read:
        descriptor = os.open(self._root + path, os.O_RDONLY)
        try:
            return read(Blob.of_descriptor(descriptor))
        finally:
            os.close(descriptor)

    def read_small_file(self, path: str) -> bytes:
        try:
            with Path(self._root + path).open("rb") as file:
                return file.read(min(MAX_NOTE_BYTES, os.fstat(file.fileno()).st_size))
        except OSError:
            return b""


def _kinds_in(listing: Iterator[os.DirEntry[str]]) -> Iterator[tuple[str, Kind]]:
    file = Kind.FILE
    with closing(listing):  # type: ignore[type-var]
        for entry in listing:
            # Pipes and devices are left out: opening one could block for ever.
            if entry.is_file(follow_symlinks=False):
                yield entry.name, file
            elif entry.is_symlink():
                yield entry.name, Kind.LINK
            elif entry.is_dir():
                yield entry.name, Kind.FOLDER
