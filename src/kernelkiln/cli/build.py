from __future__ import annotations

import argparse
from dataclasses import asdict
from datetime import date
from functools import partial
from pathlib import Path

from kernelkiln.build import BuildOptions, BuildResult, build_cell, build_shard, build_wheels, plan_cell
from kernelkiln.build.size import image_size
from kernelkiln.cli.options import add_cell_options
from kernelkiln.cli.output import print_json, say
from kernelkiln.cli.plan_check import cost_text, plan_text
from kernelkiln.cli.shards import print_shard, shard_argument
from kernelkiln.cli.steps import StepDisplay, duration
from kernelkiln.errors import KilnError
from kernelkiln.gate.plan import Plan
from kernelkiln.matrix import Release, load_matrix
from kernelkiln.records.verification import Verification
from kernelkiln.text import size_text
from kernelkiln.verify.display import verification_text
from kernelkiln.verify.image import verify_if_possible

_BIGGEST_SHOWN = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_cell_options(parser)
    stop = parser.add_mutually_exclusive_group()
    stop.add_argument(
        "--plan", action="store_true", help="stop once CMake has configured, and print the units and cost"
    )
    stop.add_argument("--wheels-only", action="store_true", help="stop at the wheels, and make no image")
    stop.add_argument("--shard", type=shard_argument, metavar="I/N", help="compile only that part, into --ccache")
    parser.add_argument("--ccache", type=Path, metavar="DIR", help="export compiled units here, and reuse its own")
    parser.add_argument("--wheels", type=Path, metavar="DIR", help="export wheels here, and reuse those it holds")
    parser.add_argument("--from", type=Path, metavar="DIR", dest="vendored", help="build from `kiln vendor`'s folder")
    parser.add_argument("--cache", metavar="REPOSITORY", help="read and write BuildKit's cache in this repository")
    parser.add_argument("--builder", metavar="NAME", help="a buildx builder; default: the Docker engine's own")
    parser.add_argument("--jobs", type=_positive, help="compile jobs; default: from cores and memory")
    parser.add_argument("--network", choices=("host", "default"), default="host", help="for the steps that download")
    parser.add_argument(
        "--os-updates", action="store_const", const=date.today().isoformat(), help="upgrade the system's packages"
    )
    parser.add_argument("--no-verify", action="store_true", help="do not run the probes, even on a matching GPU")
    parser.add_argument("--skip-checks", action="store_true", help="do not check disk, memory and sources first")


def run(arguments: argparse.Namespace) -> int:
    matrix = load_matrix(arguments.matrix)
    given = {name: value for name, value in vars(arguments).items() if name in BuildOptions.__dataclass_fields__}
    options = BuildOptions(**given)
    with StepDisplay() as display:
        for warning in matrix.warnings:
            display.say(str(warning))
        action = plan_cell if arguments.plan else build_wheels if arguments.wheels_only else build_cell
        result = (partial(build_shard, shard=arguments.shard) if arguments.shard else action)(
            matrix, arguments.cell, options, say=display.say, on_step=display.update
        )
    if not isinstance(result, BuildResult):
        return _print_plans(result, arguments)
    if arguments.shard:
        return print_shard(result, arguments)
    verification = None
    # Another builder's image may be in another engine, or for another CPU.
    if result.image and not (arguments.no_verify or arguments.builder):
        verification = verify_if_possible(result.image, matrix.cell(arguments.cell).target.hardware, say)
    _print_result(result, verification, matrix.cell(arguments.cell).release, arguments)
    return int(verification is not None and verification.verdict == "fail")


def _print_plans(plans: list[Plan], arguments: argparse.Namespace) -> int:
    if arguments.json:
        print_json({"cell": arguments.cell, "plans": [plan.to_json() for plan in plans]})
    else:
        texts = [*map(plan_text, plans), cost_text(plans)]
        print("\n\n".join(texts) if plans else "Every component is prebuilt, so nothing would be compiled.")
    return int(any(plan.has_errors for plan in plans))


def _print_result(
    result: BuildResult, verification: Verification | None, release: Release, arguments: argparse.Namespace
) -> None:
    try:
        total, sizes = image_size(result.image) if result.image else (None, {})
    except KilnError:  # It was built on the engine of another context.
        total, sizes = None, {}
    if arguments.json:
        verified = verification and verification.to_json()
        paths = {"log": str(result.log), "wheels": list(map(str, result.wheels))}
        print_json(asdict(result) | paths | {"status": "audited", "bytes": total, "verification": verified})
        return
    what = result.image or f"the wheels of {result.cell}"
    print(f"built {what} in {duration(result.seconds)}; compiled: {', '.join(result.compiled) or 'nothing'}")
    for wheel in result.wheels:
        print(f"exported {wheel}")
    if total:
        biggest = ", ".join(f"{name} {size_text(size)}" for name, size in list(sizes.items())[:_BIGGEST_SHOWN])
        print(f"{size_text(total)}, of which {biggest}. `kiln size` lists the rest.")
    if verification:
        print(verification_text(verification))
    elif result.image:
        print("It is audited and rehearsed, and not verified: no kernel was run. On its hardware, run:")
        start = f"--entrypoint kiln {result.image}" if release.layout.serves else f"{result.image} kiln"
        print(f"  docker run --rm {release.platform.host.access()} --shm-size 2g {start} verify")
    else:
        print("They are audited, and not verified: their binaries were read, and no kernel was run.")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of jobs")
    return int(text)
