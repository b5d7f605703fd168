from __future__ import annotations

import argparse
from dataclasses import asdict
from typing import Any

from packaging.utils import canonicalize_name

from kernelkiln.cli.options import add_matrix_option
from kernelkiln.cli.output import print_json, say
from kernelkiln.errors import CheckFailedError, InputError, choose_from
from kernelkiln.files import write_atomically
from kernelkiln.host.network import NetworkSettings
from kernelkiln.lock.changes import changed_packages, will_recompile
from kernelkiln.lock.store import lock_path, one_cell_per_lock, read_lock, why_stale
from kernelkiln.lock.update import BASE_NAMES, update_lock
from kernelkiln.matrix import Cell, Matrix, load_matrix
from kernelkiln.records.lock import Lock
from kernelkiln.text import count

_WHY_NOT = (
    "nothing newer fits. It may need a newer dependency, which takes an --upgrade too, or an entry in `overrides`"
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_matrix_option(parser)
    parser.add_argument("releases", nargs="*", metavar="RELEASE", help="default: all of them")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--upgrade",
        action="append",
        default=[],
        type=canonicalize_name,
        metavar="NAME",
        help=f"move this package past the release's date; also takes {' or '.join(BASE_NAMES)}",
    )
    mode.add_argument("--check", action="store_true", help="use no network, and exit 1 if a lock is stale")
    parser.add_argument(
        "--runtime-only", action="store_true", help="with --upgrade: move it in the image, and recompile nothing"
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.runtime_only and not arguments.upgrade:
        raise InputError("--runtime-only says where an upgrade applies", "add --upgrade NAME")
    matrix = load_matrix(arguments.matrix)
    say(*matrix.warnings)
    cells = _chosen(matrix, arguments.releases)
    reports = _check(matrix, cells) if arguments.check else _update(matrix, cells, arguments)
    if arguments.json:
        print_json({"locks": reports})
    elif arguments.check:
        print(f"{count(len(reports), 'lock')} up to date")
    return 0


def _chosen(matrix: Matrix, names: list[str]) -> list[Cell]:
    releases = list(dict.fromkeys(cell.release.name for cell in matrix.cells))
    for name in names:
        if name not in releases:
            raise InputError(f"there is no release {name!r}", choose_from(name, releases), str(matrix.path))
    return one_cell_per_lock(cell for cell in matrix.cells if not names or cell.release.name in names)


def _check(matrix: Matrix, cells: list[Cell]) -> list[dict[str, Any]]:
    reasons = {lock_path(matrix, cell): why_stale(matrix, cell, read_lock(matrix, cell)) for cell in cells}
    if stale := [f"{path}: {reason}" for path, reason in reasons.items() if reason]:
        raise CheckFailedError("\n".join(stale), "run `kiln lock`")
    return [{"path": str(path), "changes": [], "recompiles": []} for path in reasons]


def _update(matrix: Matrix, cells: list[Cell], arguments: argparse.Namespace) -> list[dict[str, Any]]:
    network = NetworkSettings.of_this_machine()
    resolved = []
    for cell in cells:
        say(f"resolving release {cell.release.name} for {cell.target.cpu}")
        old = read_lock(matrix, cell)
        result = update_lock(matrix, cell, old, network, arguments.upgrade, runtime_only=arguments.runtime_only)
        say(*result.warnings)
        resolved.append((cell, old, result.lock, result.held_back))
    _require_locked(arguments.upgrade, [new for _, _, new, _ in resolved])

    # Only now, so that a failure above leaves every lock as it was.
    reports = []
    for cell, old, new, held_back in resolved:
        path = lock_path(matrix, cell)
        if new != old:
            write_atomically(path, new.text())
        changes = changed_packages(old, new) if old else []
        recompiles = will_recompile(cell.release, old, new) if old else []
        reports.append(
            {"path": str(path), "changes": list(map(asdict, changes)), "recompiles": recompiles, "held_back": held_back}
        )
        if arguments.json:
            continue
        print(f"{path}: {'written' if new != old else 'up to date'}", *changes, sep="\n  ")
        for name in arguments.upgrade:
            if old and name not in {change.name.replace(" ", "-") for change in changes}:
                print(f"  {name} did not move: {_why_not(name, held_back.get(name))}")
        if old and new != old:
            print(f"  will recompile: {', '.join(recompiles) or 'nothing'}")
    return reports


def _why_not(name: str, holders: list[str] | None) -> str:
    if not holders:
        return _WHY_NOT
    together = "".join(f" --upgrade {each}" for each in (name, *holders))
    return f"it is capped by {' and '.join(holders)}. Run `kiln lock{together}`, or name a version in `overrides`"


def _require_locked(names: list[str], locks: list[Lock]) -> None:
    locked = {p.name for lock in locks for environment in lock.environments.values() for p in environment.packages}
    choices = sorted(locked.union(BASE_NAMES, *(lock.sources for lock in locks)))
    for name in names:
        if name not in choices:
            raise InputError(f"no lock holds a package {name!r}", choose_from(name, choices))
