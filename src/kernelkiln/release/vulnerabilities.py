"""Scan an SBOM with grype, and judge what it finds by the matrix's policy."""

from __future__ import annotations

import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timezone
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelkiln.errors import HostError
from kernelkiln.host.process import run
from kernelkiln.lock import needs
from kernelkiln.matrix import Release
from kernelkiln.matrix.schema import VulnerabilitiesSection, VulnerabilityWaiverSection
from kernelkiln.matrix.values import SEVERITIES
from kernelkiln.records.lock import Lock
from kernelkiln.release.tools import environment, error_of, program
from kernelkiln.text import count

_NO_DATABASE = "failed to load vulnerability db"


@dataclass(frozen=True)
class Vulnerability:
    id: str
    severity: str
    package: str
    version: str
    fixed_in: list[str]
    verdict: Literal["fails", "waived", "no fix", "below the threshold"]
    cure: str
    # The waiver's reason.
    waived: str | None = None

    def __str__(self) -> str:
        fixed = f", fixed in {' and '.join(self.fixed_in)}" if self.fixed_in else ""
        return f"{self.id} ({self.severity}) in {self.package} {self.version}{fixed}"


@dataclass(frozen=True)
class Scan:
    verdict: Literal["pass", "fail", "not scanned"]
    # Why it was not scanned, or else what was left out of the judgement.
    notes: list[str] = field(default_factory=list)
    at: str = ""
    scanner: str | None = None
    database: str | None = None
    fail_on: str | None = None
    found: list[Vulnerability] = field(default_factory=list)

    def summary(self) -> str:
        if self.verdict == "not scanned":
            return f"not scanned for vulnerabilities: {'; '.join(self.notes)}"
        verdicts = ", ".join(f"{verdict}: {n}" for verdict, n in Counter(each.verdict for each in self.found).items())
        return f"{self.scanner}, with its database of {self.database}, found {verdicts or 'no vulnerability'}"

    def lines(self) -> list[str]:
        waived = [f"waived: {each}: {each.waived}" for each in self.found if each.waived]
        return [self.summary(), *waived, *(self.notes if self.verdict != "not scanned" else ())]

    def refusals(self, policy: VulnerabilitiesSection | None) -> list[str]:
        if policy and policy.must_scan and self.verdict == "not scanned":
            return [f"it was {self.summary()}, and the matrix says `must_scan`"]
        return [f"{each}. Cure: {each.cure}" for each in self.found if each.verdict == "fails"]


def scan_sbom(
    sbom: Path, policy: VulnerabilitiesSection | None, release: Release, lock: Lock, say: Callable[[str], None]
) -> Scan:
    if policy is None:
        return Scan("not scanned", ["the matrix has no `vulnerabilities`"])
    now = datetime.now(timezone.utc)
    at = now.isoformat(timespec="seconds")
    # An empty configuration, or a .grype.yaml on this machine could excuse what the matrix does not.
    with tempfile.NamedTemporaryFile(suffix=".yaml") as empty:
        command = [program("grype", say), f"sbom:{sbom}", "--output=json", f"--config={empty.name}"]
        result = run(command, env=environment(GRYPE_CHECK_FOR_APP_UPDATE="false", NO_COLOR="1"))
    if result.returncode and _NO_DATABASE in result.stderr:
        why = re.search(rf"{_NO_DATABASE}: *(.*?)(\x1b|$)", result.stderr, re.MULTILINE)
        return Scan("not scanned", [f"grype has no usable database ({why and why[1]})"], at)
    if result.returncode:
        raise HostError(f"grype failed: {error_of(result)}", "check the SBOM and grype's variables, and run it again")
    report = json.loads(result.stdout)
    used: list[VulnerabilityWaiverSection] = []
    found = {}
    for match in report["matches"]:
        each, waiver = _judged(match, policy, release, lock), _waiver_for(match, policy)
        used += [waiver] if waiver else []
        if waiver and each.verdict == "fails" and not _has_ended(waiver, now.date()):
            each = replace(each, verdict="waived", waived=waiver.reason)
        found[each.id, each.package, each.version] = each
    notes = list(_notes_on_waivers(policy, used, now.date()))
    if ignored := report.get("ignoredMatches"):
        notes.append(f"grype's own rules and variables left out {count(len(ignored), 'finding')}")
    return Scan(
        "fail" if any(each.verdict == "fails" for each in found.values()) else "pass",
        notes,
        at,
        f"grype {report['descriptor']['version']}",
        report["descriptor"]["db"]["status"]["built"][:10],
        policy.fail_on,
        sorted(found.values(), key=lambda each: (-_rank(each.severity), each.package, each.id)),
    )


