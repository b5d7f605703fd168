"""Ten times the cells must cost `check` and `render` at most twelve times the time."""

from __future__ import annotations

import io
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import yaml

from benchmarks import ROOT
from benchmarks.processes import KILN, report, side_by_side
from kernelkiln.cli import main as kiln

MOST_GROWTH = 12

_TARGETS = ("sm80", "sm89", "sm90", "sm120", "fleet")
_ROUNDS = 7


def write_factory(folder: Path, cells: int) -> Path:
    """Copies of the shipped release, each with its own copy of the real lock."""
    matrix = yaml.load((ROOT / "matrix.yaml").read_text(), yaml.BaseLoader)
    release = matrix["releases"]["1.0.1"] | {"targets": list(_TARGETS)}
    matrix["releases"] = {f"r{number}": release for number in range(cells // len(_TARGETS))}
    (folder / "images/locks").mkdir(parents=True)
    for name in matrix["releases"]:
        shutil.copy(ROOT / "images/locks/1.0.1-x86_64.json", folder / f"images/locks/{name}-x86_64.json")
    # With no aliases, so that the parser reads every release.
    dumper = type("Dumper", (yaml.SafeDumper,), {"ignore_aliases": lambda *_: True})
    (folder / "matrix.yaml").write_text(yaml.dump(matrix, Dumper=dumper))
    return folder / "matrix.yaml"


def seconds_in_process(command: str, matrix: Path) -> float:
    """Without Python's start-up, which would flatter the ratio. Each render writes every cell."""
    for folder in matrix.parent.glob("images/[pr]*"):
        shutil.rmtree(folder)
    started = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        if kiln([command, "--matrix", str(matrix)]):
            raise SystemExit(f"kiln {command} failed")
    return time.perf_counter() - started


def main() -> int:
    results = []
    with tempfile.TemporaryDirectory(prefix="kiln-benchmark-") as folder:
        small, large = (write_factory(Path(folder, str(cells)), cells) for cells in (50, 500))
        for command in ("check", "render"):
            rounds = [[seconds_in_process(command, matrix) for matrix in (small, large)] for _ in range(_ROUNDS)]
            inside = [statistics.median(column) for column in zip(*rounds, strict=True)]
            whole = side_by_side([*KILN, command, "--matrix", small], [*KILN, command, "--matrix", large], _ROUNDS)
            for how, (few, many) in {"in process": inside, "whole process": [cost.seconds for cost in whole]}.items():
                figures = f"{few:.3f} s for 50 cells, {many:.3f} s for 500: {many / few:.1f} times"
                results.append(report(f"{command}, {how}", figures, met=many / few <= MOST_GROWTH))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
