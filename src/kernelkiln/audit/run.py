"""One audit: open the subject, and put it through each rule."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelkiln.audit import coverage, driver, jit, linking
from kernelkiln.audit.environment import Environment, environments_of, main_environment
from kernelkiln.audit.inputs import open_subject
from kernelkiln.audit.inventory import Inventory, Package, take_inventory
from kernelkiln.audit.loader import Loader
from kernelkiln.audit.report import Report
from kernelkiln.audit.scan import LIBRARY_NAME, Scanner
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
    scanner = Scanner(devices)
    host = _open_host(os.fspath(against), policy) if against else None
    inventory = take_inventory(open_subject(os.fspath(what), scanner, policy.cpu))

    findings = list(_unreadable(inventory))
    by_package = _cover(inventory, devices, policy.required)
    if not by_package:
        findings.append(_no_device_code(inventory))
    needs = {d: driver.driver_needs(d, {package: by_package[package][d] for package in by_package}) for d in devices}
    for device in targets:
        findings += [finding for by_device in by_package.values() for finding in by_device[device].findings]
        findings += driver.check_driver(policy.driver, device, needs[device]) if policy.driver else []

    environments = environments_of(inventory)
    not_checked = [
        f"{library.binary.opaque_containers} of the containers in {library.file}, which hold neither cubins nor PTX"
        for package in inventory.packages
        for library in package.libraries
        if library.binary.opaque_containers and not (package.is_vendors or library.is_vendors)
    ]
    findings += _check_links(inventory, environments, host, not_checked)
    compilers = set()
    for environment in [] if host else environments.values():
        compilers.update(installed := jit.installed_jit_packages(environment))
        findings += jit.check_jit(environment, targets)
        if installed and not environment.interpreter:
            not_checked.append(f"the C compiler and Python.h: no Python was found for {environment.site}")

    findings = apply_waivers(list(dict.fromkeys(findings)), policy.waivers)
    return Report(
        subject=inventory.subject.name,
        has_target=bool(targets),
        devices=devices,
        packages=inventory.packages,
        coverage=by_package,
        drivers={device: next(iter(needs[device]), None) for device in devices},
        findings=sorted(findings, key=lambda f: (f.severity != "error", f.package or "", f.file or "")),
        compiled_at_run_time=sorted(compilers),
        not_checked=not_checked,
    )


def _open_host(name: str, policy: Policy) -> Environment:
    # It is only linked against, so no kernel name in it matters.
    environment = main_environment(take_inventory(open_subject(name, Scanner(()), policy.cpu)))
    if environment is None:
        raise InputError(
            "there is no Python environment here", "give --against a virtual environment or an image", name
        )
    return environment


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
                is_whole=package.site in inventory.sites and _is_within(package.site, inventory.subject.top),
                must_run=package.name in required or own == [package],
            )
            for device in devices
        }
        for package in with_kernels
    }


def _is_within(path: str | None, folder: str) -> bool:
    return path is not None and posixpath.commonpath([path, folder]) == folder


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


def _check_links(
    inventory: Inventory, environments: dict[str | None, Environment], host: Environment | None, not_checked: list[str]
) -> Iterator[Finding]:
    subject = inventory.subject
    loaders: dict[str | None, Loader] = {}
    # What no distribution owns, such as an editable install, is imported by the main environment's Python.
    main = main_environment(inventory) if environments else None
    for package in inventory.packages:
        machines = {
            lib.binary.linkage.machine for lib in package.libraries if linking.is_about_gpus(lib) and lib.binary.linkage
        }
        if not machines:
            continue
        environment = host or (environments.get(package.site) if package.site else main)
        if environment is None:
            note = "linking, which depends on where it is installed: pass --against ENV"
        else:
            guest = (subject.tree, package.site or posixpath.dirname(posixpath.dirname(package.libraries[0].path)))
            loader = Loader(environment, guest) if host else loaders.setdefault(environment.site, Loader(environment))
            yield from linking.check_links(package, subject.tree, loader)
            if all(map(loader.has_system_for, machines)):
                continue
            note = "the system's libraries: none for this CPU were found"
        if note not in not_checked:
            not_checked.append(note)