def _judged(match: dict[str, Any], policy: VulnerabilitiesSection, release: Release, lock: Lock) -> Vulnerability:
    artifact, fault = match["artifact"], match["vulnerability"]
    severity, fixed_in = fault.get("severity", "unknown").lower(), fault["fix"]["versions"]
    is_serious = _rank(severity) >= _rank(policy.fail_on)
    return Vulnerability(
        fault["id"],
        severity,
        artifact["name"],
        artifact["version"],
        fixed_in,
        "below the threshold" if not is_serious else "no fix" if policy.only_fixed and not fixed_in else "fails",
        _cure(artifact, release, lock) if fixed_in else "no fixed version is known. Remove the package, or waive it",
    )


def _rank(severity: str) -> int:
    """One that nobody has rated yet counts as low."""
    return SEVERITIES.index(severity) if severity in SEVERITIES else -1 if severity == "negligible" else 0


def _cure(artifact: dict[str, Any], release: Release, lock: Lock) -> str:
    name, version = canonicalize_name(artifact["name"]), artifact["version"]
    if artifact["type"] == "deb":
        return "make the candidate again, which takes the day's system updates"
    holders = [
        title
        for title, each in lock.environments.items()
        if (package := each.package(name)) and package.version.partition("+")[0] == version.partition("+")[0]
    ]
    if not holders:
        return "it is a copy inside another package, or in kiln's own environment. Upgrade that one, or waive it"
    named = {"torch", *(component.distribution for component in release.components)}
    for requirement in map(Requirement, (*release.packages, *release.overrides)):
        if any(each.operator in ("==", "===") for each in requirement.specifier):
            named.add(canonicalize_name(requirement.name))
    if name in named:
        return f"raise its version in release {release.name} of the matrix, and run `kiln lock {release.name}`"
    return f"`kiln lock {release.name} --upgrade {name}{' --runtime-only' * (needs.RUNTIME in holders)}`"


def _waiver_for(match: dict[str, Any], policy: VulnerabilitiesSection) -> VulnerabilityWaiverSection | None:
    """An advisory has several names, such as a GHSA and a CVE, and any of them will do."""
    names = {each["id"].upper() for each in (match["vulnerability"], *match.get("relatedVulnerabilities", ()))}
    package = canonicalize_name(match["artifact"]["name"])
    fitting = [
        waiver
        for waiver in policy.waivers
        if str(waiver.id).upper() in names and package == canonicalize_name(waiver.package or package)
    ]
    return max(fitting, key=lambda waiver: waiver.until or date.max, default=None)


def _has_ended(waiver: VulnerabilityWaiverSection, today: date) -> bool:
    return waiver.until is not None and waiver.until < today


def _notes_on_waivers(
    policy: VulnerabilitiesSection, used: list[VulnerabilityWaiverSection], today: date
) -> Iterator[str]:
    for waiver in policy.waivers:
        if _has_ended(waiver, today):
            yield f"the waiver of {waiver.id} ended on {waiver.until}"
        elif waiver not in used:
            yield f"the waiver of {waiver.id} matches nothing in this image"
