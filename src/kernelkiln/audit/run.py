"""One audit: open the subject, and put it through each rule."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelkiln.audit import coverage, driver
from kernelkiln.audit.budget import Budget
from kernelkiln.audit.inputs import open_subject
from kernelkiln.audit.inventory import Inventory, Package, take_inventory
from kernelkiln.audit.report import LINKING_NOT_CHECKED, Report
from kernelkiln.audit.scan import LIBRARY_NAME
from kernelkiln.audit.tree import is_within
from kernelkiln.audit.waivers import apply_waivers
from kernelkiln.errors import InputError
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.toolkits import common_devices
from kernelkiln.records.findings import NO_DEVICE_CODE, UNREADABLE, Finding, Waiver


@dataclass(frozen=True)
class Policy:
    """The machine that the subject must run on."""

    arches: Sequence[Arch] = ()
    driver: str | None = None
    waivers: Sequence[Waiver] = ()
    # Packages that must have kernels for every arch, even if all that they have is specialised.
    required: Sequence[str] = ()
    # Which image to take from a multi-platform one.
    cpu: str | None = None


def audit(
    what: str | os.PathLike[str], policy: Policy | None = None, against: str | os.PathLike[str] | None = None
) -> Report:
    """`against` is an environment or image that `what` would be installed in."""
    policy = policy or Policy()
    targets = tuple(sorted({arch.device for arch in policy.arches}))
    devices = targets or common_devices()
    budget = Budget()
    # It is only linked against, so no kernel name in it matters.
    host = take_inventory(open_subject(os.fspath(against), (), budget, policy.cpu)) if against else None
    inventory = take_inventory(open_subject(os.fspath(what), devices, budget, policy.cpu, has_host=bool(host)))

    findings = list(_unreadable(inventory))
    by_package = _cover(inventory, devices, policy.required)
    if not by_package:
        findings.append(_no_device_code(inventory))
    needs = {d: driver.driver_needs(d, {package: by_package[package][d] for package in by_package}) for d in devices}
    for device in targets:
        findings += [finding for by_device in by_package.values() for finding in by_device[device].findings]
        findings += driver.check_driver(policy.driver, device, needs[device]) if policy.driver else []

    not_checked = [
        f"{library.binary.opaque_containers} of the containers in {library.file}, which hold neither cubins nor PTX"
        for package in inventory.packages
        for library in package.libraries
        if library.binary.opaque_containers and not (package.is_vendors or library.is_vendors)
    ]
    compilers: list[str] = []
    if host or inventory.subject.kind in ("folder", "image"):
        from kernelkiln.audit.surroundings import Surroundings

        surroundings = Surroundings(inventory, host)
        findings += [*surroundings.check_links(), *surroundings.check_compilers(targets)]
        not_checked += surroundings.not_checked
        compilers = sorted(surroundings.compilers)
    elif any(library.binary.is_about_gpus for package in inventory.packages for library in package.libraries):
        not_checked.append(LINKING_NOT_CHECKED)

    findings = apply_waivers(list(dict.fromkeys(findings)), policy.waivers)
    return Report(
        subject=inventory.subject.name,
        has_target=bool(targets),
        devices=devices,
        packages=inventory.packages,
        coverage=by_package,
        drivers={device: next(iter(needs[device]), None) for device in devices},
        findings=sorted(findings, key=lambda f: (f.severity != "error", f.package or "", f.file or "")),
        compiled_at_run_time=compilers,
        not_checked=not_checked,
    )


def _cover(
    inventory: Inventory, devices: Sequence[Arch], required: Sequence[str]
) -> dict[Package, dict[Arch, coverage.Coverage]]:
    with_kernels = [package for package in inventory.packages if package.has_kernels]
    own = [package for package in with_kernels if not package.is_vendors]
    return {
        package: {
            device: coverage.judge(
                package,
                device,
                is_whole=package.site in inventory.sites and is_within(package.site, inventory.subject.top),
                must_run=package.name in required or own == [package],
            )
            for device in devices
        }
        for package in with_kernels
    }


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
            is_mount_point = problem == "it is empty" and library.is_vendors and not package.site
            yield Finding(
                UNREADABLE,
                "warning" if is_stray or is_mount_point else "error",
                package.name,
                library.file,
                None,
                f"cannot be read, so nothing is known of it: {problem}",
                "install or build it again",
            )


def _no_device_code(inventory: Inventory) -> Finding:
    libraries = [library for package in inventory.packages for library in package.libraries]
    message, remedy = "no CUDA kernels were found in it", "check that this is a CUDA build, and the right path"
    if any(library.binary.relocatable_units for library in libraries):
        message, remedy = "its device code is relocatable, and was never linked", "link it with `nvcc -dlink`"
    return Finding(NO_DEVICE_CODE, "error", None, None, None, f"{message}, so nothing was proved", remedy)
