from __future__ import annotations

import argparse
import os
import re
import sys
from dataclasses import replace

from kernelkiln.audit import Policy, Report, audit
from kernelkiln.audit.display import comparison_page, report_page
from kernelkiln.cli.options import add_matrix_option, devices_for
from kernelkiln.cli.output import print_json
from kernelkiln.errors import InputError
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.drivers import parse_driver
from kernelkiln.page import Page

_PUBLISHED = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]*) *== *([^/]*)")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Where a name could be several things, put file:, archive:, image: or registry: before it."
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "what", nargs="?", metavar="WHAT", help="a library, wheel, folder, image archive, image or NAME==VERSION"
    )
    what.add_argument("--diff", nargs=2, metavar=("OLD", "NEW"), help="show what an upgrade loses")
    target = parser.add_mutually_exclusive_group()
    target.add_argument(
        "--arch",
        action="extend",
        type=devices_for("--arch"),
        default=[],
        help="a GPU, such as sm_120 or h100; repeat it, or use commas",
    )
    target.add_argument(
        "--soc",
        action="extend",
        type=devices_for("--soc"),
        dest="arch",
        default=[],
        metavar="SOC",
        help="an Ascend NPU, such as A2 or 910B3",
    )
    target.add_argument("--cell", help="take the arches and waivers of this cell of the matrix")
    add_matrix_option(parser)
    parser.add_argument("--driver", type=_driver, metavar="VERSION", help="the machine's driver, such as 575.57.08")
    parser.add_argument("--model", metavar="CONFIG", help="a model's config.json or folder: has it all its kernels?")
    parser.add_argument("--against", metavar="ENV", help="the environment or image that it would be installed in")
    parser.add_argument(
        "--cpu", choices=("x86_64", "aarch64"), help="of a multi-platform image, or of NAME==VERSION; default: x86_64"
    )
    parser.add_argument("--markdown", action="store_true", help="print Markdown, for a job summary")
    parser.add_argument("--all", action="store_true", help="print every warning, and all code that is excused")


def run(arguments: argparse.Namespace) -> int:
    policy = Policy(arguments.arch, arguments.driver, cpu=arguments.cpu, model=arguments.model)
    if arguments.cell:
        policy = _for_cell(policy, arguments)
    if policy.driver and not any(isinstance(arch, Arch) for arch in policy.arches):
        raise InputError("the NVIDIA driver that is needed depends on the GPU", "add --arch, or leave --driver out")
    if arguments.diff:
        from kernelkiln.audit.diff import compare

        comparison = compare(*(_audit(name, policy, arguments.against) for name in arguments.diff))
        result, page, failed = comparison.to_json, comparison_page(comparison), comparison.loses
    else:
        report = _audit(arguments.what, policy, arguments.against)
        result, page, failed = report.to_json, report_page(report, every_warning=arguments.all), report.has_errors
    if arguments.json:
        print_json(result())
    else:
        _print(page, markdown=arguments.markdown)
    return int(failed)


def _audit(what: str, policy: Policy, against: str | None) -> Report:
    published = _PUBLISHED.fullmatch(what.strip())
    if not published or os.path.lexists(what):
        return audit(what, policy, against)
    from kernelkiln.host.network import NetworkSettings
    from kernelkiln.lock.published import fetch_wheel

    wheel = fetch_wheel(published[1], published[2], policy.cpu or "x86_64", NetworkSettings.of_this_machine())
    return replace(audit(wheel, policy, against), subject=wheel.name)


def _print(page: Page, *, markdown: bool) -> None:
    print(page.markdown() if markdown else page.text(colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR")))


def _for_cell(policy: Policy, arguments: argparse.Namespace) -> Policy:
    from kernelkiln.gate import policy_for
    from kernelkiln.matrix import load_matrix
    from kernelkiln.render.cell import promise_of

    cell = load_matrix(arguments.matrix).cell(arguments.cell)
    return replace(
        policy_for(promise_of(cell, None, None)),
        driver=policy.driver,
        cpu=policy.cpu or cell.target.cpu,
        model=policy.model,
    )


def _driver(text: str) -> str:
    try:
        parse_driver(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text.strip()
