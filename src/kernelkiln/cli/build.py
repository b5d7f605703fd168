from __future__ import annotations

import argparse
from dataclasses import asdict

from kernelkiln.build import BuildOptions, build_cell
from kernelkiln.cli.options import add_matrix_option
from kernelkiln.cli.output import print_json
from kernelkiln.cli.steps import StepDisplay, duration
from kernelkiln.matrix import load_matrix


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cell", metavar="CELL", help="a name from `kiln list`")
    add_matrix_option(parser)
    parser.add_argument(
        "--prebuilt",
        action="append",
        default=[],
        metavar="NAME",
        help="take this component's published wheel, which must pass the same audit",
    )
    parser.add_argument("--jobs", type=_positive, help="compile jobs per component; default: from cores and memory")
    parser.add_argument("--network", choices=("host", "default"), default="host", help="the network of each step")
    parser.add_argument("--skip-checks", action="store_true", help="do not check disk, memory and sources first")


def run(arguments: argparse.Namespace) -> int:
    matrix = load_matrix(arguments.matrix)
    options = BuildOptions(arguments.prebuilt, arguments.jobs, arguments.network, arguments.skip_checks)
    with StepDisplay() as display:
        for warning in matrix.warnings:
            display.say(str(warning))
        result = build_cell(matrix, arguments.cell, options, say=display.say, on_step=display.update)
    if arguments.json:
        print_json(asdict(result) | {"log": str(result.log), "status": "audited"})
    else:
        print(
            f"built {result.image} in {duration(result.seconds)}; compiled: {', '.join(result.compiled) or 'nothing'}"
        )
        print("It is audited, and not verified: its binaries were read, and no kernel was run.")
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of jobs")
    return int(text)
