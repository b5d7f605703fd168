"""What is attached to a published digest, and the check that a team who pulls it makes."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kernelkiln.errors import CheckFailedError, InputError
from kernelkiln.hardware import DOCKER_NAMES, Accelerator
from kernelkiln.oci.reference import DIGEST, Reference
from kernelkiln.records import from_json
from kernelkiln.records.candidate import Candidate
from kernelkiln.records.catalog import SCHEMA, ArchStatus, Entry, Withdrawal
from kernelkiln.records.manifest import Manifest
from kernelkiln.records.verification import Verification
from kernelkiln.release.bundles import Bundle, bundles_of
from kernelkiln.release.ledger import Ledger
from kernelkiln.release.signing import Signer, Trust
from kernelkiln.release.vulnerabilities import Scan

# In cosign 3 a signature is a statement too. It is asked for by its kind, or any attestation would pass for one.
KINDS = {
    "signature": "https://sigstore.dev/cosign/sign/v1",
    "sbom": "https://spdx.dev/Document",
    "provenance": "https://slsa.dev/provenance/v1",
    "audit": "urn:kernelkiln:audit:1",
    "hardware": "urn:kernelkiln:hardware:1",
}
# A good image need have neither of these.
SCAN_KIND = "urn:kernelkiln:vulnerabilities:1"
WITHDRAWAL_KIND = "urn:kernelkiln:withdrawal:1"


@dataclass(frozen=True)
class CheckResult:
    reference: str
    # What is wrong with each piece, or None where it holds.
    faults: dict[str, str | None]
    arches: dict[str, ArchStatus] = field(default_factory=dict)
    # The newest signed scan.
    vulnerabilities: Scan | None = None
    # Of a tag for several CPUs, by Docker's name for each. Then `faults` are theirs.
    images: dict[str, CheckResult] = field(default_factory=dict)

    @property
    def holds(self) -> bool:
        return not any(self.faults.values())


def attach(
    signer: Signer,
    candidate: Candidate,
    entry: Entry,
    manifest: Manifest,
    sbom: Path,
    reports: Mapping[str, Verification],
    scan: Scan | None = None,
) -> None:
    """One at a time, since a registry with no referrers API keeps them all in one index. The signature comes last."""
    hardware = {
        "schema": SCHEMA,
        "at": entry.published,
        "arches": {arch: asdict(status) for arch, status in entry.arches.items()},
        "reports": {arch: report.to_json() for arch, report in reports.items()},
    }
    predicates = {
        "sbom": json.loads(sbom.read_bytes()),
        "provenance": _provenance(candidate, manifest),
        "audit": manifest.to_json(),
        "hardware": hardware,
    }
    # The copy with zstd has the same config, which names each layer's contents, so all of this holds for it too.
    for reference in (f"{candidate.repository}@{digest}" for digest in entry.digests):
        for name, predicate in predicates.items():
            signer.attest(reference, KINDS[name], predicate)
        if scan:
            signer.attest(reference, SCAN_KIND, asdict(scan))
        signer.sign(reference)


def _provenance(candidate: Candidate, manifest: Manifest) -> dict[str, Any]:
    """In the form of SLSA's version 1."""
    used = [("lock", "sha256", manifest.lock), ("factory", "gitCommit", candidate.commit)]
    used += [(name, "sha256", name.partition("@")[2]) for base in manifest.bases.values() if (name := base["name"])]
    for component in manifest.components:
        used += [
            (component["name"], "sha256", component.get("sdist_sha256")),
            (component["name"], "gitCommit", component.get("commit")),
        ]
        used += [(name, "gitCommit", commit) for name, commit in component.get("externals", {}).items()]
        used += [(name, "sha256", sha256) for name, sha256 in component.get("patches", {}).items()]
    run = {"startedOn": candidate.started, "finishedOn": candidate.finished}
    return {
        "buildDefinition": {
            "buildType": "urn:kernelkiln:build:1",
            "externalParameters": {
                name: getattr(candidate, name) for name in ("cell", "prebuilt", "os_updates", "inputs")
            },
            "resolvedDependencies": [
                {"name": name, "digest": {kind: value.rpartition(":")[2]}}
                for name, kind, value in dict.fromkeys(used)
                if value
            ],
        },
        "runDetails": {
            "builder": {"id": candidate.builder or "urn:kernelkiln:by-hand", "version": {"kiln": manifest.kiln}},
            "metadata": run | ({"invocationId": candidate.run} if candidate.run else {}),
        },
    }


