"""Bring a lock in line with the matrix, moving nothing that need not move."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import partial

from packaging.version import Version

from kernelkiln.components.torch import ships_with_torch
from kernelkiln.errors import InputError, KilnError, Problem
from kernelkiln.host.network import NetworkSettings
from kernelkiln.lock import needs
from kernelkiln.lock.conda import CondaResolver
from kernelkiln.lock.connectors import connector_warnings
from kernelkiln.lock.kernels import lacking_kernels, lock_kernels
from kernelkiln.lock.python import PythonResolver, end_of
from kernelkiln.lock.sources import SourceResolver
from kernelkiln.lock.store import base_images
from kernelkiln.lock.vendor_indexes import VendorPackages
from kernelkiln.matrix import Cell, Matrix, Release
from kernelkiln.matrix.extend import requirement_name
from kernelkiln.oci.reference import Reference
from kernelkiln.oci.registry import Registry
from kernelkiln.records.lock import Base, Environment, Lock, Package, Request, Source, Upgrade
from kernelkiln.text import count

# What `--upgrade` calls the base images.
BASE_NAMES = {"build-base": "build", "runtime-base": "runtime"}

_MOST_NAMED = 8
# As in "a==1.0 depends on b<2", "all versions of a depend on b<2" and "a>=1 depends on c and b<2".
_DEPENDS_ON = r"([a-z0-9][\w.-]*)\S* depends? on (?:\S+ and )?{}(?![\w.-])"


@dataclass(frozen=True)
class LockUpdate:
    lock: Lock
    warnings: tuple[Problem, ...]
    # For each package that an upgrade did not move, those that keep it from a newer version.
    held_back: Mapping[str, list[str]] = field(default_factory=dict)


def update_lock(
    matrix: Matrix,
    cell: Cell,
    old: Lock | None,
    network: NetworkSettings,
    upgrade: Collection[str] = (),
    *,
    runtime_only: bool = False,
) -> LockUpdate:
    """Resolve the cell's release for its CPU. `upgrade` names packages to move past the release's date."""
    release = cell.release
    for name in upgrade:
        if name == "torch" or ((component := release.component(name)) and not component.ref):
            message = f"`{name}` is pinned by release {release.name}, so a lock cannot move it"
            raise InputError(message, "change its version in the matrix", str(matrix.path))
    now = datetime.now(timezone.utc).replace(microsecond=0)
    upgrades = dict(old.upgrades) if old else {}
    for name in set(upgrade) - BASE_NAMES.keys() - {component.name for component in release.components}:
        was_everywhere = name in upgrades and not upgrades[name].runtime_only
        upgrades[name] = Upgrade(until=now, runtime_only=runtime_only and not was_everywhere)

    resolver = _Resolver(cell, network, upgrades)
    reader = SourceResolver(resolver.python, release, network, matrix.folder)
    sources: dict[str, Source] = {}
    environments: dict[str, Environment] = {}

    def refresh(requests: dict[str, Request]) -> None:
        for name, request in requests.items():
            moving = () if runtime_only and not _is_runtime(name) else upgrade
            environments[name] = resolver.refresh(name, request, old.environments.get(name) if old else None, moving)

    try:
        for component in release.components:
            if component.can_compile:
                known = old.sources.get(component.name) if old else None
                source = sources[component.name] = reader.refresh(component, known, moving=component.name in upgrade)
                if source.requires is not None:
                    resolver.python.requirements_of[component.distribution, component.version] = source.requires
        refresh(needs.shared_requests(release, sources))
        resolver.in_torch_layer = {package.name for package in environments[needs.BUILD_TORCH].packages}
        refresh(needs.compile_requests(release, sources, environments[needs.RUNTIME]))
        environments |= lock_kernels(release, resolver.python, environments[needs.RUNTIME], old)
    except InputError as error:
        place = error.place or str(matrix.path)
        raise InputError(f"release {release.name}: {error.message}", error.remedy, place) from None

    if old and environments == old.environments:
        upgrades = dict(old.upgrades)
    locked = {package.name for environment in environments.values() for package in environment.packages}
    lock = Lock(
        schema=1,
        release=release.name,
        cpu=cell.target.cpu,
        bases=_bases(cell, old, {BASE_NAMES[name] for name in upgrade if name in BASE_NAMES}),
        upgrades={name: upgrades[name] for name in sorted(upgrades) if name in locked},
        sources=sources,
        environments=environments,
    )
    _require_component_files(matrix, cell, lock)
    warnings = [*reader.warnings, *_warnings(cell, lock)]
    if undated := sorted(resolver.python.undated):
        named = ", ".join(undated[:_MOST_NAMED]) + (", ..." if len(undated) > _MOST_NAMED else "")
        message = (
            f"`as_of` does not apply to {count(len(undated), 'package')} whose index gives no upload times: {named}"
        )
        warnings.append(Problem(message, "nothing to do: the lock pins the newest that fit", None, "warning"))
    if old is None or _pair_in(old) != _pair_in(lock):
        warnings += connector_warnings(release, lambda each: reader.python_files(each, sources.get(each.name)))
    runtime, before = environments[needs.RUNTIME], old.environments.get(needs.RUNTIME) if old else None
    unmoved = [
        package for name in upgrade if (package := runtime.package(name)) and before and before.package(name) == package
    ]
    return LockUpdate(lock, tuple(warnings), {each.name: resolver.holding_back(runtime, each, now) for each in unmoved})


def _pair_in(lock: Lock) -> list[object]:
    runtime = lock.environments.get(needs.RUNTIME)
    return [(lock.sources.get(name), runtime and runtime.package(name)) for name in ("vllm", "lmcache")]


def _is_runtime(environment: str) -> bool:
    return environment.startswith(needs.RUNTIME)


class _Resolver:
    def __init__(self, cell: Cell, network: NetworkSettings, upgrades: dict[str, Upgrade]) -> None:
        self.upgrades = upgrades
        self.release = cell.release
        self.in_torch_layer: set[str] = set()
        self.python = PythonResolver(network, cell.release.indexes, cell.target.cpu)
        self.vendors = VendorPackages(cell.release, network)
        self.conda = CondaResolver(network, cell.target.cpu)

    def refresh(self, name: str, request: Request, old: Environment | None, moving: Collection[str]) -> Environment:
        if old and old.request == request and not any(map(old.package, moving)) and not self._companions(old.packages):
            return old.model_copy(update={"packages": tuple(map(self.vendors.retried, old.packages))})
        cutoff = end_of(request.as_of) if request.as_of else None
        later_cutoffs = {
            package: upgrade.until
            for package, upgrade in self.upgrades.items()
            if (_is_runtime(name) or not upgrade.runtime_only) and (cutoff is None or upgrade.until > cutoff)
        }
        # A new date asks for that day's versions. Any other change keeps the pins that still fit.
        same_day = old is not None and old.request.as_of == request.as_of
        prefer = [package for package in old.packages if package.name not in moving] if old and same_day else []
        if request.manager == "conda":
            packages = self.conda.resolve(request, cutoff, later_cutoffs=later_cutoffs, prefer=prefer)
        else:
            packages = self._resolve_python(
                request, partial(self.python.resolve, cutoff=cutoff, later_cutoffs=later_cutoffs), prefer
            )
            packages = self.vendors.in_place_of(packages, request.no_deps_pins, old)
        return Environment(request=request, packages=tuple(self._own_share(name, packages)))

    def _resolve_python(
        self, request: Request, resolve: Callable[..., list[Package]], prefer: list[Package]
    ) -> list[Package]:
        is_foreign = self.release.platform.is_foreign
        left_out = needs.unneeded(self.release) | set(filter(is_foreign, map(requirement_name, request.requirements)))
        left_out |= set(self.release.platform.build.never_resolved)
        prefer = [
            p.model_copy(update={"version": Version(p.version).public}) if p.from_vendor or p.unresolved else p
            for p in prefer
        ]
        packages = resolve(request, prefer=prefer, leave_out=left_out)
        if companions := self._companions(packages):
            with suppress(InputError):
                wider = _also_asking(request, *companions)
                packages, request = resolve(wider, prefer=packages, leave_out=left_out), wider
                prefer = packages
        while more := {package.name for package in packages if is_foreign(package.name)} - left_out:
            left_out |= more
            packages = resolve(request, prefer=prefer, leave_out=left_out)
        if swaps := {name: twin for name, twin in _for_another_toolkit(self.release, packages).items() if twin}:
            # With no such build to take its place, the other major's stays, and draws a warning.
            with suppress(InputError):
                kept = [package for package in packages if package.name not in swaps]
                packages = resolve(request, prefer=kept, leave_out=left_out, replace=swaps)
        return packages

    def _companions(self, packages: Sequence[Package]) -> list[str]:
        return self.release.platform.build.missing_companions({each.name: each.version for each in packages})

    def holding_back(self, runtime: Environment, package: Package, now: datetime) -> list[str]:
        """Ask for a newer one outright, and see which packages uv blames."""
        request = _also_asking(runtime.request, f"{package.name}>{package.version}")
        cutoff = end_of(request.as_of) if request.as_of else None
        later = {name: upgrade.until for name, upgrade in self.upgrades.items()} | {package.name: now}
        resolve = partial(self.python.resolve, cutoff=cutoff, later_cutoffs=later)
        kept = [each for each in runtime.packages if each != package]
        try:
            moved = {(each.name, each.version) for each in self._resolve_python(request, resolve, kept)}
        except InputError as error:
            said = " ".join(error.message.split())
            return sorted(set(re.findall(_DEPENDS_ON.format(re.escape(package.name)), said)) & {p.name for p in kept})
        return [each.name for each in kept if (each.name, each.version) not in moved]

    def _own_share(self, name: str, packages: Sequence[Package]) -> list[Package]:
        """torch's gigabytes are one layer that all components build on. Each adds only its small packages."""
        if name == needs.BUILD_TORCH:
            return [package for package in packages if ships_with_torch(package.name)]
        if name.startswith(needs.COMPILE_PREFIX):
            itself = self.release.component(name.removeprefix(needs.COMPILE_PREFIX))
            return [
                p for p in packages if p.name not in self.in_torch_layer and self.release.component(p.name) != itself
            ]
        return list(packages)


