"""A tree of what an archive holds. Nothing is unpacked by name, so no path or link can reach the disk."""

from __future__ import annotations

import posixpath
import re
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelkiln.audit.scan import LIBRARY_NAME, Binary, Scanner, is_binary, is_zipped_egg, reader_paths
from kernelkiln.audit.tree import MAX_NOTE_BYTES, Kind, LinkLoopError, Tree, may_be_binary, owned_binaries, unread_kind
from kernelkiln.binary.blob import Blob
from kernelkiln.errors import HostError, InputError

MAX_FILE_BYTES = 8 << 30
MAX_PATH_BYTES = 4096
MAX_PATH_DEPTH = 128

_NODE_BYTES = 300
_SMALL_FILE_BYTES = 2 << 20
_NOTES = re.compile(
    r"(\.dist-info/RECORD|/pyvenv\.cfg|^/etc/ld\.so\.cache|/Python\.h|-packages/[^/]+(\.pth|\.egg-link|_finder\.py))$"
)


@dataclass(slots=True)
class File:
    binary: Binary | None = None
    note: bytes = b""


@dataclass(slots=True)
class _Node:
    """`content` is a folder's children, a link's target, or a file."""

    content: dict[str, _Node] | str | File
    layer: int = 0


@dataclass
class MemoryTree(Tree):
    scanner: Scanner
    place: str
    # Set as each layer of an image begins: a whiteout hides only what earlier ones put there.
    layer: int = 0
    _root: _Node = field(default_factory=lambda: _Node({}))
    _scanning: threading.Lock = field(default_factory=threading.Lock)

    def clean_path(self, name: str) -> str:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." in parts:
            raise self.refuse(f"the path {name[:200]!r} leads out of the archive")
        if len(name) > MAX_PATH_BYTES or len(parts) > MAX_PATH_DEPTH:
            raise self.refuse(f"a path is over the limit of {MAX_PATH_BYTES} bytes or {MAX_PATH_DEPTH} folders")
        return "/" + "/".join(parts)

    def refuse(self, message: str) -> InputError:
        return InputError(message, "get it again from its source: it is damaged, or was made to do harm", self.place)

    @staticmethod
    def wants(path: str) -> bool:
        return bool(_may_be_binary(path) or _is_note(path) or unread_kind(posixpath.basename(path)))

    def examine(self, path: str, size: int, chunks: Iterator[bytes]) -> File:
        """Reduce a file to what the audit needs of it. Safe to call from several threads."""
        if not (_may_be_binary(path) or _is_note(path)):
            return File()
        head = next(chunks, b"")
        if (is_binary(head) or is_zipped_egg(path, head)) and _may_be_binary(path):
            if size > MAX_FILE_BYTES:
                return File(Binary(problem=f"it is over the limit of {MAX_FILE_BYTES >> 30} GiB for one file"))
            if size > _SMALL_FILE_BYTES:
                return File(self._spool_and_scan(path, head, chunks))
            return File(self._scan(path, Blob.of_bytes(head + b"".join(chunks))))
        if _is_note(path) and size <= MAX_NOTE_BYTES:
            note = head + b"".join(chunks)
            if path.endswith("RECORD"):
                note = b"".join(name + b",\n" for name in owned_binaries(note))
            self.scanner.budget.spend(len(note))
            return File(note=note)
        return File(
            self.scanner.scan(path, Blob.of_bytes(head))
            if LIBRARY_NAME.fullmatch(path) or reader_paths("object_files").search(path)
            else None
        )

    def _spool_and_scan(self, path: str, head: bytes, chunks: Iterator[bytes]) -> Binary | None:
        # The section table is at the end, so the file must be whole before it can be read.
        with tempfile.TemporaryFile(prefix="kiln-audit-", buffering=0) as spool:
            chunk: bytes | None = head
            while chunk is not None:
                try:
                    if spool.write(chunk) != len(chunk):
                        raise OSError("a short write")
                except OSError as error:
                    raise HostError(f"{path} cannot be unpacked: {error}", "set TMPDIR to a bigger disk") from error
                chunk = next(chunks, None)
            return self._scan(path, Blob.of_descriptor(spool.fileno()))

    def _scan(self, path: str, blob: Blob) -> Binary | None:
        # One at a time, which bounds memory. It is the unpacking that gains from threads.
        with self._scanning:
            return self.scanner.scan(path, blob)

    def add_folder(self, path: str) -> None:
        node = self._node(path)
        if node and isinstance(node.content, dict):
            node.layer = self.layer
        else:
            self._put(path, {})

    def add_file(self, path: str, file: File) -> None:
        self._put(path, file)

    def add_link(self, path: str, target: str) -> None:
        self._put(path, target[:MAX_PATH_BYTES])

    def add_hard_link(self, path: str, target: str) -> None:
        node = self._node(self._through_links(target))
        if node and not isinstance(node.content, dict):
            self._put(path, node.content)
        elif LIBRARY_NAME.fullmatch(path):
            self._put(path, File(Binary(problem="it is a hard link to a file that is not there")))
        else:
            self.remove(path)

    def remove(self, path: str, *, from_lower_layers: bool = False) -> None:
        parent, name = posixpath.split(self._through_links(path))
        folder = self._node(parent)
        if folder and isinstance(folder.content, dict) and name in folder.content:
            if from_lower_layers and folder.content[name].layer == self.layer:
                self.make_opaque(path)
            else:
                del folder.content[name]

    def make_opaque(self, path: str) -> None:
        """Hide all that lower layers put in a folder."""
        pending = [self._node(self._through_links(path))]
        while pending:
            node = pending.pop()
            if node and isinstance(node.content, dict):
                node.content = {name: child for name, child in node.content.items() if child.layer == self.layer}
                pending += node.content.values()

    def _through_links(self, path: str) -> str:
        parent, name = posixpath.split(path)
        if self.kind(parent) is Kind.FOLDER:
            return path
        try:
            return posixpath.join(self.resolve(parent) or parent, name)
        except LinkLoopError:
            raise self.refuse(f"{path[:200]} lies behind a link that leads round in a loop") from None

    def _put(self, path: str, content: dict[str, _Node] | str | File) -> None:
        *parents, name = self._through_links(path).split("/")[1:]
        if not name:
            return
        children = self._children(self._root)
        for part in parents:
            if part not in children or not isinstance(children[part].content, dict):
                children[part] = _Node({})
                self.scanner.budget.spend(_NODE_BYTES + len(part))
            children[part].layer = self.layer
            children = self._children(children[part])
        children[name] = _Node(content, self.layer)
        self.scanner.budget.spend(_NODE_BYTES + len(name) + (len(content) if isinstance(content, str) else 0))

    @staticmethod
    def _children(node: _Node) -> dict[str, _Node]:
        return node.content if isinstance(node.content, dict) else {}

    def _node(self, path: str) -> _Node | None:
        node = self._root
        for part in filter(None, path.split("/")):
            if not isinstance(node.content, dict) or part not in node.content:
                return None
            node = node.content[part]
        return node

    def _file(self, path: str) -> File:
        node = self._node(path)
        return node.content if node and isinstance(node.content, File) else File()

    def kind(self, path: str) -> Kind | None:
        node = self._node(path)
        return _kind_of(node) if node else None

    def link_target(self, path: str) -> str:
        node = self._node(path)
        return node.content if node and isinstance(node.content, str) else ""

    def entries(self, folder: str) -> Iterator[tuple[str, Kind]]:
        node = self._node(folder)
        return ((name, _kind_of(child)) for name, child in (self._children(node) if node else {}).items())

    def binary(self, path: str) -> Binary | None:
        return self._file(path).binary

    def read_small_file(self, path: str) -> bytes:
        return self._file(path).note


def _is_note(path: str) -> bool:
    return bool(_NOTES.search(path) or reader_paths("small_files").search(path))


def _may_be_binary(path: str) -> bool:
    folder, name = posixpath.split(path)
    return may_be_binary(name, folder)


def _kind_of(node: _Node) -> Kind:
    return Kind.FOLDER if isinstance(node.content, dict) else Kind.LINK if isinstance(node.content, str) else Kind.FILE
