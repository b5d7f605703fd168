"""The TOML tables of upstream facts that ship in the package."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

Row = Mapping[str, Any]


class Snapshot(NamedTuple):
    """What a table says of `version`. `exact` is false when that is only the nearest to the one asked for."""

    version: str
    exact: bool
    values: Row


@cache
def load_table(path: str) -> dict[str, Any]:
    """The table at `path`, relative to the package."""
    import tomli  # Late, like packaging below: the preflight starts with the standard library alone.

    return tomli.loads((Path(__file__).parent / path).read_text(encoding="utf-8"))


@cache
def version_in(version: str, specifiers: str) -> bool:
    from packaging.specifiers import SpecifierSet

    return SpecifierSet(specifiers).contains(version, prereleases=True)


def rows_for(version: str, rows: Iterable[Row]) -> list[Row]:
    """The rows whose `versions` range holds `version`. A row with no range holds every version."""
    return [row for row in rows if version_in(version, row.get("versions", ""))]


def nearest_row(version: str, rows: Iterable[Row]) -> tuple[Row, bool]:
    """The last row at or before `version` (else the first), and whether it is that very version's."""
    from packaging.version import Version

    wanted = Version(Version(version).base_version)
    ordered = sorted(rows, key=lambda row: Version(row["version"]))
    earlier = [row for row in ordered if Version(row["version"]) <= wanted]
    row = earlier[-1] if earlier else ordered[0]
    return row, Version(row["version"]) == wanted


@cache
def snapshot(path: str, version: str) -> Snapshot:
    """Read one version from a table that lists, for each, only what changed since the one before."""
    from packaging.version import Version

    changes = load_table(path)
    nearest = nearest_row(version, ({"version": each} for each in changes))[0]["version"]
    # A nightly lies somewhere between two releases.
    return Snapshot(nearest, Version(Version(version).public) == Version(nearest), replay(changes)[nearest])


def replay(changes: Mapping[str, Row]) -> dict[str, Row]:
    """Each version's values in full."""
    values: Row = {}
    return {version: (values := {**values, **changed}) for version, changed in changes.items()}
