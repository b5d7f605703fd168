"""What CUDA adds to a lock and to a compile. Its toolkit comes from conda-forge."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from kernelkiln.components import Recipe
from kernelkiln.components.kernels import pattern
from kernelkiln.hardware import Accelerator
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.compat import COMPAT, compat_for
from kernelkiln.hardware.drivers import major_of
from kernelkiln.platforms.parts import BuildPart, PythonRules, Role, Stack
from kernelkiln.tables import version_in

_COMPILER = (
    "cuda-cccl",
    "cuda-cudart-dev",
    "cuda-cudart-static",
    "cuda-cuobjdump",
    "cuda-driver-dev",
    "cuda-nvcc-impl",
    "cuda-nvcc-tools",
)
# What FlashInfer and DeepGEMM include and link when they compile at run time.
_JIT_LIBRARIES = ("cuda-nvrtc-dev", "libcublas-dev", "libcurand-dev")
# The wheel that torch brings for each of those, without its -cu12. Two copies of cuBLAS can crash (vllm#35608).
_WHEEL_OF = {"cuda-nvrtc": "nvidia-cuda-nvrtc", "libcublas": "nvidia-cublas", "libcurand": "nvidia-curand"}
# A static library of 85 MB, which nvcc does not use.
_PTX_COMPILER = "libnvptxcompiler-dev"
# What torch's own headers include.
_TORCH_LIBRARIES = (*_JIT_LIBRARIES, "cuda-nvtx-dev", "cuda-profiler-api", "libcusolver-dev", "libcusparse-dev")
# Some packages bring an nvcc from the index. Left free, its parts come from newer toolkits than torch's headers do.
_COMPILER_WHEELS = ("nvidia-cuda-cccl", "nvidia-cuda-crt", "nvidia-cuda-nvcc", "nvidia-nvvm")
_FIRST_WITH_COMPILER_WHEELS = 13
_FIRST_WITH_SPECIFIC_CODE = 90
_MAJOR_IN_NAME = re.compile(r"(?:(?<=-cu)|(?<=-cuda))\d\d(?=x?$)")


class Build(BuildPart):
    def toolkit_packages(self, stack: Stack, role: Role) -> tuple[str, ...]:
        libraries = (_TORCH_LIBRARIES if role == "build" else _JIT_LIBRARIES) if stack.torch else ()
        return (f"cuda-version {stack.toolkit}.*", *_COMPILER, *libraries)

    def optional_packages(self, stack: Stack) -> dict[str, tuple[str, ...]]:
        packages = {name: (f"{name} {version}.*",) for name, version in self.optional_versions(stack).items()}
        # NIXL's plugin needs a newer one than Debian 12 and Ubuntu 24.04 have.
        return packages | ({"efa": ("libfabric1 >=2",)} if "efa" in stack.options else {})

    def optional_versions(self, stack: Stack) -> dict[str, str]:
        compat = compat_for(stack.toolkit) if "cuda_compat" in stack.options else None
        return {COMPAT: compat} if compat else {}

    def toolkit_to_install(self, toolkit: Collection[str], wheels: Collection[str]) -> Collection[str]:
        """The image links torch's own libraries and their headers into the toolkit."""
        plain = {re.sub(r"-cu\d+$", "", name) for name in wheels}
        replaced = {name for name, wheel in _WHEEL_OF.items() if wheel in plain}
        return [
            name for name in toolkit if name.removesuffix("-dev") not in replaced and not name.startswith(_PTX_COMPILER)
        ]

    def python_rules(self, stack: Stack, role: Role, declared: Sequence[str]) -> PythonRules:
        if major_of(stack.toolkit) < _FIRST_WITH_COMPILER_WHEELS:
            return PythonRules()
        return PythonRules(constraints=tuple(f"{name}=={stack.toolkit}.*" for name in _COMPILER_WHEELS))

    def variables(self, stack: Stack, recipe: Recipe, devices: Sequence[Accelerator]) -> dict[str, str]:
        arches = sorted({arch if arch.suffix in recipe.arch_suffixes else arch.device for arch in _arches(devices)})
        return {
            "TORCH_CUDA_ARCH_LIST": " ".join(arch.dotted for arch in arches),
            "CUDAARCHS": ";".join(f"{arch.number}{arch.suffix}-real" for arch in arches),
        }

    def recipe_facts(self, stack: Stack, devices: Sequence[Accelerator]) -> dict[str, str]:
        plain = list(dict.fromkeys(arch.device for arch in _arches(devices)))
        specific = [Arch(arch.number, "a") if arch.number >= _FIRST_WITH_SPECIFIC_CODE else arch for arch in plain]
        return {
            "cuda_major": str(major_of(stack.toolkit)),
            "arches": " ".join(arch.dotted for arch in plain),
            "specific_arches": " ".join(arch.dotted for arch in specific),
        }

    def for_another_toolkit(self, stack: Stack, versions: Mapping[str, str]) -> dict[str, str | None]:
        """An environment keeps one CUDA major, though its packages may ask for two."""
        found = {}
        for name, version in versions.items():
            if (twin := _MAJOR_IN_NAME.sub(str(major_of(stack.toolkit)), name)) != name:
                can_swap = twin in versions or pattern("swappable_builds").fullmatch(name)
                found[name] = f"{twin}=={versions.get(twin, version)}" if can_swap else None
        return found

    def missing_companions(self, versions: Mapping[str, str]) -> list[str]:
        # `nixl` holds the module that vLLM and LMCache import, which chooses among the builds.
        builds = [version for name, version in versions.items() if re.fullmatch(r"nixl-cu\d+", name)]
        wanted = {"nixl": f"nixl=={builds[0]}"} if builds else {}
        # With an older torch, tvm-ffi spends minutes compiling this helper when FlashInfer is first imported.
        if "apache-tvm-ffi" in versions and "vllm" in versions and version_in(versions.get("torch", "99"), "<2.10"):
            wanted["torch-c-dlpack-ext"] = "torch-c-dlpack-ext"
        return [requirement for name, requirement in wanted.items() if name not in versions]


def _arches(devices: Sequence[Accelerator]) -> list[Arch]:
    return [device for device in devices if isinstance(device, Arch)]
