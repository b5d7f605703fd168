from __future__ import annotations

import argparse
from dataclasses import replace
from datetime import date

from kernelkiln.cli.options import add_matrix_option
from kernelkiln.cli.output import print_json
from kernelkiln.host.network import NetworkSettings
from kernelkiln.matrix import load_matrix
from kernelkiln.scaffold.add import add_release, row_text
from kernelkiln.scaffold.upstream import row_for


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "release", metavar="RELEASE", help="vllm-VERSION, vllm-ascend-VERSION, or a version of NVIDIA Dynamo"
    )
    add_matrix_option(parser)
    parser.add_argument("--name", help="its name in the matrix; default: RELEASE")
    parser.add_argument(
        "--targets", default="", metavar="A,B", help="default: each that it can serve; for CUDA, on x86_64"
    )
    parser.add_argument("--python", default="3.12", help="default: %(default)s")
    parser.add_argument("--cuda", help="default: its torch's, or a later one if vLLM needs that")
    parser.add_argument("--as-of", type=_day, metavar="DAY", help="default: the day it was published")


def run(arguments: argparse.Namespace) -> int:
    matrix = load_matrix(arguments.matrix)
    network = NetworkSettings.of_this_machine()
    row = row_for(arguments.release, arguments.python, arguments.cuda, arguments.as_of, network)
    row = replace(row, name=arguments.name or row.name)
    row = add_release(matrix, row, arguments.targets.replace(",", " ").split())
    if arguments.json:
        print_json({"release": row.name, "settings": row.settings, "notes": row.notes})
    else:
        print(f"added to {matrix.path}:", row_text(row), *row.notes, sep="\n")
        print(f"Next: kiln lock {row.name} && kiln render")
    return 0


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a day; write one such as 2026-03-31") from None
