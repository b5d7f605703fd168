"""The known faults of a release's components, and kiln's own patches for those that it can cure."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelkiln.components import component_table
from kernelkiln.matrix.extend import requirement_name
from kernelkiln.matrix.model import Component, Release
from kernelkiln.matrix.patches import Patch, parse_patch, schedule
from kernelkiln.tables import Row, rows_for, version_in


def fixed_versions(release: Release) -> dict[str, str]:
    torch = {"torch": release.torch} if release.torch else {}
    return torch | {component.distribution: component.version for component in release.components}


def is_overridden(release: Release, package: str | None) -> bool:
    return any(requirement_name(text) == package for text in release.overrides)


def faults_of(component: Component, release: Release) -> list[Row]:
    """The known faults of this version whose other conditions the release meets, and that no patch of kiln's cures."""
    return [
        fault
        for fault in _that_apply(component, release)
        if not is_overridden(release, fault.get("unless_overridden"))
        and not ((cure := _cure(component, fault)) and any(cure.content == own.content for own in component.patches))
    ]


def implied_overrides(release: Release) -> list[str]:
    """Packages without which one of the release's own overrides cannot settle a known conflict."""
    faults = (fault for component in release.components for fault in _that_apply(component, release))
    settled = (fault for fault in faults if is_overridden(release, fault.get("unless_overridden")))
    return [name for fault in settled for name in fault.get("overridden_with_it", ())]


def _that_apply(component: Component, release: Release) -> list[Row]:
    present = fixed_versions(release) | {"cuda": release.cuda, "python": release.python}
    for requirement in map(Requirement, release.packages):
        exact = [s.version for s in requirement.specifier if s.operator == "==" and "*" not in s.version]
        if exact:
            present.setdefault(canonicalize_name(requirement.name), exact[0])
    return [
        fault
        for fault in rows_for(component.version, component_table(component.name).get("faults", ()))
        if not fault.get("compiled" if component.prebuilt else "prebuilt")
        and all(
            (version := present.get(name)) and version_in(version, versions)
            for name, versions in fault.get("beside", {}).items()
        )
    ]


def with_cures(release: Release) -> Release:
    """A fork gets no patch of kiln's, and nor does a file that the team patches itself, since it might not apply."""
    components = []
    for component in release.components:
        taken = {file for patch in component.patches for file in patch.touches}
        cures = [] if component.is_fork else [_cure(component, fault) for fault in faults_of(component, release)]
        fitting = [cure for cure in cures if cure and taken.isdisjoint(cure.touches)]
        components.append(replace(component, patches=schedule([*fitting, *component.patches], component.recipe)))
    return replace(release, components=tuple(components))


def _cure(component: Component, fault: Row) -> Patch | None:
    for versions, name in fault.get("patches", {}).items():
        if version_in(component.version, versions):
            file = f"kernelkiln/components/{component.name}/patches/{name}"
            return replace(parse_patch(file, (Path(__file__).parents[2] / file).read_bytes()), cures=fault["message"])
    return None
