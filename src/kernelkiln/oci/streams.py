"""Read a layer front to back: checked against its digest, unpacked, and within limits."""

from __future__ import annotations

import hashlib
import io
import re
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, Protocol, cast

MAX_RATIO = 100
RATIO_FREE_BYTES = 256 << 20
MAX_TAR_ENTRIES = 5_000_000

MAX_LOGIN_LOG_BYTES = 16 << 30

# They have a row for every user id up to the highest, so `useradd --uid 1000000` makes 292 MB of zeros.
_LOGIN_LOG = re.compile(r"(\./|/)?var/log/(lastlog|faillog|tallylog)")
_CHUNK_BYTES = 1 << 20
_MAX_READ_BYTES = 4 << 20
_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_MAX_ZSTD_WINDOW = 128 << 20


class CorruptArchiveError(Exception):
    pass


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def is_compressed(head: bytes) -> bool:
    return head.startswith((_GZIP_MAGIC, _ZSTD_MAGIC))


class _Measured(io.RawIOBase):
    def __init__(self, source: Readable, *, hashed: bool) -> None:
        self._source = source
        self.size = 0
        self.hash = hashlib.sha256() if hashed else None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(len(buffer))
        buffer[: len(data)] = data
        self.size += len(data)
        if self.hash:
            self.hash.update(data)
        return len(data)


class Unpacked:
    """A stream that may be compressed, with the forward-only `seek` that tarfile needs."""

    def __init__(self, source: Readable, digest: str | None = None) -> None:
        self._digest = digest
        self._packed = _Measured(source, hashed=digest is not None)
        self._buffered = io.BufferedReader(self._packed, _CHUNK_BYTES)
        self._position = 0
        self.last_read = b""
        # What does not count towards the ratio.
        self.free_bytes = 0
        head = self._buffered.peek(4)
        self._errors: tuple[type[Exception], ...] = (EOFError, zlib.error)
        self._stream: Readable = self._buffered
        if head.startswith(_GZIP_MAGIC):
            from isal import igzip, isal_zlib

            self._stream = igzip.IGzipFile(fileobj=self._buffered)
            self._errors += (igzip.BadGzipFile, isal_zlib.error)
        elif head.startswith(_ZSTD_MAGIC):
            import zstandard

            unpacker = zstandard.ZstdDecompressor(max_window_size=_MAX_ZSTD_WINDOW)
            self._stream = unpacker.stream_reader(self._buffered, read_across_frames=True)
            self._errors += (zstandard.ZstdError,)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_READ_BYTES:
            raise CorruptArchiveError(f"a header is over the limit of {_MAX_READ_BYTES >> 20} MiB")
        try:
            self.last_read = self._stream.read(size)
        except self._errors as error:
            raise CorruptArchiveError(f"it cannot be unpacked: {error}") from error
        self._position += len(self.last_read)
        if self._position - self.free_bytes > max(RATIO_FREE_BYTES, self._packed.size * MAX_RATIO):
            raise CorruptArchiveError(f"it is a compression bomb: it unpacks to over {MAX_RATIO} times its size")
        return self.last_read

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> int:
        if position < self._position:
            raise CorruptArchiveError("an entry overlaps the one before it")
        while self._position < position:
            if not self.read(min(_CHUNK_BYTES, position - self._position)):
                raise CorruptArchiveError("it is truncated")
        return position

    def chunks(self) -> Iterator[bytes]:
        while chunk := self.read(_CHUNK_BYTES):
            yield chunk

    def finish(self) -> None:
        """Read to the end, where the checksums are."""
        for _ in self.chunks():
            pass
        while self._buffered.read(_CHUNK_BYTES):
            pass
        if self._packed.hash and f"sha256:{self._packed.hash.hexdigest()}" != self._digest:
            raise CorruptArchiveError(f"it does not match its digest {self._digest}")


def tar_entries(stream: Unpacked) -> Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]:
    """Each entry with its content, which must be read before the next entry, or not at all."""
    try:
        with tarfile.open(fileobj=cast("IO[bytes]", stream), mode="r:") as archive:
            for _ in range(MAX_TAR_ENTRIES):
                if (member := archive.next()) is None:
                    break
                # tarfile would keep them all.
                archive.members.clear()  # type: ignore[attr-defined]
                if _LOGIN_LOG.fullmatch(member.name):
                    stream.free_bytes = min(stream.free_bytes + member.size, MAX_LOGIN_LOG_BYTES)
                    yield member, iter(())
                else:
                    yield member, _content(archive, member)
            else:
                raise CorruptArchiveError(f"it has more than the limit of {MAX_TAR_ENTRIES:,} entries")
    except (tarfile.TarError, RecursionError, ValueError) as error:
        raise CorruptArchiveError(f"it is not a whole tar file: {error}") from error
    # tarfile takes a damaged header for the end of the archive.
    if stream.last_read.strip(b"\0"):
        raise CorruptArchiveError("it is truncated, or one of its headers is corrupt")
    stream.finish()


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    if member.issparse() and member.size > RATIO_FREE_BYTES:
        raise CorruptArchiveError(f"{member.name[:200]} is a sparse file of over {RATIO_FREE_BYTES >> 20} MiB")
    try:
        if file := archive.extractfile(member):
            # A small first piece is enough to tell most files from a binary.
            size = 4096
            while chunk := file.read(size):
                yield chunk
                size = _CHUNK_BYTES
    except tarfile.TarError as error:
        raise CorruptArchiveError(f"it is truncated: {error}") from error
