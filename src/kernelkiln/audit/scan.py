"""Reduce one binary to the few facts that the audit judges, so that the file need not be kept."""

from __future__ import annotations

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple

from kernelkiln.audit.symbols import Symbols
from kernelkiln.binary import elf
from kernelkiln.binary.blob import Blob, CorruptBinaryError
from kernelkiln.components.kernels import Sentinel
from kernelkiln.errors import InputError
from kernelkiln.hardware import Accelerator
from kernelkiln.hardware.arch import Code
from kernelkiln.platforms import PLATFORMS, platform_of

LIBRARY_NAME = re.compile(r".*\.(so(\.[0-9][0-9a-z]*)*|cubin|fatbin)")
TORCH_LIBRARY = re.compile(r"lib(torch(_[a-z_]+)?|c10(_[a-z]+)?)\.so")
NPU_LIBRARY = "libtorch_npu.so"

_GPU_LIBRARY = re.compile(r"lib(nccl|cublas)")
_LINKER_SCRIPT = re.compile(rb"\s*(/\*|INPUT|GROUP|OUTPUT_FORMAT)")
# What is kept for each. Findings and JSON count half: they are made after the unpacking has given its memory back.
_BINARY_BYTES, _FINDINGS_BYTES, _UNIT_BYTES = 800, 1200, 250


class Kernels(NamedTuple):
    """What a fat binary's kernels are."""

    exist: bool
    sentinels: frozenset[Sentinel]
    # The rest are looked for only where the fat binary has no code for some device.
    example: str | None
    specialised: bool
    names_an_arch: bool


