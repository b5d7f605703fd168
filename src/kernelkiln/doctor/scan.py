"""One pass over a log, which keeps a bounded number of hits of each phrase."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelkiln.doctor.diagnosis import Quote
from kernelkiln.doctor.lines import REACH_AFTER, REACH_BEFORE, Line, Speaker
from kernelkiln.doctor.phrases import DIGITS, Phrase, Vocabulary
from kernelkiln.doctor.rulebook import Rule, context_phrases, rules

# Of each phrase. Every worker of a server prints the same error, so one is not enough.
MOST_MATCHES = 24

# Longer than any match, with what is read after it.
_HELD_BACK = 2 * REACH_AFTER
_SHAPE_REACH = 512


@dataclass(frozen=True)
class Match:
    rule: Rule
    speaker: Speaker
    # Both count bytes of the plain text.
    position: int
    line_start: int
    quote: Quote
    package: str | None
    values: dict[str, str]
    is_suggestion: bool = False
    advice: str | None = None


class Fact(NamedTuple):
    position: int
    value: str
    quote: Quote


@dataclass
class Scan:
    hits: list[Match] = field(default_factory=list)
    facts: dict[str, list[Fact]] = field(default_factory=lambda: defaultdict(list))
    # Where each sign was seen: its first few places, and its last.
    signs: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    is_blank: bool = True


def scan(blocks: Iterable[bytes]) -> Scan:
    scanner = _Scanner()
    for window in _windows(blocks):
        scanner.take(window)
    return scanner.finish()


class _Window:
    """Matches that begin from `start` to `end` are this window's. The text around them is context."""

    def __init__(self, text: bytes, start: int, end: int, offset: int, lines_before: int) -> None:
        self.text, self.start, self.end, self.offset = text, start, end, offset
        self.lowered = text.lower()
        self._lines_before = lines_before
        self._vocabulary = Vocabulary(self.lowered)

    def matches(self, phrase: Phrase, start: int = 0) -> Iterator[re.Match[bytes]]:
        if self._vocabulary.may_hold(phrase):
            for match in phrase.pattern.finditer(self.lowered, max(start, self.start)):
                if match.start() >= self.end:
                    return
                yield match

    def holds(self, phrases: Sequence[Phrase], span: tuple[int, int]) -> bool:
        return any(phrase.pattern.search(self.lowered, *span) for phrase in phrases)

    def possible(self, phrases: Sequence[Phrase]) -> list[Phrase]:
        return [phrase for phrase in phrases if self._vocabulary.may_hold(phrase)]

    def shape(self, match: re.Match[bytes]) -> tuple[bytes, bytes]:
        """Its line without numbers, which is the same each time that a message is repeated."""
        before = self.text[max(0, match.start() - _SHAPE_REACH) : match.start()].rpartition(b"\n")[2]
        after = self.text[match.end() : match.end() + _SHAPE_REACH].partition(b"\n")[0]
        return before.translate(None, DIGITS), (match[0] + after).translate(None, DIGITS)

    def quote(self, line: Line) -> Quote:
        return Quote(self._lines_before + self.text.count(b"\n", 0, line.start) + 1, line.quote)

    def values(self, match: re.Match[bytes]) -> dict[str, str]:
        return {name: self.text[slice(*match.span(name))].decode().strip(" .") for name in match.groupdict()}


def _windows(blocks: Iterable[bytes]) -> Iterator[_Window]:
    text, start, offset, lines_before = b"", 0, 0, 0
    for block in blocks:
        text += block
        end = len(text) - _HELD_BACK
        if end - start < _HELD_BACK:
            continue
        yield _Window(text, start, end, offset, lines_before)
        dropped = max(0, end - REACH_BEFORE)
        lines_before += text.count(b"\n", 0, dropped)
        text, start, offset = text[dropped:], end - dropped, offset + dropped
    yield _Window(text, start, len(text), offset, lines_before)


class _Scanner:
    def __init__(self) -> None:
        self._scan = Scan()
        self._kept: Counter[tuple[str, str, Speaker | None]] = Counter()
        self._last_signs: dict[str, int] = {}

    def take(self, window: _Window) -> None:
        self._scan.is_blank = self._scan.is_blank and not window.text.strip()
        for rule in rules():
            for phrase in window.possible(rule.says):
                if self._kept.get((rule.name, phrase.text, Speaker.ERROR), 0) < MOST_MATCHES:
                    self._take_errors(window, rule, phrase)
        for name, phrases in context_phrases("facts").items():
            for phrase in phrases:
                self._take_facts(window, name, phrase)
        for name, phrases in context_phrases("signs").items():
            for phrase in phrases:
                self._take_signs(window, name, phrase)

    def finish(self) -> Scan:
        self._scan.hits.sort(key=lambda hit: (hit.position, hit.rule.order))
        for facts in self._scan.facts.values():
            facts.sort()
        for name, last in self._last_signs.items():
            self._scan.signs[name] = sorted({*self._scan.signs[name], last})
        return self._scan

    def _has_room(self, name: str, phrase: Phrase, speaker: Speaker | None = None) -> bool:
        self._kept[name, phrase.text, speaker] += 1
        return self._kept[name, phrase.text, speaker] <= MOST_MATCHES

    def _take_errors(self, window: _Window, rule: Rule, phrase: Phrase) -> None:
        near = window.possible(rule.near)
        if rule.near and not near:
            return
        refused = set()
        for match in window.matches(phrase):
            if (shape := window.shape(match)) in refused:
                continue
            line = Line(window.text, *match.span())
            is_full = self._kept[rule.name, phrase.text, line.speaker] >= MOST_MATCHES
            if is_full and line.speaker is Speaker.ERROR:
                return
            if is_full or line.speaker is Speaker.REQUEST or window.holds(rule.unless, line.close_by):
                refused.add(shape)
                continue
            if near and not window.holds(near, line.surroundings):
                continue
            self._kept[rule.name, phrase.text, line.speaker] += 1
            position, line_start = window.offset + match.start(), window.offset + line.start
            values = window.values(match)
            if rule.relays_remedy and (remedy := line.remedy):
                values["remedy"] = remedy
            seen = window.quote(line), line.package, values, phrase in rule.suggests, line.advice
            self._scan.hits.append(Match(rule, line.speaker, position, line_start, *seen))

    def _take_facts(self, window: _Window, name: str, phrase: Phrase) -> None:
        if self._kept[name, phrase.text, None] >= MOST_MATCHES:
            return
        for match in window.matches(phrase):
            if not self._has_room(name, phrase):
                return
            line = Line(window.text, *match.span())
            if line.speaker is not Speaker.REQUEST:
                # With no blank of the fact's own name, the whole match is its value.
                value = window.values(match).get(name) or window.text[slice(*match.span())].decode(errors="replace")
                self._scan.facts[name].append(Fact(window.offset + match.start(), value, window.quote(line)))

    def _take_signs(self, window: _Window, name: str, phrase: Phrase) -> None:
        def places_from(start: int) -> list[int]:
            return [window.offset + match.start() for match in window.matches(phrase, start)]

        # Once only the last place is wanted, a sign that is on every other line need be sought only near the end.
        is_full = self._kept[name, phrase.text, None] >= MOST_MATCHES
        if places := (is_full and places_from(window.end - REACH_BEFORE)) or places_from(0):
            self._last_signs[name] = max(places[-1], self._last_signs.get(name, 0))
            self._scan.signs[name] += [place for place in places[:MOST_MATCHES] if self._has_room(name, phrase)]
