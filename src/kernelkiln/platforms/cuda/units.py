"""Which of a library's fat binaries every GPU is expected to run, and which are for some GPUs by design."""

from __future__ import annotations

from collections.abc import Iterable

from kernelkiln.audit.inventory import Library
from kernelkiln.audit.scan import FatBinary
from kernelkiln.components.kernels import called_only_on
from kernelkiln.hardware.arch import Arch, Code, format_arches


def general_units(library: Library) -> set[int]:
    """The positions of the fat binaries that every GPU is expected to run, whether or not they have its code."""
    if called_only_on(library.path) or library.is_optional or library.is_variant:
        return set()
    most = widest(library)
    return {
        index
        for index, unit in enumerate(library.binary.units)
        if not unit.is_empty
        and plain_arches(unit)
        and not (
            len(plain_arches(unit)) < most and unit.kernels and (unit.kernels.specialised or unit.kernels.names_an_arch)
        )
    }


def with_kernels(library: Library) -> list[FatBinary]:
    return [unit for unit in library.binary.units if not unit.is_empty]


def plain_arches(unit: FatBinary) -> set[Arch]:
    """Those that it was compiled for, pruned since or not."""
    return {code.arch for code in unit.codes + unit.removed if not code.arch.suffix}


def widest(library: Library) -> int:
    """How many arches its general kernels were compiled for."""
    return max(len(plain_arches(unit)) for unit in with_kernels(library))


def held(units: Iterable[FatBinary]) -> str:
    codes: set[Code] = {code for unit in units for code in unit.codes}
    return format_arches(codes) + ("" if any(code.is_ptx for code in codes) else ", and no PTX")


def rebuild(package: str, device: Arch) -> str:
    """The remedy for code that is missing."""
    if package == "torch":
        return f"install a torch build that has {device}"
    return f"compile {package} from source with {device.dotted} in its arch list"
