"""One audit: open the subject, and put it through each rule."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernelkiln.audit.inputs import open_subject
from kernelkiln.audit.inventory import Inventory, take_inventory
from kernelkiln.audit.report import LINKING_NOT_CHECKED, Policy, Report
from kernelkiln.audit.scan import LIBRARY_NAME, Budget
from kernelkiln.audit.waivers import apply_waivers
from kernelkiln.binary.elf import cpu_of
from kernelkiln.errors import InputError
from kernelkiln.hardware import Accelerator
from kernelkiln.hardware.toolkits import common_devices
from kernelkiln.platforms import DEFAULT_PLATFORM, platform_of
from kernelkiln.records.findings import PTX_ONLY, UNREADABLE, UNUSED_WAIVER, Finding


def audit(
    what: str | os.PathLike[str], policy: Policy | None = None, against: str | os.PathLike[str] | None = None
) -> Report:
    """`against` is an environment or image that `what` would be installed in."""
    policy = policy or Policy()
    targets = _targets(policy.arches)
    devices = targets or common_devices()
    model = None
    if policy.model and not targets:
        raise InputError("the kernels that a model needs depend on the GPU", "add --arch, or leave --model out")
    if policy.model:
        from kernelkiln.components.vllm.models import read_model

        model = read_model(policy.model)
    budget = Budget()
    # It is only linked against, so no kernel name in it matters.
    host = take_inventory(open_subject(os.fspath(against), (), budget, policy.cpu)) if against else None
    inventory = take_inventory(open_subject(os.fspath(what), devices, budget, policy.cpu, has_host=bool(host)))
    _require_cpu(inventory, policy.cpu)
    context = None
    if host or inventory.subject.kind in ("folder", "image"):
        from kernelkiln.audit.install_context import InstallContext

        context = InstallContext(inventory, host)
    platform = platform_of(targets[0]) if targets else inventory.named_platform or DEFAULT_PLATFORM
    report = platform.audit.judge(inventory, context, targets, policy)
    if model:
        from kernelkiln.audit.model import with_model

        report = with_model(report, inventory, model)
    not_checked = [*report.not_checked, *inventory.not_checked, *(context.not_checked if context else ())]
    if not context and any(library.binary.is_about_gpus for p in inventory.packages for library in p.libraries):
        not_checked.append(LINKING_NOT_CHECKED)
    found = [*_unreadable(inventory), *(_held_to_native(finding, policy) for finding in report.findings)]
    findings = apply_waivers(list(dict.fromkeys(found)), policy.waivers, policy.exemptions)
    # The image may still need a waiver that this one model does not.
    findings = [finding for finding in findings if not (model and finding.rule == UNUSED_WAIVER)]
    findings.sort(key=lambda f: (f.severity != "error", f.package or "", f.file or ""))
    return replace(report, findings=findings, not_checked=not_checked, platform=inventory.subject.platform)


def _held_to_native(finding: Finding, policy: Policy) -> Finding:
    if finding.rule != PTX_ONLY or finding.package not in policy.native:
        return finding
    remedy = (
        "it was compiled here, so its build reaches nvcc in a way that kiln cannot rewrite, or ships a finished "
        "binary. Give its arch flags on nvcc's command line, or waive ptx-only"
    )
    return replace(finding, severity="error", remedy=remedy)


def _targets(arches: Sequence[Accelerator]) -> tuple[Accelerator, ...]:
    if len(set(map(platform_of, arches))) > 1:
        raise InputError("no image is for devices of two platforms", "audit it once for each")
    return tuple(sorted({arch.device for arch in arches}))


def _require_cpu(inventory: Inventory, cpu: str | None) -> None:
    binaries = (library.binary for package in inventory.packages for library in package.libraries)
    found = {cpu_of(each.linkage.machine) for each in binaries if cpu and each.linkage and each.is_about_gpus}
    if found and cpu not in found:
        raise InputError(
            f"its libraries are for {min(found)}, not {cpu}", "name that CPU's build", inventory.subject.name
        )


def _unreadable(inventory: Inventory) -> Iterator[Finding]:
    subject = inventory.subject
    for package in inventory.packages:
        for library in package.libraries:
            if (problem := library.binary.problem) is None:
                continue
            if subject.kind == "library":
                raise InputError(f"cannot be read: {problem}", "build or download it again", subject.name)
            # An operating system has stubs and samples of its own, which no GPU package loads.
            is_stray = subject.kind == "image" and not package.site and not LIBRARY_NAME.fullmatch(library.name)
            is_mount_point = problem == "it is empty" and library.is_nvidia and not package.site
            yield Finding(
                UNREADABLE,
                "warning" if is_stray or is_mount_point else "error",
                package.name,
                library.file,
                None,
                f"cannot be read, so nothing is known of it: {problem}",
                "install or build it again",
            )
