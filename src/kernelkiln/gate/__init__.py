"""The Dockerfile's audit stage: hold an environment to its cell's promise, and write the manifest."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from kernelkiln import __version__
from kernelkiln.audit import Policy, Report, audit
from kernelkiln.audit.inventory import Package
from kernelkiln.errors import InputError, Severity
from kernelkiln.files import read_text
from kernelkiln.gate.at_run_time import at_run_time
from kernelkiln.gate.imports import ahead_of_time_error, connector_errors, import_error
from kernelkiln.hardware import Accelerator
from kernelkiln.platforms import Platform, parse_device, platform_of
from kernelkiln.records.findings import (
    CANN_MISSING,
    COMPONENT_MISSING,
    FOREIGN_PACKAGE,
    IMPORT_FAILED,
    NO_DEVICE_CODE,
    UNDECLARED_DEVICE_CODE,
    Finding,
)
from kernelkiln.records.manifest import Manifest
from kernelkiln.records.promise import MAX_PROMISE_BYTES, Promise, PromisedComponent

# What a wheel stage writes beside its wheel.
COMPILE_RECORD = "compiled.json"

_EXTENSION = re.compile(r"([\w/]+)\.(?:abi3|cpython-[\w-]+)\.so")
_TORCHS_OWN = ("torch", "torchaudio", "torchcodec", "torchvision", "triton", "torch-npu", "triton-ascend")
_SKIPPED = "look in the log of its wheel stage for why it left its extension out"

_FROM_THE_PROMISE = [field.name for field in fields(Promise) if field.name not in ("components", "waivers")]

Records = Mapping[str, Mapping[str, Any]]
_NO_RECORDS: Records = {}


def read_promise(path: Path) -> Promise:
    promise = Promise.parse(read_text(path, MAX_PROMISE_BYTES), str(path))
    try:
        devices_of(promise)
    except ValueError as error:
        raise InputError(f"this is not a cell's promise: {error}", "run `kiln render`", str(path)) from None
    return promise


def devices_of(promise: Promise) -> list[Accelerator]:
    return list(map(parse_device, promise.arches))


def read_records(folder: Path) -> dict[str, dict[str, Any]]:
    """By component, from a folder that has one below it for each."""
    return {path.parent.name: json.loads(path.read_text()) for path in folder.glob(f"*/{COMPILE_RECORD}")}


def check_environment(
    promise: Promise, environment: Path, records: Records = _NO_RECORDS, origins: Mapping[str, str] = {}
) -> Report:
    """The audit of the environment, with what is wrong with its components in front."""
    compiled = [c for c in promise.components if origins.get(c.name, "source") == "source"]
    report = audit(f"dir:{environment}", policy_for(promise, compiled))
    platform = platform_of(devices_of(promise)[0])
    can_import = not any(finding.rule == CANN_MISSING for finding in report.findings)
    faults: list[Finding] = []
    for component in promise.components:
        ahead_of_time = records.get(component.name, {}).get("ahead_of_time", [])
        found = list(_absences(component, report, has_kernels=bool(ahead_of_time)))
        faults += found or (_failed_imports(component, report, environment, ahead_of_time) if can_import else ())
    not_checked = report.not_checked + ([] if can_import else ["that each component imports, which needs CANN"])
    if len(pair := [each for each in promise.components if each.name in ("vllm", "lmcache")]) == 2:
        # Where vLLM is only a host, its platform's plugin needs the device to be imported.
        can_connect = not faults and not any(each.host_only for each in pair)
        if connectors := connector_errors(environment, platform) if can_connect else {}:
            faults += _failed_connectors(connectors)
        else:
            not_checked.append("that vLLM's connectors to LMCache import")
    faults += [*_undeclared(promise, report), *_foreign(platform, report)]
    return replace(report, subject=promise.cell, findings=[*faults, *report.findings], not_checked=not_checked)


def check_wheel(promise: Promise, component: PromisedComponent, wheel: Path) -> list[Finding]:
    """The errors that show in a wheel by itself. Linking and imports take the image."""
    report = audit(wheel, policy_for(promise, [component]))
    findings = [*_absences(component, report, has_kernels=False), *report.findings]
    return [finding for finding in findings if finding.severity == "error" and finding.package == component.package]


def policy_for(promise: Promise, compiled: Sequence[PromisedComponent] = ()) -> Policy:
    """What the audit demands of a cell's image. The `compiled` components may not depend on PTX."""
    required = [component.package for component in promise.components if not (component.jit or component.host_only)]
    toolkit = promise.versions.get(platform_of(devices_of(promise)[0]).name)
    native = [component.package for component in compiled]
    return Policy(
        devices_of(promise),
        waivers=promise.waivers,
        required=required,
        toolkit=toolkit,
        native=native,
        exemptions=promise.exemptions,
    )


def _installed(component: PromisedComponent, report: Report) -> Package | None:
    return next((p for p in report.packages if p.name == component.package and p.version), None)


def _fault(component: PromisedComponent, rule: str, message: str, remedy: str) -> Finding:
    return Finding(rule, "error", component.package, None, None, message, remedy)


