"""Give each cell the waivers that are meant for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernelkiln.errors import choose_from
from kernelkiln.matrix.document import Document, Key
from kernelkiln.matrix.model import Cell
from kernelkiln.matrix.schema import MatrixSection, VulnerabilitiesSection, VulnerabilityWaiverSection, WaiverSection
from kernelkiln.records.findings import Waiver

MAX_WAIVERS = 200


def assign(cells: Sequence[Cell], matrix: MatrixSection, faulty: set[Key], document: Document) -> tuple[Cell, ...]:
    if len(matrix.waivers) > MAX_WAIVERS:
        document.report(("waivers",), f"there are more than the limit of {MAX_WAIVERS} waivers", "merge some")
        return tuple(cells)
    sound = []
    for index, section in enumerate(matrix.waivers):
        key = ("waivers", index)
        is_complete = _is_complete(section, key, faulty, document, "each needs a `package`, a `rule` and a `reason`")
        if is_complete and _names_exist(section, key, matrix, document):
            sound.append(section)
            if cells and not any(_applies(section, cell) for cell in cells):
                document.report(key, "the waiver applies to no cell", "remove it, or correct its `arch` or `targets`")
    return tuple(replace(cell, waivers=tuple(_waiver(s) for s in sound if _applies(s, cell))) for cell in cells)


def vulnerability_policy(matrix: MatrixSection, faulty: set[Key], document: Document) -> VulnerabilitiesSection | None:
    for index, section in enumerate(matrix.vulnerabilities.waivers if matrix.vulnerabilities else ()):
        key = ("vulnerabilities", "waivers", index)
        _is_complete(section, key, faulty, document, "each needs an `id` and a `reason`")
    return matrix.vulnerabilities


def _is_complete(
    section: WaiverSection | VulnerabilityWaiverSection, key: Key, faulty: set[Key], document: Document, remedy: str
) -> bool:
    missing = [name for name in section.required if not getattr(section, name)]
    for name in missing:
        # Once a whole entry is taken out, the rest no longer have the file's numbering.
        if (*key, name) not in faulty and key[:-1] not in faulty:
            document.report(key, f"the waiver has no `{name}`", remedy)
    return not missing


def _names_exist(section: WaiverSection, key: Key, matrix: MatrixSection, document: Document) -> bool:
    unknown = [
        (kind, name)
        for kind in ("releases", "targets")
        for name in getattr(section, kind)
        if name not in getattr(matrix, kind)
    ]
    for kind, name in unknown:
        document.report(
            (*key, kind), f"`{name}` is not among the `{kind}`", choose_from(name, list(getattr(matrix, kind)))
        )
    return not unknown


def _applies(section: WaiverSection, cell: Cell) -> bool:
    return (
        (not section.releases or cell.release.name in section.releases)
        and (not section.targets or cell.target.name in section.targets)
        and (section.arch is None or section.arch.device in cell.target.hardware)
    )


def _waiver(section: WaiverSection) -> Waiver:
    arch = str(section.arch.device) if section.arch else None
    return Waiver(str(section.package), str(section.rule), str(section.reason), arch, section.file, section.feature)
