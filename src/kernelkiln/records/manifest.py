"""What an image says of itself: its cell's promise, joined to what its audit found."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from kernelkiln.errors import InputError
from kernelkiln.hardware.drivers import DriverNeed, major_of
from kernelkiln.layouts import DEFAULT_LAYOUT
from kernelkiln.records import drop_defaults, from_json
from kernelkiln.records.findings import Waiver

SCHEMA = 1
IN_AN_IMAGE = Path("/opt/kiln/manifest.json")
MAX_MANIFEST_BYTES = 64 << 20


@dataclass(frozen=True)
class Alternative:
    """Another cell, for the preflight to name on a machine that this one cannot serve."""

    cell: str
    arches: list[str]
    cuda_major: int | None
    # By arch, as estimated from its toolkit.
    oldest_driver: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    cell: str
    status: str = "audited"
    # The version of kiln that wrote it.
    kiln: str = ""
    release: str = ""
    target: str = ""
    cpu: str = ""
    arches: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    lock: str | None = None
    waivers: list[Waiver] = field(default_factory=list)
    prebuilt_packages: list[str] = field(default_factory=list)
    # The best first.
    alternatives: list[Alternative] = field(default_factory=list)
    # By role, the name and the id of each base image.
    bases: dict[str, dict[str, str | None]] = field(default_factory=dict)
    # Each has its origin and its source's hashes, and whatever its compile recorded.
    components: list[dict[str, Any]] = field(default_factory=list)
    # By package, who compiled its device code.
    device_code: dict[str, str] = field(default_factory=dict)
    # By package, the arch lists of the kernels that every GPU calls.
    general_kernels: dict[str, list[list[str]]] = field(default_factory=dict)
    # As `kiln audit --json` prints it, without the libraries.
    audit: dict[str, Any] = field(default_factory=dict)
    # In bytes, by package.
    sizes: dict[str, int] = field(default_factory=dict)
    layout: str = DEFAULT_LAYOUT.name
    # What is still compiled or downloaded when a server starts, each as its `package` and `what`.
    at_run_time: list[dict[str, str]] = field(default_factory=list)
    # The libraries from which other GPUs' code was removed.
    pruned: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, text: str | bytes, place: str) -> Manifest:
        try:
            return from_json(cls, json.loads(text))
        except (ValueError, RecursionError) as error:
            raise InputError(f"this is not an image's manifest: {error}", "build the image again", place) from None

    @classmethod
    def read(cls, path: Path) -> Manifest:
        from kernelkiln.files import read_text

        return cls.parse(read_text(path, MAX_MANIFEST_BYTES), str(path))

    @classmethod
    def unchecked(cls, data: Mapping[str, Any]) -> Manifest:
        """For the preflight, which reads what its own kiln wrote and has no time to import a validator."""
        values: dict[str, Any] = {each.name: data[each.name] for each in fields(cls) if each.name in data}
        nested = {"waivers": Waiver, "alternatives": Alternative}
        values |= {key: [kind(**row) for row in data.get(key, ())] for key, kind in nested.items()}
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **drop_defaults(asdict(self), Manifest, "layout", "at_run_time", "pruned")}

    def text(self) -> str:
        return json.dumps(self.to_json(), indent=2) + "\n"

    def oldest_driver(self, arch: str) -> str | None:
        oldest: str | None = self.audit.get("oldest_driver", {}).get(arch)
        return oldest

    def features_on(self, arch: str) -> dict[str, str]:
        """Those of all its packages. An earlier kiln did not record which ones upstream does not offer."""
        found: dict[str, str] = {}
        for package in self.audit.get("packages", ()):
            found |= package.get("features", {}).get(arch, {})
            found |= dict.fromkeys(package.get("not_offered", {}).get(arch, ()), "not offered")
        return found

    def alternative_for(self, arch: str, driver: str | None = None, cuda: str | None = None) -> str | None:
        """Return the best other cell for a device, on a driver of this version that knows this CUDA."""
        for other in self.alternatives:
            need = other.oldest_driver.get(arch)
            is_met = not (need and driver) or DriverNeed.parse(need).is_met_by(driver)
            if arch in other.arches and is_met and (other.cuda_major or 0) <= major_of(cuda or "0"):
                return other.cell
        return None