def _absences(component: PromisedComponent, report: Report, *, has_kernels: bool) -> Iterator[Finding]:
    """`has_kernels` is for a component that could do without, and was told to compile some."""
    package = _installed(component, report)
    if package is None:
        yield _fault(component, COMPONENT_MISSING, "the component is not installed", "check its wheel's name")
        return
    promised, installed = Version(component.version), Version(str(package.version))
    if promised not in (installed, Version(installed.public)):
        message = f"version {installed} is installed, and the matrix says {promised}"
        yield _fault(component, COMPONENT_MISSING, message, "make the two agree")
    may_have_none = component.host_only or (
        not has_kernels and (component.jit or component.package in report.compiled_at_run_time)
    )
    if package not in report.coverage and (component.modules or not may_have_none):
        remedy = f"{_SKIPPED}. If it compiles them at run time, set `jit: true`"
        yield _fault(
            component, NO_DEVICE_CODE, f"the component holds no {platform_of(report.devices[0]).title} kernels", remedy
        )
        return
    for device, coverage in report.coverage.get(package, {}).items() if has_kernels else ():
        if coverage.status == "unused":
            yield _fault(component, NO_DEVICE_CODE, f"nothing compiled ahead of time runs on {device}", _SKIPPED)
    with_kernels = _modules_with_kernels(package)
    for module in component.modules:
        if module not in with_kernels:
            message = f"the module {module} is absent, or holds no {platform_of(report.devices[0]).title} kernels"
            yield _fault(component, NO_DEVICE_CODE, message, _SKIPPED)


def _failed_imports(
    component: PromisedComponent, report: Report, environment: Path, ahead_of_time: list[str]
) -> Iterator[Finding]:
    package = _installed(component, report)
    modules = component.modules or (package and _modules_with_kernels(package)) or [component.name.replace("-", "_")]
    remedy = "compile it against this image's packages"
    platform = platform_of(report.devices[0])
    if (error := import_error(environment, [*modules, *component.host_modules], platform)) or (
        ahead_of_time and (error := ahead_of_time_error(environment, ahead_of_time, platform))
    ):
        yield _fault(component, IMPORT_FAILED, error, remedy)


def _failed_connectors(errors: Mapping[str, str | None]) -> Iterator[Finding]:
    """A team serves with one of them, so it is an error only when none loads."""
    working = [name for name, error in errors.items() if not error]
    severity: Severity = "warning" if working else "error"
    remedy = (
        f"serve with {' or '.join(working)}" if working else "use the LMCache that `kiln add` chooses for this vLLM"
    )
    for name, error in errors.items():
        if error:
            yield Finding(IMPORT_FAILED, severity, "lmcache", None, None, f"{name} does not load: {error}", remedy)


def _modules_with_kernels(package: Package) -> list[str]:
    names = (library.inner for library in package.libraries if library.binary.has_kernels or library.binary.socs)
    return [match[1].replace("/", ".") for name in names if (match := _EXTENSION.fullmatch(name))]


def _is_from_a_vendor(package: Package) -> bool:
    return package.is_nvidia or package.name in _TORCHS_OWN


def _undeclared(promise: Promise, report: Report) -> Iterator[Finding]:
    declared = {component.package for component in promise.components}.union(promise.prebuilt_packages)
    for package in report.coverage:
        if package.name not in declared and not _is_from_a_vendor(package):
            file = next(each.file for each in package.libraries if each.binary.has_kernels or each.binary.socs)
            message = "it holds device code that is not compiled here, not the vendor's, and not declared prebuilt"
            remedy = "list it under the release's `components` to compile it, or under `prebuilt_packages` to accept it"
            yield Finding(UNDECLARED_DEVICE_CODE, "error", package.name, file, None, message, remedy)


def _foreign(platform: Platform, report: Report) -> Iterator[Finding]:
    for package in report.packages:
        if package.version and platform.is_foreign(package.name):
            message = f"it is for another platform than {platform.title}"
            yield Finding(
                FOREIGN_PACKAGE, "error", package.name, None, None, message, "find what installs it, and stop it"
            )


def manifest(
    promise: Promise,
    report: Report,
    origins: Mapping[str, str],
    bases: dict[str, dict[str, str | None]],
    records: Records = _NO_RECORDS,
) -> Manifest:
    """What was promised, joined to what was found."""
    components = {c.package: _provenance(c, origins) | dict(records.get(c.name, {})) for c in promise.components}
    accounted = {package.name: _origin_of(package, components) for package in report.coverage}
    by_jit = [*report.compiled_at_run_time, *(c.package for c in promise.components if c.jit)]
    accounted |= {name: "compiled at run time" for name in by_jit if name not in accounted}
    return Manifest(
        **{name: getattr(promise, name) for name in _FROM_THE_PROMISE},
        kiln=__version__,
        waivers=[*promise.waivers, *promise.exemptions],
        bases=bases,
        components=list(components.values()),
        device_code=dict(sorted(accounted.items())),
        general_kernels=platform_of(report.devices[0]).audit.general_kernels(promise, report),
        audit=report.summary_json(),
        at_run_time=at_run_time(promise, report, records),
        pruned=[each.inner for package in report.packages for each in package.libraries if each.binary.is_pruned],
    )


def _provenance(component: PromisedComponent, origins: Mapping[str, str]) -> dict[str, Any]:
    origin = origins.get(component.name, "source")
    source: dict[str, Any] = {"wheel_sha256": component.wheel_sha256}
    if origin == "source":
        named = {"path": component.path, "git": component.git, "sdist_sha256": component.sdist_sha256}
        named["subdirectory"] = component.subdirectory
        source = {key: value for key, value in named.items() if value}
        if component.published_files:
            source |= {"published_files": component.published_files, "wheel_sha256": component.wheel_sha256}
    patches = {"patches": component.patches} if component.patches else {}
    arches = {"arches": component.arches} if component.arches else {}
    return {"name": component.name, "version": component.version, "origin": origin, **source, **patches, **arches}


def _origin_of(package: Package, components: Mapping[str, Mapping[str, Any]]) -> str:
    if package.name in components:
        return "compiled here" if components[package.name]["origin"] == "source" else "prebuilt"
    return "vendor" if _is_from_a_vendor(package) else "prebuilt"
