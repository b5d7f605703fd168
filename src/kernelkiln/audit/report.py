"""An audit's result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from kernelkiln.audit.coverage import Coverage, Excuse, Status
from kernelkiln.audit.inventory import Library, Package
from kernelkiln.hardware import Accelerator
from kernelkiln.hardware.drivers import DriverNeed
from kernelkiln.platforms import platform_of
from kernelkiln.records.findings import Finding, Waiver

LINKING_NOT_CHECKED = "linking, which depends on where it is installed: pass --against ENV"


@dataclass(frozen=True)
class ModelNeed:
    """`by` is the feature that vLLM would take for it, and None when it offers none on the GPU."""

    what: str
    by: str | None
    status: Status | Literal["compiled at run time"]


@dataclass(frozen=True)
class ModelFit:
    name: str
    traits: list[str]
    # By arch.
    needs: dict[str, list[ModelNeed]]


@dataclass(frozen=True)
class Report:
    """`devices` are the targets, or the common GPUs when there was none."""

    subject: str
    has_target: bool
    devices: tuple[Accelerator, ...]
    # Every package, and the coverage of those that have kernels.
    packages: list[Package]
    coverage: dict[Package, dict[Accelerator, Coverage]]
    drivers: dict[Accelerator, DriverNeed | None]
    findings: list[Finding]
    compiled_at_run_time: list[str]
    not_checked: list[str]
    # By package: the toolkit that compiled its operators.
    built_with: dict[str, str] = field(default_factory=dict)
    model: ModelFit | None = None
    # Of an image, as in linux/amd64.
    platform: str | None = None

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    @property
    def verdict(self) -> Literal["pass", "fail"] | None:
        return None if not self.has_target else "fail" if self.has_errors else "pass"

    @property
    def main_coverage(self) -> dict[Package, dict[Accelerator, Coverage]]:
        """Without NVIDIA's packages, unless there is nothing else."""
        own = {package: by_device for package, by_device in self.coverage.items() if not package.is_nvidia}
        return own or self.coverage

    @property
    def excused(self) -> list[Excuse]:
        """Like findings, they are reported only for a GPU that was asked about."""
        coverages = (coverage for by_device in self.coverage.values() for coverage in by_device.values())
        return [excuse for coverage in coverages for excuse in coverage.excused] if self.has_target else []

    def runs_model_on(self, device: Accelerator) -> bool:
        has_error = any(each.severity == "error" and each.arch in (None, str(device)) for each in self.findings)
        is_met = self.model is not None and all(need.status != "missing" for need in self.model.needs[str(device)])
        return is_met and not has_error

    def runs_on(self, device: Accelerator) -> bool:
        statuses = {by_device[device].status for by_device in self.coverage.values()}
        return "missing" not in statuses and bool(statuses - {"unused"})

    def summary_json(self) -> dict[str, Any]:
        """All but the list of fat binaries, which for a whole image runs to megabytes."""
        toolkit = platform_of(self.devices[0]).name
        return {
            "verdict": self.verdict,
            "arches": list(map(str, self.devices)) if self.has_target else [],
            "supports": [str(device) for device in self.devices if self.runs_on(device)],
            "oldest_driver": {str(device): str(need) if need else None for device, need in self.drivers.items()},
            "packages": [
                {
                    "name": package.name,
                    "version": package.version,
                    "vendor": package.is_nvidia,
                    **({"socs": package.socs, toolkit: self.built_with.get(package.name)} if package.socs else {}),
                    "arches": {str(device): coverage.status for device, coverage in by_device.items()},
                    "features": {str(device): c.features for device, c in by_device.items() if c.features},
                    "not_offered": {str(device): c.not_offered for device, c in by_device.items() if c.not_offered},
                }
                for package, by_device in self.coverage.items()
            ],
            "compiled_at_run_time": self.compiled_at_run_time,
            "not_checked": self.not_checked,
            "findings": [finding.to_json() for finding in self.findings],
            "excused": [
                {key: value for key, value in vars(each).items() if key != "containers"} for each in self.excused
            ],
        }

    def to_json(self) -> dict[str, Any]:
        libraries = [
            _library_json(package, library)
            for package in self.packages
            for library in package.libraries
            if library.binary.units or library.binary.relocatable_units or library.binary.socs
        ]
        runs_on = [str(device) for device in self.devices if self.runs_model_on(device)]
        return {
            "subject": self.subject,
            "platform": self.platform,
            **self.summary_json(),
            "excused": [vars(each) | {"containers": list(each.containers)} for each in self.excused],
            "model": self.model and asdict(self.model) | {"runs_on": runs_on},
            "libraries": libraries,
        }


def _library_json(package: Package, library: Library) -> dict[str, Any]:
    # One object for each arch list, however many fat binaries have it.
    containers = {
        codes: {
            "cubins": [str(code) for code in codes if not code.is_ptx],
            "ptx": [str(code) for code in codes if code.is_ptx],
        }
        for codes in {unit.codes for unit in library.binary.units}
    }
    return {
        "file": library.file,
        "package": package.name,
        "cuda": library.binary.cuda_major,
        "containers": [containers[unit.codes] for unit in library.binary.units],
        **({"socs": list(library.binary.socs)} if library.binary.socs else {}),
    }


@dataclass(frozen=True)
class Policy:
    """The machine that the subject must run on."""

    # GPUs, or else Ascend SoCs.
    arches: Sequence[Accelerator] = ()
    driver: str | None = None
    waivers: Sequence[Waiver] = ()
    # Packages that must have kernels for every arch, even if all that they have is specialised.
    required: Sequence[str] = ()
    # Which image to take from a multi-platform one.
    cpu: str | None = None
    # The toolkit that must be installed, where it is the base's to hold.
    toolkit: str | None = None
    # Packages that were compiled for these very GPUs, and so may leave nothing to the driver's compiler.
    native: Sequence[str] = ()
    # The path of a config.json, or of its folder. Then only the features that this model uses are demanded.
    model: str | None = None
    # Waivers that it is no fault to leave unused.
    exemptions: Sequence[Waiver] = ()
