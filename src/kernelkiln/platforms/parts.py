"""The base classes of a platform's parts. A method with a body has the default, which most platforms can keep."""

from __future__ import annotations

import shlex
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from kernelkiln.hardware import Accelerator
from kernelkiln.platforms.audit_part import AuditPart as AuditPart
from kernelkiln.platforms.bases import DEFAULT_BASE
from kernelkiln.platforms.protocol import Part as Part
from kernelkiln.platforms.protocol import Platform

if TYPE_CHECKING:
    from kernelkiln.components import Recipe
    from kernelkiln.hardware.products import Product
    from kernelkiln.hardware.soc import Soc
    from kernelkiln.platforms.detect import Machine
    from kernelkiln.records.manifest import Manifest
    from kernelkiln.records.verification import Device

Role = Literal["build", "runtime"]
# A node label that Huawei's plugin sets, and administrators do by hand. Its value may be anything.
FREE_LABEL = "accelerator"


@dataclass(frozen=True)
class Stack:
    """A release, on one CPU and for one kind of device."""

    toolkit: str
    python: str
    torch: str | None
    cpu: str
    # Of its components, by name.
    versions: Mapping[str, str]
    soc: Soc | None = None
    options: frozenset[str] = frozenset()


@dataclass(frozen=True)
class PythonRules:
    """What a platform adds to a request for Python packages."""

    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    # Exact pins that are taken as they are, without what they ask for.
    no_deps_pins: tuple[str, ...] = ()


@dataclass(frozen=True)
class Access:
    """What a container needs to reach a machine's devices."""

    # The value of Docker's --gpus.
    gpus: str | None = None
    # The container also joins the group that owns the first of these, since an image does not run as root.
    devices: Sequence[str] = ()
    read_only_mounts: Sequence[str] = ()
    capabilities: Sequence[str] = ()
    # Where this machine has those paths.
    root: Path = Path("/")

    def __str__(self) -> str:
        """As options of `docker run`, for a shell."""
        words = [
            *(("--gpus", self.gpus) if self.gpus else ()),
            *(word for path in self.devices for word in ("--device", path)),
            *(word for path in self.read_only_mounts for word in ("-v", f"{path}:{path}:ro")),
            *(word for name in self.capabilities for word in ("--cap-add", name)),
        ]
        group = f' --group-add "$(stat -c %g {shlex.quote(self.devices[0])})"' if self.devices else ""
        return shlex.join(words) + group


class Objection(NamedTuple):
    """What the preflight has against starting an image on this machine."""

    stops: bool
    kind: str
    message: str
    remedy: str


@dataclass(frozen=True)
class NodeHardware:
    """`product` is None when it cannot be told. `evidence` is the labels that tell it, or that failed to."""

    platform: Platform
    product: Product | None
    evidence: tuple[tuple[str, str], ...]
    resource: str | None


class ProductsPart(Part):
    """The names of its hardware, for `kiln pick`, `kiln doctor` and the catalog's page."""

    def find(self, name: str) -> list[Product]:
        """Return what a name may mean: nothing when it is unknown, and several devices when it is ambiguous."""
        return [each for each in self.searchable() if name.strip().lower() in (each.name.lower(), str(each.device))]

    def find_one(self, name: str) -> Product | None:
        products = self.find(name)
        return products[0] if len({product.device for product in products}) == 1 else None

    def known(self) -> list[Product]:
        """Return the products that are sold under a name."""
        return []

    def searchable(self) -> list[Product]:
        """Return each name that the catalog's page can be searched by."""
        return self.known()

    def title(self, device: Accelerator) -> str:
        return str(device)

    def target_name(self, device: Accelerator, cpu: str | None = None) -> str:
        """Return what the shipped matrix would call a target for the device."""
        return str(device)

    def in_a_target(self, devices: Sequence[Accelerator]) -> str | None:
        """Return the YAML with which one target names these devices, or None when none can."""
        return f"arches: [{', '.join(map(str, sorted(devices)))}]"