def _also_asking(request: Request, *requirements: str) -> Request:
    return request.model_copy(update={"requirements": (*request.requirements, *requirements)})


def _for_another_toolkit(release: Release, packages: Sequence[Package]) -> dict[str, str | None]:
    return release.platform.build.for_another_toolkit(release.stack, {p.name: p.version for p in packages})


def _bases(cell: Cell, old: Lock | None, moving: Collection[str]) -> dict[str, Base]:
    bases: dict[str, Base] = {}
    looked_up: dict[str, Base] = {}
    for role, image in base_images(cell.release).items():
        known = old.bases.get(role) if old else None
        known = known if known and known.image == image and known.digest else None
        if known and role not in moving:
            bases[role] = known
            continue
        try:
            bases[role] = looked_up[image] = looked_up.get(image) or Base(image=image, digest=_digest_of(image))
        except KilnError:
            if known:
                raise
            bases[role] = looked_up[image] = Base(image=image, unresolved="run `kiln lock` where its registry answers")
    return bases


def _digest_of(image: str) -> str:
    reference = Reference.parse(image)
    return reference.digest or Registry(reference).manifest(reference.version)[0]


def _require_component_files(matrix: Matrix, cell: Cell, lock: Lock) -> None:
    for component in cell.release.components:
        package = lock.environments[needs.RUNTIME].package(component.distribution)
        if component.prebuilt and not (package and package.sha256):
            platform = f"Python {cell.release.python} on {cell.target.cpu}"
            message = f"{component.name} {component.version} has no wheel for {platform}"
            raise InputError(message, "remove `prebuilt`", str(matrix.path))


def _warnings(cell: Cell, lock: Lock) -> list[Problem]:
    warnings = [
        Problem(f"{what} is locked as unresolved", how, None, "warning") for what, how in lock.unresolved().items()
    ]
    for name in _for_another_toolkit(cell.release, lock.environments[needs.RUNTIME].packages):
        message = (
            f"{name} is built for another {cell.release.platform.title} major than the release's {cell.release.toolkit}"
        )
        warnings.append(Problem(message, "find what asks for it, and choose its other build", None, "warning"))
    warnings += lacking_kernels(cell.release, lock, [each for each in cell.release.components if each.prebuilt])
    for package in lock.environments[needs.RUNTIME].packages:
        if not (package.sha256 or package.unresolved) and not cell.release.component(package.name):
            message = f"{package.name} {package.version} has no wheel, so it is built with unpinned tools"
            warnings.append(Problem(message, "if it has device code, list it under `components`", None, "warning"))
    return warnings
