"""The Dockerfile's audit stage: hold an environment to its cell's promise, and write the manifest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from kernelkiln import __version__
from kernelkiln.audit import Policy, Report, audit
from kernelkiln.audit.inventory import Package
from kernelkiln.gate.imports import import_error
from kernelkiln.hardware.arch import Arch
from kernelkiln.records.findings import COMPONENT_MISSING, IMPORT_FAILED, NO_DEVICE_CODE, Finding
from kernelkiln.records.promise import Promise, PromisedComponent

MANIFEST_SCHEMA = 1

_EXTENSION = re.compile(r"([\w/]+)\.(?:abi3|cpython-[\w-]+)\.so")


def hold_to(promise: Promise, environment: Path) -> Report:
    """The audit of the environment, with what is wrong with its components in front."""
    required = [component.name for component in promise.components]
    policy = Policy([Arch.parse(arch) for arch in promise.arches], waivers=promise.waivers, required=required)
    report = audit(f"dir:{environment}", policy)
    faults = [fault for component in promise.components for fault in _faults(component, report, environment)]
    return replace(report, subject=promise.cell, findings=[*faults, *report.findings])


def _faults(component: PromisedComponent, report: Report, environment: Path) -> Iterator[Finding]:
    def fault(rule: str, message: str, remedy: str) -> Finding:
        return Finding(rule, "error", component.name, None, None, message, remedy)

    package = next((p for p in report.packages if p.name == component.name and p.version), None)
    if package is None:
        yield fault(COMPONENT_MISSING, "the component is not installed", "check that its wheel has this name")
        return
    promised, installed = Version(component.version), Version(str(package.version))
    if promised not in (installed, Version(installed.public)):
        message = f"version {installed} is installed, and the matrix says {promised}"
        yield fault(COMPONENT_MISSING, message, "make the two agree")
    skipped = "look in the log of its wheel stage for why it left its CUDA extension out"
    if not package.has_kernels:
        yield fault(NO_DEVICE_CODE, "the component holds no CUDA kernels", skipped)
        return
    with_kernels = _modules_with_kernels(package)
    for module in component.modules or with_kernels or [component.name.replace("-", "_")]:
        if component.modules and module not in with_kernels:
            yield fault(NO_DEVICE_CODE, f"the module {module} is absent, or holds no CUDA kernels", skipped)
        elif error := import_error(environment, module):
            yield fault(IMPORT_FAILED, f"`import {module}` fails: {error}", "compile it against this image's packages")


def _modules_with_kernels(package: Package) -> list[str]:
    names = (library.inner for library in package.libraries if library.binary.has_kernels)
    return [match[1].replace("/", ".") for name in names if (match := _EXTENSION.fullmatch(name))]


def manifest(
    promise: Promise, report: Report, origins: Mapping[str, str], bases: Mapping[str, Mapping[str, str | None]]
) -> dict[str, Any]:
    """What was promised, joined to what was found."""
    components = {component.name: _provenance(component, origins) for component in promise.components}
    accounted = {package.name: _origin_of(package, components) for package in report.coverage}
    accounted |= {name: "compiled at run time" for name in report.compiled_at_run_time if name not in accounted}
    return {
        "schema": MANIFEST_SCHEMA,
        "status": "audited",
        "kiln": __version__,
        **{key: value for key, value in asdict(promise).items() if key != "components"},
        "bases": bases,
        "components": list(components.values()),
        "device_code": dict(sorted(accounted.items())),
        "audit": report.summary_json(),
    }


def _provenance(component: PromisedComponent, origins: Mapping[str, str]) -> dict[str, Any]:
    origin = origins.get(component.name, "source")
    source: dict[str, Any] = {"wheel_sha256": component.wheel_sha256}
    if origin == "source":
        source = {"path": component.path} if component.path else {"sdist_sha256": component.sdist_sha256}
    return {"name": component.name, "version": component.version, "origin": origin, **source}


def _origin_of(package: Package, components: Mapping[str, Mapping[str, Any]]) -> str:
    if package.name in components:
        return "compiled here" if components[package.name]["origin"] == "source" else "prebuilt"
    is_torchs = package.name in ("torch", "torchaudio", "torchvision", "triton")
    return "vendor" if package.is_vendors or is_torchs else "prebuilt"
