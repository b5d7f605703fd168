from __future__ import annotations

import argparse
import shlex
from dataclasses import asdict

from kernelkiln.build.warm import WarmOptions, warm_image
from kernelkiln.cli.output import print_columns, print_json, say
from kernelkiln.text import size_text


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("image", metavar="IMAGE", help="an image that kiln built")
    add("--model", required=True, help="its name on Hugging Face, or the absolute path of its folder")
    add("--serve", type=shlex.split, default=[], metavar="OPTIONS", help="more for `vllm serve`, as in --serve='-tp 2'")
    add("--env", action="append", default=[], type=_variable, metavar="NAME=VALUE", help="a variable for the server")
    add("--tag", metavar="NAME", help="of the new image; default: IMAGE-warm")
    add("--gpus", default="all", help="as for `docker run`, or `none` where the engine's default runtime gives them")
    add("--network", default="bridge", help="as for `docker run`; default: %(default)s")


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not (name and has_value):
        raise argparse.ArgumentTypeError(f"{text[:40]!r} is not NAME=VALUE")
    return name, value


def run(arguments: argparse.Namespace) -> int:
    gpus = None if arguments.gpus == "none" else arguments.gpus
    options = WarmOptions(arguments.model, arguments.serve, dict(arguments.env), arguments.tag, gpus, arguments.network)
    result = warm_image(arguments.image, options, say)
    if arguments.json:
        print_json(asdict(result))
        return 0
    print_columns([name, size_text(size).rjust(8)] for name, size in result.caches.items())
    print(f"tagged {result.image}. Its new layer is not audited, and this digest is not verified")
    return 0
