from __future__ import annotations

import argparse
from pathlib import Path

from kernelkiln.cli.output import print_json
from kernelkiln.scaffold import DEFAULT_IMAGE, start_factory, update_workflows

_NEXT_STEPS = """Edit matrix.yaml, then:
  kiln check
  kiln lock
  kiln render
  kiln build 1.0.1-sm120 --prebuilt vllm --prebuilt flashinfer"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="default: this one")
    parser.add_argument("--image", default=DEFAULT_IMAGE, metavar="REPOSITORY", help="where images are tagged")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--kiln", metavar="REQUIREMENT", help="what the noxfile installs; default: this kiln, from its URL or as a copy"
    )
    mode.add_argument("--workflows", action="store_true", help="only replace a factory's workflows with today's")


def run(arguments: argparse.Namespace) -> int:
    if arguments.workflows:
        paths, closing = update_workflows(arguments.folder), "The workflows are up to date."
    else:
        paths, closing = start_factory(arguments.folder, arguments.image, arguments.kiln), _NEXT_STEPS
    if arguments.json:
        print_json({"files": list(map(str, paths))})
    else:
        print(*(f"wrote {path}" for path in paths), closing, sep="\n")
    return 0
