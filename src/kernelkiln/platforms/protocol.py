"""What a platform is: some facts, and one small class for each step that treats platforms differently."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from kernelkiln.matrix.rules import ReleaseRules
    from kernelkiln.platforms.parts import AuditPart, BuildPart, ClusterPart, HostPart, ProductsPart


@dataclass(frozen=True, eq=False)
class Platform:
    """Its parts are the modules of its package. Each is imported when a step first asks for it."""

    package: str
    # A release's key for its toolkit, and an example of a version.
    name: str
    example_toolkit: str
    title: str
    vendor: str
    # GPU or NPU, and the program that lists them.
    unit: str
    tool: str
    # The class of its devices, whose `parse` raises ValueError, and what an error calls one.
    device_type: Any
    device_noun: str
    example_device: str
    # What torch calls its devices, and the variable that hides some of them from a process.
    torch_device: str
    visible_devices: str
    # Globs below /dev. Its real driver works through one of these files.
    device_files: tuple[str, ...]
    toolkit_pattern: str = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
    # A target's key for its devices, and kiln's flag for them.
    target_key: str = "arches"
    device_option: str = "--arch"
    usual_cpu: str = "x86_64"
    # Whether CMake's plan shows which devices it compiles for.
    has_plan: bool = False
    # A pattern of the packages that stay out of its images, whatever asks for them.
    foreign_packages: str = "(?!)"
    # These give away an environment or an image that kiln did not build.
    marker_package: str | None = None
    marker_variables: str | None = None

    def is_foreign(self, package: str) -> bool:
        return re.fullmatch(self.foreign_packages, package) is not None

    @property
    def folder(self) -> Path:
        """It holds macros.j2, the platform's lines of a Dockerfile, and may hold a folder of probes."""
        return Path(str(import_module(self.package).__file__)).parent

    @cached_property
    def products(self) -> ProductsPart:
        return cast("ProductsPart", self._part("products").Products(self))

    @cached_property
    def host(self) -> HostPart:
        return cast("HostPart", self._part("host").Host(self))

    @cached_property
    def audit(self) -> AuditPart:
        return cast("AuditPart", self._part("audit").Audit(self))

    @cached_property
    def cluster(self) -> ClusterPart:
        return cast("ClusterPart", self._part("cluster").Cluster(self))

    @cached_property
    def build(self) -> BuildPart:
        return cast("BuildPart", self._part("build").Build(self))

    @property
    def rules(self) -> type[ReleaseRules]:
        return cast("type[ReleaseRules]", self._part("rules").Rules)

    def _part(self, name: str) -> Any:
        return import_module(f"{self.package}.{name}")


class Part:
    def __init__(self, platform: Platform) -> None:
        self.platform = platform
