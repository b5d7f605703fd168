"""Walk a CUDA fat binary's headers: which arches each fat binary holds code for.

NVIDIA does not document this layout. tests/ holds it to nvcc's output, and to cuobjdump.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

from kernelkiln.binary.blob import CHUNK_BYTES, Blob, CorruptBinaryError, past_the_end
from kernelkiln.hardware.arch import Arch, Code

MAGIC = b"\x50\xed\x55\xba"
MAX_ENTRIES = 50_000

# Magic, version, header size, size of the entries.
_CONTAINER = struct.Struct("<4sHHQ")
# Kind, header size, padded size, compressed size, code version (minor, major), arch, flags, unpacked size.
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")

_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x2000, 0x8000, 0x100000, 0x200000
_HIGHEST_ARCH = 999

Compression = Literal["none", "lz4", "zstd"]


class FatbinEntry(NamedTuple):
    """One cubin or one PTX text. For PTX, `version` is its ISA version."""

    code: Code
    version: tuple[int, int]
    payload: Blob
    compression: Compression
    unpacked_size: int
    # In the file, with its header and its padding.
    offset: int = 0
    size: int = 0


class Fatbin(NamedTuple):
    """Normally one .cu file's code. The driver loads one of its entries, or fails."""

    entries: list[FatbinEntry]
    # Entries that are neither cubin nor PTX, such as link-time IR.
    other_entries: int
    # In the file, with its header.
    offset: int = 0
    size: int = 0


def read_fatbins(section: Blob) -> list[Fatbin]:
    fat_binaries = []
    offset, budget = 0, MAX_ENTRIES
    while (offset := _skip_padding(section, offset)) < section.size:
        magic, _, header_size, size = _CONTAINER.unpack(section.read(offset, _CONTAINER.size, "a fat binary's header"))
        if magic != MAGIC or header_size < _CONTAINER.size:
            raise CorruptBinaryError(f"its fat binary is corrupt: no fat binary begins at offset {offset}")
        entries, others = [], 0
        for entry in _entries(section.part(offset + header_size, size, "a fat binary")):
            if entry:
                entries.append(entry)
            else:
                others += 1
            budget = _spend(budget)
        fat_binaries.append(Fatbin(entries, others, section.start + offset, header_size + size))
        offset, budget = offset + header_size + size, _spend(budget)
    return fat_binaries


def without_entries(file: Blob, fat_binary: Fatbin, unwanted: Sequence[FatbinEntry]) -> bytes:
    """Return a fat binary with its other entries moved to the front, and zeros behind them."""
    data = bytearray(file.read(fat_binary.offset, fat_binary.size, "a fat binary"))
    for entry in sorted(unwanted, key=lambda entry: -entry.offset):
        del data[(start := entry.offset - fat_binary.offset) : start + entry.size]
    magic, version, header_size, _ = _CONTAINER.unpack_from(data)
    _CONTAINER.pack_into(data, 0, magic, version, header_size, len(data) - header_size)
    return bytes(data.ljust(fat_binary.size, b"\0"))


def _spend(budget: int) -> int:
    if budget <= 0:
        raise CorruptBinaryError(f"its fat binary has more than the limit of {MAX_ENTRIES:,} parts")
    return budget - 1


def _skip_padding(section: Blob, offset: int) -> int:
    """The linker aligns fat binaries with zeros."""
    length = 64
    while block := section.peek(offset, length):
        rest = block.lstrip(b"\0")
        offset += len(block) - len(rest)
        if rest:
            break
        length = CHUNK_BYTES
    return offset


def _entries(body: Blob) -> Iterator[FatbinEntry | None]:
    offset = 0
    while offset < body.size:
        fields = _ENTRY.unpack(body.read(offset, _ENTRY.size, "an entry's header"))
        kind, header_size, size, packed_size, minor, major, number, flags, unpacked_size = fields
        if header_size < _ENTRY.size or packed_size > size:
            raise CorruptBinaryError("its fat binary is corrupt: an entry's sizes contradict each other")
        start, offset = offset + header_size, offset + header_size + size
        if offset > body.size:
            raise past_the_end("an entry's code")
        if kind not in (_PTX, _CUBIN):
            yield None
            continue
        if not 0 < number <= _HIGHEST_ARCH or not size:
            raise CorruptBinaryError("its fat binary is corrupt: an entry has no arch, or no code")
        code = _code(number, flags & (_ARCH_SPECIFIC | _FAMILY_SPECIFIC), kind == _PTX)
        place = body.start + start - header_size, header_size + size
        if flags & (_LZ4 | _ZSTD) and packed_size:
            compression: Compression = "zstd" if flags & _ZSTD else "lz4"
            payload = body.part(start, packed_size, "its code")
            yield FatbinEntry(code, (major, minor), payload, compression, unpacked_size, *place)
        else:
            yield FatbinEntry(code, (major, minor), body.part(start, size, "its code"), "none", size, *place)


@cache
def _code(number: int, variant: int, is_ptx: bool) -> Code:
    suffix = "a" if variant & _ARCH_SPECIFIC else "f" if variant else ""
    return Code(Arch(number, suffix), is_ptx)
