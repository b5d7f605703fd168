"""A component's patch files: what each touches, and so whether it must go in before the compile."""

from __future__ import annotations

import codecs
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from kernelkiln.components import Recipe
from kernelkiln.errors import InputError
from kernelkiln.files import decode, encoding_of, is_wide, read_bytes
from kernelkiln.matrix.document import Document, Key

MAX_PATCH_BYTES = 16 << 20

_HEADER = re.compile(rb"^diff --git (\S+|\".*?\") (\S+|\".*\")$|^--- ([^\t\n]+).*\n\+\+\+ ([^\t\n]+)", re.MULTILINE)
_RENAMED = re.compile(rb"^(?:rename|copy) (?:from|to) (.+)$", re.MULTILINE)
_IN_NO_WHEEL = re.compile(r"(tests?|docs|examples|benchmarks)/.*\.(py|md|rst)|[^/]+\.md")
_PACKAGE_PARENTS = ("", "src/", "python/")


@dataclass(frozen=True)
class Patch:
    file: str
    content: bytes = field(repr=False)
    touches: frozenset[str]
    # The package's folder in the source, for a patch that goes into the finished wheel.
    package: str | None = None
    # For one of kiln's own: the known fault that it cures.
    cures: str | None = None

    @property
    def after_compile(self) -> bool:
        return self.package is not None

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def read_patches(
    files: Sequence[str], recipe: Recipe, key: Key, document: Document, subdirectory: str | None = None
) -> tuple[Patch, ...]:
    patches = []
    for position, file in enumerate(files):
        try:
            data = read_bytes(document.path.parent / file, MAX_PATCH_BYTES, if_missing="give it relative to the matrix")
            patches.append(parse_patch(file, data))
        except InputError as error:
            document.report((*key, position), f"{file}: {error.message}", error.remedy)
    return schedule(patches, recipe, subdirectory)


def parse_patch(file: str, data: bytes) -> Patch:
    content = _as_git_wrote_it(data)
    names = [name for match in _HEADER.findall(content) for name in match if name and name != b"/dev/null"]
    if not names:
        raise InputError("this is not a patch", "make one with `git diff` or `git format-patch`")
    paths = [name.strip(b'"').partition(b"/")[2] for name in names]
    if not all(paths):
        raise InputError("its paths have no a/ and b/ in front", "make it with `git diff`, without --no-prefix")
    touches = frozenset(path.decode(errors="replace") for path in (*paths, *_RENAMED.findall(content)))
    return Patch(file, content, touches)


def _as_git_wrote_it(data: bytes) -> bytes:
    """Undo what a shell or an editor does. A patch to a file with CRLF has LF in its own headers, and is kept."""
    if is_wide(encoding_of(data)):
        data = decode(data).encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    if re.search(rb"^(diff --git |\+\+\+ ).*\r\n", data, re.MULTILINE):
        data = data.replace(b"\r\n", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


def schedule(patches: Sequence[Patch], recipe: Recipe, subdirectory: str | None = None) -> tuple[Patch, ...]:
    """A Python patch waits for the compile, unless a later patch that cannot wait builds on it."""
    scheduled: list[Patch] = []
    needed_early: set[str] = set()
    for patch in reversed(patches):
        package = None if patch.touches & needed_early else _python_package(patch, recipe, subdirectory)
        if package is None:
            needed_early |= patch.touches
        scheduled.append(replace(patch, package=package))
    return tuple(reversed(scheduled))


def _python_package(patch: Patch, recipe: Recipe, subdirectory: str | None) -> str | None:
    """The package's folder, if all that the patch changes of the wheel is Python files in it."""
    root = f"{subdirectory}/" if subdirectory else ""
    shipped = [path for path in patch.touches if not _IN_NO_WHEEL.fullmatch(path.removeprefix(root))]
    if any(fnmatchcase(path, root + glob) for path in shipped for glob in recipe.generators):
        return None
    for package in (root + parent + recipe.package for parent in _PACKAGE_PARENTS):
        if all(path.startswith(f"{package}/") and path.endswith((".py", ".pyi")) for path in shipped):
            return package
    return None
