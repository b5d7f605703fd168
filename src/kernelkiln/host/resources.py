"""The cores and memory that this process may really use."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

GIB = 1 << 30


@dataclass(frozen=True)
class Resources:
    cores: int
    memory: int

    def within(self, other: Resources) -> Resources:
        return Resources(min(self.cores, other.cores), min(self.memory, other.memory))


def local_resources(root: Path = Path("/")) -> Resources | None:
    """What is free on this Linux machine, within the cgroup limits. None on any other system."""
    available = re.search(r"^MemAvailable:\s+(\d+) kB", _read(root / "proc/meminfo"), re.MULTILINE)
    if not available:
        return None
    cores, memory = [len(os.sched_getaffinity(0))], [int(available[1]) << 10]
    for folder in _cgroup_folders(root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            if (limit := _read(folder / name)).isdigit():
                memory.append(int(limit))
        quota = _read(folder / "cpu.max").split() or [_read(folder / f"cpu.cfs_{n}_us") for n in ("quota", "period")]
        if all(number.isdigit() for number in quota):
            cores.append(math.ceil(int(quota[0]) / int(quota[1])))
    return Resources(min(cores), min(memory))


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """This process's cgroups, v1 and v2, with their ancestors: a limit on any of them applies."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / level


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
