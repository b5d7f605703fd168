"""Predict what vLLM's CMake makes of an arch list, which it changes without a word."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from kernelkiln.hardware.arch import Arch, Code
from kernelkiln.tables import load_table, nearest_row

_FIRST_WITH_CUTLASS_3_FP8 = 90
_FIRST_WITH_MARLIN = 80


@dataclass(frozen=True)
class CompilePlan:
    """The code that each group of kernels gets. `exact` is false when `version` is only the nearest."""

    version: str
    exact: bool
    general: frozenset[Code]
    marlin: frozenset[Code]
    fp8: frozenset[Code]

    def groups_needed_by(self, device: Arch) -> dict[str, frozenset[Code]]:
        groups = {"general kernels": self.general}
        if device.number >= _FIRST_WITH_MARLIN:
            groups["Marlin kernels"] = self.marlin
        if device.number >= _FIRST_WITH_CUTLASS_3_FP8:
            groups["FP8 GEMM kernels"] = self.fp8
        return groups


@cache
def compile_plan(vllm: str, cuda: Version, arches: tuple[Arch, ...]) -> CompilePlan:
    """The plan for `arches`, which kiln always hands to vLLM as plain numbers."""
    row, exact = nearest_row(vllm, load_table("components/vllm/cmake.toml")["versions"])
    general = _match(_for_toolkit(row["supported"], cuda), (arch.device for arch in arches))
    kept = [code.arch for code in general]
    marlin, fp8 = (_match(_for_toolkit(row[group], cuda), kept) for group in ("marlin", "fp8"))
    return CompilePlan(row["version"], exact, general, marlin, fp8)


def _for_toolkit(lists: Mapping[str, str], cuda: Version) -> list[str]:
    return lists[max((first for first in lists if Version(first) <= cuda), key=Version)].split()


def _match(entries: list[str], requested: Iterable[Arch]) -> frozenset[Code]:
    """What CMake's cuda_archs_loose_intersection picks from `entries`."""
    has_ptx = {Arch.parse(entry.removesuffix("+PTX")): entry.endswith("+PTX") for entry in entries}
    codes = set()
    for wanted in requested:
        suffixed = [arch for arch in has_ptx if arch.suffix and arch.number == wanted.number]
        plain = [
            arch
            for arch in has_ptx
            if not arch.suffix and arch <= wanted and (has_ptx[arch] or arch.major == wanted.major)
        ]
        if chosen := max(suffixed or plain, default=None):
            codes.add(Code(chosen))
            if has_ptx[chosen]:
                codes.add(Code(chosen, is_ptx=True))
    return frozenset(codes)
