"""The base class of a platform's audit. It is apart from the other parts, which an audit has no time to import."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from kernelkiln.hardware import Accelerator
from kernelkiln.platforms.protocol import Part

if TYPE_CHECKING:
    from kernelkiln.audit.install_context import InstallContext
    from kernelkiln.audit.inventory import Inventory
    from kernelkiln.audit.report import Policy, Report
    from kernelkiln.audit.scan import CodeReader
    from kernelkiln.records.findings import Waiver
    from kernelkiln.records.promise import Promise


class AuditPart(Part, ABC):
    """Its device code: how to find it in a file, and whether it runs on a device."""

    reader: ClassVar[type[CodeReader]]

    @abstractmethod
    def judge(
        self, inventory: Inventory, context: InstallContext | None, wanted: Sequence[Accelerator], policy: Policy
    ) -> Report: ...

    def general_kernels(self, promise: Promise, report: Report) -> dict[str, list[list[str]]]:
        """Return what the manifest should hold for the preflight to judge a device that was not audited."""
        return {}

    def probe_settings(
        self, sites: Sequence[str], devices: Sequence[Accelerator], waivers: Sequence[Waiver]
    ) -> dict[str, Any]:
        """Return what a probe that declares `READS_BINARIES` finds in `bench.settings`."""
        return {}
