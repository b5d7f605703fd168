"""Publish a candidate by its digest, or refuse."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from kernelkiln.errors import CheckFailedError
from kernelkiln.files import sha256_of
from kernelkiln.lock.store import current_lock
from kernelkiln.matrix import Cell, Matrix
from kernelkiln.oci.recompress import image_manifest
from kernelkiln.oci.registry import Registry
from kernelkiln.records.candidate import Candidate
from kernelkiln.records.catalog import ArchStatus, Copy, Entry, ProbeSummary
from kernelkiln.records.lock import Lock
from kernelkiln.records.manifest import Manifest
from kernelkiln.records.verification import ProbeResult, Verification
from kernelkiln.release import evidence
from kernelkiln.release.candidate import now
from kernelkiln.release.ledger import UNVERIFIED, Ledger
from kernelkiln.release.multiarch import follow_multiarch, multiarch_of, sign_index
from kernelkiln.release.plan import unresolved_text
from kernelkiln.release.pushed import read_pushed
from kernelkiln.release.signing import Signer
from kernelkiln.release.vulnerabilities import Scan, scan_sbom
from kernelkiln.release.workdir import ReleaseWorkdir

_BAD_SBOM = "its SBOM is missing, or was changed after it was written"
_VERDICTS = {"fail": "its probes failed", "rehearsed": "it was only rehearsed", "not-run": "its probes were not run"}


def promote(
    matrix: Matrix,
    work: ReleaseWorkdir,
    key: str | None = None,
    *,
    allow_simulated: bool = False,
    say: Callable[[str], None] = lambda _: None,
    on_scan: Callable[[Scan], None] = lambda _: None,
) -> Entry:
    """Evidence, then the revision's tag, then the plain one. Run again after a crash, it finishes the job."""
    cell, candidate, ledger = matrix.cell(work.cell), work.candidate(), Ledger(matrix.image, writes=True)
    if (candidate.repository, candidate.cell) != (matrix.image, cell.name):
        raise CheckFailedError(f"the candidate is {candidate.cell} in {candidate.repository}", "make one of this cell")
    pushed = read_pushed(candidate.reference)
    reports, refusals = _reports(matrix, cell, candidate, work, allow_simulated=allow_simulated)
    lock = current_lock(matrix, cell)
    refusals += _faults_of_the_image(lock, cell, candidate, pushed.manifest, work)
    zstd = _zstd_copy(ledger.registry, candidate)
    tag, multiarch = cell.tag(candidate.prebuilt), multiarch_of(matrix, cell, candidate.prebuilt)
    if withdrawal := ledger.withdrawal(candidate.digest):
        # An earlier run may have moved a plain tag just after the withdrawal, and died before it saw that.
        for each in (tag, tag + UNVERIFIED):
            ledger.follow(each)
        if multiarch:
            follow_multiarch(ledger, multiarch)
        _refuse(candidate, [*refusals, f"this digest was withdrawn: {withdrawal.reason}"], "make a new candidate")
    _refuse(candidate, refusals)
    scan = scan_sbom(work.sbom, matrix.vulnerabilities, cell.release, lock, say)
    on_scan(scan)
    _refuse(candidate, scan.refusals(matrix.vulnerabilities), "cure these, or waive them under `vulnerabilities`")

    arches = {arch: _status(arch, reports.get(arch), pushed.manifest) for arch in map(str, cell.target.hardware)}
    is_verified = any(status.status == "verified" for status in arches.values())
    entry = Entry(
        cell=cell.name,
        release=cell.release.name,
        target=cell.target.name,
        cpu=cell.target.cpu,
        tag=tag if is_verified else tag + UNVERIFIED,
        revision=0,
        digest=candidate.digest,
        arches=arches,
        versions=pushed.manifest.versions,
        prebuilt=candidate.prebuilt,
        bytes=pushed.bytes,
        published=now(),
        inputs=candidate.inputs,
        layout=pushed.manifest.layout,
        zstd=zstd,
        multiarch=multiarch,
    )
    published = ledger.find(entry.tag, entry.digest)
    if published and published.zstd:
        # Another version of zstd makes another digest, and a withdrawal must know every one that was signed.
        entry = replace(entry, zstd=published.zstd)
    if not (published and published.says_the_same_as(entry)):
        say("attaching the evidence")
        kept = scan if matrix.vulnerabilities else None
        evidence.attach(Signer(key, say), candidate, entry, pushed.manifest, work.sbom, reports, kept)
        published = ledger.publish(replace(entry, published=published.published) if published else entry)
    ledger.follow(published.tag)
    for name, digest in follow_multiarch(ledger, multiarch).items() if multiarch else ():
        say(f"{name} is {digest}")
        sign_index(f"{matrix.image}@{digest}", Signer(key, say), say)
    return published


