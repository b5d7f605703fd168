"""NVIDIA's GPUs on this machine, and whether an image runs on them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelkiln.hardware.arch import Arch, Code, support
from kernelkiln.hardware.compat import COMPAT, SWITCH, bridges
from kernelkiln.hardware.drivers import DriverNeed, major_of
from kernelkiln.hardware.products import Product
from kernelkiln.platforms.detect import Machine
from kernelkiln.platforms.parts import Access, HostPart, Objection
from kernelkiln.probes.driver import NO_DEVICE, STUB_LIBRARY, Driver
from kernelkiln.records.findings import DRIVER_MISMATCH, MISSING_ARCH
from kernelkiln.records.manifest import Manifest

# The libcuda that loaded does not fit the kernel's driver, or forward compatibility does not cover this GPU.
_UNUSABLE_LIBRARY = (803, 804)


class Host(HostPart):
    driver_class = Driver
    libraries = r"libcuda\.so\.1"
    no_device_codes = (NO_DEVICE,)
    no_driver_codes = (STUB_LIBRARY,)

    def access(self, numbers: Sequence[int] = (0,)) -> Access:
        return Access(gpus="all")

    def access_here(self, which: str) -> Access:
        return Access(gpus=which)

    def stub_driver(self, scratch: Path) -> dict[str, str]:
        """The toolkit's stub has the driver's symbols, and no more."""
        stub = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64/stubs/libcuda.so")
        if stub.exists():
            (scratch / "libcuda.so.1").symlink_to(stub)
        return {
            "LD_LIBRARY_PATH": ":".join(filter(None, (os.environ.get("LD_LIBRARY_PATH"), str(scratch)))),
            "FLASHINFER_WORKSPACE_BASE": str(scratch),
            # Or else tvm-ffi spends minutes compiling an optional helper, into a cache that is thrown away.
            "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
        }

    def objections(self, manifest: Manifest, machine: Machine) -> Iterator[Objection]:
        if machine.failure:
            remedy = "see that `nvidia-smi` works on the host, and that no compat folder of CUDA's hides its libcuda"
            yield Objection(machine.code in _UNUSABLE_LIBRARY, DRIVER_MISMATCH, machine.reason, remedy)
            return
        names = {device.arch: device.name for device in machine.devices}
        lacking = {arch: _lacks(manifest, Arch.parse(arch)) for arch in names if arch not in manifest.arches}
        usable = [arch for arch in names if not lacking.get(arch)]
        for arch, packages in lacking.items():
            gpu = f"{names[arch]} ({arch})"
            remedy = _instead(manifest, machine, arch) or f"add a target for {arch} to the matrix, and build it"
            if not packages:
                yield Objection(False, MISSING_ARCH, f"{manifest.cell} was not audited for this {gpu}", remedy)
                continue
            if usable:
                remedy = f"keep to its other GPUs with CUDA_VISIBLE_DEVICES, or {remedy}"
            message = f"{manifest.cell} has no kernels for this {gpu} in {', '.join(packages)}"
            yield Objection(not usable, MISSING_ARCH, message, remedy)
        for arch in usable:
            yield from _driver_objections(manifest, machine, arch)


def _driver_objections(manifest: Manifest, machine: Machine, arch: str) -> Iterator[Objection]:
    major, oldest = major_of(manifest.versions["cuda"]), manifest.oldest_driver(arch)
    upgrade = f"upgrade the host's driver to {oldest or f'one for CUDA {major}'} or later"
    product = next(Product(device.name, Arch.parse(arch)) for device in machine.devices if device.arch == arch)
    compat = manifest.versions.get(COMPAT)
    if compat and oldest and machine.driver and bridges(compat, product, machine.driver, DriverNeed.parse(oldest)):
        upgrade = f"set {SWITCH}=1, or {upgrade}"
    if major_of(str(machine.cuda)) < major:
        message = f"{manifest.cell} is built with CUDA {major}, and the driver that loads is for CUDA {machine.cuda}"
        remedy = ", or ".join(filter(None, (upgrade, _instead(manifest, machine, arch))))
        yield Objection(True, DRIVER_MISMATCH, message, remedy)
    elif oldest and machine.driver and not DriverNeed.parse(oldest).is_met_by(machine.driver):
        # Within a major, cubins load. PTX does not, but only some models and back ends call on it.
        message = f"some kernels of {manifest.cell} need driver {oldest} on {arch}, and this one is {machine.driver}"
        yield Objection(False, DRIVER_MISMATCH, message, upgrade)


def _instead(manifest: Manifest, machine: Machine, arch: str) -> str | None:
    other = manifest.alternative_for(arch, machine.driver, machine.cuda)
    return other and f"use the image {other}"


def _lacks(manifest: Manifest, device: Arch) -> list[str]:
    def runs(codes: list[str]) -> bool:
        return bool(support((Code(Arch.parse(code), code.startswith("compute")) for code in codes), device))

    return [package for package, lists in manifest.general_kernels.items() if not all(map(runs, lists))]
