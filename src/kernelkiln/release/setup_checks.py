"""`kiln release doctor`: try in a minute what a release would otherwise meet after hours of compiling."""

from __future__ import annotations

import json
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from kernelkiln.build import capacity
from kernelkiln.errors import HostError, InputError, KilnError
from kernelkiln.host.docker import find_engine
from kernelkiln.host.process import run
from kernelkiln.host.resources import GIB
from kernelkiln.matrix import Matrix
from kernelkiln.matrix.machines import BuildMachine, Runner
from kernelkiln.oci.registry import digest_of
from kernelkiln.release.candidate import cache_repository
from kernelkiln.release.inputs import require_rendered
from kernelkiln.release.ledger import Ledger
from kernelkiln.release.plan import with_machines
from kernelkiln.release.signing import Signer, signing_key
from kernelkiln.release.workdir import ReleaseWorkdir
from kernelkiln.scaffold import outdated_workflows
from kernelkiln.text import count, last_line

TRIAL_TAG = "do-not-use-doctor"

Status = Literal["ok", "FAILS", "warning", "not checked"]

_UPGRADE = "`kiln init --workflows` writes today's"


@dataclass(frozen=True)
class SetupCheck:
    subject: str
    status: Status
    detail: str
    remedy: str = ""


def check_setup(
    matrix: Matrix, *, as_builder: bool = False, say: Callable[[str], None] = lambda _: None
) -> list[SetupCheck]:
    caches = dict.fromkeys(cache_repository(matrix, cell) for cell in matrix.cells)
    trials: dict[str, Callable[[], str]] = {
        "rendered files": partial(_rendered, matrix),
        "report key": partial(_report_key, matrix),
        **{f"push to {each}": partial(_push_twice, each) for each in (matrix.image, *caches)},
    }
    checks = [_tried(subject, trial) for subject, trial in trials.items()]
    can_push = next(each for each in checks if each.subject == f"push to {matrix.image}").status == "ok"
    return [
        *checks,
        _signing(matrix, can_push, say),
        *_cells(matrix),
        *_runners(matrix),
        _disk(matrix, as_builder),
        *_factory(matrix),
    ]


def _tried(subject: str, trial: Callable[[], str]) -> SetupCheck:
    try:
        return SetupCheck(subject, "ok", trial())
    except KilnError as error:
        return SetupCheck(subject, "FAILS", error.message, error.remedy)


def _rendered(matrix: Matrix) -> str:
    require_rendered(matrix)
    return "they are those of the matrix and its locks"


def _report_key(matrix: Matrix) -> str:
    ReleaseWorkdir(matrix.folder, "")
    return "it is set"


def _push_twice(repository: str) -> str:
    ledger = Ledger(repository, writes=True)
    registry = ledger.registry
    for _ in range(2):
        body = ledger.as_manifest({"trial": secrets.token_hex(8)})
        registry.put_manifest(TRIAL_TAG, body)
        if registry.digest_of(TRIAL_TAG) != digest_of(body):
            raise registry.misbehaves(f"accepts a write of {TRIAL_TAG}, and does not show it")
    registry.tags()
    return f"the tag {TRIAL_TAG} was written, moved and read back. A rule for other names is not seen"


def _signing(matrix: Matrix, can_push: bool, say: Callable[[str], None]) -> SetupCheck:
    if not (key := signing_key(None)):
        detail = "there is no key, so signing is keyless. Only the release-cell workflow can try that"
        return SetupCheck("signing", "not checked", detail)
    if not can_push:
        return SetupCheck("signing", "not checked", "it needs a push")

    def attest() -> str:
        reference = f"{matrix.image}@{Ledger(matrix.image).registry.digest_of(TRIAL_TAG)}"
        # The second moves cosign's own tag, on a registry with no referrers API. Neither is an image's signature.
        for _ in range(2):
            Signer(key, say).attest(reference, "urn:kernelkiln:trial:1", {})
        return f"the key signed two statements about {TRIAL_TAG}"

    return _tried("signing", attest)


def _cells(matrix: Matrix) -> Iterator[SetupCheck]:
    blocked: dict[str, list[str]] = {}
    for cell in matrix.cells:
        try:
            plan = with_machines(matrix, cell, "")
            obstacle = plan.reason if plan.action == "blocked" else None
        except InputError as error:
            obstacle = error.message
        if obstacle:
            blocked.setdefault(obstacle, []).append(cell.name)
    for obstacle, names in blocked.items():
        subject = names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
        yield SetupCheck(subject, "FAILS", obstacle, "mend that, or take the cell out of the matrix")
    if ready := len(matrix.cells) - sum(map(len, blocked.values())):
        yield SetupCheck("cells", "ok", f"{count(ready, 'cell')} with a builder, runners and every pin resolved")


