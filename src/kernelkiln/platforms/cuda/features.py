"""Which of a package's features have their kernels on a GPU, by the sentinels of each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernelkiln.audit.coverage import Coverage
from kernelkiln.audit.inventory import Library, Package
from kernelkiln.audit.scan import FatBinary
from kernelkiln.components.kernels import Sentinel, features_of, kernel_names_are_known, offered_features, offered_table
from kernelkiln.errors import Severity
from kernelkiln.hardware.arch import Arch, Support, support
from kernelkiln.platforms.cuda.units import held, rebuild
from kernelkiln.records.findings import MISSING_ARCH, Finding


class _Found(NamedTuple):
    sentinel: Sentinel
    holders: list[tuple[Library, FatBinary]]
    support: Support


def judge_features(package: Package, device: Arch, coverage: Coverage, *, is_whole: bool) -> None:
    """Fill in the coverage's features, with a finding for each that is lost."""
    offered = offered_features(package.name, package.version, device)
    if is_whole and package.version:
        coverage.not_offered = [feature for feature in features_of(package.name) if feature not in offered]
    for feature, needed in offered.items():
        homes = [library for library in package.libraries if needed[0].lives_in(library.path)]
        if not (homes or is_whole):
            continue
        # Of some files of a package, a helper is asked for only if its own library is among them.
        in_sight = [each for each in needed if is_whole or any(each.lives_in(f.path) for f in package.libraries)]
        found = [_find(sentinel, package.libraries, device) for sentinel in in_sight]
        if not (lost := [each for each in found if each.support is Support.MISSING]):
            coverage.features[feature] = "native" if all(f.support is Support.NATIVE for f in found) else "ptx"
            continue
        severity: Severity = "warning"
        if any(each.holders for each in lost) or (is_whole and kernel_names_are_known(package.name, package.version)):
            coverage.features[feature] = "missing"
            severity = "warning" if needed[0].optional else "error"
            message = f"{feature} is lost on {device}: " + "; ".join(_why(each, package) for each in lost)
            remedy = rebuild(package.name, device)
            remedy += "" if all(each.holders for each in lost) else ", in a version that has this kernel"
        else:
            message = f"the {lost[0].sentinel.role} for {feature} on {device} was not found"
            message += "; it may have moved or been renamed"
            remedy = "audit the whole wheel or environment, with a kiln that knows this version"
        likeliest = min(homes, key=lambda home: support(home.binary.codes, device), default=None)
        library = next((library for each in lost for library, _ in each.holders), likeliest)
        file = library.file if library else None
        coverage.findings.append(
            Finding(MISSING_ARCH, severity, package.name, file, str(device), message, remedy, feature)
        )


def by_a_neighbour(package: Package) -> str | None:
    """What was not checked, when kiln has no table of this very version."""
    table = offered_table(package.name, package.version)
    if table is None or table.exact:
        return None
    return f"what {package.title} offers on each GPU: it was judged as {table.version}. `kiln refresh` reads a release"


def _find(sentinel: Sentinel, libraries: Sequence[Library], device: Arch) -> _Found:
    holders = [
        (library, unit)
        for library in libraries
        if sentinel.lives_in(library.path)
        for unit in library.binary.units
        if unit.kernels and sentinel in unit.kernels.sentinels
    ]
    return _Found(sentinel, holders, max((support(unit.codes, device) for _, unit in holders), default=Support.MISSING))


def _why(found: _Found, package: Package) -> str:
    if found.holders:
        return f"its {found.sentinel.role} is built only for {held(unit for _, unit in found.holders)}"
    what = found.sentinel.role if found.sentinel.helper else "such kernel"
    return f"{package.title} holds no {what} for that GPU"
