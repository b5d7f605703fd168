"""Each step imports what it needs, so that the check of a pulled image needs no Docker."""

from __future__ import annotations

import argparse
import json
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelkiln.cli.options import add_common_options, add_matrix_option
from kernelkiln.cli.output import print_json, say
from kernelkiln.cli.shards import print_shard, shard_argument
from kernelkiln.errors import HostError, InputError
from kernelkiln.hardware import Accelerator
from kernelkiln.matrix import Matrix, load_matrix
from kernelkiln.page import Page
from kernelkiln.platforms import parse_device
from kernelkiln.release.login import logged_in
from kernelkiln.release.workdir import ReleaseWorkdir
from kernelkiln.text import count, size_text

if TYPE_CHECKING:
    from kernelkiln.release.evidence import CheckResult
    from kernelkiln.release.signing import Trust
    from kernelkiln.release.vulnerabilities import Scan

from kernelkiln.records.catalog import ZSTD, ArchStatus
from kernelkiln.records.verification import not_tried


def configure(parser: argparse.ArgumentParser) -> None:
    add_matrix_option(parser)
    steps = parser.add_subparsers(dest="step", metavar="STEP", required=True)

    def step(name: str, act: Callable[..., int], text: str, *, of_a_cell: bool = False) -> Callable[..., object]:
        own = steps.add_parser(name, help=text, description=text, allow_abbrev=False)
        own.set_defaults(act=act)
        own.add_argument(
            "--matrix", type=Path, default=argparse.SUPPRESS, metavar="FILE", help="default: ./matrix.yaml"
        )
        add_common_options(own)
        if of_a_cell:
            own.add_argument("cell", metavar="CELL")
        if of_a_cell or act in (_propose, _pull_request):
            own.add_argument("--work", type=Path, metavar="DIR", help="for the steps' files; default: .kiln/release")
        return own.add_argument

    add = step("doctor", _doctor, "try the logins, keys, pins and runners that a release needs")
    add("--as-builder", action="store_true", help="this machine is a builder, so check its Docker and its disk too")
    add = step("plan", _plan, "say which cells are due, and on which machines")
    add("cells", nargs="*", metavar="CELL", help="release these, changed or not; default: all that changed")
    add("--os-updates", action="store_true", help="take the published cells that have not changed")
    add = step("changes", _changes, "list the cells that differ from a git revision's")
    add("revision", metavar="REVISION")
    add = step("compile", _compile, "compile one machine's shard of a cell's units, before its candidate")
    add("cell", metavar="CELL")
    add("--shard", required=True, type=shard_argument, metavar="I/N", help="as the plan lists it")
    add("--ccache", required=True, type=Path, metavar="DIR", help="for the units, unless the builder has a folder")
    add("--prebuilt", action="append", default=[], metavar="NAME", help="as for `kiln build`")
    add("--minutes", type=int, metavar="N", help="stop after this long, and keep the finished units")
    add = step("candidate", _candidate, "build a cell, and push it under a tag that says not to use it", of_a_cell=True)
    add("--prebuilt", action="append", default=[], metavar="NAME", help="as for `kiln build`")
    add("--ccache", type=Path, metavar="DIR", help="the units that the shards compiled")
    add("--no-compile", action="store_true", help="fail, rather than compile what no cache has")
    add = step("verify", _verify, "run the candidate's probes on this runner's hardware", of_a_cell=True)
    add("--arch", "--soc", required=True, type=_device, help="one of the cell's arches, or its SoC")
    add("--simulate", type=Path, metavar="DIR", help="use the stand-in driver in DIR. This verifies nothing")
    step("scan", _scan, "judge the candidate's known vulnerabilities, as `promote` will", of_a_cell=True)
    add = step("promote", _promote, "sign and tag the candidate, if its audit and its reports hold", of_a_cell=True)
    add("--key", help="a cosign key; default: KILN_SIGNING_KEY, or else the workflow's identity")
    add("--allow-simulated", action="store_true", help="accept a simulated report, and publish it as that")
    add = step("catalog", _catalog, "write catalog.json and its page, from the registry")
    add("folder", nargs="?", type=Path, default=Path("site"), metavar="DIR", help="default: %(default)s")
    add = step("served", _served, "wait until a web server has the catalog that was written to DIR")
    add("folder", type=Path, metavar="DIR")
    add("url", metavar="URL", help="of the page")
    add = step("withdraw", _withdraw, "mark a digest as bad, and move its plain tag back")
    add("what", metavar="DIGEST|TAG-rN")
    add("--reason", required=True, help="shown to those who pull it")
    add("--key", help="as for `promote`. With nothing to sign with, the withdrawal is not signed")
    add = step("check", _check, "check a published image's signature and evidence")
    add("image", metavar="IMAGE")
    add("--key", help="the publisher's public key")
    add("--github", metavar="OWNER/NAME", help="or the repository whose workflow signed it")
    add("--arch", "--soc", action="append", default=[], type=_device, help="it must be verified on this")
    step("propose", _propose, "add rows for new upstream versions to the working tree")
    step("pull-request", _pull_request, "push what `propose` made, and open a pull request")


