"""The record at the end of a pruned library: which code each of its fat binaries once held.

The audit tells general kernels from specialised ones by the length of their arch lists, which pruning evens out.
The loader never reads past a library's segments, so the record travels with the file.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping

from kernelkiln.binary.blob import Blob, CorruptBinaryError
from kernelkiln.hardware.arch import Arch, Code

MAX_RECORD_BYTES = 4 << 20

_MAGIC = b"KILNPRN1"
# The length of the JSON before it, and the magic.
_FOOTER = struct.Struct("<Q8s")
_MAX_CODES = 100

# By each fat binary's offset in the file.
Removed = Mapping[int, tuple[Code, ...]]


def record_bytes(removed: Removed) -> bytes:
    text = json.dumps({offset: " ".join(map(str, codes)) for offset, codes in removed.items()}).encode()
    return text + _FOOTER.pack(len(text), _MAGIC)


def read_record(file: Blob) -> Removed:
    """Empty for a library that was not pruned."""
    end = file.size - _FOOTER.size
    length, magic = _FOOTER.unpack(file.read(end, _FOOTER.size, "its last bytes"))
    if magic != _MAGIC:
        return {}
    if length > MAX_RECORD_BYTES:
        raise CorruptBinaryError(f"its record of pruning is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
    try:
        listed = json.loads(file.read(end - length, length, "its record of pruning"))
        return {int(offset): tuple(map(_code, names.split(" ", _MAX_CODES))) for offset, names in listed.items()}
    except (ValueError, AttributeError, RecursionError):
        raise CorruptBinaryError("its record of pruning is corrupt") from None


def _code(name: str) -> Code:
    return Code(Arch.parse(name), name.startswith("compute"))