def _runners(matrix: Matrix) -> Iterator[SetupCheck]:
    machines: list[BuildMachine | Runner] = [
        *matrix.builders,
        *(runner for runner in matrix.runners if not runner.unverified),
    ]
    if not machines:
        return
    try:
        registered = _registered_runners(matrix)
    except HostError as error:
        yield SetupCheck("runners' labels", "not checked", error.message, error.remedy)
        return
    for machine in machines:
        subject, labels = f"runner for {machine.name}", {label.lower() for label in machine.labels}
        states = [state for own, state in registered if labels <= own]
        if "online" in states:
            yield SetupCheck(subject, "ok", f"{states.count('online')} online with {', '.join(machine.labels)}")
        elif states:
            yield SetupCheck(subject, "warning", f"all {len(states)} are offline", "start one before the release")
        elif "self-hosted" in labels:
            detail = f"no runner has all of {', '.join(machine.labels)}"
            yield SetupCheck(subject, "FAILS", detail, "register one, or correct the labels in the matrix")
        else:
            detail = "none is registered, which is usual for GitHub's own runners and for those that start on demand"
            yield SetupCheck(subject, "not checked", detail)


def _registered_runners(matrix: Matrix) -> list[tuple[set[str], str]]:
    def ask(path: str, query: str) -> list[str]:
        remedy = "run this where `gh` is logged in as an administrator of the repository and its organization"
        result = run(["gh", "api", "--paginate", path, "--jq", query], cwd=matrix.folder, timeout=60, remedy=remedy)
        if result.returncode:
            raise HostError(f"GitHub did not list them: {last_line(result.stderr)}", remedy)
        return result.stdout.splitlines()

    is_organizations = ask("repos/{owner}/{repo}", ".owner.type") == ["Organization"]
    places = ["repos/{owner}/{repo}", *(["orgs/{owner}"] if is_organizations else ())]
    runners = [json.loads(line) for place in places for line in ask(f"{place}/actions/runners", ".runners[] | @json")]
    return [({label["name"].lower() for label in each["labels"]}, each["status"]) for each in runners]


def _disk(matrix: Matrix, as_builder: bool) -> SetupCheck:
    if not as_builder:
        return SetupCheck(
            "builder's disk", "not checked", "this may not be a builder", "run it there, with --as-builder"
        )
    try:
        engine = find_engine()
        cells = [cell for cell in matrix.cells if cell.target.cpu == engine.cpu] or matrix.cells[:1]
        capacity.check_engine(engine, cells[0])
    except KilnError as error:
        return SetupCheck("builder's disk", "FAILS", error.message, error.remedy)
    if not (free := capacity.free_disk(engine)):
        return SetupCheck("builder's disk", "not checked", "the engine's disk is out of sight")
    needed = max(capacity.first_build_disk(engine, cell) for cell in cells)
    # syft unpacks the image, which is up to half of what its first build takes.
    scratch = (shutil.disk_usage(tempfile.gettempdir()).free, tempfile.gettempdir())
    detail = "; ".join(
        f"{room / GIB:.0f} GiB is free in {place}, and {wanted / GIB:.0f} GiB is needed"
        for (room, place), wanted in ((free, needed), (scratch, needed // 2))
    )
    if free[0] < needed or scratch[0] < needed // 2:
        return SetupCheck("builder's disk", "FAILS", detail, "make room, or point TMPDIR at a larger disk")
    return SetupCheck("builder's disk", "ok", detail)


def _factory(matrix: Matrix) -> Iterator[SetupCheck]:
    noxfile = matrix.folder / "noxfile.py"
    if noxfile.is_file() and re.search(rb"kernelkiln @ (git\+)?file:/", noxfile.read_bytes()):
        remedy = "name a git URL or an index there, or take noxfile.py and tools/ from a new `kiln init`"
        yield SetupCheck("noxfile.py", "FAILS", "it installs kiln from a path that no runner has", remedy)
    if outdated := outdated_workflows(matrix.folder):
        yield SetupCheck("workflows", "warning", f"these differ from kiln's own: {', '.join(outdated)}", _UPGRADE)
    if matrix.vulnerabilities is None:
        remedy = "add `vulnerabilities: {fail_on: critical}` to the matrix"
        yield SetupCheck("vulnerabilities", "warning", "images will be published as not scanned", remedy)
