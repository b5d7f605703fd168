"""Read a wheel, unpacking only what may be a binary."""

from __future__ import annotations

import io
import os
import re
import struct
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from isal import isal_zlib

from kernelkiln.audit.inputs.memory import File, MemoryTree
from kernelkiln.audit.scan import Binary, Budget, Scanner
from kernelkiln.audit.walk import Walk
from kernelkiln.binary.blob import CHUNK_BYTES, Blob, BlobReader, CorruptBinaryError
from kernelkiln.errors import InputError
from kernelkiln.oci.streams import MAX_RATIO, RATIO_FREE_BYTES

MAX_DIRECTORY_BYTES = 16 << 20

_MOST_THREADS = 4
_DIRECTORY_ENTRY, _ENTRY_BYTES = b"PK\x01\x02", 600
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_INSTALLED_AT_TOP = re.compile(r"^/[^/]+\.data/(platlib|purelib)(?=/)")


class _CappedReader(io.BufferedReader):
    """zipfile reads the whole directory at once, and makes an object of each entry."""

    def __init__(self, blob: Blob, budget: Budget) -> None:
        super().__init__(BlobReader(blob))
        self._budget = budget

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > MAX_DIRECTORY_BYTES:
            raise zipfile.BadZipFile(f"its list of files is over the limit of {MAX_DIRECTORY_BYTES >> 20} MiB")
        data = super().read(size)
        self._budget.spend(2 * len(data) + _ENTRY_BYTES * data.count(_DIRECTORY_ENTRY))
        return data


def read_wheel(path: Path, scanner: Scanner) -> MemoryTree:
    with path.open("rb") as file:
        return _read_zip(Blob.of_descriptor(file.fileno()), scanner, str(path))


def binaries_in_zip(blob: Blob, scanner: Scanner, place: str) -> tuple[tuple[str, Binary], ...]:
    try:
        walk = Walk(_read_zip(blob, scanner, place))
    except InputError as error:
        raise CorruptBinaryError(error.message) from None
    walk.add("/")
    return tuple(walk.found.items())


def _read_zip(blob: Blob, scanner: Scanner, place: str) -> MemoryTree:
    tree = MemoryTree(scanner, place)
    with _CappedReader(blob, scanner.budget) as file:
        try:
            members = [member for member in zipfile.ZipFile(file).infolist() if not member.is_dir()]
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, IndexError, CorruptBinaryError) as error:
            raise tree.refuse(f"this is not a whole zip file: {error}") from None
        _refuse_bombs(members, blob.size, tree)
        wanted = {name: member for member in members if tree.wants(name := _installed_path(member, tree))}
        for name in {_installed_path(member, tree).rpartition("/")[0] for member in members} - {""}:
            tree.add_folder(name)

        def examine(name: str) -> File:
            try:
                return tree.examine(name, wanted[name].file_size, _unpack(blob, wanted[name]))
            except (CorruptBinaryError, isal_zlib.error) as error:
                raise tree.refuse(f"{name[1:]} cannot be unpacked: {error}") from None

        # The biggest first, so that the threads finish together.
        names = sorted(wanted, key=lambda name: -wanted[name].file_size)
        pool = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
        try:
            for start in range(0, len(names), 256):
                batch = names[start : start + 256]
                for name, examined in zip(batch, pool.map(examine, batch), strict=True):
                    tree.add_file(name, examined)
        finally:
            pool.shutdown(cancel_futures=True)
    return tree


def _installed_path(member: zipfile.ZipInfo, tree: MemoryTree) -> str:
    if member.filename.startswith(("/", "\\")) or "..\\" in member.filename:
        raise tree.refuse(f"the path {member.filename[:200]!r} leads out of the archive")
    return _INSTALLED_AT_TOP.sub("", tree.clean_path(member.filename))


def _refuse_bombs(members: list[zipfile.ZipInfo], size: int, tree: MemoryTree) -> None:
    if sum(member.compress_size for member in members) > size:
        raise tree.refuse("it is truncated, or a zip bomb: its files take more room than it has")
    unpacked = sum(member.file_size for member in members)
    if unpacked > max(RATIO_FREE_BYTES, size * MAX_RATIO):
        raise tree.refuse(f"it is a zip bomb: it unpacks to {unpacked >> 20:,} MiB, over {MAX_RATIO} times its size")


def _unpack(archive: Blob, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """zipfile's own reader has zlib's inflate, and ISA-L's is several times as fast."""
    header = archive.read(member.header_offset, _LOCAL_HEADER.size, "a file's header")
    magic, name_size, extra_size = _LOCAL_HEADER.unpack(header)
    if magic != b"PK\x03\x04" or member.flag_bits & 1:
        raise CorruptBinaryError("its header is corrupt, or it is encrypted")
    start = member.header_offset + _LOCAL_HEADER.size + name_size + extra_size
    packed = archive.part(start, member.compress_size, "a file")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise CorruptBinaryError(f"it uses compression method {member.compress_type}, which wheels do not")
    size = checksum = 0
    for chunk in _inflate(packed) if member.compress_type == zipfile.ZIP_DEFLATED else packed.chunks():
        size, checksum = size + len(chunk), isal_zlib.crc32(chunk, checksum)
        if size > member.file_size:
            raise CorruptBinaryError("it is larger than it claims, as in a zip bomb")
        yield chunk
    if (size, checksum) != (member.file_size, member.CRC):
        raise CorruptBinaryError("its checksum is wrong")


def _inflate(packed: Blob) -> Iterator[bytes]:
    inflater = isal_zlib.decompressobj(-15)
    for data in packed.chunks():
        while not inflater.eof and (chunk := inflater.decompress(data, 4 * CHUNK_BYTES)):
            yield chunk
            data = inflater.unconsumed_tail
