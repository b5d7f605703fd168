"""Bounds-checked random access to bytes that nobody vouches for."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable, Iterator
from typing import Any

CHUNK_BYTES = 1 << 20

_BLOCK_BYTES = 1 << 10


class CorruptBinaryError(Exception):
    """The bytes are not what their own headers say, or are past a limit."""


class Blob:
    """A range of a file or of memory. Files are read and not mapped, so one that shrinks is only an error."""

    __slots__ = ("_pread", "_start", "size")

    def __init__(self, pread: Callable[[int, int], bytes], size: int, start: int = 0) -> None:
        self._pread = pread
        self._start = start
        self.size = size

    @classmethod
    def of_bytes(cls, data: bytes) -> Blob:
        return cls(lambda length, offset: data[offset : offset + length], len(data))

    @classmethod
    def of_descriptor(cls, descriptor: int) -> Blob:
        # One value, since the threads that unpack a wheel share it.
        last = b"", 0

        def pread(length: int, offset: int) -> bytes:
            """Headers and names are small and lie together, and a system call costs far more than a slice."""
            nonlocal last
            if length > _BLOCK_BYTES:
                return os.pread(descriptor, length, offset)
            block, start = last
            if not 0 <= (at := offset - start) <= len(block) - length:
                block, at = os.pread(descriptor, _BLOCK_BYTES, offset), 0
                last = block, offset
            return block[at : at + length]

        return cls(pread, os.fstat(descriptor).st_size)

    @property
    def start(self) -> int:
        """In the file."""
        return self._start

    def part(self, offset: int, length: int, what: str) -> Blob:
        if not 0 <= offset <= offset + length <= self.size:
            raise past_the_end(what)
        return Blob(self._pread, length, self._start + offset)

    def read(self, offset: int, length: int, what: str) -> bytes:
        if not 0 <= offset <= offset + length <= self.size:
            raise past_the_end(what)
        data = self._pread(length, self._start + offset)
        if len(data) != length:
            raise CorruptBinaryError(f"it ends in the middle of {what}")
        return data

    def peek(self, offset: int, most: int) -> bytes:
        """Up to `most` bytes: fewer at the end."""
        return self.read(offset, min(most, self.size - offset), "its data") if offset < self.size else b""

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, CHUNK_BYTES):
            yield self.peek(offset, CHUNK_BYTES)


def past_the_end(what: str) -> CorruptBinaryError:
    return CorruptBinaryError(f"it is truncated or corrupt: {what} lies past the end")


class BlobReader(io.RawIOBase):
    """A blob as a stream. It must never give more than was asked for: zstandard copies that unchecked."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if (position := offset + (0, self._offset, self._blob.size)[whence]) < 0:
            raise OSError(errno.EINVAL, "a place before the start")
        self._offset = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._blob.peek(self._offset, len(buffer))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
