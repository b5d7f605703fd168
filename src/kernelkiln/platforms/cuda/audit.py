"""The rules for NVIDIA's GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kernelkiln.audit.coverage import Coverage
from kernelkiln.audit.inventory import Inventory, Package
from kernelkiln.audit.report import Policy, Report
from kernelkiln.components.kernels import features_of
from kernelkiln.hardware import Accelerator
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.toolkits import common_devices
from kernelkiln.platforms.audit_part import AuditPart
from kernelkiln.platforms.cuda import coverage, driver, features
from kernelkiln.platforms.cuda.reader import Reader
from kernelkiln.platforms.cuda.units import general_units
from kernelkiln.records.findings import NO_DEVICE_CODE, Finding, Waiver

if TYPE_CHECKING:
    from kernelkiln.audit.environment import PackageFolder
    from kernelkiln.audit.install_context import InstallContext
    from kernelkiln.platforms.cuda.jit import Needs
    from kernelkiln.records.promise import Promise


class Audit(AuditPart):
    reader = Reader

    def judge(
        self, inventory: Inventory, context: InstallContext | None, wanted: Sequence[Accelerator], policy: Policy
    ) -> Report:
        targets = tuple(target for target in wanted if isinstance(target, Arch))
        devices = targets or common_devices()
        by_package = _cover(inventory, devices, policy.required)
        findings = list(context.check_links()) if context else []
        compilers: set[str] = set()
        by_compilers: Needs = {}
        for environment in _environments(inventory, context):
            from kernelkiln.platforms.cuda import jit

            compilers.update(installed := jit.installed_jit_packages(environment))
            found = list(jit.check_jit(environment, inventory.packages, devices, by_compilers))
            findings += [finding for finding in found if targets or finding.arch is None]
            if context and installed and not environment.interpreter:
                context.skip(f"the C compiler and Python.h: no Python was found for {environment.site}")
        if not by_package:
            is_asked_otherwise = bool(by_compilers or (context and context.has_host and context.has_checked_links))
            findings.append(_no_device_code(inventory, is_asked_otherwise=is_asked_otherwise))
        needs = {
            d: driver.driver_needs(d, {p: by_package[p][d] for p in by_package}, by_compilers.get(d, ()))
            for d in devices
        }
        for device in targets:
            findings += [finding for by_device in by_package.values() for finding in by_device[device].findings]
            findings += driver.check_driver(policy.driver, device, needs[device]) if policy.driver else []
        return Report(
            subject=inventory.subject.name,
            has_target=bool(targets),
            devices=devices,
            packages=inventory.packages,
            coverage=by_package,
            drivers={device: next(iter(needs[device]), None) for device in devices},
            findings=findings,
            compiled_at_run_time=sorted(compilers),
            not_checked=[
                f"{library.binary.opaque_fatbins} of the fat binaries in {library.file}, with no cubin or PTX"
                for package in inventory.packages
                for library in package.libraries
                if library.binary.opaque_fatbins and not library.is_nvidia
            ]
            + list(filter(None, map(features.by_a_neighbour, by_package))),
        )

    def general_kernels(self, promise: Promise, report: Report) -> dict[str, list[list[str]]]:
        """By package, the arch lists of the kernels in its main library that every GPU calls."""
        main_files = {"torch": "torch/lib/libtorch_cuda."}
        for component in promise.components:
            if not component.jit:
                main_files[component.package] = (
                    f"{component.modules[0].replace('.', '/')}." if component.modules else ""
                )
        found = {}
        for package in filter(lambda package: package.name in main_files, report.coverage):
            libraries = (
                each
                for each in package.libraries
                if each.binary.has_kernels and each.inner.startswith(main_files[package.name])
            )
            lists = {library.binary.units[index].codes for library in libraries for index in general_units(library)}
            if lists:
                found[package.name] = sorted(list(map(str, codes)) for codes in lists)
        return found

    def probe_settings(
        self, sites: Sequence[str], devices: Sequence[Accelerator], waivers: Sequence[Waiver]
    ) -> dict[str, Any]:
        from kernelkiln.platforms.cuda.load_all import fatbins_to_load

        return {"containers": fatbins_to_load(sites, [each for each in devices if isinstance(each, Arch)], waivers)}


def _environments(inventory: Inventory, context: InstallContext | None) -> list[PackageFolder]:
    """A wheel is its own, for the compilers that it brings."""
    subject = inventory.subject
    if subject.kind == "wheel":
        from kernelkiln.audit.environment import PackageFolder

        return [PackageFolder(subject.tree, "/", {}, has_system=False)]
    return list(context.environments.values()) if context else []


def _cover(
    inventory: Inventory, devices: Sequence[Arch], required: Sequence[str]
) -> dict[Package, dict[Accelerator, Coverage]]:
    with_kernels = [package for package in inventory.packages if package.has_kernels]
    own = [package for package in with_kernels if not package.is_nvidia]
    return {
        package: {
            device: coverage.judge(
                package,
                device,
                is_whole=package.site in inventory.whole_sites,
                must_run=package.name in required or own == [package],
            )
            for device in devices
        }
        for package in with_kernels
    }


def _no_device_code(inventory: Inventory, *, is_asked_otherwise: bool) -> Finding:
    """`is_asked_otherwise` says that its linking, or its compiler, was checked."""
    libraries = [library for package in inventory.packages for library in package.libraries]
    message, remedy = "no CUDA kernels were found in it", "check that this is a CUDA build, and the right path"
    if any(library.binary.relocatable_units for library in libraries):
        message, remedy = "its device code is relocatable, and was never linked", "link it with `nvcc -dlink`"
    elif other := inventory.named_platform:
        socs = " ".join(sorted({soc for package in inventory.packages for soc in package.socs}))
        message, remedy = (
            f"its kernels are for {other.vendor} ({socs})",
            f"pass {other.device_option} for such a device",
        )
    elif is_asked_otherwise and not any(each.name == "torch" or features_of(each.name) for each in inventory.packages):
        message += ", so only its linking and its compilers were checked"
        return Finding(NO_DEVICE_CODE, "warning", None, None, None, message, f"if it should have some, {remedy}")
    return Finding(NO_DEVICE_CODE, "error", None, None, None, f"{message}, so nothing was proved", remedy)
