"""Which cells a release builds, on which machines, and which it cannot."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from kernelkiln.errors import InputError
from kernelkiln.lock.store import read_lock, why_stale
from kernelkiln.matrix import Cell, Matrix
from kernelkiln.matrix.machines import MAX_JOBS
from kernelkiln.records.catalog import Catalog, Entry
from kernelkiln.release.inputs import inputs_of, require_rendered


@dataclass(frozen=True)
class Check:
    arch: str
    labels: list[str]


@dataclass(frozen=True)
class CellPlan:
    cell: str
    action: Literal["build", "skip", "blocked"]
    reason: str
    # The builder's.
    labels: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)
    # The jobs that compile before the candidate's: 1/4 to 4/4, or none.
    shards: list[str] = field(default_factory=list)


def plain_tags(matrix: Matrix) -> list[str]:
    """Those that a release of the matrix publishes."""
    return [cell.tag(_prebuilt(cell)) for cell in matrix.cells]


def cells_at_once(matrix: Matrix, plan: Sequence[CellPlan]) -> int:
    """GitHub cancels a job that has waited a day for its runner, so no more cells start than have machines."""
    builders = {matrix.builder_for(matrix.cell(each.cell)) for each in plan if each.action == "build"}
    return sum(max(1, builder.machines // builder.shards) for builder in builders if builder) or 1


def plan_release(
    matrix: Matrix,
    catalog: Catalog,
    names: Sequence[str] = (),
    *,
    os_updates: bool = False,
    stray_tags: Collection[str] = (),
) -> list[CellPlan]:
    """A cell that is named is built whether it has changed or not."""
    require_rendered(matrix)
    plan = []
    for cell in [matrix.cell(name) for name in dict.fromkeys(names)] or matrix.cells:
        is_due, reason = _is_due(matrix, cell, catalog, os_updates=os_updates)
        if not is_due and (stray := [e.tag for e in _published(cell, catalog) if e.tag in stray_tags]):
            is_due, reason = True, f"a step died before it had moved {stray[0]}. Running that step again is quicker"
        if names and not os_updates:
            is_due, reason = True, reason if is_due else "it was asked for"
        planned = with_machines(matrix, cell, reason) if is_due else CellPlan(cell.name, "skip", reason)
        plan.append(replace(planned, shards=[]) if os_updates else planned)
    if sum(planned.action == "build" for planned in plan) > MAX_JOBS:
        raise InputError(f"more cells are due than the {MAX_JOBS} that GitHub runs in one matrix", "name some of them")
    return plan


def _prebuilt(cell: Cell) -> list[str]:
    return sorted(component.name for component in cell.components if component.prebuilt)


def _published(cell: Cell, catalog: Catalog) -> list[Entry]:
    return [entry for entry in catalog.images if entry.cell == cell.name and entry.prebuilt == _prebuilt(cell)]


def _is_due(matrix: Matrix, cell: Cell, catalog: Catalog, *, os_updates: bool) -> tuple[bool, str]:
    if not (published := _published(cell, catalog)):
        return not os_updates, "it has never been published"
    last = published[-1]
    if last.inputs != inputs_of(matrix.folder, cell.name).image:
        return not os_updates, f"its inputs have changed since {last.revision_tag}"
    if last.withdrawn:
        return False, f"these very inputs were withdrawn as {last.revision_tag}"
    if os_updates:
        return True, f"{last.revision_tag} is due its system's updates"
    for device in cell.target.hardware:
        runner = matrix.runner_for(cell, device)
        if runner and not runner.unverified and last.arches[str(device)].status == "unverified":
            return True, f"{device} has a runner now"
    return False, f"{last.revision_tag} has the same inputs"


def with_machines(matrix: Matrix, cell: Cell, reason: str) -> CellPlan:
    builder, cpu = matrix.builder_for(cell), cell.target.cpu
    runners = {str(device): matrix.runner_for(cell, device) for device in cell.target.hardware}
    obstacles = [] if builder else [f"no entry of `builders` is for {cpu}"]
    if lacking := [arch for arch, runner in runners.items() if not runner]:
        obstacles.append(
            f"no entry of `runners` has {' '.join(lacking)} on {cpu}: add one, or one that says `unverified`"
        )
    lock = read_lock(matrix, cell)
    if stale := why_stale(matrix, cell, lock):
        obstacles.append(f"{stale}: run `kiln lock`")
    elif lock and (unresolved := lock.unresolved()):
        obstacles.append(unresolved_text(unresolved))
    if obstacles or not builder:
        return CellPlan(cell.name, "blocked", "; ".join(obstacles))
    checks = [Check(arch, list(runner.labels)) for arch, runner in runners.items() if runner and not runner.unverified]
    unverified = [arch for arch, runner in runners.items() if runner and runner.unverified]
    is_split = builder.shards > 1 and cell.release.cuda and any(c.can_compile for c in cell.components)
    shards = [f"{number + 1}/{builder.shards}" for number in range(builder.shards)] if is_split else []
    return CellPlan(cell.name, "build", reason, list(builder.labels), checks, unverified, shards)


def unresolved_text(unresolved: dict[str, str]) -> str:
    (what, how), *others = unresolved.items()
    return f"{what} {f'and {len(others)} more are' if others else 'is'} unresolved in its lock: {how}"
