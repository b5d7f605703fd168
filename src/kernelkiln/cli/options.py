"""Options that several commands share."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kernelkiln.hardware import Accelerator


def add_common_options(parser: argparse.ArgumentParser) -> None:
    for flag, text in (("--json", "print one JSON object"), ("--debug", "show the traceback of an error")):
        parser.add_argument(flag, action="store_true", default=argparse.SUPPRESS, help=text)


def add_matrix_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--matrix", type=Path, default=Path("matrix.yaml"), metavar="FILE", help="default: ./matrix.yaml"
    )


def add_cell_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cell", metavar="CELL", help="a name from `kiln list`")
    add_matrix_option(parser)
    parser.add_argument(
        "--prebuilt",
        action="append",
        default=[],
        metavar="NAME",
        help="take this component's published wheel, which must pass the same audit",
    )


def devices_for(option: str) -> Callable[[str], list[Accelerator]]:
    """Return the parser of --arch or --soc, which take lists."""

    def parse(text: str) -> list[Accelerator]:
        return [device for item in re.split(r"[,;]+", text.strip()) for device in _devices_in(item.strip(), option)]

    return parse


def _devices_in(text: str, option: str) -> list[Accelerator]:
    """Spaces may part several devices, or the words of one product's name."""
    from kernelkiln.platforms import PLATFORMS, parse_device, platform_of

    words = text.split() or [text]
    with suppress(ValueError):
        return [parse_device(word, option) for word in words]
    try:
        return [parse_device(text, option)]
    except ValueError as error:
        problem = str(error)
    from kernelkiln.platforms.products import find_products

    def named(name: str) -> list[Accelerator]:
        devices = dict.fromkeys(product.device for product in find_products(name))
        return [device for device in devices if platform_of(device).device_option == option]

    if all(len(named(word)) == 1 for word in words):
        return [named(word)[0] for word in words]
    if len(devices := named(text)) == 1:
        return devices
    if devices:
        raise argparse.ArgumentTypeError(
            f"{text[:40]!r} could be {' or '.join(map(str, devices))}; write the one that you mean"
        )
    examples = " or ".join(each.example_device for each in PLATFORMS.values() if each.device_option == option)
    raise argparse.ArgumentTypeError(f"{problem}, or a product that kiln knows; write one such as {examples}")
