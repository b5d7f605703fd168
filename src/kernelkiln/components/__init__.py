"""The packages with device code that kiln knows: a folder each, holding a component.toml."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from kernelkiln.tables import Row, load_table, rows_for


@dataclass(frozen=True)
class Recipe:
    """How one version of a package is compiled, and what must come of it."""

    title: str
    compiles: bool = True
    needs_torch: bool = False
    # torch's extension builder takes `a` and rejects `f`. Plain code runs on the whole family anyway.
    arch_suffixes: tuple[str, ...] = ("a",)
    build_requires: tuple[str, ...] = ("setuptools", "wheel", "ninja")
    env: Mapping[str, str] = field(default_factory=dict)
    modules: tuple[str, ...] = ()
    gib_per_job: int = 4


@cache
def known_components() -> tuple[str, ...]:
    return tuple(sorted(path.parent.name for path in Path(__file__).parent.glob("*/component.toml")))


def component_table(name: str) -> Row:
    return load_table(f"components/{name}/component.toml") if name in known_components() else {}


@cache
def recipe_for(name: str, version: str) -> Recipe:
    """The known recipe, or for any other package that of a plain setuptools project."""
    table = component_table(name)
    settings: dict[str, Any] = {"title": name}
    for row in (table, *rows_for(version, table.get("recipes", ()))):
        for key in Recipe.__dataclass_fields__.keys() & row.keys():
            settings[key] = tuple(row[key]) if isinstance(row[key], list) else row[key]
    return Recipe(**settings)
