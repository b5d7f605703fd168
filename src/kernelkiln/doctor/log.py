"""From a log to its diagnosis."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from kernelkiln.doctor.diagnosis import UNKNOWN, Aside, Diagnosis, Hints, Quote
from kernelkiln.doctor.lines import Speaker
from kernelkiln.doctor.log_facts import LogFacts, conflicts, facts_of
from kernelkiln.doctor.ranking import Ranking, rank, rank_of
from kernelkiln.doctor.reading import BLOCK_BYTES, Reader
from kernelkiln.doctor.remedy import completed
from kernelkiln.doctor.rulebook import Rank, Rule
from kernelkiln.doctor.scan import Match, Scan, scan
from kernelkiln.oci.streams import Readable

_MOST_QUOTES = 4
_MOST_ASIDES = 5
_WHAT_TO_COLLECT = (
    "give kiln doctor the whole log from the server's start (`kubectl logs --previous POD`), with "
    "`kubectl describe pod POD`, `vllm collect-env` and the node's `dmesg -T`. "
    "Or run `kiln doctor` with no file in the container"
)


def diagnose(
    stream: Readable, hints: Hints | None = None, name: str = "the log", *, block_bytes: int = BLOCK_BYTES
) -> Diagnosis:
    """Read `stream` to its end. `name` is for errors."""
    hints = hints or Hints()
    reader = Reader(stream, name, block_bytes)
    seen = scan(reader)
    setting = facts_of(seen, hints)
    ranking = rank(seen, setting)
    diagnosis, values = _first_cause(seen, setting, ranking)
    notes = [f"the file is damaged, and was read only as far as: {reader.damage}"] if reader.damage else []
    diagnosis = replace(
        diagnosis, facts=setting.facts, also_seen=_asides(ranking, diagnosis), notes=diagnosis.notes + notes
    )
    return completed(diagnosis, LogFacts(setting.devices, setting.values | values), hints)


def _first_cause(seen: Scan, setting: LogFacts, ranking: Ranking) -> tuple[Diagnosis, dict[str, str]]:
    """With the values that its line filled in."""
    first = next(iter(ranking.errors), None)
    is_well = bool(seen.signs["started"] or seen.signs["serving"])
    conflict = None if is_well else next(conflicts(seen, setting), None)
    if first is None:
        return (_by_rule(*conflict) if conflict else _no_error(seen, is_well=is_well)), {}
    explanations = first.rule.explained_by
    warnings = [*ranking.harmless, *(s for s in ranking.errors if s.rule.rank is Rank.MINOR)]
    if warning := next((s for s in warnings if s.rule.kind in explanations), None):
        explained = _by_rule(warning.rule, [warning.quote, first.quote], warning.package)
        return replace(explained, confidence="probable"), warning.values
    if conflict and (conflict.rule.kind in explanations or first.rule.rank is Rank.CASCADE):
        return _by_rule(conflict.rule, [*conflict.evidence, first.quote]), {}
    agreeing = [s for s in ranking.errors if _agrees(s, first)]
    quotes = [hit.quote for hit in _first_of_each_rule(agreeing)][:_MOST_QUOTES]
    if first.rule.kind in ("missing-arch", "toolkit-too-old", "ascend-mismatch") and "device" in setting.quotes:
        quotes.append(setting.quotes["device"])
    diagnosis = _by_rule(first.rule, quotes, next((s.package for s in agreeing if s.package), None))
    is_a_guess = first.speaker is Speaker.PERSON or all(hit.is_suggestion for hit in agreeing if hit.rule is first.rule)
    if is_a_guess and diagnosis.confidence == "certain":
        diagnosis = replace(diagnosis, confidence="probable")
    if echoes := [s for s in ranking.errors if s.rule.rank is Rank.CASCADE and s.rule is not first.rule]:
        diagnosis.notes.append(f"line {echoes[0].quote.line} reports the death, and is not its cause")
    advice = next((hit.advice for hit in agreeing if hit.advice), None)
    return diagnosis, first.values | ({"advice": advice} if advice else {})


def _agrees(hit: Match, first: Match) -> bool:
    if hit.rule is first.rule:
        return True
    is_alike = (hit.rule.kind, hit.rule.fault) == (first.rule.kind, first.rule.fault)
    return is_alike and rank_of(hit) <= Rank.EFFECT


def _by_rule(rule: Rule, evidence: list[Quote], package: str | None = None) -> Diagnosis:
    notes = []
    if rule.asynchronous:
        notes.append(
            "the device reports such errors late, so the traceback may show a later call than the one that failed. "
            f"Run it again with {rule.asynchronous}=1 and --enforce-eager to see the right one"
        )
    is_known = rule.kind != UNKNOWN
    return Diagnosis(
        rule.kind,
        rule.fault,
        rule.summary,
        rule.remedy.replace("{collect}", _WHAT_TO_COLLECT),
        list(dict.fromkeys(evidence)),
        rule.name,
        rule.confidence if is_known else None,
        (rule.package or package) if is_known and rule.fault != "pod" else None,
        notes=notes,
    )


def _no_error(seen: Scan, *, is_well: bool) -> Diagnosis:
    summary = "no rule finds a failure in it"
    if seen.is_blank:
        summary = "the input is empty"
    elif is_well:
        summary = "the server started, and no known failure follows"
    return Diagnosis(UNKNOWN, "unknown", summary, f"if something did fail, {_WHAT_TO_COLLECT}")


def _asides(ranking: Ranking, diagnosis: Diagnosis) -> list[Aside]:
    quoted = set(diagnosis.evidence)
    telling = [
        hit
        for hit in (*ranking.errors, *ranking.harmless)
        if hit.rule.rank < Rank.UNEXPLAINED and hit.rule.name != diagnosis.rule
    ]
    others = [hit for hit in _first_of_each_rule(telling) if hit.quote not in quoted]
    return [Aside(hit.rule.kind, hit.rule.name, hit.quote) for hit in others[:_MOST_ASIDES]]


def _first_of_each_rule(hits: Iterable[Match]) -> list[Match]:
    first: dict[str, Match] = {}
    for hit in hits:
        first.setdefault(hit.rule.name, hit)
    return list(first.values())