def check_image(
    name: str, trust: Trust, wanted: Sequence[Accelerator] = (), say: Callable[[str], None] = lambda _: None
) -> CheckResult:
    """`wanted` are the devices that it must have been verified on."""
    try:
        given = Reference.parse(name)
    except ValueError as error:
        raise InputError(str(error), "write it as host/repository:tag, or with @sha256:") from None
    ledger = Ledger(f"{given.host}/{given.path}")
    digest, body = ledger.registry.manifest(given.version)
    reference = f"{ledger.repository}@{digest}"
    if ledger.is_record(body):
        return CheckResult(reference, {"standing": "it is no image: every revision of this tag has been withdrawn"})

    bundles = bundles_of(reference)
    # An index that has evidence of its own is one image, as some engines push it.
    if (index := _images_in(body)) is None or any(each.kind == KINDS["audit"] for each in bundles):
        return _check_evidence(ledger, digest, bundles, trust, wanted, say)
    images = {
        cpu: _check_evidence(ledger, each, bundles_of(f"{ledger.repository}@{each}"), trust, wanted, say)
        for cpu, each in index.items()
    }
    faults = {f"{name} ({cpu})": fault for cpu, each in images.items() for name, fault in each.faults.items()}
    return CheckResult(reference, faults or {"standing": "it holds no image: all have been withdrawn"}, images=images)


def _check_evidence(
    ledger: Ledger,
    digest: str,
    bundles: Sequence[Bundle],
    trust: Trust,
    wanted: Sequence[Accelerator],
    say: Callable[[str], None],
) -> CheckResult:
    reference = f"{ledger.repository}@{digest}"

    def read(kind: str) -> list[Any] | str:
        try:
            signer = trust.for_withdrawals() if kind == WITHDRAWAL_KIND else trust
            return signer.statements(reference, kind, say, bundles)
        except CheckFailedError as error:
            return error.message

    found = {"signature": read(KINDS["signature"])}
    with ThreadPoolExecutor() as pool:
        others = [name for name in KINDS if name not in found]
        found |= zip(others, pool.map(read, map(KINDS.__getitem__, others)), strict=True)
    faults = {name: result if isinstance(result, str) else None for name, result in found.items()}
    if isinstance(audits := found["audit"], list) and any(audit["audit"]["verdict"] != "pass" for audit in audits):
        faults["audit"] = "it did not pass"
    arches: dict[str, ArchStatus] = {}
    if isinstance(statements := found["hardware"], list):
        newest = max(statements, key=lambda statement: statement["at"])
        arches = {arch: from_json(ArchStatus, status) for arch, status in newest["arches"].items()}
        statuses = {
            str(device.device): getattr(arches.get(str(device.device)), "status", "not built") for device in wanted
        }
        faults["hardware"] = (
            "; ".join(f"{arch} is {status}" for arch, status in statuses.items() if status != "verified") or None
        )
    faults["standing"] = _standing(read(WITHDRAWAL_KIND), ledger.withdrawal(digest))
    scans = read(SCAN_KIND)
    scan = from_json(Scan, max(scans, key=lambda each: each["at"])) if isinstance(scans, list) else None
    return CheckResult(reference, faults, arches, scan)


def _images_in(manifest: bytes) -> dict[str, str] | None:
    """Return the digests in an index by their CPU, and None for what is no index."""
    try:
        listed = json.loads(manifest)["manifests"]
        images = {str(each["platform"]["architecture"]): str(each["digest"]) for each in listed}
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    # With two for one CPU, a client could pull the one that was not checked.
    is_ours = len(images) == len(listed) and images.keys() <= set(DOCKER_NAMES.values())
    return images if is_ours and all(map(DIGEST.fullmatch, images.values())) else None


def _standing(signed: list[Any] | str, recorded: Withdrawal | None) -> str | None:
    """Either is enough. To heed a false withdrawal costs less than to miss a true one."""
    if isinstance(signed, list):
        return f"it was withdrawn: {signed[0]['reason']}"
    return f"it was withdrawn: {recorded.reason} (the publisher has not signed this)" if recorded else None
