"""Predict what vLLM's CMake makes of an arch list, which it changes without a word."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from kernelkiln.components import recipe_for
from kernelkiln.components.kernels import Sentinel, offered_features
from kernelkiln.hardware.arch import Arch, Code, support
from kernelkiln.tables import Snapshot, snapshot, version_in

# A unit that stands for each group of kernels. `fp8` joins the CUTLASS 3.x scaled_mm groups.
GROUPS = {
    "general": r"/layernorm_kernels\.cu",
    "marlin": r"marlin/(sm80_)?kernel_\*(_float16)?\.cu",
    "fp8": r"/scaled_mm_sm\d+_fp8\.cu",
}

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


def facts_of(vllm: str) -> Snapshot:
    """Its `python` and `torch`, and the code of each group and sentinel."""
    return snapshot("components/vllm/cmake.toml", vllm)


@cache
def compile_plan(vllm: str, cuda: Version, arches: tuple[Arch, ...]) -> CompilePlan:
    """The plan for `arches`, which kiln always hands to vLLM as plain numbers."""
    facts = facts_of(vllm)
    return CompilePlan(facts.version, facts.exact, *(_codes(facts, group, cuda, arches) for group in GROUPS))


def lost_features(vllm: str, cuda: Version, arches: Sequence[Arch], device: Arch) -> list[str]:
    """Those that another toolkit would compile for the GPU, and this one does not."""
    facts = facts_of(vllm)
    # Its setup.py asks for some of CMake's targets only from a later toolkit on.
    unbuilt = [each.name for each in recipe_for("vllm", vllm).modules if not version_in(str(cuda), each.cuda)]

    def is_lost(kernel: Sentinel) -> bool:
        if any(kernel.lives_in(f"{module.replace('.', '/')}.so") for module in unbuilt):
            return True
        return kernel.id is not None and not support(_codes(facts, kernel.id, cuda, arches), device)

    offered = offered_features("vllm", vllm, device)
    return [feature for feature, kernels in offered.items() if not kernels[0].optional and any(map(is_lost, kernels))]


def spell_codes(codes: Mapping[Arch, Iterable[Code]]) -> str:
    """As in `86:80,+80 90:90a`, where a plus marks PTX."""
    return " ".join(
        f"{arch.number}:" + ",".join(f"{'+' * code.is_ptx}{code.arch.number}{code.arch.suffix}" for code in sorted(own))
        for arch, own in codes.items()
    )


def _codes(facts: Snapshot, key: str, cuda: Version, arches: Iterable[Arch]) -> frozenset[Code]:
    by_toolkit = facts.values.get(key, {})
    toolkit = max((first for first in by_toolkit if Version(first) <= cuda), key=Version, default=None)
    by_arch = dict(word.split(":") for word in by_toolkit.get(toolkit, "").split())
    words = (word for arch in arches for word in by_arch.get(str(arch.number), "").split(",") if word)
    return frozenset(Code(Arch.parse(word.lstrip("+")), is_ptx=word.startswith("+")) for word in words)
