"""The environments that a release needs, and what each one asks its resolver for.

Build and run time are resolved apart, so that a new package in the image recompiles nothing.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

from packaging.version import Version

from kernelkiln.matrix import Component, Release
from kernelkiln.matrix.extend import requirement_name
from kernelkiln.records.lock import Environment, Request, Source

INSTALLERS = "installers"
BUILD_PYTHON = "build-python"
BUILD_TOOLKIT = "build-toolkit"
BUILD_TORCH = "build-torch"
RUNTIME_PYTHON = "runtime-python"
RUNTIME_TOOLKIT = "runtime-toolkit"
RUNTIME = "runtime"
COMPILE_PREFIX = "compile-"

# They run on the base's own Python, and are tools of the factory, so the release's date does not bind them.
_INSTALLERS = Request(manager="python", python="3.10", requirements=("py-rattler>=0.28,<0.29", "uv>=0.13", "wheel"))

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
# What torch's own headers include.
_TORCH_LIBRARIES = (*_JIT_LIBRARIES, "cuda-nvtx-dev", "cuda-profiler-api", "libcusolver-dev", "libcusparse-dev")
# Some packages bring an nvcc from the index. Left free, its parts come from newer toolkits than torch's headers do.
_COMPILER_WHEELS = ("nvidia-cuda-cccl", "nvidia-cuda-crt", "nvidia-cuda-nvcc", "nvidia-nvvm")
_FIRST_WITH_COMPILER_WHEELS = 13


def build_environment(component: Component) -> str:
    return COMPILE_PREFIX + component.name


def shared_requests(release: Release, sources: Mapping[str, Source]) -> dict[str, Request]:
    """All but the components' own build environments."""
    as_of = release.as_of.isoformat() if release.as_of else None

    def conda(*specs: str) -> Request:
        return Request(manager="conda", requirements=tuple(sorted(specs)), as_of=as_of)

    interpreter = f"python {release.python}.*"
    compiler = (f"cuda-version {release.cuda}.*", *_COMPILER)
    toolkits = {
        BUILD_TOOLKIT: conda(*compiler, *(_TORCH_LIBRARIES if release.torch else ())),
        RUNTIME_TOOLKIT: conda(*compiler, *(_JIT_LIBRARIES if release.torch else ())),
    }
    runtime = [text for c in release.components for text in _runtime_needs(c, sources.get(c.name))]
    return {
        INSTALLERS: _INSTALLERS,
        BUILD_PYTHON: conda(interpreter, "pip"),
        BUILD_TORCH: _python(release),
        RUNTIME_PYTHON: conda(interpreter),
        **({} if release.base_has_toolkit else toolkits),
        RUNTIME: _python(release, *release.packages, *runtime),
    }


def compile_requests(release: Release, sources: Mapping[str, Source], runtime: Environment) -> dict[str, Request]:
    requests = {}
    for component in release.components:
        if source := sources.get(component.name):
            recipe = component.recipe
            needs = [*source.build_requires, *recipe.build_requires, *component.build_requires]
            needs += _runtime_needs(component, source) if recipe.imports_itself else ()
            needs += [f"{p.name}=={p.version}" for p in map(runtime.package, recipe.same_as_runtime) if p]
            # An extension must be built against the image's torch, whichever one its own files ask for.
            needs = [text for text in needs if requirement_name(text) != "torch"]
            requests[build_environment(component)] = _python(release, *needs)
    return requests


def _runtime_needs(component: Component, source: Source | None) -> list[str]:
    public = Version(component.version).public
    companions = [text.format(public_version=public) for text in component.recipe.companions]
    if source and source.requires is not None:
        return [*source.requires, *companions]
    return [f"{component.distribution}=={public if component.is_fork else component.version}", *companions]


def _python(release: Release, *requirements: str) -> Request:
    torch = [f"torch=={release.torch}"] if release.torch else []
    has_compiler_wheels = Version(str(release.cuda)).major >= _FIRST_WITH_COMPILER_WHEELS
    free = [name for name in _COMPILER_WHEELS if name not in map(requirement_name, release.overrides)]
    return Request(
        manager="python",
        requirements=tuple(sorted({*torch, *requirements})),
        python=release.python,
        overrides=tuple(sorted(release.overrides)),
        constraints=tuple(f"{name}=={release.cuda}.*" for name in free if has_compiler_wheels),
        as_of=release.as_of.isoformat() if release.as_of else None,
        indexes_sha256=hashlib.sha256(" ".join(release.indexes).encode()).hexdigest() if release.indexes else None,
    )
