"""Cell names become image tags, folders and nox sessions, so they must be valid and distinct as each."""

from __future__ import annotations

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable

from kernelkiln.matrix.document import Document, Key
from kernelkiln.matrix.model import Cell
from kernelkiln.matrix.values import NAME

MAX_TAG_LENGTH = 128

_LONGEST_RELEASE_SUFFIX = "-unverified-r9999"
_TAG_SUFFIX = re.compile(r"-(prebuilt(-.*)?|unverified|r[0-9]+)$")


def check_name(key: Key, document: Document) -> bool:
    """Whether the name of a target or release can be part of a tag."""
    name = str(key[-1])
    if NAME.fullmatch(name):
        return True
    document.report(
        key,
        f"{name[:60]!r} cannot be part of an image tag",
        "use letters, digits, `_`, `.` and `-`, and do not begin with `.` or `-`",
    )
    return False


def check_cell_names(cells: Iterable[tuple[Cell, Key]], document: Document, *, zstd: bool = False) -> None:
    by_folder: dict[str, Cell] = {}
    by_session: dict[str, Cell] = {}
    cells = list(cells)
    taken, cpus = {cell.name for cell, _ in cells}, defaultdict(set)
    for cell, _ in cells:
        cpus[cell.release.name, cell.target.hardware].add(cell.target.cpu)
    for cell, key in cells:
        is_multiarch = len(cpus[cell.release.name, cell.target.hardware]) > 1
        suffixes = ("-multiarch-unverified" if is_multiarch else _LONGEST_RELEASE_SUFFIX) + "-zstd" * zstd
        longest = cell.tag(component.name for component in cell.release.components) + suffixes
        if (excess := len(longest) - MAX_TAG_LENGTH) > 0:
            message = f"the tags of `{cell.name[:60]}...` can pass the {MAX_TAG_LENGTH} characters a tag may have"
            document.report(key, message, f"shorten the release's or the target's name by {excess}")
            continue
        added = re.search(r"-(zstd|multiarch)$", cell.name)
        if suffix := _TAG_SUFFIX.search(cell.name) or (
            added if added and cell.name[: added.start()] in taken else None
        ):
            message = f"cell `{cell.name}` ends in `{suffix[0]}`, which kiln adds to the tags of other cells"
            document.report(key, message, "rename the release or the target")
        # Some file systems ignore case.
        if (other := by_folder.setdefault(cell.name.lower(), cell)) is not cell:
            message = f"cell `{cell.name}` ({_parts(cell)}) collides with `{other.name}` ({_parts(other)})"
            document.report(key, message, "rename one of the releases or targets")
        elif (other := by_session.setdefault(_as_nox_reads(cell.name), cell)) is not cell:
            message = f"`nox -s build-{cell.name}` also selects `build-{other.name}`: nox reads names as Python"
            document.report(key, message, "give the release a three-part number or a prefix", warning=True)


def _parts(cell: Cell) -> str:
    return f"release `{cell.release.name}`, target `{cell.target.name}`"


def _as_nox_reads(name: str) -> str:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.dump(ast.parse(f"build-{name}"))
    except SyntaxError:
        return name
