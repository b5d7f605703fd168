from __future__ import annotations

import argparse
import json
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from kernelkiln.cli.options import devices_for
from kernelkiln.cli.output import print_json, say
from kernelkiln.components import component_name
from kernelkiln.errors import InputError, choose_from
from kernelkiln.files import write_atomically
from kernelkiln.platforms import platform_of
from kernelkiln.records.verification import ProbeResult, Verification
from kernelkiln.verify import VerifyOptions, verify_environment
from kernelkiln.verify.display import junit, status_of, verification_text
from kernelkiln.verify.environment import PTX_SECONDS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no GPU, or the wrong one, it exits 4."
    add = parser.add_argument
    add("what", nargs="?", metavar="CELL|IMAGE|FOLDER", help="default: the environment that kiln is run in")
    add("--matrix", type=Path, default=Path("matrix.yaml"), metavar="FILE", help="for a CELL; default: ./matrix.yaml")
    add("--prebuilt", action="append", default=[], metavar="NAME", help="as the CELL was built")
    add("--rehearse", action="store_true", help="exercise the probes with no GPU. This verifies nothing")
    add(
        "--arch",
        action="extend",
        type=devices_for("--arch"),
        default=[],
        help="the GPUs that must be tried; default: any that the image is for",
    )
    add("--soc", action="extend", type=devices_for("--soc"), default=[], help="the same, for an Ascend NPU such as A2")
    add("--gpus", "--npus", default="all", metavar="0,1", help="the devices to give the container; default: all")
    add("--model", type=Path, metavar="PATH", help="serve this model in place of the tiny one")
    add("--probe", type=Path, action="append", default=[], metavar="PATH", help="a probe of yours, or a folder of them")
    add("--only", action="append", default=[], metavar="NAME", help="run these probes alone; globs are allowed")
    add("--timeout", type=_seconds, metavar="SECONDS", help="for each probe, in place of its own")
    add(
        "--ptx-seconds",
        type=_seconds,
        default=PTX_SECONDS,
        metavar="SECONDS",
        help="for loading PTX; default: %(default)s",
    )
    add("--report", type=Path, metavar="FILE", help="also write the JSON here")
    add("--junit", type=Path, metavar="FILE", help="also write JUnit XML here")
    add("--manifest", type=Path, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    arches = [*arguments.arch, *arguments.soc]
    if len(set(map(platform_of, arches))) > 1:
        raise InputError("no image is for devices of two platforms", "name those of one")
    options = VerifyOptions(
        rehearse=arguments.rehearse,
        arches=arches,
        only=_words(arguments.only),
        probes=arguments.probe,
        model=arguments.model,
        timeout=arguments.timeout,
        ptx_seconds=arguments.ptx_seconds,
    )
    verification = _verify(arguments, options)
    if arguments.json:
        print_json(verification.to_json())
    else:
        print(verification_text(verification))
    if arguments.report:
        write_atomically(arguments.report, json.dumps(verification.to_json(), indent=2) + "\n")
    if arguments.junit:
        write_atomically(arguments.junit, junit(verification))
    return verification.exit_code


def _verify(arguments: argparse.Namespace, options: VerifyOptions) -> Verification:
    what = arguments.what
    if what is None or what.startswith(("/", ".")) or Path(what, "bin/python3").exists():
        folder = Path(what) if what else None
        return verify_environment(folder, options, manifest=arguments.manifest, on_result=_show)
    from kernelkiln.verify.image import verify_image

    return verify_image(_image_of(what, arguments.matrix, arguments.prebuilt), options, gpus=arguments.gpus, say=say)


def _image_of(what: str, path: Path, prebuilt: list[str]) -> str:
    from kernelkiln.host.docker import docker, find_engine, inspect_image
    from kernelkiln.matrix import load_matrix

    if set(what) & set(":/@") or not path.exists():
        return what
    matrix = load_matrix(path)
    if what not in (names := [cell.name for cell in matrix.cells]):
        if inspect_image(what):
            return what
        raise InputError(f"there is no cell or local image {what!r}", choose_from(what, names))
    find_engine()
    cell = matrix.cell(what)
    asked = [component_name(canonicalize_name(name)) for name in _words(prebuilt)]
    tag = cell.tag([*asked, *(component.name for component in cell.components if component.prebuilt)])
    built = docker("images", "--format={{.Tag}}", "--", matrix.image).stdout.split()
    fitting = [each for each in built if each == tag or (not prebuilt and each.startswith(f"{cell.name}-prebuilt-"))]
    if not fitting:
        raise InputError(
            f"{matrix.image}:{tag} has not been built", f"run `kiln build {what}`, or name an image in full"
        )
    # Docker lists the newest first.
    return f"{matrix.image}:{tag if tag in fitting else fitting[0]}"


def _show(result: ProbeResult) -> None:
    if result.status != "skipped":
        say(f"{result.name}: {status_of(result)}")


def _words(values: list[str]) -> list[str]:
    return [word for value in values for word in value.replace(",", " ").split()]


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(text.removesuffix("s"))) < 1e6:
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
