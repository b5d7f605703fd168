"""Ask the driver for its devices, in a process of its own, since a broken driver can crash or hang."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelkiln.records.verification import Device
from kernelkiln.verify.causes import cause_of
from kernelkiln.verify.process import Children

# So that an index means the same to CUDA and to NVML, which vLLM asks.
DEVICE_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

_TIMEOUT_SECONDS = 120
_STUB_LIBRARY, _NO_DEVICE = 34, 100


@dataclass(frozen=True)
class Machine:
    devices: list[Device] = field(default_factory=list)
    driver: str | None = None
    cuda: str | None = None
    # Why there are no devices, and for a driver that is there and broken, the remedy.
    reason: str = "the driver shows no GPU"
    remedy: str | None = None


def find_machine(children: Children, timeout: float | None = None) -> Machine:
    outcome = children.ask({"describe": "machine"}, timeout or _TIMEOUT_SECONDS)
    if (cause := cause_of(outcome)) is None and outcome.answer:
        devices = [Device(**entry) for entry in outcome.answer["devices"]]
        return Machine(devices, outcome.answer["driver"], outcome.answer["cuda"])
    assert cause
    if cause.code == _NO_DEVICE:
        return Machine()
    if cause.code == _STUB_LIBRARY or "libcuda.so.1: cannot open" in cause.detail:
        return Machine(reason="there is no NVIDIA driver")
    return Machine(
        reason=f"the driver does not start: {cause.detail}", remedy="see that `nvidia-smi` works on the host"
    )


def showing_only(devices: Sequence[Device]) -> dict[str, str]:
    """An index counts among the devices that are visible already."""
    visible = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    return {"CUDA_VISIBLE_DEVICES": ",".join(visible[d.index] if visible else str(d.index) for d in devices)}
