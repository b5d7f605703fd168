"""A fat binary entry's bytes, piece by piece, so that a reader who stops early pays only for what it read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from kernelkiln.binary.blob import CHUNK_BYTES, BlobReader, CorruptBinaryError
from kernelkiln.binary.fatbin import Entry

MAX_UNPACKED_BYTES = 2 << 30
# The lz4 library unpacks a block only whole.
MAX_LZ4_BYTES = 96 << 20

_MAX_ZSTD_WINDOW = 128 << 20
_LZ4_HEAD_BYTES = 2048


def unpacked(entry: Entry) -> Iterator[bytes]:
    if entry.compression == "none":
        return entry.payload.chunks()
    limit = MAX_LZ4_BYTES if entry.compression == "lz4" else MAX_UNPACKED_BYTES
    if max(entry.unpacked_size, entry.payload.size) > limit:
        raise CorruptBinaryError(f"its code for {entry.code} unpacks to more than the limit of {limit >> 20} MiB")
    return _unpack_lz4(entry) if entry.compression == "lz4" else _unpack_zstd(entry)


def lz4_head(packed: bytes) -> bytes:
    """What the first bytes of an LZ4 block unpack to, up to the last sequence that is whole and sound."""
    output, position = bytearray(), 0

    def length(nibble: int) -> int:
        nonlocal position
        more = nibble == 15
        while more:
            nibble, more = nibble + packed[position], packed[position] == 255
            position += 1
        return nibble

    with suppress(IndexError):
        while True:
            token, position = packed[position], position + 1
            literals = length(token >> 4)
            output += packed[position : position + literals]
            position += literals + 2
            distance = packed[position - 2] | packed[position - 1] << 8
            repeated = length(token & 15) + 4
            if not 0 < distance <= len(output):
                break
            source = output[-distance:][:repeated]
            output += (source * (repeated // len(source) + 1))[:repeated]
    return bytes(output)


def _unpack_lz4(entry: Entry) -> Iterator[bytes]:
    # A cubin begins with its kernels' names, and the first few are often all that is wanted of 20 MB.
    head = lz4_head(entry.payload.peek(0, _LZ4_HEAD_BYTES)) if entry.unpacked_size > CHUNK_BYTES else b""
    if head:
        yield head

    import lz4.block

    try:
        packed = entry.payload.read(0, entry.payload.size, "its code")
        data = lz4.block.decompress(packed, uncompressed_size=entry.unpacked_size, return_bytearray=True)
    except lz4.block.LZ4BlockError as error:
        raise CorruptBinaryError(f"its code for {entry.code} cannot be unpacked") from error
    for offset in range(len(head), len(data), CHUNK_BYTES):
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
