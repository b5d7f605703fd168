"""Apply a team's exceptions, and fail those that have outlived their cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernelkiln.components.kernels import ends_in
from kernelkiln.hardware import Accelerator
from kernelkiln.records.findings import MISSING_ARCH, UNUSED_WAIVER, WAIVABLE, Finding, Waiver


def apply_waivers(
    findings: Sequence[Finding], waivers: Sequence[Waiver], exemptions: Sequence[Waiver] = ()
) -> list[Finding]:
    """`exemptions` are waivers that need not be used."""
    result, used = [], set()
    for finding in findings:
        covering = [waiver for waiver in (*waivers, *exemptions) if _covers(waiver, finding)]
        used.update(covering)
        result.append(replace(finding, severity="warning", waived=covering[0].reason) if covering else finding)
    return result + [
        Finding(
            UNUSED_WAIVER,
            "error",
            waiver.package,
            waiver.file,
            waiver.arch,
            f"the waiver of {waiver.rule} is no longer needed. Its reason was: {waiver.reason}",
            "remove it from the matrix, or narrow it with `releases`, `targets` or `arch`",
        )
        for waiver in waivers
        if waiver not in used
    ]


def _covers(waiver: Waiver, finding: Finding) -> bool:
    return (
        finding.severity == "error"
        and finding.rule in WAIVABLE
        and (waiver.package, waiver.rule) == (finding.package, finding.rule)
        and (waiver.arch is None or finding.arch in (waiver.arch, None))
        and (waiver.feature is None or waiver.feature.lower() == (finding.feature or "").lower())
        and (waiver.file is None or ends_in(str(finding.file), waiver.file))
    )


def waived_for(
    package: str, device: Accelerator, waivers: Sequence[Waiver], file: str | None, feature: str | None
) -> str | None:
    """Return the team's reason for doing without this on the device."""
    loss = Finding(MISSING_ARCH, "error", package, file, str(device), "", "", feature)
    return apply_waivers([loss], waivers)[0].waived
