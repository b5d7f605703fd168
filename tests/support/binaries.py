"""Fat binaries put together by hand, for the shapes that no compiler would write."""

import struct

import lz4.block
import zstandard

from kernelkiln.audit.scan import Budget, Scanner
from kernelkiln.binary.blob import Blob
from kernelkiln.hardware.toolkits import common_devices
from kernelkiln.platforms.cuda.fatbin import MAGIC


def entry(arch, payload, *, ptx=False, flags=0, unpacked=0, header=64, isa=(8, 0)):
    padded = payload + bytes(-len(payload) % 8)
    packed_size = len(payload) if unpacked else 0
    fields = (1 if ptx else 2, 0x101, header, len(padded), packed_size, isa[1], isa[0], arch, flags | 0x11, unpacked)
    return struct.pack("<HHIQI4xHHI8xQ8xQ", *fields).ljust(header, b"\0") + padded


def compressed_ptx(arch, text, compression):
    if compression == "zstd":
        return entry(arch, zstandard.compress(text), ptx=True, flags=0x8000, unpacked=len(text))
    return entry(arch, lz4.block.compress(text, store_size=False), ptx=True, flags=0x2000, unpacked=len(text))


def container(*entries):
    body = b"".join(entries)
    return struct.pack("<4sHHQ", MAGIC, 1, 16, len(body)) + body


def examine(data):
    """Under a sentinel's path, so that every fat binary's kernel names are read too."""
    return Scanner(common_devices(), Budget()).scan("/vllm/_C.abi3.so", Blob.of_bytes(data))


def quick_fatbin(*arches):
    """With PTX for each arch, for tests that are about where a file lies and need no compiler."""
    return container(*(entry(arch, b".entry scale(", ptx=True) for arch in arches))
