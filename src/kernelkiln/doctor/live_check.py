"""With no log: audit the active Python environment for the devices that are here."""

from __future__ import annotations

import os
import platform
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from kernelkiln.audit import Policy, audit
from kernelkiln.doctor.cells import advise
from kernelkiln.doctor.diagnosis import UNKNOWN, Aside, Diagnosis, Hints, Quote
from kernelkiln.doctor.log_facts import LogFacts
from kernelkiln.doctor.rulebook import rule_named
from kernelkiln.errors import HostError
from kernelkiln.host.process import run
from kernelkiln.platforms.detect import Machine, find_any_machine
from kernelkiln.platforms.products import find_products
from kernelkiln.records.findings import DRIVER_MISMATCH, MISSING_ARCH, NO_DEVICE_CODE, Finding
from kernelkiln.records.manifest import Manifest

SHARED_MEMORY = Path("/dev/shm")

_ENOUGH_SHARED_MEMORY = 1 << 30
_MOST_FINDINGS = 5
# CUresult: too old, a call that is too new, a mismatch with the kernel module, and misplaced forward compatibility.
_MISMATCH_CODES = (35, 36, 803, 804)
_NO_KERNEL_RAN = "whether kernels run and give right results: `kiln verify` launches them"


def examine(hints: Hints | None = None) -> Diagnosis:
    hints = hints or Hints()
    machine = find_any_machine()
    if machine.failure:
        return _broken_driver(machine)
    present = [product.device for device in machine.devices for product in find_products(device.arch)[:1]]
    devices = [hints.device] if hints.device else list(dict.fromkeys(present))
    # Only NVIDIA's drivers are in kiln's tables.
    driver = machine.driver if machine.cuda and set(devices) <= set(present) else None
    environment = _active_environment()
    manifest = Manifest.read(hints.manifest) if hints.manifest else None
    report = audit(environment, Policy(devices, driver, exemptions=manifest.waivers if manifest else ()))
    values = {"driver": driver, "cpu": platform.machine(), "tag": manifest.cell if manifest else None}
    setting = LogFacts(devices, {name: value for name, value in values.items() if value})
    errors = [finding for finding in report.findings if finding.severity == "error"]
    if any(finding.rule == NO_DEVICE_CODE for finding in errors):
        remedy = "activate the serving environment, or give a log: `kiln doctor FILE`"
        diagnosis = Diagnosis(UNKNOWN, "unknown", f"there is no device code in {environment}", remedy)
    elif errors:
        diagnosis = _from_findings(errors, setting, hints)
    else:
        diagnosis = _from_shared_memory(machine) or Diagnosis(
            UNKNOWN,
            "unknown",
            f"the audit of {environment} found no error",
            "run `kiln verify` on the GPU, or give the crash's log: `kiln doctor FILE`",
        )
    not_checked = [*report.not_checked, _NO_KERNEL_RAN]
    if not devices:
        not_checked.insert(0, f"arches and the driver, since {machine.reason}. Name a GPU or an NPU with --gpu")
    elif not driver:
        not_checked.insert(0, "the driver's version")
    return replace(diagnosis, facts=setting.facts | {"environment": environment}, not_checked=not_checked)


def _active_environment() -> str:
    if prefix := os.environ.get("VIRTUAL_ENV"):
        return str(Path(prefix).absolute()) if Path(prefix).is_dir() else _no_python(f"{prefix} is gone")
    if not (python := shutil.which("python3")):
        _no_python("there is no python3 on the PATH")
    # Its prefix may be all of /usr.
    asking = [python, "-I", "-c", "import sysconfig; print(sysconfig.get_path('platlib'))"]
    packages = run(asking).stdout.strip()
    return packages if packages and Path(packages).is_dir() else _no_python(f"{python} has no packages")


def _no_python(why: str) -> NoReturn:
    raise HostError(f"there is no environment to examine: {why}", "activate one, or give a log: `kiln doctor FILE`")


def _broken_driver(machine: Machine) -> Diagnosis:
    is_mismatch = machine.code in _MISMATCH_CODES
    remedy = f"{machine.remedy}, and give its `dmesg -T` to `kiln doctor -`"
    if is_mismatch:
        remedy = f"take any cuda/compat folder off LD_LIBRARY_PATH and out of /etc/ld.so.conf.d. Otherwise {remedy}"
    return Diagnosis(
        DRIVER_MISMATCH if is_mismatch else "not-an-image-fault",
        "host",
        f"the {machine.platform.vendor} driver does not start",
        remedy,
        [Quote(None, str(machine.failure))],
        confidence="probable",
        not_checked=["the environment, since its devices are not known"],
    )


def _from_findings(errors: list[Finding], setting: LogFacts, hints: Hints) -> Diagnosis:
    # No driver helps an image that lacks the arch.
    first = min(errors, key=lambda finding: finding.rule != MISSING_ARCH)
    is_for_the_driver = first.rule == DRIVER_MISMATCH
    advice = advise(setting, hints, is_for_the_driver=is_for_the_driver)
    return Diagnosis(
        first.rule,
        "host" if is_for_the_driver else "image",
        f"the audit found {len(errors)} error{'s' * (len(errors) > 1)}",
        f"{first.remedy}. {advice.sentence}",
        [_quote(finding) for finding in errors if finding.rule == first.rule][:_MOST_FINDINGS],
        first.rule,
        "certain",
        first.package,
        advice.cell,
        also_seen=[Aside(f.rule, f.rule, _quote(f)) for f in errors if f.rule != first.rule][:_MOST_FINDINGS],
        notes=advice.notes,
    )


def _quote(finding: Finding) -> Quote:
    return Quote(None, ": ".join(filter(None, (finding.file or finding.package, finding.message))))


def _from_shared_memory(machine: Machine) -> Diagnosis | None:
    """One GPU needs little of it."""
    if len(machine.devices) < 2 or not SHARED_MEMORY.is_dir():
        return None
    if (free := shutil.disk_usage(SHARED_MEMORY).free) >= _ENOUGH_SHARED_MEMORY:
        return None
    rule = rule_named("shared-memory")
    evidence = [Quote(None, f"{SHARED_MEMORY} has {free >> 20} MiB free, for {len(machine.devices)} GPUs")]
    return Diagnosis(rule.kind, rule.fault, rule.summary, rule.remedy, evidence, rule.name, "possible")
