"""Write one more release into a matrix, leaving every other line as it is."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from kernelkiln.errors import InputError, MatrixError
from kernelkiln.files import encoding_of, read_bytes, write_atomically
from kernelkiln.matrix import Matrix, load_matrix
from kernelkiln.matrix.document import MAX_BYTES, Document
from kernelkiln.platforms import DEFAULT_PLATFORM, PLATFORMS
from kernelkiln.scaffold.upstream import Row

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_NO_CONTENT = re.compile(r"[\s\x1a\u200b]*(#.*|```|\.\.\.|---)?\s*")


def add_release(matrix: Matrix, row: Row, targets: Sequence[str] = ()) -> Row:
    """With no `targets`, it gets each of its platform that it can serve: for CUDA, on x86_64. Returns the row."""
    document = Document(matrix.path)
    if row.name in document.data["releases"]:
        raise InputError(
            f"there is already a release {row.name}", "pass --name", document.place(("releases", row.name))
        )
    notes, faults, platform = list(row.notes), [], PLATFORMS[row.platform]
    if not targets:
        targets = []
        for name, target in document.data["targets"].items():
            try:
                if platform.target_key in target:
                    cpu = _try(document, row, [name]).cell(f"{row.name}-{name}").target.cpu
                    targets += [name] if cpu == "x86_64" or platform is not DEFAULT_PLATFORM else []
            except MatrixError as error:
                faults.append(error)
                notes.append(f"target {name} is left out: {error.message}")
    if not targets:
        where = " on x86_64" if platform is DEFAULT_PLATFORM else ""
        none = InputError(f"the matrix has no {platform.title} target{where}", "add one, or pass --targets")
        raise faults[0] if faults else none
    _try(document, row, targets)
    write_atomically(matrix.path.resolve(), _with_row(document, row, targets))
    return replace(row, settings={**row.settings, "targets": list(targets)}, notes=notes)


def row_text(row: Row, indent: str = "  ", step: str = "  ") -> str:
    lines = [f"{indent}{step}{key}: {json.dumps(value)}" for key, value in row.settings.items()]
    return "\n".join([f"{indent}{json.dumps(row.name)}:", *lines])


def _try(document: Document, row: Row, targets: Sequence[str]) -> Matrix:
    """Beside the matrix, since its patches and folders are named from there."""
    trial = document.path.with_name(f".{document.path.name}.{os.getpid()}.trial")
    write_atomically(trial, _with_row(document, row, targets))
    try:
        releases = Document(trial).data["releases"]
        if {name: value for name, value in releases.items() if name != row.name} != document.data["releases"]:
            raise _by_hand(document, row)
        return load_matrix(trial)
    except MatrixError as error:
        raise MatrixError([replace(problem, place=None) for problem in error.problems]) from None
    except InputError:
        raise _by_hand(document, row) from None
    finally:
        trial.unlink()


def _with_row(document: Document, row: Row, targets: Sequence[str]) -> bytes:
    data = read_bytes(document.path, MAX_BYTES)
    encoding = str(encoding_of(data))
    lines = _LINE.findall(data.decode(encoding))
    start, first = document.line(("releases",)), document.line(("releases", next(iter(document.data["releases"]))))
    indent = " " * (len(lines[first - 1]) - len(lines[first - 1].lstrip()))
    if first <= start or not indent:
        raise _by_hand(document, row)
    later = [line for key in document.data if (line := document.line((key,))) > start]
    end = min(later, default=len(lines) + 1) - 1
    while _NO_CONTENT.fullmatch(lines[end - 1]):
        end -= 1
    newline = lines[start - 1].removeprefix(lines[start - 1].rstrip("\r\n"))
    text = row_text(replace(row, settings={**row.settings, "targets": list(targets)}), indent, indent)
    lines[end - 1] = lines[end - 1].rstrip("\r\n") + f"\n\n{text}\n".replace("\n", newline)
    return "".join(lines).encode(encoding)


def _by_hand(document: Document, row: Row) -> InputError:
    remedy = f"write one release to a line below `releases:`, or add this by hand, with its `targets`:\n{row_text(row)}"
    return InputError("`releases` is laid out in a way that kiln cannot add to", remedy, document.place(("releases",)))
