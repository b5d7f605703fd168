"""The plan check: from CMake's compile_commands.json, whether the compile to come will serve the cell's GPUs."""

from __future__ import annotations

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from kernelkiln.audit.waivers import apply_waivers
from kernelkiln.build_scripts.compiling.gencode import split_gencodes
from kernelkiln.build_scripts.compiling.units import is_skipped, target_of
from kernelkiln.components.costs import Cost
from kernelkiln.components.kernels import Sentinel, kernel_names_are_known, offered_features
from kernelkiln.errors import InputError, Severity
from kernelkiln.hardware.arch import Arch, Code, format_arches, support
from kernelkiln.records.findings import MISSING_ARCH, NO_DEVICE_CODE, UNUSED_WAIVER, Finding
from kernelkiln.records.promise import Promise, PromisedComponent

MAX_PLAN_BYTES = 64 << 20

_REMEDY = "use a CUDA toolkit or a version whose CMake knows this arch, patch its arch lists, or drop the arch"


@dataclass(frozen=True)
class PlannedUnit:
    """One source file's compile. A `.cu` file with no `codes` gets nvcc's default, which is some old GPU."""

    target: str
    file: str
    codes: frozenset[Code]
    # What it is one of, when it is compiled as an empty file.
    never_run: str | None = None

    @property
    def is_cuda(self) -> bool:
        return self.file.endswith(".cu")

    @property
    def arches(self) -> set[Arch]:
        return {code.arch for code in self.codes}

    def runs_on(self, device: Arch) -> bool:
        return bool(support(self.codes, device))

    @property
    def compiled_for(self) -> str:
        return format_arches(self.codes) if self.codes else "no arch" if self.is_cuda else "the host"


@dataclass(frozen=True)
class Plan:
    component: str
    # None for a project that calls nvcc itself, so that there is nothing to read before it compiles.
    units: list[PlannedUnit] | None
    # The units of targets that CMake knows and the build does not ask for.
    left_out: Counter[str]
    findings: list[Finding]
    never_run: Counter[str] = field(default_factory=Counter)
    cost: Cost | None = None
    # How many compilers would run at once.
    jobs: int | None = None

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    def rows(self) -> list[tuple[str, str, int]]:
        counts = Counter((unit.target, unit.compiled_for) for unit in self.units or ())
        return [(*key, count) for key, count in sorted(counts.items(), key=lambda item: (item[0][0], -item[1]))]

    def to_json(self) -> dict[str, Any]:
        return {
            "component": self.component,
            "verdict": None if self.units is None else "fail" if self.has_errors else "pass",
            "units": [{"module": target, "arches": arches, "count": count} for target, arches, count in self.rows()],
            "left_out": dict(self.left_out),
            "never_run": dict(self.never_run),
            "findings": [finding.to_json() for finding in self.findings],
            "cost": self.cost
            and {
                "cpu_hours": round(self.cost.cpu_seconds / 3600, 2),
                "jobs": self.jobs,
                "peak_gib": round(self.cost.peak_gib(self.jobs or 1), 1),
            },
        }


def codes_in(command: str) -> frozenset[Code]:
    return frozenset(gencode.code for gencode in split_gencodes(shlex.split(command))[1])


def check_plan(promise: Promise, name: str, text: str, place: str) -> Plan:
    component = next((component for component in promise.components if component.name == name), None)
    if component is None:
        raise InputError(f"cell {promise.cell} has no component {name!r}", "run `kiln render`")
    try:
        written = json.loads(text)
        if written["commands"] is None:
            return Plan(name, None, Counter(), [])
        known, asked = list(map(_unit, written["commands"])), set(written["targets"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"this is not a compile plan: {error!r}", "build again", place) from None
    left_out = Counter(unit.target for unit in known if is_skipped(unit.target, asked))
    never_run = Counter(unit.never_run for unit in known if unit.never_run and unit.target not in left_out)
    units = [unit for unit in known if not (unit.target in left_out or unit.never_run)]
    findings = list(_absent_modules(component, units))
    for device in map(Arch.parse, component.arches or promise.arches):
        findings += [*_lost_general_kernels(component, units, device), *_lost_features(component, units, device)]
    # The audit of the finished image is what judges whether a waiver is still needed.
    waivers = [replace(waiver, file=None) for waiver in promise.waivers]
    findings = [finding for finding in apply_waivers(findings, waivers) if finding.rule != UNUSED_WAIVER]
    return Plan(name, units, left_out, findings, never_run)


def _unit(entry: dict[str, Any]) -> PlannedUnit:
    command = entry.get("command") or shlex.join(entry["arguments"])
    target = target_of(f"{entry.get('output', '')} {command}") or "?"
    file = str(entry["file"])
    return PlannedUnit(target, file, codes_in(command) if file.endswith(".cu") else frozenset(), entry.get("never_run"))


def _absent_modules(component: PromisedComponent, units: Sequence[PlannedUnit]) -> Iterator[Finding]:
    """By the convention that a module's CMake target has its name. A project that names them otherwise is spared."""
    targets = {module: module.rpartition(".")[2] for module in component.modules}
    with_cuda = {unit.target for unit in units if unit.is_cuda}
    if not with_cuda or with_cuda & set(targets.values()):
        for module, target in targets.items():
            if target not in with_cuda:
                message = f"no CUDA source would be compiled for the module {module}"
                yield Finding(NO_DEVICE_CODE, "error", component.package, None, None, message, _REMEDY)


def _lost_general_kernels(
    component: PromisedComponent, units: Sequence[PlannedUnit], device: Arch
) -> Iterator[Finding]:
    """Of a module's units with any plain arch, those with the most arches are its general kernels."""
    for target in dict.fromkeys(unit.target for unit in units):
        own = [unit for unit in units if unit.target == target and unit.is_cuda]
        plain = [unit for unit in own if any(not arch.suffix for arch in unit.arches)]
        widest = max((len(unit.arches) for unit in plain), default=0)
        general = [unit for unit in plain if len(unit.arches) == widest] if any(u.codes for u in own) else own
        if lost := [unit for unit in general if not unit.runs_on(device)]:
            message = f"{len(lost)} of the {len(own)} CUDA units of {target} would be compiled for {_for(lost)}"
            yield _finding("error", component, device, f"{message}, and could not run on {device}")


def _lost_features(component: PromisedComponent, units: Sequence[PlannedUnit], device: Arch) -> Iterator[Finding]:
    for feature, kernels in offered_features(component.package, component.version, device).items():
        for sentinel in filter(lambda sentinel: sentinel.unit, kernels):
            holders = [unit for unit in units if _holds(unit, sentinel)]
            if any(unit.runs_on(device) for unit in holders):
                continue
            why = f"would be compiled for {_for(holders)}" if holders else "would not be compiled"
            is_sure = holders or kernel_names_are_known(component.package, component.version)
            message = f"{feature} would be lost on {device}: its {sentinel.role} {why}"
            yield _finding(
                "error" if is_sure and not sentinel.optional else "warning", component, device, message, feature
            )
            break


def _holds(unit: PlannedUnit, sentinel: Sentinel) -> bool:
    in_library = fnmatchcase(f"{unit.target}.so", sentinel.library.rpartition("/")[2])
    return in_library and re.search(str(sentinel.unit), unit.file) is not None


def _for(units: Sequence[PlannedUnit]) -> str:
    return ", ".join(sorted({unit.compiled_for for unit in units}))


def _finding(
    severity: Severity, component: PromisedComponent, device: Arch, message: str, feature: str | None = None
) -> Finding:
    return Finding(MISSING_ARCH, severity, component.package, None, str(device), message, _REMEDY, feature)
