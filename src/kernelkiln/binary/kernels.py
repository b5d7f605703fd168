"""What is inside a cubin or a PTX text: its kernels' names, its arch, and the toolkit that made it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kernelkiln.binary import elf
from kernelkiln.binary.blob import CHUNK_BYTES, Blob, BlobReader, CorruptBinaryError
from kernelkiln.binary.fatbin import Entry
from kernelkiln.hardware.arch import Arch, Code

MAX_UNPACKED_BYTES = 2 << 30
# LZ4's block format cannot be unpacked piece by piece.
MAX_LZ4_BYTES = 96 << 20

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_ZSTD_WINDOW = 128 << 20
_LONGEST_NAME = 1 << 14
_CUBIN_KERNEL = re.compile(rb"\0\.text\.([^\0]{1,%d})(?=\0)" % _LONGEST_NAME)
_PTX_KERNEL = re.compile(rb"\.entry\s+([\w$]{1,%d})(?=[\s(])" % _LONGEST_NAME)
_RELEASE = re.compile(rb"Cuda compilation tools, release (\d{1,3})\.(\d{1,3})(?=\D)")
_PTXAS_ARCH = re.compile(rb"-arch sm_\d+([af]?)(?=\W)")

# CUDA 13, and 12.8 for Blackwell, write version 8 of the cubin ABI.
_ABI_8 = 8
_ABI_7_ARCH_SPECIFIC = 0x800


def kernel_names(entry: Entry) -> Iterator[bytes]:
    """Mangled names. One may come more than once."""
    if entry.code.is_ptx:
        return _find_all(_PTX_KERNEL, _unpacked(entry))
    if entry.compression != "none":
        return _find_all(_CUBIN_KERNEL, _unpacked(entry))
    return _find_all(_CUBIN_KERNEL, elf.Elf(entry.payload).section_name_table().chunks())


def check_magic(entry: Entry) -> None:
    """Catch code that was overwritten, without reading all of it."""
    expected = {"zstd": _ZSTD_MAGIC, "none": b"" if entry.code.is_ptx else elf.MAGIC, "lz4": b""}[entry.compression]
    if entry.payload.peek(0, len(expected)) != expected:
        raise CorruptBinaryError(f"its fat binary is corrupt: the entry for {entry.code} holds something else")


def cuda_major(entry: Entry) -> int | None:
    """The major version of the toolkit that compiled a cubin."""
    if entry.code.is_ptx:
        return None
    header = next(_unpacked(entry), b"")
    if len(header) >= 24 and header[8] < _ABI_8:
        return int.from_bytes(header[20:24], "little") // 10 or None
    release = _first(_RELEASE, _unpacked(entry))
    return int(release[1]) if release else None


def tool_release(blob: Blob) -> str | None:
    """What nvcc or ptxas would print for --version."""
    release = _first(_RELEASE, blob.chunks())
    return f"{int(release[1])}.{int(release[2])}" if release else None


def standalone_cubin(cubin: elf.Elf) -> Entry:
    if cubin.abi_version < _ABI_8:
        arch = Arch(cubin.flags & 0xFF, "a" if cubin.flags & _ABI_7_ARCH_SPECIFIC else "")
    else:
        # This ABI leaves the suffix out of the header, but records the command line of ptxas.
        notes = cubin.sections_named(".note.nv.tkinfo") or [cubin.blob]
        option = _first(_PTXAS_ARCH, notes[0].chunks())
        arch = Arch(cubin.flags >> 8 & 0xFF, option[1].decode() if option else "")
    if not arch.number:
        raise CorruptBinaryError("the cubin's header names no arch")
    return Entry(Code(arch), (0, 0), cubin.blob, "none", cubin.blob.size)


def _first(pattern: re.Pattern[bytes], chunks: Iterator[bytes]) -> re.Match[bytes] | None:
    return next(_matches(pattern, chunks), None)


def _find_all(pattern: re.Pattern[bytes], chunks: Iterator[bytes]) -> Iterator[bytes]:
    return (match[1] for match in _matches(pattern, chunks))


def _matches(pattern: re.Pattern[bytes], chunks: Iterator[bytes]) -> Iterator[re.Match[bytes]]:
    tail = b""
    for chunk in chunks:
        window, end = tail + chunk, 0
        for match in pattern.finditer(window):
            end = match.end()
            yield match
        # A match may straddle two chunks.
        tail = window[max(end, len(window) - _LONGEST_NAME - 64) :]


def _unpacked(entry: Entry) -> Iterator[bytes]:
    if entry.compression == "none":
        return entry.payload.chunks()
    limit = MAX_LZ4_BYTES if entry.compression == "lz4" else MAX_UNPACKED_BYTES
    if max(entry.unpacked_size, entry.payload.size) > limit:
        raise CorruptBinaryError(f"its code for {entry.code} unpacks to more than the limit of {limit >> 20} MiB")
    return _unpack_lz4(entry) if entry.compression == "lz4" else _unpack_zstd(entry)


def _unpack_lz4(entry: Entry) -> Iterator[bytes]:
    import lz4.block

    try:
        packed = entry.payload.read(0, entry.payload.size, "its code")
        data = lz4.block.decompress(packed, uncompressed_size=entry.unpacked_size, return_bytearray=True)
    except lz4.block.LZ4BlockError as error:
        raise CorruptBinaryError(f"its code for {entry.code} cannot be unpacked") from error
    for offset in range(0, len(data), CHUNK_BYTES):
        yield bytes(data[offset : offset + CHUNK_BYTES])


def _unpack_zstd(entry: Entry) -> Iterator[bytes]:
    import zstandard

    total = 0
    try:
        unpacker = zstandard.ZstdDecompressor(max_window_size=_MAX_ZSTD_WINDOW)
        for chunk in unpacker.read_to_iter(BlobReader(entry.payload), write_size=CHUNK_BYTES):  # type: ignore[arg-type]
            if (total := total + len(chunk)) > entry.unpacked_size:
                break
            yield chunk
    except zstandard.ZstdError as error:
        raise CorruptBinaryError(f"its code for {entry.code} cannot be unpacked") from error
    if total != entry.unpacked_size:
        raise CorruptBinaryError(f"its code for {entry.code} does not unpack to the size that it declares")
