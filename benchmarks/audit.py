"""The audit against cuobjdump and unzip, as whole processes, on published wheels."""

from __future__ import annotations

import compileall
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import KILN, Command, cost_of, in_blocks, report, side_by_side

MOST_MEGABYTES = 300

_AUDIT = (*KILN, "audit", "--arch", "sm_89")
# In a process of its own, since a child's peak memory is never counted as less than its parent's.
_FETCH = """
import json
from support.published import published_wheel, serving_environment, site_packages
from support.toolkits import Toolkit
print(json.dumps({
    "cuobjdump": Toolkit.install("12.9", None).prefix / "bin/cuobjdump",
    "environment": serving_environment(),
    "library": site_packages(serving_environment()) / "vllm/_C.abi3.so",
    "vllm": published_wheel("vllm", "0.16.0"),
    "torch": published_wheel("torch", "2.9.1"),
}, default=str))
"""


def compare(what: str, subject: str, peer: str, command: Command, times: int, rounds: int) -> bool:
    measure = in_blocks if Path(subject).is_dir() else side_by_side
    ours, theirs = measure([*_AUDIT, subject], command, rounds)
    ratio = theirs.seconds / ours.seconds
    figures = f"kiln {ours}; {peer} {theirs}; {ratio:.1f} times as fast, and {times} is asked"
    return report(what, figures, met=ratio >= times and ours.megabytes < MOST_MEGABYTES)


def memory_on_an_image(environment: str) -> bool:
    with tempfile.TemporaryDirectory(prefix="kiln-benchmark-") as name:
        folder = Path(name)
        subprocess.run(["tar", "-cf", folder / "layer.tar", "-C", environment, "lib"], check=True)
        (folder / "config.json").write_text("{}")
        (folder / "manifest.json").write_text(json.dumps([{"Config": "config.json", "Layers": ["layer.tar"]}]))
        cost = cost_of([*_AUDIT, "--json", f"archive:{folder}"])
        gigabytes = (folder / "layer.tar").stat().st_size / 1e9
    return report(f"a layer of {gigabytes:.1f} GB", f"kiln {cost}", met=cost.megabytes < MOST_MEGABYTES)


def memory_at_the_limits(environment: str) -> bool:
    """Each is audited or refused. Either way it must fit."""
    with tempfile.TemporaryDirectory(prefix="kiln-benchmark-") as folder:
        subprocess.run([sys.executable, "-m", "benchmarks.limits", folder], check=True)
        command: Command = [*KILN, "audit", "--json", "--arch", "sm_75,sm_120", "--against", environment]
        costs = {
            path.name: cost_of([*command, f"archive:{path}" if path.name == "image" else str(path)], (0, 1, 2))
            for path in sorted(Path(folder).iterdir())
        }
    figures = "; ".join(f"{name} {cost}" for name, cost in costs.items())
    return report("inputs at the limits", figures, met=all(cost.megabytes < MOST_MEGABYTES for cost in costs.values()))


def main() -> int:
    root = Path(__file__).resolve().parent.parent
    # As any install of the wheel has it.
    compileall.compile_dir(root / "src", quiet=1)
    paths = json.loads(subprocess.check_output([sys.executable, "-c", _FETCH], cwd=root / "tests"))
    listing = [paths["cuobjdump"], "-lelf", "-lptx"]
    # cuobjdump takes one file, and fails on one with no device code. It is given those that kiln finds some in.
    found = json.loads(subprocess.check_output([*_AUDIT, "--json", paths["environment"]]))["libraries"]
    files = [f"{paths['environment']}/{library['file']}" for library in found]
    each = ["sh", "-c", 'for file; do "$0" -lelf -lptx "$file"; done; true', paths["cuobjdump"], *files]
    results = [
        compare("vLLM's _C", paths["library"], "cuobjdump", [*listing, paths["library"]], 5, rounds=15),
        compare("an environment", paths["environment"], "cuobjdump", each, 20, rounds=2),
        compare("vLLM's wheel", paths["vllm"], "unzip -t", ["unzip", "-tq", paths["vllm"]], 2, rounds=3),
        compare("torch's wheel", paths["torch"], "unzip -t", ["unzip", "-tq", paths["torch"]], 2, rounds=3),
        memory_on_an_image(paths["environment"]),
        memory_at_the_limits(paths["environment"]),
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