def scan_candidate(matrix: Matrix, work: ReleaseWorkdir, say: Callable[[str], None] = lambda _: None) -> Scan:
    cell = matrix.cell(work.cell)
    if not _has_its_sbom(work.candidate(), work):
        raise CheckFailedError(_BAD_SBOM, "make the candidate again", str(work.sbom))
    return scan_sbom(work.sbom, matrix.vulnerabilities, cell.release, current_lock(matrix, cell), say)


def _refuse(candidate: Candidate, reasons: list[str], remedy: str = "fix these, then run it again") -> None:
    if listing := "".join(f"\n- {reason}" for reason in reasons):
        raise CheckFailedError(f"{candidate.reference} is not promoted:{listing}", f"{remedy}. Nothing was published")


def _has_its_sbom(candidate: Candidate, work: ReleaseWorkdir) -> bool:
    return work.sbom.is_file() and sha256_of(work.sbom) == candidate.sbom_sha256


def _zstd_copy(registry: Registry, candidate: Candidate) -> Copy | None:
    """A client checks each unpacked layer against the config, so with the same config it gets the same image."""
    if not candidate.zstd:
        return None
    original, copy = (image_manifest(registry, digest) for digest in (candidate.digest, candidate.zstd))
    if copy["config"]["digest"] != original["config"]["digest"]:
        _refuse(candidate, ["its copy with zstd is another image"], "make a new candidate")
    return Copy(candidate.zstd, sum(layer["size"] for layer in copy["layers"]))


def _reports(
    matrix: Matrix, cell: Cell, candidate: Candidate, work: ReleaseWorkdir, *, allow_simulated: bool
) -> tuple[dict[str, Verification], list[str]]:
    reports, refusals = {}, []
    for device in cell.target.hardware:
        runner = matrix.runner_for(cell, device)
        try:
            report = work.report(device)
        except CheckFailedError as error:
            refusals.append(f"{device}: {error.message}")
            continue
        # Having no such machine excuses a run that did not happen, and never one that failed.
        is_excused = runner and runner.unverified and not (report and report.verdict in ("pass", "fail"))
        if is_excused:
            continue
        if not report:
            refusals.append(
                f"{device}: there is no hardware report. Run `kiln release verify {cell.name} --arch {device}`"
            )
        elif fault := _fault_of(report, str(device), candidate, allow_simulated=allow_simulated):
            refusals.append(f"{device}: {fault}")
        else:
            reports[str(device)] = report
    return reports, refusals


def _fault_of(report: Verification, arch: str, candidate: Candidate, *, allow_simulated: bool) -> str | None:
    if report.digest != candidate.digest:
        return f"its report is for another digest, {report.digest}"
    if arch not in report.arches:
        return f"its report is for another arch, {' '.join(report.arches) or 'or none'}"
    for verdict in (report.arches[arch], report.verdict):
        if verdict != "pass":
            failed = ", ".join(probe.name for probe in report.probes if probe.counts_as_failure)
            return _VERDICTS[verdict] + (f": {why}" if (why := failed or report.reason) else "")
    if report.partial:
        return "only some of its probes were run"
    probes = _probes_on(arch, report)
    if not any(probe.status == "pass" for probe in probes) or any(probe.counts_as_failure for probe in report.probes):
        return "its report says pass, and its probes do not"
    if report.simulated and not allow_simulated:
        return "its driver was simulated. --allow-simulated publishes it as that, and never as verified"
    return None


def _faults_of_the_image(
    lock: Lock, cell: Cell, candidate: Candidate, manifest: Manifest, work: ReleaseWorkdir
) -> Iterator[str]:
    audit = manifest.audit
    if audit.get("verdict") != "pass":
        yield "its audit did not pass"
    elif (manifest.cell, set(audit.get("arches", ()))) != (cell.name, set(map(str, cell.target.hardware))):
        yield f"it was audited as {manifest.cell}, for {' '.join(audit.get('arches', ()))}"
    if manifest.lock != lock.digest():
        yield "it was built from another lock than the matrix has now"
    if unresolved := lock.unresolved():
        yield unresolved_text(unresolved)
    if not _has_its_sbom(candidate, work):
        yield _BAD_SBOM


def _probes_on(arch: str, report: Verification) -> list[ProbeResult]:
    indexes = {device.index for device in report.devices if device.arch == arch}
    return [probe for probe in report.probes if probe.device in indexes]


def _status(arch: str, report: Verification | None, manifest: Manifest) -> ArchStatus:
    oldest_driver, features = manifest.oldest_driver(arch), manifest.features_on(arch)
    if not report:
        return ArchStatus("unverified", oldest_driver, features=features)
    names = ", ".join(dict.fromkeys(device.name for device in report.devices if device.arch == arch))
    probes = [
        ProbeSummary(each.name, "warning" if each.status == "fail" else each.status, each.detail)
        for each in _probes_on(arch, report)
    ]
    return ArchStatus(
        "simulated" if report.simulated else "verified", oldest_driver, report.driver, names, probes, features
    )
