"""Time whole processes side by side."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

KILN = (Path(sys.executable).with_name("kiln"),)


@dataclass(frozen=True)
class Cost:
    seconds: float
    # The peak resident set, which is more than the heap.
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def cost_of(command: Command, expected: Sequence[int] = (0,)) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in expected:
        raise SystemExit(f"exit code {process.returncode} from: {' '.join(map(str, command))}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)


def side_by_side(one: Command, other: Command, rounds: int) -> tuple[Cost, Cost]:
    """The median time and the peak memory of each. They take turns, after a round that warms the page cache."""
    ones, others = zip(*[(cost_of(one), cost_of(other)) for _ in range(rounds + 1)][1:], strict=True)
    return _typical(ones), _typical(others)


def in_blocks(one: Command, other: Command, rounds: int) -> tuple[Cost, Cost]:
    """For commands that read gigabytes, where a turn of one would push the other's files out of the page cache."""
    ones, others = ([cost_of(command) for _ in range(rounds + 1)][1:] for command in (one, other))
    return _typical(ones), _typical(others)


def _typical(costs: Sequence[Cost]) -> Cost:
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def report(what: str, figures: str, *, met: bool) -> bool:
    print(f"{'met   ' if met else 'MISSED'} {what}: {figures}", flush=True)
    return met
