from __future__ import annotations

import argparse

from kernelkiln.cli.output import print_json
from kernelkiln.matrix.schema import json_schema, json_schema_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Editors use it to complete and check matrix.yaml."


def run(arguments: argparse.Namespace) -> int:
    if arguments.json:
        print_json({"json_schema": json_schema()})
    else:
        print(json_schema_text(), end="")
    return 0
