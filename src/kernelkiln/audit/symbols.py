"""The symbols that a library exports and needs, in little memory: an image has about a million."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

from kernelkiln.binary.blob import CorruptBinaryError
from kernelkiln.binary.elf import Elf

MAX_SYMBOLS = 600_000
MAX_NEEDED_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class Symbols:
    # Their hashes, in order.
    exported: array[int]
    # Their names, a line each.
    needed: bytes = b""

    @classmethod
    def read(cls, file: Elf, *, with_needed: bool) -> Symbols:
        hashes, needed = list[int](), bytearray()
        for exported, wanted in file.symbols():
            hashes += map(hash, exported)
            if len(hashes) > MAX_SYMBOLS:
                raise CorruptBinaryError(f"it exports more than the limit of {MAX_SYMBOLS:,} symbols")
            for name in wanted if with_needed else ():
                if len(needed) + len(name) >= MAX_NEEDED_BYTES:
                    limit = MAX_NEEDED_BYTES >> 20
                    raise CorruptBinaryError(f"the symbols that it needs are over the limit of {limit} MiB")
                needed += name + b"\n"
        hashes.sort()
        return cls(array("q", hashes), bytes(needed))

    @property
    def size(self) -> int:
        return self.exported.itemsize * len(self.exported) + len(self.needed)

    def lacking(self, names: Iterable[bytes]) -> list[bytes]:
        """Those that it does not export."""
        own, count = self.exported, len(self.exported)
        return [name for name in names if (at := bisect_left(own, key := hash(name))) == count or own[at] != key]
