"""Load the tables under rules/. docs/doctor.md explains their keys."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any

from kernelkiln.doctor.diagnosis import Confidence, Fault
from kernelkiln.doctor.phrases import Phrase, phrases_of
from kernelkiln.tables import Row, load_table

# Of two rules that match one line, the earlier has it.
_TABLES = ("ascend", "arches", "drivers", "toolchains", "libraries", "machines", "workloads", "symptoms")


class Rank(IntEnum):
    """How near to the first cause an error is. The lowest in a log wins, and among equals the earliest."""

    CAUSE = 0
    # It has a usual cause, and is also how any cause in the log would show.
    EFFECT = 1
    # A person's mention of an error. No rule has this rank.
    USER_QUOTE = 2
    HINT = 3
    # A server often goes on after it, as after a refused request.
    MINOR = 4
    UNEXPLAINED = 5
    CASCADE = 6


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    kind: str
    fault: Fault
    summary: str
    remedy: str
    source: str
    says: tuple[Phrase, ...]
    order: int
    rank: Rank = Rank.CAUSE
    confidence: Confidence = "certain"
    package: str | None = None
    unless: tuple[Phrase, ...] = ()
    # Those of `says` that have other causes too.
    suggests: tuple[Phrase, ...] = ()
    near: tuple[Phrase, ...] = ()
    when: str | None = None
    never_when: str | None = None
    only_on: tuple[int, int] | None = None
    never_on: tuple[int, int] | None = None
    explained_by: tuple[str, ...] = ()
    warns: bool = False
    survivable: bool = False
    relays_remedy: bool = False
    asynchronous: str | None = None


@cache
def rules() -> tuple[Rule, ...]:
    rows = [row for table in _TABLES for row in load_table(f"doctor/rules/{table}.toml")["rules"]]
    return tuple(_rule(row, order) for order, row in enumerate(rows))


@cache
def rule_named(name: str) -> Rule:
    return next(rule for rule in rules() if rule.name == name)


@cache
def context_phrases(section: str) -> dict[str, tuple[Phrase, ...]]:
    """`signs` say what kind of log it is, and `facts` what it ran on."""
    return {name: phrases_of(says) for name, says in load_table("doctor/rules/context.toml")[section].items()}


def _rule(row: Row, order: int) -> Rule:
    fields: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in row.items()}
    fields |= {key: phrases_of(row.get(key, [])) for key in ("says", "suggests", "unless", "near")}
    fields["says"] += fields["suggests"]
    fields |= {"rank": Rank[row.get("rank", "cause").upper()], "order": order}
    return Rule(**fields)


def says(text: str, *rule_names: str) -> bool:
    """Whether the text has a wording of one of these rules. The build and `kiln verify` ask too."""
    lowered = text.lower().encode(errors="replace")

    def has(phrases: tuple[Phrase, ...]) -> bool:
        return any(phrase.pattern.search(lowered) for phrase in phrases)

    return any(has(rule.says) and not has(rule.unless) for rule in map(rule_named, rule_names))
