"""Read YAML into text, lists and mappings, keeping each value as typed and the line it is on."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from kernelkiln.errors import InputError, Problem
from kernelkiln.files import ANSI, decode, encoding_of, read_bytes

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_VALUES = 200_000

Key = tuple[str | int, ...]

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

# What pasting from a web page or a word processor leaves behind.
_PASTED = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None})
_CODE_FENCE = re.compile(r"\A```\w*\n(.*\n)```\s*\Z", re.DOTALL)
_CURLY_QUOTED = re.compile("[\u201c\u201d\u2018\u2019](.*)[\u201c\u201d\u2018\u2019]")


@dataclass
class _Node:
    value: str | list[_Node] | dict[str, _Node] | None
    line: int
    # With aliases expanded, which is what a bomb inflates.
    size: int = 1
    depth: int = 0
    key_lines: dict[str, int] = field(default_factory=dict)
    # It was written as `null` or `~`, and not merely left empty.
    says_null: bool = False

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value


class Document:
    """A YAML file's data, and the problems found in it so far."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._problems: dict[Problem, int] = {}
        self._anchors: dict[str, _Node] = {}
        data = read_bytes(path, MAX_BYTES, if_missing="run `kiln init` to start one, or pass --matrix FILE")
        text = decode(data, str(path))
        if not data.isascii() and encoding_of(data) == ANSI:
            self._warn_of_ansi(text)
        self._root = self._parse(_CODE_FENCE.sub(r"\n\1", text.translate(_PASTED).rstrip("\x1a")))
        self.data: Any = self._root.plain()

    @property
    def problems(self) -> list[Problem]:
        return sorted(self._problems, key=self._problems.__getitem__)

    def line(self, key: Key) -> int:
        """The line of `key`, or of the nearest thing around it that exists."""
        node, line = self._root, self._root.line
        for part in key:
            if isinstance(node.value, dict) and isinstance(part, str) and part in node.value:
                node, line = node.value[part], node.key_lines[part]
            elif isinstance(node.value, list) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
                line = node.line
            else:
                break
        return line

    def nulls_in(self, key: Key) -> list[str]:
        """The keys of the mapping at `key` that say `null`."""
        node = self._root
        for part in key:
            if not isinstance(node.value, dict) or part not in node.value:
                return []
            node = node.value[str(part)]
        return [name for name, child in node.value.items() if child.says_null] if isinstance(node.value, dict) else []

    def place(self, key: Key) -> str:
        return f"{self.path}:{self.line(key)}"

    def report(self, key: Key, message: str, remedy: str, *, warning: bool = False) -> None:
        problem = Problem(message, remedy, self.place(key), "warning" if warning else "error")
        self._problems[problem] = self.line(key)

    def _warn_of_ansi(self, text: str) -> None:
        """A file in GBK or Shift JIS also reads as Windows-1252, and its labels would go into images garbled."""
        line, words = next((number, each) for number, each in enumerate(text.split("\n"), 1) if not each.isascii())
        message = f"the file is not Unicode, so it was read as Windows-1252, and this line as {words.strip()[:60]!r}"
        self._problems[Problem(message, "save it as UTF-8", f"{self.path}:{line}", "warning")] = line

    def _refuse(self, line: int, message: str, remedy: str) -> InputError:
        return InputError(message, remedy, f"{self.path}:{line}")

    def _parse(self, text: str) -> _Node:
        try:
            self._events = yaml.parse(text, _LOADER)
            roots = [
                self._node(next(self._events), 0)
                for event in self._events
                if isinstance(event, yaml.DocumentStartEvent)
            ]
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, text.split("\n")) from None
        except yaml.YAMLError:
            control = re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]", text)
            line = text.count("\n", 0, control.start() if control else 0) + 1
            raise self._refuse(line, "the file holds a control character", "save it as plain text") from None
        roots = [root for root in roots if root.value is not None]
        if not roots:
            raise self._refuse(1, "the file is empty", "run `kiln init` in an empty folder for an example")
        if len(roots) > 1:
            raise self._refuse(roots[1].line, "a second YAML document begins", "remove the `---` above it")
        return roots[0]

    def _syntax_error(self, error: yaml.MarkedYAMLError, lines: list[str]) -> InputError:
        mark = error.problem_mark or error.context_mark
        index = min(mark.line if mark else 0, len(lines) - 1)
        if "\t" in lines[index]:
            return self._refuse(index + 1, "the line has a tab, which YAML forbids", "indent with spaces")
        # libyaml reads ahead, so its own limit may be met before ours.
        if "nesting depth" in str(error.problem):
            self._check_limits(index + 1, 0, MAX_DEPTH + 1)
        context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        return self._refuse(
            index + 1,
            f"this is not valid YAML: {error.problem}{context}",
            "check the indentation, quotes and brackets on this line and the one before",
        )

    def _node(self, event: Any, depth: int) -> _Node:
        line = event.start_mark.line + 1
        self._check_limits(line, 0, depth)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refuse(
                    line, f"`*{event.anchor}` names no finished anchor", f"define `&{event.anchor}` above it"
                )
            return self._anchors[event.anchor]
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(_scalar(event), line)
            node.says_null = node.value is None and bool(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._sequence(line, depth)
        else:
            node = self._mapping(line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _sequence(self, line: int, depth: int) -> _Node:
        items: list[_Node] = []
        node = _Node(items, line)
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._child(node, event, depth))
        return node

    def _mapping(self, line: int, depth: int) -> _Node:
        entries: dict[str, _Node] = {}
        node = _Node(entries, line)
        merged: list[_Node] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._node(event, depth + 1)
            if not isinstance(key.value, str):
                raise self._refuse(key.line, "a key here is not text", "write `name: value`")
            child = self._child(node, next(self._events), depth)
            if key.value == "<<":
                merged += child.value if isinstance(child.value, list) else [child]
            elif key.value in entries:
                message = f"duplicate key {key.value[:60]!r}, first given on line {node.key_lines[key.value]}"
                self._problems[Problem(message, "keep one of the two", f"{self.path}:{key.line}")] = key.line
            else:
                entries[key.value], node.key_lines[key.value] = child, key.line
        for source in merged:
            if not isinstance(source.value, dict):
                raise self._refuse(line, "`<<` can merge only a mapping", "give it the alias of a mapping")
            for name in source.value:
                entries.setdefault(name, source.value[name])
                node.key_lines.setdefault(name, source.key_lines[name])
        return node

    def _child(self, parent: _Node, event: Any, depth: int) -> _Node:
        child = self._node(event, depth + 1)
        parent.size += child.size
        parent.depth = max(parent.depth, child.depth + 1)
        self._check_limits(event.start_mark.line + 1, parent.size, depth + parent.depth)
        return child

    def _check_limits(self, line: int, size: int, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._refuse(line, f"nesting is deeper than the limit of {MAX_DEPTH}", "flatten it")
        if size > MAX_VALUES:
            raise self._refuse(
                line,
                f"with its aliases expanded, the file holds more than the limit of {MAX_VALUES:,} values",
                "use fewer aliases, or `extends`",
            )


def _scalar(event: yaml.ScalarEvent) -> str | None:
    text: str = event.value
    if event.style:
        return text.strip()
    if curly := _CURLY_QUOTED.fullmatch(text):
        return curly[1]
    return None if text in _NULLS else text
