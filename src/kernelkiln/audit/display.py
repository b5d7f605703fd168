"""Lay out an audit's report, or a comparison of two, as a page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kernelkiln.audit.coverage import Coverage, Excuse, Status
from kernelkiln.audit.report import ModelNeed, Report
from kernelkiln.components.kernels import features_of
from kernelkiln.hardware.arch import format_arches
from kernelkiln.page import Page
from kernelkiln.platforms import platform_of
from kernelkiln.records.findings import Finding
from kernelkiln.text import count

if TYPE_CHECKING:
    from kernelkiln.audit.diff import Comparison

_WORDS: dict[Status, str] = {"native": "native", "ptx": "via PTX", "missing": "MISSING", "unused": "-"}


def report_page(report: Report, *, every_warning: bool = False) -> Page:
    findings, hidden = (report.findings, 0) if every_warning else _abridged(report.findings)
    notes = [f"Warnings not shown: {hidden}. `kiln audit --all` and the JSON have them."] if hidden else []
    notes += _excuses(report.excused, in_full=every_warning)
    for package in filter(lambda package: package.socs, report.coverage):
        version = report.built_with.get(package.name)
        toolkit = f", by {platform_of(report.devices[0]).title} {version}" if version else ""
        notes.append(f"{package.title} is compiled for {' '.join(package.socs)}{toolkit}.")
    if not report.has_target:
        notes += _holdings(report)
    if report.compiled_at_run_time:
        notes.append(f"Compiled at run time, so not in the table: kernels of {', '.join(report.compiled_at_run_time)}.")
    notes += [f"Not checked: {what}." for what in report.not_checked]
    return Page(_coverage_table(report), findings, _conclusion(report), notes)


def comparison_page(comparison: Comparison) -> Page:
    grouped: dict[tuple[str, ...], list[str]] = {}
    for item in sorted(comparison.differences, key=lambda item: (not item.is_loss, item.package or "")):
        change = " -> ".join(_WORDS.get(side, side) if side else "absent" for side in (item.old, item.new))  # type: ignore[call-overload]
        grouped.setdefault(("LOST" if item.is_loss else "gained", item.package or "", item.what, change), []).append(
            item.arch
        )
    table = [[*key, " ".join(arches)] for key, arches in grouped.items()]
    outcome = "loses what is listed" if comparison.loses else "loses nothing"
    return Page(
        [["", "package", "what", "change", "on"], *table] if table else [],
        comparison.new_errors,
        f"{comparison.old.subject} -> {comparison.new.subject} {outcome}",
    )


def _coverage_table(report: Report) -> list[list[str]]:
    if not report.coverage:
        return []
    shown = report.main_coverage
    vendors = [by_device for package, by_device in report.coverage.items() if package not in shown]
    rows = []
    for package, by_device in shown.items():
        coverages = [by_device[device] for device in report.devices]
        rows.append([package.title, *(_WORDS[coverage.status] for coverage in coverages)])
        for feature in features_of(package.name):
            if any(feature in coverage.features or feature in coverage.not_offered for coverage in coverages):
                rows.append([f"  {feature}", *(_feature_word(feature, coverage) for coverage in coverages)])
    if report.model:
        rows.append(["the model", *("has kernels" if report.runs_model_on(d) else "MISSING" for d in report.devices)])
        for needs in zip(*report.model.needs.values(), strict=True):
            rows.append([f"  {needs[0].what}", *map(_need_word, needs)])
    if vendors:
        summary = [
            "see below" if any(v[device].findings for v in vendors) and report.has_target else "advisory"
            for device in report.devices
        ]
        rows.append([f"NVIDIA's libraries ({len(vendors)})", *summary])
    running = [device for device in report.devices if report.runs_on(device) or report.runs_model_on(device)]
    drivers = [str(report.drivers.get(device) or "-") if device in running else "-" for device in report.devices]
    return [["package", *map(str, report.devices)], *rows, *([["oldest driver", *drivers]] if report.drivers else [])]


def _feature_word(feature: str, coverage: Coverage) -> str:
    if feature in coverage.features:
        return _WORDS[coverage.features[feature]]
    return "not offered" if feature in coverage.not_offered else "not found"


def _need_word(need: ModelNeed) -> str:
    return "not offered" if need.by is None else f"{need.by}: MISSING" if need.status == "missing" else need.by


def _excuses(excused: Sequence[Excuse], *, in_full: bool) -> list[str]:
    if in_full:
        return [
            f"Excused on {each.arch}: {each.count} in {each.file.rpartition('-packages/')[2]}, "
            f"holding {each.holds}: {each.reason}."
            for each in excused
        ]
    totals = Counter[str]()
    for each in excused:
        totals[each.arch] += each.count
    counts = ", ".join(f"{number} on {arch}" for arch, number in totals.items())
    return [f"Fat binaries that cannot run, and are excused: {counts}. `kiln audit --all` says why."] if totals else []


def _holdings(report: Report) -> list[str]:
    """The table has only the common GPUs, so say what else there is."""
    packages = report.main_coverage
    notes = [
        f"{package.title} holds, across its fat binaries: "
        + format_arches({code for library in package.libraries for code in library.binary.codes})
        for package in packages
        if package.has_kernels
    ]
    if any(coverage.status == "missing" for by_device in packages.values() for coverage in by_device.values()):
        notes.append(f"Pass {platform_of(report.devices[0]).device_option} to see what is missing, and why.")
    return notes


def _conclusion(report: Report) -> str:
    errors = sum(finding.severity == "error" for finding in report.findings)
    counted = count(errors, "error")
    if not report.has_target:
        devices = [device for device in report.devices if report.runs_on(device)]
        supported = format_arches(devices) if devices else f"none of the common {platform_of(report.devices[0]).unit}s"
        return f"{report.subject} has kernels for {supported}" + (f", and {counted}" if errors else "")
    asked = (f"{report.model.name} on " if report.model else "") + format_arches(report.devices)
    if errors:
        return f"{report.subject} fails the audit for {asked}, with {counted}"
    return f"{report.subject} passes the audit for {asked}. No kernel was run"


def _abridged(findings: Sequence[Finding]) -> tuple[list[Finding], int]:
    """Errors must not drown in warnings. With no error, each package shows its first warning of each rule."""
    has_errors = any(finding.severity == "error" for finding in findings)
    first = {(finding.package, finding.rule): finding for finding in reversed(findings)}
    shown = [
        finding
        for finding in findings
        if finding.severity == "error"
        or finding.waived
        or (not has_errors and first[finding.package, finding.rule] is finding)
    ]
    return shown, len(findings) - len(shown)
