from __future__ import annotations

import argparse
from pathlib import Path

from packaging.version import InvalidVersion, Version

from kernelkiln.cli.output import print_json, say
from kernelkiln.host.network import NetworkSettings
from kernelkiln.scaffold.refresh import OLDEST, TABLES, refresh
from kernelkiln.text import count


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "versions", nargs="*", type=_version, metavar="VERSION", help=f"of vLLM; default: all from {OLDEST} on"
    )
    parser.add_argument("--out", type=Path, default=TABLES, metavar="FOLDER", help="default: this kiln's own tables")


def run(arguments: argparse.Namespace) -> int:
    read, skipped = refresh(arguments.versions, arguments.out, NetworkSettings.of_this_machine(), say)
    if arguments.json:
        print_json({"folder": str(arguments.out), "read": read, "no_source_archive": skipped})
        return 0
    print(f"{arguments.out}: read {count(len(read), 'version')} of vLLM")
    if skipped:
        print(f"The index has no source archive of {', '.join(skipped)}. Each is judged by the version before it.")
    return 0


def _version(text: str) -> str:
    try:
        return str(Version(text.removeprefix("vllm-")))
    except InvalidVersion:
        raise argparse.ArgumentTypeError(f"{text!r} is not a version; write one such as 0.31.0") from None
