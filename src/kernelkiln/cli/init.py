from __future__ import annotations

import argparse
from pathlib import Path

from kernelkiln.cli.output import print_json
from kernelkiln.scaffold import DEFAULT_IMAGE, start_factory

_NEXT_STEPS = """Edit matrix.yaml, then:
  kiln check
  kiln lock
  kiln render
  kiln build 1.0.1-sm120 --prebuilt vllm --prebuilt flashinfer"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="default: this one")
    parser.add_argument("--image", default=DEFAULT_IMAGE, metavar="REPOSITORY", help="where images are tagged")


def run(arguments: argparse.Namespace) -> int:
    paths = start_factory(arguments.folder, arguments.image)
    if arguments.json:
        print_json({"files": list(map(str, paths))})
    else:
        print(*(f"wrote {path}" for path in paths), _NEXT_STEPS, sep="\n")
    return 0
