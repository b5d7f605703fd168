"""The limit on what one audit remembers, which keeps its memory bounded whatever it is given."""

from __future__ import annotations

from kernelkiln.errors import InputError

# Roughly, in bytes of Python objects.
MAX_REMEMBERED_BYTES = 96 << 20


class Budget:
    def __init__(self) -> None:
        self.spent = 0

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > MAX_REMEMBERED_BYTES:
            raise InputError(
                f"the list of its files, containers and symbols is over the limit of {MAX_REMEMBERED_BYTES >> 20} MiB",
                "unpack it if need be, and audit one environment or package at a time",
            )
