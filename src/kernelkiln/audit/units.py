"""Reduce a binary's containers to their arches and, where it could change a verdict, what their kernels are."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from kernelkiln.binary import kernels
from kernelkiln.binary.fatbin import Container, Entry
from kernelkiln.components.kernels import Sentinel, is_vendors_path, sentinels, specialised_kernels
from kernelkiln.hardware.arch import Arch, Code, Support, support

# Compressed code above this size is unpacked last, and only while a sentinel is still unaccounted for.
_COSTLY_BYTES = 4 << 20
_LONGEST_EXAMPLE = 500
_NAMES_AN_ARCH = re.compile(rb"[Ss][Mm]_?\d\d|(?i:volta|turing|ampere|hopper|blackwell)")
# CUB puts this in every file that includes it.
_NOT_A_KERNEL = b"11EmptyKernel"

_Value = TypeVar("_Value")


class Kernels(NamedTuple):
    """What a container's kernels are."""

    exist: bool
    sentinels: frozenset[Sentinel]
    # The rest are looked for only where the container has no code for some device.
    example: str | None
    specialised: bool
    names_an_arch: bool


class Unit(NamedTuple):
    """A container. `kernels` is None where their names could not change the verdict, and were not read."""

    codes: tuple[Code, ...]
    ptx_isa: tuple[tuple[Code, tuple[int, int]], ...]
    kernels: Kernels | None

    @property
    def is_empty(self) -> bool:
        return not self.codes or (self.kernels is not None and not self.kernels.exist)


class UnitReader:
    """`devices` are those that will be asked about."""

    def __init__(self, devices: Sequence[Arch]) -> None:
        self._devices = devices
        self._worst_support = lru_cache(maxsize=4096)(
            lambda codes: min((support(codes, device) for device in devices), default=Support.NATIVE)
        )

    def read(self, path: str, containers: list[Container]) -> tuple[tuple[Unit, ...], int | None]:
        """The units, and the major version of the toolkit that compiled them."""
        if not containers:
            return (), None
        units = [_bare_unit(container) for container in containers]
        if is_vendors_path(path):
            return tuple(units), None
        here = [sentinel for sentinel in sentinels() if sentinel.lives_in(path)]
        unaccounted = {(sentinel, device) for sentinel in here for device in self._devices if sentinel.is_for(device)}
        wanted = {sentinel for sentinel, _ in unaccounted}
        major, found_kernels = None, False
        for index, entry in _cheapest_first(containers):
            codes = units[index].codes
            # Code that is all `a` or `f` is specialised, whatever its kernels are.
            worst = self._worst_support(codes) if not all(code.arch.suffix for code in codes) else Support.NATIVE
            sought = {sentinel for sentinel, _ in unaccounted} if _is_costly(entry) else wanted
            if sought or worst is not Support.NATIVE or not found_kernels:
                summary = _summarise(entry, sought, needs_excuse=worst is Support.MISSING)
                units[index] = units[index]._replace(kernels=_shared(summary))
                unaccounted -= {
                    (s, device) for s, device in unaccounted if s in summary.sentinels and support(codes, device)
                }
                if summary.exist and major is None:
                    major, found_kernels = kernels.cuda_major(entry), True
        return tuple(units), major


def _bare_unit(container: Container) -> Unit:
    codes = tuple(sorted({entry.code for entry in container.entries}))
    ptx_isa = tuple((entry.code, entry.version) for entry in container.entries if entry.code.is_ptx)
    return Unit(_shared(codes), _shared(ptx_isa), None)


@lru_cache(maxsize=4096)
def _one_copy(value: object) -> object:
    return value


def _shared(value: _Value) -> _Value:
    """Thousands of containers have the same few arch lists."""
    return _one_copy(value)  # type: ignore[return-value]


def _cheapest_first(containers: list[Container]) -> list[tuple[int, Entry]]:
    """One entry of each container, since they all have the same kernels."""
    chosen = []
    for index, container in enumerate(containers):
        for entry in container.entries:
            kernels.check_magic(entry)
        if container.entries:
            chosen.append((index, min(container.entries, key=lambda entry: (entry.code.is_ptx, entry.unpacked_size))))
    return sorted(chosen, key=lambda pair: pair[1].unpacked_size if _is_costly(pair[1]) else 0)


def _is_costly(entry: Entry) -> bool:
    return entry.compression != "none" and entry.unpacked_size > _COSTLY_BYTES


def _summarise(entry: Entry, sought: set[Sentinel], *, needs_excuse: bool) -> Kernels:
    example, missing = None, sought
    exist = specialised = names_an_arch = False
    for batch in kernels.kernel_names(entry):
        names = [name for name in batch if _NOT_A_KERNEL not in name]
        if not names:
            continue
        exist, text = True, b"\n".join(names)
        missing = {sentinel for sentinel in missing if not sentinel.kernel.search(text)}
        if needs_excuse:
            example = example or names[0][:_LONGEST_EXAMPLE].decode(errors="replace")
            specialised = specialised or specialised_kernels().search(text) is not None
            # CUB and Thrust spell the arch list in their namespace, which says nothing of the kernel.
            own = (name for name in names if b"CUB_" not in name and b"THRUST_" not in name)
            names_an_arch = names_an_arch or any(map(_NAMES_AN_ARCH.search, own))
        if not missing and (not needs_excuse or (specialised and names_an_arch)):
            break
    return Kernels(exist, _shared(frozenset(sought - missing)), example, specialised, names_an_arch)
