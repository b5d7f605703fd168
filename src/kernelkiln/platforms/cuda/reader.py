"""Reduce a binary's fat binaries to their arches and, where it could change a verdict, what their kernels are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from kernelkiln.audit.scan import Binary, CodeReader, FatBinary, Kernels
from kernelkiln.binary import elf
from kernelkiln.binary.blob import Blob, CorruptBinaryError
from kernelkiln.components.kernels import Sentinel, is_nvidia_library, sentinels_in, specialised_kernels
from kernelkiln.hardware import Accelerator
from kernelkiln.hardware.arch import Arch, Code, Support, support
from kernelkiln.platforms.cuda import fatbin, kernels
from kernelkiln.platforms.cuda.fatbin import Fatbin, FatbinEntry
from kernelkiln.platforms.cuda.prune_record import Removed, read_record

# Compressed code above this size is unpacked last, and only while a sentinel is still unaccounted for.
_COSTLY_BYTES = 4 << 20
_LONGEST_EXAMPLE = 500
_TOOL = re.compile(r"nvcc|ptxas(-\w+)?")
_CUDART = re.compile(r"libcudart[^/]*\.so\.(\d+)")
_GENERATIONS = {b"volta": {7}, b"turing": {7}, b"ampere": {8}, b"hopper": {9}, b"blackwell": {10, 11, 12}}
# SM90 or Sm90 anywhere, and sm90 at a word's start. Beginning with a set of letters makes the search much faster.
_NAMED_ARCH = re.compile(rb"[Ss](?:(?<=S)M|(?<![A-Za-z]s)m)_?(1\d|[3-9])\d")
# CUB puts this in every file that includes it.
_NOT_A_KERNEL = b"11EmptyKernel"

_Value = TypeVar("_Value")


class Reader(CodeReader):
    magic = (fatbin.MAGIC,)
    small_files = r"/cuda_runtime_api\.h$|/bin/(nvcc|cuobjdump)$|/vllm/model_executor/models/registry\.py$"

    def __init__(self, devices: Sequence[Accelerator]) -> None:
        super().__init__(devices)
        self._devices = [device for device in devices if isinstance(device, Arch)]
        self._worst_support = lru_cache(maxsize=4096)(self._find_worst_support)

    def _find_worst_support(self, codes: tuple[Code, ...]) -> Support:
        # Code that is all `a` or `f` is specialised, whatever its kernels are.
        devices = () if all(code.arch.suffix for code in codes) else self._devices
        return min((support(codes, device) for device in devices), default=Support.NATIVE)

    def read_file(self, path: str, head: bytes, blob: Blob) -> Binary | None:
        if head.startswith(fatbin.MAGIC):
            units, major = self._units(path, fatbin.read_fatbins(blob), None, {})
            return Binary(units=units, cuda_major=major)
        if elf.machine_of(head) == elf.MACHINE_CUDA:
            return self._standalone(path, kernels.Cubin(blob))
        return None

    def _standalone(self, path: str, cubin: kernels.Cubin) -> Binary:
        codes = (cubin.code(),)
        if is_nvidia_library(path, None):
            return _cubin(codes, None, None)
        summary = _summarise(
            kernels.kernel_names_in(cubin), codes, set(), needs_excuse=self._worst_support(codes) is Support.MISSING
        )
        return _cubin(codes, summary, cubin.cuda_major() if summary.exist else None)

    def read_library(self, path: str, file: elf.Elf, linkage: elf.Linkage) -> dict[str, Any]:
        fat_binaries = _fat_binaries(file, ".nv_fatbin")
        removed = read_record(file.blob) if fat_binaries else {}
        units, major = self._units(path, fat_binaries, linkage.soname, removed)
        cudart = next(filter(None, map(_CUDART.fullmatch, linkage.needed)), None)
        return {
            "units": units,
            "relocatable_units": self._units(path, _fat_binaries(file, "__nv_relfatbin"), linkage.soname, removed)[0],
            "opaque_fatbins": sum(bool(each.other_entries and not each.entries) for each in fat_binaries),
            "cuda_major": int(cudart[1]) if cudart else major,
            "tool_release": kernels.tool_release(file.blob) if _TOOL.fullmatch(path.rpartition("/")[2]) else None,
        }

    def _units(
        self, path: str, fat_binaries: list[Fatbin], soname: str | None, removed: Removed
    ) -> tuple[tuple[FatBinary, ...], int | None]:
        """The units, and the major version of the toolkit that compiled them."""
        if not fat_binaries:
            return (), None
        units = [_bare_unit(fat_binary, removed) for fat_binary in fat_binaries]
        if is_nvidia_library(path, soname):
            return tuple(units), None
        here = sentinels_in(path)
        unaccounted = {(sentinel, device) for sentinel in here for device in self._devices if sentinel.is_for(device)}
        wanted = {sentinel for sentinel, _ in unaccounted}
        major, found_kernels = None, False
        for index, entry in _cheapest_first(fat_binaries):
            codes = units[index].codes
            worst = self._worst_support(codes)
            sought = {sentinel for sentinel, _ in unaccounted} if _is_costly(entry) else wanted
            if sought or worst is not Support.NATIVE or not found_kernels:
                built = codes + units[index].removed
                summary = _summarise(kernels.kernel_names(entry), built, sought, needs_excuse=worst is Support.MISSING)
                units[index] = units[index]._replace(kernels=_shared(summary))
                unaccounted -= {
                    (s, device) for s, device in unaccounted if s in summary.sentinels and support(codes, device)
                }
                if summary.exist and major is None:
                    major, found_kernels = kernels.cuda_major(entry), True
        return tuple(units), major


@lru_cache(maxsize=256)
def _cubin(codes: tuple[Code, ...], summary: Kernels | None, major: int | None) -> Binary:
    """Thousands of cubins are alike in all that is kept of them."""
    return Binary(units=(FatBinary(codes, (), summary),), cuda_major=major, is_cubin=True)


def _fat_binaries(file: elf.Elf, section_name: str) -> list[fatbin.Fatbin]:
    sections = file.sections_named(section_name)
    if len(sections) > 1:
        raise CorruptBinaryError(f"it has {len(sections)} sections named {section_name}")
    return fatbin.read_fatbins(sections[0]) if sections else []


def _bare_unit(fat_binary: Fatbin, removed: Removed) -> FatBinary:
    codes = tuple(sorted({entry.code for entry in fat_binary.entries}))
    ptx_isa = tuple((entry.code, entry.version) for entry in fat_binary.entries if entry.code.is_ptx)
    return FatBinary(_shared(codes), _shared(ptx_isa), None, _shared(removed.get(fat_binary.offset, ())))


@lru_cache(maxsize=4096)
def _one_copy(value: object) -> object:
    return value


def _shared(value: _Value) -> _Value:
    """Thousands of fat binaries have the same few arch lists."""
    return _one_copy(value)  # type: ignore[return-value]


def _cheapest_first(fat_binaries: list[Fatbin]) -> list[tuple[int, FatbinEntry]]:
    """One entry of each fat binary, since they all have the same kernels."""
    chosen = []
    for index, fat_binary in enumerate(fat_binaries):
        for entry in fat_binary.entries:
            kernels.check_magic(entry)
        if fat_binary.entries:
            chosen.append((index, min(fat_binary.entries, key=lambda entry: (entry.code.is_ptx, entry.unpacked_size))))
    return sorted(chosen, key=lambda pair: pair[1].unpacked_size if _is_costly(pair[1]) else 0)


def _is_costly(entry: FatbinEntry) -> bool:
    return entry.compression != "none" and entry.unpacked_size > _COSTLY_BYTES


def _names_one_of(codes: Sequence[Code], kernel: bytes) -> bool:
    """Whether a kernel is named for a generation of GPU that it was in fact compiled for."""
    lower = kernel.lower()
    named = {major for word, majors in _GENERATIONS.items() if word in lower for major in majors}
    named.update(map(int, _NAMED_ARCH.findall(kernel)))
    return any(code.arch.major in named for code in codes)


def _summarise(
    batches: Iterable[list[bytes]], codes: Sequence[Code], sought: set[Sentinel], *, needs_excuse: bool
) -> Kernels:
    example, missing = None, sought
    exist = specialised = names_an_arch = False
    for batch in batches:
        names = [name for name in batch if _NOT_A_KERNEL not in name]
        if not names:
            continue
        exist, text = True, b"\n".join(names)
        missing = {sentinel for sentinel in missing if not re.search(sentinel.kernel, text)}
        if needs_excuse:
            example = example or names[0][:_LONGEST_EXAMPLE].decode(errors="replace")
            specialised = specialised or specialised_kernels().search(text) is not None
            # CUB and Thrust spell the arch list in their namespace, which says nothing of the kernel.
            own = (name for name in names if b"CUB_" not in name and b"THRUST_" not in name)
            names_an_arch = names_an_arch or any(_names_one_of(codes, name) for name in own)
        if not missing and (not needs_excuse or (specialised and names_an_arch)):
            break
    return Kernels(exist, _shared(frozenset(sought - missing)), example, specialised, names_an_arch)
