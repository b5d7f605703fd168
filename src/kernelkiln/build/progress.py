"""Follow BuildKit's plain output: which step runs, which were cached, and what a failed one said."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from kernelkiln.render.steps import Action, read_mark
from kernelkiln.text import without_credentials

State = Literal["running", "done", "cached", "failed", "canceled"]


_LINE = re.compile(r"#(\d+) (.*)")
_HEADING = re.compile(r"\[(?:\S+ )*?(\S+) +(\d+/\d+)\] (.*)")
_OUTPUT = re.compile(r"\d+\.\d+(?: (.*))?")
_DONE = re.compile(r"DONE (\d+(?:\.\d+)?)s")
_EXPORT = "exporting to image"
_CACHE_EXPORT = "exporting cache"
_KEPT_LINES = 2000


@dataclass
class Step:
    stage: str
    position: str
    command: str
    state: State = "running"
    seconds: float = 0.0
    error: str = ""
    output: deque[str] = field(default_factory=lambda: deque(maxlen=_KEPT_LINES))

    @property
    def kind(self) -> Action:
        return Action.WRITE_IMAGE if self.command == _EXPORT else read_mark(self.command)[0]

    @property
    def action(self) -> str:
        """What it does, in words."""
        return f"{self.kind.value} {read_mark(self.command)[1]}".strip()

    @property
    def title(self) -> str:
        return f"{' '.join(filter(None, (self.stage, self.position)))}: {self.action}"


class Progress:
    """Feed it lines. It calls `on_change` when a step starts, prints or ends."""

    def __init__(self, on_change: Callable[[Step], None], log: Callable[[str], None]) -> None:
        self.steps: dict[str, Step] = {}
        self.other_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        # Why the cache could not be exported, which does not fail the build.
        self.cache_fault: str | None = None
        self._cache_export: str | None = None
        self._on_change = on_change
        self._log = log

    def feed(self, line: str) -> None:
        line = without_credentials(line)
        self._log(line)
        match = _LINE.fullmatch(line)
        if not match:
            self.other_lines.append(line)
            return
        number, text = match.groups()
        if text.startswith(_CACHE_EXPORT):
            self._cache_export = number
        elif number == self._cache_export and text.startswith("ERROR: "):
            self.cache_fault = text.removeprefix("ERROR: ")
        if step := self.steps.get(number):
            if not _advance(step, text):
                return
        elif (heading := _HEADING.fullmatch(text)) and not heading[3].startswith("FROM "):
            step = self.steps[number] = Step(heading[1], heading[2], heading[3])
        elif text == _EXPORT:
            step = self.steps[number] = Step("final", "", text)
        else:
            return
        self._on_change(step)

    def failed_step(self) -> Step | None:
        return next((step for step in self.steps.values() if step.state == "failed"), None)

    def compiled_stages(self) -> list[str]:
        return [step.stage for step in self.steps.values() if step.kind is Action.COMPILE and step.state == "done"]


def component_of(stage: str) -> str:
    """Of a stage that compiles."""
    return re.sub(r"-(compiled|shard)$", "", stage)


def _advance(step: Step, text: str) -> bool:
    if output := _OUTPUT.fullmatch(text):
        step.output.append(output[1] or "")
    elif text == "CACHED":
        step.state = "cached"
    elif text == "CANCELED" or (text.startswith("ERROR") and "context canceled" in text):
        step.state = "canceled"
    elif text.startswith("ERROR"):
        step.state, step.error = "failed", text.removeprefix("ERROR: ")
    elif done := _DONE.fullmatch(text):
        step.state, step.seconds = "done", float(done[1])
    else:
        return False
    return True
