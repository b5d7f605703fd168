"""The environments that a release needs, and what each one asks its resolver for.

Build and run time are resolved apart, so that a new package in the image recompiles nothing.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

import tomli
from packaging.requirements import InvalidRequirement, Requirement

from kernelkiln.errors import InputError
from kernelkiln.files import read_text
from kernelkiln.matrix import Component, Release
from kernelkiln.matrix.extend import requirement_name
from kernelkiln.records.lock import Request

INSTALLERS = "installers"
BUILD_PYTHON = "build-python"
BUILD_TOOLKIT = "build-toolkit"
BUILD_TORCH = "build-torch"
RUNTIME_PYTHON = "runtime-python"
RUNTIME_TOOLKIT = "runtime-toolkit"
RUNTIME = "runtime"
COMPILE_PREFIX = "compile-"

_MAX_PYPROJECT_BYTES = 1 << 20

# They run on the base's own Python, and are tools of the factory, so the release's date does not bind them.
_INSTALLERS = Request(manager="python", python="3.10", requirements=("py-rattler>=0.28,<0.29", "uv>=0.13"))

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


def build_environment(component: Component) -> str:
    return COMPILE_PREFIX + component.name


def requests_for(release: Release, folder: Path) -> dict[str, Request]:
    as_of = release.as_of.isoformat() if release.as_of else None
    indexes = hashlib.sha256(" ".join(release.indexes).encode()).hexdigest() if release.indexes else None

    def conda(*specs: str) -> Request:
        return Request(manager="conda", requirements=tuple(sorted(specs)), as_of=as_of)

    def python(*requirements: str) -> Request:
        return Request(
            manager="python",
            requirements=tuple(sorted(set(requirements))),
            python=release.python,
            overrides=tuple(sorted(release.overrides)),
            as_of=as_of,
            indexes_sha256=indexes,
        )

    torch = [f"torch=={release.torch}"] if release.torch else []
    interpreter = f"python {release.python}.*"
    compiler = (f"cuda-version {release.cuda}.*", *_COMPILER)
    requests = {
        INSTALLERS: _INSTALLERS,
        BUILD_PYTHON: conda(interpreter, "pip"),
        BUILD_TOOLKIT: conda(*compiler, *(_TORCH_LIBRARIES if torch else ())),
        BUILD_TORCH: python(*torch),
        RUNTIME_PYTHON: conda(interpreter),
        RUNTIME_TOOLKIT: conda(*compiler, *(_JIT_LIBRARIES if torch else ())),
    }
    runtime = [*torch, *release.packages]
    for component in release.components:
        declared_build, declared_runtime = _declared_needs(component, folder)
        runtime += [f"{component.name}=={component.version}"] if declared_runtime is None else declared_runtime
        if component.can_compile:
            needs = [*(declared_build or component.recipe.build_requires), *component.build_requires]
            # An extension must be built against the image's torch, whichever one its own files ask for.
            needs = [text for text in needs if requirement_name(text) != "torch"]
            requests[build_environment(component)] = python(*torch, *needs)
    return requests | {RUNTIME: python(*runtime)}


def _declared_needs(component: Component, folder: Path) -> tuple[list[str] | None, list[str] | None]:
    """A local project's build and run-time requirements. None where its pyproject.toml does not list them."""
    if component.path is None or not (path := folder / component.path / "pyproject.toml").is_file():
        return None, None
    try:
        pyproject = tomli.loads(read_text(path, _MAX_PYPROJECT_BYTES))
        build = _normalised(pyproject.get("build-system", {}).get("requires", ())) or None
        project = pyproject.get("project")
        if project is None or "dependencies" in project.get("dynamic", ()):
            return build, None
        return build, _normalised(project.get("dependencies", ()))
    except (tomli.TOMLDecodeError, InvalidRequirement, AttributeError, TypeError) as error:
        raise InputError(f"cannot be read: {error}", "fix the file", str(path)) from None


def _normalised(requirements: Iterable[str]) -> list[str]:
    parsed = [Requirement(text) for text in requirements]
    if direct := next((requirement for requirement in parsed if requirement.url), None):
        raise InvalidRequirement(f"`{direct.name}` is required by URL, which a lock cannot hold")
    return list(map(str, parsed))
