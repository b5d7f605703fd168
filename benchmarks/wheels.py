"""LMCache's wheel stage against a bare `pip wheel`, and a Python hotfix on a builder that has only exported wheels.

Each needs an empty builder, so this prunes Docker's whole build cache, twice. It does nothing without --prune.
"""

from __future__ import annotations

import difflib
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import ROOT
from benchmarks.processes import report
from kernelkiln.build import BuildOptions, build_wheels
from kernelkiln.build.buildx import buildx_command
from kernelkiln.build.job import started
from kernelkiln.build.progress import Step
from kernelkiln.host.network import NetworkSettings
from kernelkiln.matrix import load_matrix

CELL = "1.0.1-sm120"
OTHERS = ("vllm", "flashinfer")
# One each, and both at once, so that whatever else the machine does slows the two alike.
JOBS = 1

BARE = f"""{{% include "kiln/Dockerfile.j2" %}}
FROM lmcache-build-env AS bare
RUN --mount=type=bind,from=lmcache-source,source=/work,target=/work,rw \\
    MAX_JOBS={JOBS} /opt/python/bin/python3 -m pip --python /opt/build wheel --no-deps --no-build-isolation /work/src
"""


def copy_factory(folder: Path) -> Path:
    for name in ("images", "src"):
        shutil.copytree(ROOT / name, folder / name)
    return Path(shutil.copy(ROOT / "matrix.yaml", folder))


def against_pip(scratch: Path, wheels: Path) -> bool:
    steps: dict[str, Step] = {}

    def keep(step: Step) -> None:
        if step.state == "done":
            steps.setdefault(step.title, step)

    def bare() -> None:
        path = copy_factory(scratch / "bare")
        (path.parent / "templates").mkdir()
        (path.parent / "templates/Dockerfile.j2").write_text(BARE)
        with started(load_matrix(path), CELL, BuildOptions(OTHERS, skip_checks=True), print, keep) as job:
            job.prepare(["bare"])
            job.build("bare", "--output=type=cacheonly")

    with ThreadPoolExecutor() as pool:
        peer = pool.submit(bare)
        options = BuildOptions(OTHERS, JOBS, skip_checks=True, wheels=wheels)
        result = build_wheels(load_matrix(copy_factory(scratch / "kiln")), CELL, options, on_step=keep)
        peer.result()
    ours = sum(step.seconds for step in steps.values() if step.stage in ("lmcache-compiled", "compiled-lmcache"))
    theirs = sum(step.seconds for step in steps.values() if step.stage == "bare")
    if not (result.compiled and theirs):
        raise SystemExit("the builder's cache supplied a result, so there is nothing to compare")
    figures = f"{ours:.0f} s against {theirs:.0f} s, with {JOBS} job each: {ours / theirs:.2f} times"
    return report("LMCache's wheel stage takes at most 1.1 times a bare pip wheel", figures, met=ours <= 1.1 * theirs)


def hotfix(scratch: Path, wheels: Path) -> bool:
    name, line = "lmcache/logging.py", "HOTFIX = True\n"
    with zipfile.ZipFile(next(wheels.glob("compiled/lmcache-*/*.whl"))) as wheel:
        before = wheel.read(name).decode().splitlines(keepends=True)
    path = copy_factory(scratch / "hotfix")
    path.with_name("fix.patch").write_text(
        "".join(difflib.unified_diff(before, [*before, line], f"a/{name}", f"b/{name}"))
    )
    path.write_text(path.read_text().replace('lmcache: "0.3.14"', 'lmcache: {version: "0.3.14", patches: [fix.patch]}'))
    steps: list[Step] = []
    result = build_wheels(load_matrix(path), CELL, BuildOptions(OTHERS, wheels=wheels), on_step=steps.append)
    with zipfile.ZipFile(result.wheels[0]) as wheel:
        is_patched = wheel.read(name).decode().endswith(line)
    # Only these stages hold an nvcc.
    with_nvcc = {step.stage for step in steps if step.stage.endswith(("toolkit", "toolchain", "build-env", "compiled"))}
    figures = f"{result.seconds:.0f} s; stages with an nvcc that ran: {len(with_nvcc)}"
    return report("a Python hotfix on an empty builder calls no nvcc", figures, met=is_patched and not with_nvcc)


def empty_the_builder() -> None:
    buildx = buildx_command(NetworkSettings.of_this_machine(), print)
    subprocess.run([*buildx, "prune", "--all", "--force"], stdout=subprocess.DEVNULL, check=True)


def main() -> int:
    if sys.argv[1:] != ["--prune"]:
        raise SystemExit(__doc__)
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (against_pip, hotfix):
            empty_the_builder()
            results.append(measure(Path(scratch), Path(scratch, "wheels")))
    return int(not all(results))


if __name__ == "__main__":
    raise SystemExit(main())
