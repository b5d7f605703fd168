"""The published kernels that save a prebuilt component from compiling or downloading them on first use."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from packaging.version import Version

from kernelkiln.components.kernels import files_unused_by
from kernelkiln.errors import InputError, Problem
from kernelkiln.hardware.arch import Arch, Code
from kernelkiln.hardware.drivers import major_of
from kernelkiln.lock import needs
from kernelkiln.lock.python import PythonResolver
from kernelkiln.matrix import Component, Release
from kernelkiln.records.lock import Environment, Lock, Package, Request

# From FlashInfer 0.7, its cache is a package that asks for one more for each arch.
_FOR_ONE_ARCH = re.compile(r".*-(sm\d+[af]?)")


def lock_kernels(
    release: Release, resolver: PythonResolver, runtime: Environment, old: Lock | None
) -> dict[str, Environment]:
    """Any component may be made prebuilt as it is built, so this is for them all. Only what is found is kept."""
    found: dict[str, Environment] = {}
    for component in filter(lambda each: each.may_be_prebuilt, release.components):
        name, public = needs.KERNELS_PREFIX + component.name, Version(component.version).public
        wanted = [f"{each}=={public}" for each in component.recipe.published_kernels if not runtime.package(each)]
        request = Request(manager="python", requirements=tuple(sorted(wanted)), python=release.python)
        known = old.environments.get(name) if old else None
        has_other_indexes = release.indexes or resolver.network.extra_python_indexes
        if old and old.environments.get(needs.RUNTIME) == runtime and (known or not has_other_indexes):
            found |= {name: known} if known else {}
        elif packages := [each for text in request.requirements for each in _resolve(release, resolver, request, text)]:
            found[name] = Environment(request=request, packages=tuple(packages))
    return found


def _resolve(release: Release, resolver: PythonResolver, request: Request, requirement: str) -> list[Package]:
    with suppress(InputError):
        packages = resolver.resolve(request.model_copy(update={"requirements": (requirement,)}), None)
        own = [package for package in packages if package.name.startswith(requirement.partition("==")[0])]
        # Each of the vendor's indexes is for one toolkit, and says which in its versions.
        labels = (Version(package.version).local or "" for package in own)
        is_for_this_toolkit = all(not each or each.startswith(f"cu{major_of(release.toolkit)}") for each in labels)
        if is_for_this_toolkit and all(package.sha256 for package in own):
            return own
    return []


def kernels_of(component: Component, lock: Lock | None, devices: Sequence[Arch]) -> list[Package]:
    """Return the locked packages that these GPUs use: of those for one arch, the nearest to each."""
    locked = lock.environments.get(needs.KERNELS_PREFIX + component.name) if lock else None
    packages = locked.packages if locked else ()
    arches = {each: Arch.parse(found[1]) for each in packages if (found := _FOR_ONE_ARCH.fullmatch(each.name))}
    nearest = [
        max((each for each, arch in arches.items() if Code(arch).runs_on(gpu)), key=arches.__getitem__, default=None)
        for gpu in devices
    ]
    return [package for package in packages if package not in arches or package in nearest]


def lacking_kernels(
    release: Release, lock: Lock, prebuilt: Sequence[Component], gpus: Sequence[Arch] | None = None
) -> Iterator[Problem]:
    """With `gpus`, only what those would miss."""
    unused = {name for name, globs in files_unused_by(gpus).items() if globs} if gpus else set()
    for component in prebuilt:
        places = (lock.environments.get(name) for name in (needs.RUNTIME, needs.KERNELS_PREFIX + component.name))
        locked = {package.name for place in places if place for package in place.packages}
        for name, (otherwise, index) in component.recipe.published_kernels.items():
            if name not in locked | unused:
                url = index.format(cuda=release.toolkit.replace(".", ""))
                message = f"the lock has no {name}, so a prebuilt {component.recipe.title} {otherwise}"
                remedy = f"add {url} to the release's `indexes` and run `kiln lock`, or use `kiln warm`"
                yield Problem(message, remedy, None, "warning")