class FatBinary(NamedTuple):
    """A fat binary. `kernels` is None where their names could not change the verdict, and were not read."""

    codes: tuple[Code, ...]
    ptx_isa: tuple[tuple[Code, tuple[int, int]], ...]
    kernels: Kernels | None
    # What it also held before it was pruned.
    removed: tuple[Code, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not self.codes or (self.kernels is not None and not self.kernels.exist)


@dataclass(frozen=True, slots=True)
class Binary:
    """When `problem` is set, the file could not be read and nothing else is known."""

    problem: str | None = None
    linkage: elf.Linkage | None = None
    units: tuple[FatBinary, ...] = ()
    # The inputs of device linking, which the driver never loads.
    relocatable_units: tuple[FatBinary, ...] = ()
    # Fat binaries that hold only link-time IR, or a kind of entry that kiln does not know.
    opaque_fatbins: int = 0
    is_cubin: bool = False
    cuda_major: int | None = None
    # None where they are not wanted, or where the file can be opened again for them.
    symbols: Symbols | None = None
    tool_release: str | None = None
    # For a platform whose binaries name their chips: its name, and those chips as its compiler spelt them.
    platform: str | None = None
    socs: tuple[str, ...] = ()
    is_operator: bool = False
    # A zipped egg, and the binaries in it by their paths.
    is_archive: bool = False
    members: tuple[tuple[str, Binary], ...] = ()

    @property
    def has_kernels(self) -> bool:
        return any(not unit.is_empty for unit in self.units)

    @property
    def codes(self) -> set[Code]:
        """All that any fat binary with kernels holds."""
        return {code for unit in self.units if not unit.is_empty for code in unit.codes}

    @property
    def is_pruned(self) -> bool:
        return any(unit.removed for unit in self.units)

    @property
    def is_about_gpus(self) -> bool:
        return self.linkage is not None and bool(self.cuda_major or self.socs or self.links_torch or self.has_kernels)

    @property
    def calls_gpu_code(self) -> bool:
        """Also true of a mere binding to NCCL or cuBLAS, which a package may do without."""
        return self.is_about_gpus or bool(self.linkage and any(map(_GPU_LIBRARY.match, self.linkage.needed)))

    @property
    def links_torch(self) -> bool:
        return self.linkage is not None and any(map(TORCH_LIBRARY.fullmatch, self.linkage.needed))


class CodeReader:
    """Finds one platform's device code in files. `devices` are those that will be asked about."""

    # The first bytes of its files that are not ELF.
    magic: ClassVar[tuple[bytes, ...]] = ()
    # Patterns for the paths of its object files that are loaded at run time, and of small files that its audit reads.
    object_files: ClassVar[str] = "(?!)"
    small_files: ClassVar[str] = "(?!)"

    def __init__(self, devices: Sequence[Accelerator]) -> None:
        self.devices = devices

    def read_file(self, path: str, head: bytes, blob: Blob) -> Binary | None:
        """Read a file that is all device code. Return None for any other file."""
        return None

    def read_library(self, path: str, file: elf.Elf, linkage: elf.Linkage) -> dict[str, Any]:
        """Return the fields of a Binary that describe the device code in a host library."""
        return {}


def is_binary(head: bytes) -> bool:
    return head.startswith(_magic())


def is_zipped_egg(name: str, head: bytes) -> bool:
    return name.endswith(".egg") and head.startswith(b"PK")


@cache
def _magic() -> tuple[bytes, ...]:
    return elf.MAGIC, *(magic for platform in PLATFORMS.values() for magic in platform.audit.reader.magic)


@cache
def reader_paths(kind: Literal["object_files", "small_files"]) -> re.Pattern[str]:
    """Return one pattern for that kind of path on every platform."""
    return re.compile("|".join(getattr(platform.audit.reader, kind) for platform in PLATFORMS.values()))


class Scanner:
    """It reads only the kernel names that matter to `devices`, and symbols only where linking will be checked.

    `is_guest` is for what is asked about against an environment: then every library's needs are kept.
    """

    def __init__(
        self, devices: Sequence[Accelerator], budget: Budget, *, reads_symbols: bool = False, is_guest: bool = False
    ) -> None:
        self.budget = budget
        self._devices = len(devices)
        self._reads_symbols = reads_symbols
        self._is_guest = is_guest
        self._is_in_an_egg = False
        self._readers = [
            platform.audit.reader([device for device in devices if platform_of(device) is platform])
            for platform in PLATFORMS.values()
        ]

    def scan(self, path: str, blob: Blob) -> Binary | None:
        """None for a file that is no binary, and is not named as one."""
        binary = self._scan(path, blob)
        if binary:
            self.budget.spend(self._weight(path, binary))
        return binary

    def _weight(self, path: str, binary: Binary) -> int:
        units = (*binary.units, *binary.relocatable_units)
        findings = self._devices if units and not binary.is_cubin else 0
        return (
            _BINARY_BYTES
            + 2 * len(path)
            + findings * (_FINDINGS_BYTES + len(path))
            + sum([_UNIT_BYTES + 60 * len(isa) + len((found and found.example) or "") for _, isa, found, _ in units])
            + (binary.symbols.size if binary.symbols else 0)
            + (3 * len(repr(binary.linkage)) if binary.linkage else 0)
        )

    def _scan(self, path: str, blob: Blob) -> Binary | None:
        name = path.rpartition("/")[2]
        try:
            head = blob.peek(0, 64)
            for reader in self._readers:
                if binary := reader.read_file(path, head, blob):
                    return binary
            if head.startswith(elf.MAGIC):
                return self._scan_elf(path, name, elf.Elf(blob))
            if is_zipped_egg(name, head):
                return self._scan_egg(path, blob)
        except CorruptBinaryError as error:
            return Binary(problem=str(error))
        is_linker_script = name.startswith("lib") and name.endswith(".so") and _LINKER_SCRIPT.match(head)
        if LIBRARY_NAME.fullmatch(name) and not is_linker_script:
            return Binary(problem="it is named as a library, but is not one" if head else "it is empty")
        return None

    def _scan_elf(self, path: str, name: str, file: elf.Elf) -> Binary:
        if not file.has_sections:
            if LIBRARY_NAME.fullmatch(name):
                raise CorruptBinaryError("its section table was stripped, so its device code cannot be found")
            return Binary()
        linkage, device_code = file.linkage(), dict[str, Any]()
        for reader in self._readers:
            device_code |= reader.read_library(path, file, linkage)
        binary = Binary(linkage=linkage, **device_code)
        is_loadable = linkage.soname or LIBRARY_NAME.fullmatch(name) or name.startswith("python")
        if self._reads_symbols and is_loadable:
            return replace(binary, symbols=Symbols.read(file, with_needed=self._is_guest or binary.calls_gpu_code))
        return binary

    def _scan_egg(self, path: str, blob: Blob) -> Binary:
        from kernelkiln.audit.inputs.wheel import binaries_in_zip

        if self._is_in_an_egg:
            raise CorruptBinaryError("it is an egg inside an egg")
        inner = copy(self)
        inner._is_in_an_egg, inner._reads_symbols = True, False
        return Binary(is_archive=True, members=binaries_in_zip(blob, inner, path))


# Roughly, in bytes of Python objects.
MAX_REMEMBERED_BYTES = 96 << 20


class Budget:
    def __init__(self) -> None:
        self.spent = 0

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > MAX_REMEMBERED_BYTES:
            raise InputError(
                f"its files, fat binaries and symbols are over the limit of {MAX_REMEMBERED_BYTES >> 20} MiB",
                "unpack it if need be, and audit one environment or package at a time",
            )
