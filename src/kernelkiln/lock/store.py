"""Where locks are kept, and whether one still answers the matrix. Needs no network."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from kernelkiln.errors import InputError
from kernelkiln.files import read_text
from kernelkiln.lock import needs
from kernelkiln.lock.sources import fingerprints
from kernelkiln.matrix import Cell, Matrix, Release
from kernelkiln.records.lock import Lock, Request

MAX_LOCK_BYTES = 16 << 20


def lock_path(matrix: Matrix, cell: Cell) -> Path:
    return matrix.images_folder / "locks" / f"{cell.lock_name}.json"


def one_cell_per_lock(cells: Iterable[Cell]) -> list[Cell]:
    return list({cell.lock_name: cell for cell in cells}.values())


def read_lock(matrix: Matrix, cell: Cell) -> Lock | None:
    path = lock_path(matrix, cell)
    return Lock.parse(read_text(path, MAX_LOCK_BYTES), str(path)) if path.exists() else None


def base_images(release: Release) -> dict[str, str]:
    return {"build": release.build_base, "runtime": release.runtime_base}


def why_stale(matrix: Matrix, cell: Cell, lock: Lock | None) -> str | None:
    """What the matrix asks for that the lock does not hold, or None when the lock is current."""
    if lock is None:
        return f"there is no lock for release {cell.release.name} on {cell.target.cpu}"
    changes = [
        f"the {role} base is now {image}"
        for role, image in base_images(cell.release).items()
        if role not in lock.bases or lock.bases[role].image != image
    ]
    compiled = {component.name: component for component in cell.release.components if component.can_compile}
    sources = {name: source for name, source in lock.sources.items() if name in compiled}
    changes += [
        f"the source of {name} {'has changed' if name in sources else 'is new'}"
        for name, component in compiled.items()
        if name not in sources or sources[name].fingerprint not in fingerprints(component, cell.release, matrix.folder)
    ]
    requests = needs.shared_requests(cell.release, sources)
    if runtime := lock.environments.get(needs.RUNTIME):
        requests |= needs.compile_requests(cell.release, sources, runtime)
    for name, request in requests.items():
        if name not in lock.environments:
            changes.append(f"the environment `{name}` is new")
        else:
            changes += _differences(lock.environments[name].request, request)
    return f"the lock is stale: {'; '.join(dict.fromkeys(changes))}" if changes else None


def current_lock(matrix: Matrix, cell: Cell) -> Lock:
    lock = read_lock(matrix, cell)
    if (reason := why_stale(matrix, cell, lock)) or lock is None:
        raise InputError(str(reason), "run `kiln lock`", str(lock_path(matrix, cell)))
    return lock


def _differences(old: Request, new: Request) -> list[str]:
    changes = []
    for noun, before, after in (
        ("", old.requirements, new.requirements),
        ("override ", old.overrides, new.overrides),
        ("constraint ", old.constraints, new.constraints),
        ("", old.no_deps_pins, new.no_deps_pins),
    ):
        changes += [f"{noun}`{text}` was added" for text in after if text not in before]
        changes += [f"{noun}`{text}` was removed" for text in before if text not in after]
    if old.python != new.python:
        changes.append(f"`python` is now {new.python}")
    if old.as_of != new.as_of:
        changes.append(f"`as_of` is now {new.as_of or 'unset'}")
    if old.indexes_sha256 != new.indexes_sha256:
        changes.append("`indexes` changed")
    return changes
