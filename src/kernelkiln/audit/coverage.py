"""How well a package's kernels cover one device."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from kernelkiln.audit.inventory import Library
from kernelkiln.records.findings import Finding

# "unused" is a package whose code is all for other GPUs by design, or is NVIDIA's to choose among.
Status = Literal["native", "ptx", "missing", "unused"]


@dataclass(frozen=True)
class PtxReliance:
    library: Library
    isa: tuple[int, int]


@dataclass(frozen=True)
class Excuse:
    """Device code that cannot run on the arch, and why that is no error.

    `containers` are its places among the library's fat binaries. Standalone cubins have one entry for all of a
    package's: `file` is then their common folder, and `count` their number.
    """

    package: str
    file: str
    arch: str
    count: int
    holds: str
    reason: str
    containers: tuple[int, ...] = ()


@dataclass
class Coverage:
    status: Status = "unused"
    findings: list[Finding] = field(default_factory=list)
    ptx: list[PtxReliance] = field(default_factory=list)
    # Those that upstream offers on the device, and the others that kiln knows of.
    features: dict[str, Status] = field(default_factory=dict)
    not_offered: list[str] = field(default_factory=list)
    excused: list[Excuse] = field(default_factory=list)
