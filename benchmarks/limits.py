"""Inputs built to sit just inside each of the audit's limits, where it needs the most memory."""

from __future__ import annotations

import io
import json
import random
import struct
import sys
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import lz4.block
import zstandard

from kernelkiln.audit.scan import MAX_REMEMBERED_BYTES
from kernelkiln.audit.symbols import MAX_SYMBOLS
from kernelkiln.binary.elf import MAX_SECTIONS, MAX_TABLE_BYTES
from kernelkiln.platforms.cuda.fatbin import MAGIC, MAX_ENTRIES
from kernelkiln.platforms.cuda.unpack import LZ4_LIBRARY_BYTES

_LZ4, _ZSTD = 0x2000, 0x8000


def _container(payload: bytes, flags: int = 0, unpacked: int = 0) -> bytes:
    """With one entry, of PTX for compute_80."""
    fields = (1, 64, len(payload), len(payload) if flags else 0, 0, 8, 80, flags, unpacked)
    return struct.pack("<4sHHQ", MAGIC, 1, 16, 64 + len(payload)) + struct.pack("<H2xIQI4xHHI8xQ8xQ", *fields) + payload


def _many_containers() -> bytes:
    return _container(b".entry %s(" % (b"k" * 1000)) * (MAX_ENTRIES // 2 - 1)


def _lz4() -> bytes:
    text = random.Random(0).randbytes(LZ4_LIBRARY_BYTES * 33 // 100)
    return _container(lz4.block.compress(text, store_size=False), _LZ4, len(text))


def _zstd() -> bytes:
    parameters = zstandard.ZstdCompressionParameters(window_log=27, compression_level=1)
    text = bytes(400 << 20)
    return _container(zstandard.ZstdCompressor(compression_params=parameters).compress(text), _ZSTD, len(text))


def _tables() -> bytes:
    """A libtorch with as many sections, and as large a symbol, string and section name table, as are read."""
    size = MAX_TABLE_BYTES
    count = MAX_SYMBOLS
    strings = b"".join((b"_ZN3c10%d" % number).ljust(49, b"x") + b"\0" for number in range(count)).ljust(size, b"\0")
    symbols = b"".join(struct.pack("<IBxH16x", 50 * number, 0x12, 1) for number in range(count)).ljust(size, b"\0")
    row = struct.Struct("<II16xQQII16x")
    sections = [row.pack(0, 0, 0, MAX_SECTIONS, 0, 0), row.pack(0, 3, 64, size, 0, 0)]
    sections += [row.pack(0, 11, 64 + size, size, 1, 0), *[row.pack(0, 1, 1000, 1000, 1000, 1000)] * (MAX_SECTIONS - 3)]
    header = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack("<HHI16xQI6xHHH", 3, 62, 1, 64 + 2 * size, 0, 64, 0, 1)
    return header + strings + symbols + b"".join(sections)


def _write_wheel(path: Path) -> None:
    """Nearly as many files as can be remembered, and the costliest binaries among them."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, make in _BINARIES.items():
            archive.writestr(f"pkg/{name}", make())
        for number in range(MAX_REMEMBERED_BYTES // 1500):
            archive.writestr(f"{number:x}/a", b"")


def _write_image(path: Path) -> None:
    """More files than its index may hold, with the costliest binaries again and again along the way."""
    path.mkdir()
    (path / "config.json").write_text("{}")
    (path / "manifest.json").write_text(json.dumps([{"Config": "config.json", "Layers": ["layer.tar"]}]))
    binaries = {name: make() for name, make in _BINARIES.items() if name != "many.fatbin"}
    with tarfile.open(path / "layer.tar", "w") as archive:
        for number in range(300_000):
            archive.addfile(tarfile.TarInfo(f"{number // 100}/{number}"))
            for name, content in binaries.items() if number % 80_000 == 79_999 else ():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def _write_folder(path: Path) -> None:
    path.mkdir()
    for number in range(20):
        (path / f"{number}.fatbin").write_bytes(_many_containers())


_BINARIES: dict[str, Callable[[], bytes]] = {
    "many.fatbin": _many_containers,
    "lz4.fatbin": _lz4,
    "zstd.fatbin": _zstd,
    "libtorch.so": _tables,
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for file, content in _BINARIES.items():
        (folder / file).write_bytes(content())
    _write_wheel(folder / "wheel")
    _write_image(folder / "image")
    _write_folder(folder / "folder")
