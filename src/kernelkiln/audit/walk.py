"""Find the binaries in a tree, and keep count of what was passed over."""

from __future__ import annotations

import posixpath
import re
from collections import Counter

from kernelkiln.audit.scan import LIBRARY_NAME, Binary
from kernelkiln.audit.tree import SOURCE_SUFFIXES, Kind, LinkLoopError, Tree, is_within, may_be_binary, unread_kind

_PATH_BYTES = 150
# They never hold device code, or the kernel makes them up.
_IGNORED_FOLDERS = re.compile(r"/(\.git|__pycache__)$|^/(proc|sys|dev|usr/lib/debug)$")
_CACHES = re.compile(r"/(\.cache|\.triton|\w*conda\w*/pkgs|mini\w+/pkgs)$")
# pip renames a package so before it removes it.
_LEFTOVERS = re.compile(r"-packages/~[^/]*$")
_BESIDE_A_PACKAGE_CACHE = {"envs", "conda-meta", "condabin"}


class Walk:
    """`found` has each binary once, and each that cannot be read."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.found: dict[str, Binary] = {}
        self.metadata_folders: list[str] = []
        self._seen: set[str] = set()
        self._unread = Counter[str]()
        self._examples: dict[str, str] = {}

    def not_checked(self, top: str) -> list[str]:
        lines = []
        for kind, number in sorted(self._unread.items()):
            example = self._examples[kind].removeprefix(f"{top}/").rpartition("-packages/")[2]
            lines.append(f"{kind}: {example}" + (f" and {number - 1} more" if number > 1 else ""))
        return lines

    def add_entry(self, folder: str, name: str) -> None:
        """Read one entry of a folder, as a walk of the whole folder would."""
        path = posixpath.join(folder, name)
        if name.endswith((".dist-info", ".egg-info")):
            self.metadata_folders += [] if path in self.metadata_folders else [path]
        elif not (self.tree.find(path, Kind.FOLDER) in self._seen or self._is_skipped(path)):
            self.add(path)

    def add(self, top: str) -> None:
        """Read a folder or a file, even one in a folder that would be skipped."""
        folders, links = list[tuple[str, str]](), [(top, top)]
        file = Kind.FILE
        while folders or links:
            # Links wait, so that a file is reported under its own name where it has one here.
            if not folders:
                self._follow(*links.pop(), top, folders)
                continue
            shown, real = folders.pop()
            if real in self._seen:
                continue
            self._seen.add(real)
            self.tree.scanner.budget.spend(_PATH_BYTES + len(real))
            try:
                entries = self.tree.entries(real)
            except OSError as error:
                self.found[shown] = Binary(problem=f"the folder cannot be listed: {error.strerror}")
                continue
            shown_in, real_in = shown.rstrip("/") + "/", real.rstrip("/") + "/"
            for name, kind in entries:
                if name.endswith(SOURCE_SUFFIXES) and kind is file:
                    continue
                if kind is file and not may_be_binary(name, real):
                    if what := unread_kind(name):
                        self._pass_over(what, shown_in + name)
                    continue
                child = shown_in + name, real_in + name
                if kind is Kind.FOLDER and self._is_skipped(child[0]):
                    continue
                if name.endswith((".dist-info", ".egg-info")):
                    self.tree.scanner.budget.spend(4 * _PATH_BYTES + len(child[0]))
                    self.metadata_folders.append(child[0])
                elif kind is Kind.LINK:
                    self.tree.scanner.budget.spend(2 * (_PATH_BYTES + len(child[0])))
                    links.append(child)
                elif kind is Kind.FOLDER:
                    folders.append(child)
                else:
                    self._read(*child)

    def _read(self, shown: str, real: str) -> None:
        if real not in self._seen and (binary := self.tree.binary(real)):
            self._seen.add(real)
            if binary.is_archive:
                self.found |= {f"{shown}{name}": member for name, member in binary.members}
            else:
                self.found[shown] = binary

    def _pass_over(self, kind: str, path: str) -> None:
        self._unread[kind] += 1
        self._examples[kind] = min(path, self._examples.get(kind, path))

    def _is_skipped(self, folder: str) -> bool:
        if _CACHES.search(folder) or (
            folder.endswith("/pkgs") and _BESIDE_A_PACKAGE_CACHE.intersection(self.tree.names_in(folder[:-4]))
        ):
            self._pass_over("caches, except where Python is told to import from one", folder)
        elif _LEFTOVERS.search(folder):
            self._pass_over("what pip left of packages that it removed", folder)
        else:
            return _IGNORED_FOLDERS.search(folder) is not None
        return True

    def _follow(self, shown: str, link: str, top: str, folders: list[tuple[str, str]]) -> None:
        name = posixpath.basename(shown)
        try:
            real = self.tree.resolve(link)
        except LinkLoopError:
            self.found[shown] = Binary(problem="it is a symlink loop")
            return
        if real is None:
            # A dangling libfoo.so is a leftover for compilers. A dangling extension is a broken install.
            if LIBRARY_NAME.fullmatch(name) and not name.startswith(("lib", "._")):
                self.found[shown] = Binary(problem="it is a link to a file that is not there")
        elif self.tree.kind(real) is not Kind.FOLDER:
            if may_be_binary(name):
                self._read(shown, real)
        elif shown == top or not (is_within(top, real) or self._is_skipped(real)):
            folders.append((shown, real))
