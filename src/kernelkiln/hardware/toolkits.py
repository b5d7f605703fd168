"""Which CUDA toolkit compiles which arch."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from packaging.version import Version

from kernelkiln.hardware.arch import Arch
from kernelkiln.tables import load_table

# conda-forge's toolkit packages begin here.
OLDEST_CUDA = Version("12.0")

_TABLE = "hardware/cuda.toml"


class ToolkitRange(NamedTuple):
    first: Version
    last: Version | None


@cache
def known_toolkits() -> tuple[Version, ...]:
    return tuple(map(Version, load_table(_TABLE)["toolkits"]))


@cache
def known_arches() -> tuple[Arch, ...]:
    return tuple(Arch(int(number)) for number in load_table(_TABLE)["arches"])


@cache
def toolkits_for(arch: Arch) -> ToolkitRange | None:
    """The toolkits that compile `arch`, or None when no known one does."""
    row = load_table(_TABLE)["arches"].get(str(arch.number), {})
    first = row.get(arch.suffix or "first")
    if first is None:
        return None
    return ToolkitRange(Version(first), Version(row["last"]) if "last" in row else None)


@cache
def common_devices() -> tuple[Arch, ...]:
    """The GPUs that a report covers when it is given none."""
    return tuple(map(Arch, load_table(_TABLE)["common"]))