class HostPart(Part, ABC):
    """Its devices on this machine, and in a container."""

    # Its `describe()` returns the devices and the driver's version, or raises OSError or a DriverError.
    # The serving Python imports its file, so that file needs only the standard library and `kernelkiln.probes`.
    driver_class: ClassVar[type]
    # A pattern of the libraries that are absent from a machine with no driver.
    libraries: ClassVar[str] = r"\.so[.0-9]*"
    # The driver's error codes that mean only that there is no device, or no real driver.
    no_device_codes: ClassVar[tuple[int, ...]] = ()
    no_driver_codes: ClassVar[tuple[int, ...]] = ()

    @abstractmethod
    def access(self, numbers: Sequence[int] = (0,)) -> Access:
        """Return what a container needs on any machine that has devices of these numbers."""

    def access_here(self, which: str) -> Access:
        """Return the same for this machine. `which` is `all`, or devices with commas between them."""
        return self.access()

    def device_numbers(self) -> list[int]:
        """Return the numbers of this machine's device files, where a container is given its devices by those."""
        return []

    def devices_by_tool(self) -> list[Device]:
        """Ask the vendor's program, on a host that has no library to ask."""
        return []

    def stub_driver(self, scratch: Path) -> dict[str, str]:
        """Return the variables with which extensions load where there is no driver."""
        return {}

    def objections(self, manifest: Manifest, machine: Machine) -> Iterator[Objection]:
        """Compare a machine, which has devices or a broken driver, with an image."""
        if machine.devices and not any(device.arch in manifest.arches for device in machine.devices):
            device = machine.devices[0]
            other = manifest.alternative_for(device.arch, machine.driver, machine.cuda)
            remedy = (
                f"use the image {other}" if other else f"add a target for {device.arch} to the matrix, and build it"
            )
            yield Objection(True, "missing-arch", f"{manifest.cell} is not built for this {device.name}", remedy)


class ClusterPart(Part, ABC):
    """Its devices in Kubernetes."""

    # How to label a node whose device cannot be told.
    how_to_label: ClassVar[str] = "label its nodes with the device's name"

    @abstractmethod
    def resource(self, device: Accelerator) -> str:
        """Return the name under which its device plugin offers the device."""

    def taint(self, resource: str) -> str:
        """Nodes with accelerators are commonly tainted with the resource's name."""
        return resource

    def labels(self, device: Accelerator) -> Mapping[str, Sequence[str]]:
        """Return the labels of a node that has the device, each with the values that it may have."""
        return {}

    def hardware_of(
        self, labels: Mapping[str, str], resources: Sequence[str], chosen: str | None
    ) -> NodeHardware | None:
        """Return None for a node with none of its devices. `chosen` is a resource that the user named."""
        return None

    def driver_of(self, labels: Mapping[str, str]) -> str | None:
        return None


class BuildPart(Part, ABC):
    """What it adds to a lock and to a compile."""

    # Packages that are never left to the resolver.
    never_resolved: ClassVar[tuple[str, ...]] = ()
    # The component that fits vLLM to it, and that its releases are named for.
    plugin: ClassVar[str | None] = None

    @abstractmethod
    def variables(self, stack: Stack, recipe: Recipe, devices: Sequence[Accelerator]) -> dict[str, str]:
        """Return the variables that give a compile its devices, in each tool's spelling."""

    def recipe_facts(self, stack: Stack, devices: Sequence[Accelerator]) -> dict[str, str]:
        """Return what a recipe's own variables may refer to."""
        return {}

    def default_base(self, stack: Stack) -> str:
        return DEFAULT_BASE

    def lock_variant(self, stack: Stack) -> str:
        """Return what sets apart the locks of one release and CPU, if anything does."""
        return ""

    def toolkit_packages(self, stack: Stack, role: Role) -> tuple[str, ...]:
        """Return the toolkit's packages on conda-forge. With none, the base must hold the toolkit."""
        return ()

    def optional_packages(self, stack: Stack) -> dict[str, tuple[str, ...]]:
        """Return the packages on conda-forge that the release's options ask for, by the name of their prefix."""
        return {}

    def optional_versions(self, stack: Stack) -> dict[str, str]:
        """Return the versions of those that an image lists beside its components."""
        return {}

    def toolkit_to_install(self, toolkit: Collection[str], wheels: Collection[str]) -> Collection[str]:
        """Return those of the toolkit's packages that an image with these Python packages still needs."""
        return toolkit

    def python_rules(self, stack: Stack, role: Role, declared: Sequence[str]) -> PythonRules:
        """`declared` is what the components' own files, and then the matrix, ask for."""
        return PythonRules()

    def torch_to_resolve(self, torch: str) -> str:
        """Return the version whose metadata says what the release's torch needs."""
        return torch

    def vendor_build(self, stack: Stack, package: str, version: str) -> str | None:
        """Return a version to take in place of the one that was resolved."""
        return None

    def vendor_index(self, package: str) -> str | None:
        """Return where a package is published, if the default index may lack it."""
        return None

    def for_another_toolkit(self, stack: Stack, versions: Mapping[str, str]) -> dict[str, str | None]:
        """Return the packages that are built for another toolkit, each with a requirement to replace it, if any."""
        return {}

    def missing_companions(self, versions: Mapping[str, str]) -> list[str]:
        """Return requirements for what these packages cannot be used without, and do not ask for."""
        return []

    def release_for_plugin(self, version: str) -> tuple[str, dict[str, str]] | None:
        """Return the name and the settings of a release with this version of the plugin, if they are known."""
        return None
