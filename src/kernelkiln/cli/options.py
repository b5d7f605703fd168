"""Options that several commands share."""

from __future__ import annotations

import argparse
from pathlib import Path


def add_matrix_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--matrix", type=Path, default=Path("matrix.yaml"), metavar="FILE", help="default: ./matrix.yaml"
    )
