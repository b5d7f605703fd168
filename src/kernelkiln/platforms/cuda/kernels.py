"""What is inside a cubin or a PTX text: its kernels' names, its arch, and the toolkit that made it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kernelkiln.binary import elf
from kernelkiln.binary.blob import CHUNK_BYTES, Blob, CorruptBinaryError
from kernelkiln.hardware.arch import Arch, Code
from kernelkiln.platforms.cuda.fatbin import FatbinEntry
from kernelkiln.platforms.cuda.unpack import unpacked

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_LONGEST_NAME = 1 << 14
_CUBIN_KERNEL = re.compile(rb"\0\.text\.([^\0]{1,%d})(?=\0)" % _LONGEST_NAME)
_PTX_KERNEL = re.compile(rb"\.entry\s+([\w$]{1,%d})(?=[\s(])" % _LONGEST_NAME)
_RELEASE = re.compile(rb"Cuda compilation tools, release (\d{1,3})\.(\d{1,3})(?=\D)")
_PTXAS_ARCH = re.compile(rb"-arch sm_\d+([af]?)(?=\W)")
# It holds the release and the command line of ptxas.
_TOOLKIT_NOTE = ".note.nv.tkinfo"

# CUDA 13, and 12.8 for Blackwell, write version 8 of the cubin ABI.
_ABI_8 = 8
_ABI_7_ARCH_SPECIFIC, _ABI_8_ARCH_SPECIFIC = 0x800, 0x8


def kernel_names(entry: FatbinEntry) -> Iterator[list[bytes]]:
    """Mangled names, a batch at a time. One may come more than once."""
    if not entry.code.is_ptx and entry.compression == "none":
        return kernel_names_in(elf.Elf(entry.payload))
    return map((_PTX_KERNEL if entry.code.is_ptx else _CUBIN_KERNEL).findall, _overlapping(unpacked(entry)))


def kernel_names_in(cubin: elf.Elf) -> Iterator[list[bytes]]:
    names = cubin.section_names()
    chunks = (names,) if len(names) <= CHUNK_BYTES else _overlapping(Blob.of_bytes(names).chunks())
    return map(_CUBIN_KERNEL.findall, chunks)


def check_magic(entry: FatbinEntry) -> None:
    """Catch code that was overwritten, without reading all of it."""
    expected = {"zstd": _ZSTD_MAGIC, "none": b"" if entry.code.is_ptx else elf.MAGIC, "lz4": b""}[entry.compression]
    if entry.payload.peek(0, len(expected)) != expected:
        raise CorruptBinaryError(f"its fat binary is corrupt: the entry for {entry.code} holds something else")


def cuda_major(entry: FatbinEntry) -> int | None:
    """The major version of the toolkit that compiled a cubin."""
    if entry.code.is_ptx:
        return None
    header = next(unpacked(entry), b"")
    if len(header) >= 24 and header[8] < _ABI_8:
        return int.from_bytes(header[20:24], "little") // 10 or None
    release = _first(_RELEASE, unpacked(entry))
    return int(release[1]) if release else None


def tool_release(blob: Blob) -> str | None:
    """What nvcc or ptxas would print for --version."""
    release = _first(_RELEASE, blob.chunks())
    return f"{int(release[1])}.{int(release[2])}" if release else None


class Cubin(elf.Elf):
    """One that is a file by itself. A package may have thousands, so each part of it is read once."""

    def __init__(self, blob: Blob) -> None:
        super().__init__(blob)
        note = self.first_named(_TOOLKIT_NOTE) if self.abi_version >= _ABI_8 else None
        self._note = note.peek(0, CHUNK_BYTES) if note else b""

    def code(self) -> Code:
        if self.abi_version < _ABI_8:
            arch = Arch(self.flags & 0xFF, "a" if self.flags & _ABI_7_ARCH_SPECIFIC else "")
        elif self.flags & _ABI_8_ARCH_SPECIFIC:
            arch = Arch(self.flags >> 8 & 0xFF, "a")
        else:
            # The header never shows `f`, nor `a` from CUDA 13 on. The command line of ptxas does.
            option = _PTXAS_ARCH.search(self._note) if self._note else _first(_PTXAS_ARCH, self.blob.chunks())
            arch = Arch(self.flags >> 8 & 0xFF, option[1].decode() if option else "")
        if not arch.number:
            raise CorruptBinaryError("the cubin's header names no arch")
        return Code(arch)

    def cuda_major(self) -> int | None:
        if release := _RELEASE.search(self._note):
            return int(release[1])
        return cuda_major(FatbinEntry(self.code(), (0, 0), self.blob, "none", self.blob.size))


def _first(pattern: re.Pattern[bytes], chunks: Iterator[bytes]) -> re.Match[bytes] | None:
    return next(filter(None, map(pattern.search, _overlapping(chunks))), None)


def _overlapping(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A match may straddle two chunks."""
    tail = b""
    for chunk in chunks:
        yield (window := tail + chunk)
        tail = window[-_LONGEST_NAME - 64 :]
