from __future__ import annotations

import argparse

from kernelkiln.cli.options import add_matrix_option
from kernelkiln.cli.output import count, print_json, say
from kernelkiln.matrix import load_matrix


def configure(parser: argparse.ArgumentParser) -> None:
    add_matrix_option(parser)


def run(arguments: argparse.Namespace) -> int:
    matrix = load_matrix(arguments.matrix)
    if arguments.json:
        names = [cell.name for cell in matrix.cells]
        print_json({"cells": names, "problems": [warning.to_json() for warning in matrix.warnings]})
    else:
        say(*matrix.warnings)
        print(f"{matrix.path}: {count(len(matrix.cells), 'cell')}, no errors, {count(len(matrix.warnings), 'warning')}")
    return 0