def run(arguments: argparse.Namespace) -> int:
    if arguments.step == "check":
        return _check(arguments)
    matrix = load_matrix(arguments.matrix)
    arguments.work = getattr(arguments, "work", None) or matrix.folder / ".kiln" / "release"
    with logged_in(matrix.image):
        return int(arguments.act(matrix, arguments))


def _doctor(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.release.setup_checks import check_setup

    checks = check_setup(matrix, as_builder=arguments.as_builder, say=say)
    statuses = Counter(check.status for check in checks)
    rows = [[check.subject, check.status, check.detail] for check in checks]
    remedies = [f"{check.subject}: {check.remedy}" for check in checks if check.remedy]
    conclusion = ", ".join(f"{status.lower()}: {number}" for status, number in statuses.items())
    result = {"verdict": "fail" if statuses["FAILS"] else "pass", "checks": list(map(asdict, checks))}
    _show(arguments, result, Page([["check", "", ""], *rows], [], conclusion, remedies))
    return int(bool(statuses["FAILS"]))


def _plan(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.release.ledger import Ledger
    from kernelkiln.release.plan import cells_at_once, plain_tags, plan_release

    names = [name for words in arguments.cells for name in words.replace(",", " ").split()]
    ledger = Ledger(matrix.image, expected=plain_tags(matrix))
    catalog = ledger.catalog()
    plan = plan_release(matrix, catalog, names, os_updates=arguments.os_updates, stray_tags=ledger.stray_tags(catalog))
    _set_output("parallel", cells_at_once(matrix, plan))
    due, blocked = ([planned for planned in plan if planned.action == action] for action in ("build", "blocked"))
    _set_output("cells", [{key: asdict(p)[key] for key in ("cell", "labels", "checks", "shards")} for p in due])
    rows = [
        [p.cell, p.action, p.reason + (f"; unverified on {' '.join(p.unverified)}" if p.unverified else "")]
        for p in plan
    ]
    page = Page([["cell", "plan", "why"], *rows], [], f"{count(len(due), 'cell')} to build, {len(blocked)} blocked")
    _show(arguments, {"cells": list(map(asdict, plan))}, page)
    return int(bool(blocked))


def _changes(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.release.inputs import changes_since

    changes = changes_since(matrix, arguments.revision)
    rows = [[change.cell, change.what, ", ".join(change.recompiles) or "nothing"] for change in changes]
    page = Page([["cell", "is", "compiles"], *rows] if rows else [], [], f"{count(len(rows), 'cell')} would change")
    _show(arguments, {"cells": list(map(asdict, changes))}, page)
    return 0


def _compile(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.cli.steps import StepDisplay
    from kernelkiln.release.candidate import compile_shard

    with StepDisplay() as display:
        result = compile_shard(
            matrix,
            arguments.cell,
            arguments.shard,
            arguments.ccache,
            arguments.prebuilt,
            minutes=arguments.minutes,
            say=display.say,
            on_step=display.update,
        )
    return print_shard(result, arguments)


def _candidate(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.cli.steps import StepDisplay
    from kernelkiln.release.candidate import make_candidate

    work = _work(matrix, arguments)
    with StepDisplay() as display:
        candidate = make_candidate(
            matrix,
            work,
            arguments.prebuilt,
            may_compile=not arguments.no_compile,
            ccache=arguments.ccache,
            say=display.say,
            on_step=display.update,
        )
    _show(arguments, asdict(candidate), Page([], [], f"the candidate of {candidate.cell} is {candidate.reference}"))
    return 0


def _verify(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.release.hardware import verify_candidate
    from kernelkiln.verify.display import verification_text

    report = verify_candidate(matrix, _work(matrix, arguments), arguments.arch, simulate=arguments.simulate, say=say)
    if arguments.json:
        print_json(report.to_json())
    else:
        print(verification_text(report))
    return report.exit_code


def _scan(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.release.promote import scan_candidate

    scan = scan_candidate(matrix, _work(matrix, arguments), say)
    rows = [[v.id, v.severity, v.package, v.version, " ".join(v.fixed_in), v.verdict] for v in scan.found]
    table = [["vulnerability", "severity", "package", "version", "fixed in", ""], *rows] if rows else []
    refusals, (summary, *notes) = scan.refusals(matrix.vulnerabilities), scan.lines()
    _show(arguments, asdict(scan), Page(table, [], summary, [*notes, *refusals]))
    return int(bool(refusals))


def _promote(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.release.promote import promote

    scans: list[Scan] = []
    work, allow_simulated = _work(matrix, arguments), arguments.allow_simulated
    entry = promote(matrix, work, arguments.key, allow_simulated=allow_simulated, say=say, on_scan=scans.append)
    notes = [*_not_tried(entry.arches), *scans[0].lines(), f"it is {size_text(entry.bytes)} to pull"]
    if entry.zstd:
        notes[-1] += f", and {size_text(entry.zstd.bytes)} as {entry.revision_tag}{ZSTD}"
    rows = [[arch, status.status, status.device or "-", status.driver or "-"] for arch, status in entry.arches.items()]
    image = f"{matrix.image}:{entry.revision_tag}@{entry.digest}"
    _show(
        arguments,
        {"image": image, **asdict(entry), "vulnerabilities": asdict(scans[0])},
        Page([["arch", "status", "on", "driver"], *rows], [], f"published {image}", notes),
    )
    return 0


def _catalog(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.release.plan import plain_tags
    from kernelkiln.release.site import write_site

    catalog = write_site(matrix.image, arguments.folder, plain_tags(matrix), say)
    _show(
        arguments, catalog.to_json(), Page([], [], f"{arguments.folder} lists {count(len(catalog.images), 'digest')}")
    )
    return 0


def _served(_: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.release.site import wait_until_served

    url = wait_until_served(arguments.folder, arguments.url)
    _show(arguments, {"url": url}, Page([], [], f"{url} is the new catalog"))
    return 0


def _withdraw(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.release.plan import plain_tags
    from kernelkiln.release.signing import Signer, can_sign
    from kernelkiln.release.withdraw import withdraw

    signer = Signer(arguments.key, say) if can_sign(arguments.key) else None
    results = withdraw(matrix.image, arguments.what, arguments.reason, signer, plain_tags(matrix))
    notes = [
        f"{each.entry.tag} points at {good.revision_tag}. Those who pin should take {matrix.image}@{good.digest}"
        if (good := each.last_good)
        else f"{each.entry.tag} has no good revision left, so it now points at no image"
        for each in results
    ]
    if not signer:
        notes.append("the withdrawal is not signed, since there is no key. Run this again with --key to sign it")
    conclusion = f"withdrew {results[0].entry.digest}. `kiln release catalog` shows it"
    _show(arguments, {"withdrawn": list(map(asdict, results)), "signed": bool(signer)}, Page([], [], conclusion, notes))
    return 0


def _check(arguments: argparse.Namespace) -> int:
    from kernelkiln.release.evidence import check_image

    checked = check_image(arguments.image, _trust(arguments), arguments.arch, say)
    rows = [[name, "FAILS" if fault else "holds", fault or ""] for name, fault in checked.faults.items()]
    notes = [f"{cpu}: {note}" for cpu, image in checked.images.items() for note in _notes_on(image)]
    page = Page(
        [["evidence", "", ""], *rows],
        [],
        f"{checked.reference} {'holds' if checked.holds else 'fails the check'}",
        notes or _notes_on(checked),
    )
    _show(arguments, {"verdict": "pass" if checked.holds else "fail", **asdict(checked)}, page)
    return int(not checked.holds)


def _notes_on(checked: CheckResult) -> list[str]:
    notes = [
        f"{arch}: {status.status}"
        + (f", on {status.device} with driver {status.driver}" if status.status == "verified" else "")
        for arch, status in checked.arches.items()
    ]
    scan = checked.vulnerabilities
    notes += [f"on {scan.at[:10]}: {scan.summary()}" if scan else "not scanned for vulnerabilities: no scan is signed"]
    return notes + _not_tried(checked.arches)


def _not_tried(arches: Mapping[str, ArchStatus]) -> list[str]:
    return [f"{arch}: {words}" for arch, status in arches.items() if (words := not_tried(status.probes))]


def _propose(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.host.network import NetworkSettings
    from kernelkiln.release.propose import propose

    proposal = propose(matrix, NetworkSettings.of_this_machine(), arguments.work)
    _set_output("added", [row.name for row in proposal.added])
    _append_to("GITHUB_STEP_SUMMARY", proposal.markdown())
    if arguments.json:
        print_json(asdict(proposal))
    else:
        print(proposal.markdown())
    return 0


def _pull_request(matrix: Matrix, arguments: argparse.Namespace) -> int:
    from kernelkiln.release.propose import open_pull_request

    url = open_pull_request(matrix, arguments.work)
    _show(arguments, {"url": url}, Page([], [], url))
    return 0


def _trust(arguments: argparse.Namespace) -> Trust:
    from kernelkiln.release.signing import Trust

    if bool(arguments.key) == bool(arguments.github):
        remedy = "pass either --key with the publisher's public key, or --github with the repository that released it"
        raise InputError("a signature proves nothing until you say whose it must be", remedy)
    if arguments.key and "://" not in arguments.key and not Path(arguments.key).is_file():
        raise InputError("there is no such file", "name the publisher's cosign.pub", arguments.key)
    return Trust(arguments.key) if arguments.key else Trust.of_github(arguments.github)


def _work(matrix: Matrix, arguments: argparse.Namespace) -> ReleaseWorkdir:
    return ReleaseWorkdir(arguments.work, matrix.cell(arguments.cell).name)


def _device(text: str) -> Accelerator:
    try:
        return parse_device(text).device
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _show(arguments: argparse.Namespace, result: dict[str, Any], page: Page) -> None:
    _append_to("GITHUB_STEP_SUMMARY", page.markdown())
    if arguments.json:
        print_json(result)
    else:
        print(page.text())


def _set_output(name: str, value: object) -> None:
    _append_to("GITHUB_OUTPUT", f"{name}={json.dumps(value)}")


def _append_to(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        try:
            with Path(path).open("a", encoding="utf-8") as file:
                print(text, file=file)
        except OSError as error:
            raise HostError(f"cannot be written: {error.strerror}", f"check {variable}", path) from None
