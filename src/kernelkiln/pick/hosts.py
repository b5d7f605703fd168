"""The machine that an image is wanted for, from what its user says of it."""

from __future__ import annotations

import platform
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelkiln.errors import HostError, InputError, KilnError, did_you_mean
from kernelkiln.hardware import CPUS, Accelerator
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.drivers import parse_driver
from kernelkiln.hardware.products import Product
from kernelkiln.layouts import DEFAULT_LAYOUT, Layout
from kernelkiln.platforms import PLATFORMS, Platform, parse_device, platform_of
from kernelkiln.platforms.detect import find_any_machine
from kernelkiln.platforms.products import find_products, known_products


@dataclass(frozen=True)
class Host:
    """Its products are all of one platform. `driver` is NVIDIA's, and None when it is not known."""

    products: tuple[Product, ...]
    cpu: str
    driver: str | None = None
    cpu_is_assumed: bool = False
    # The numbers of its device files, such as each N of /dev/davinciN.
    npu_numbers: tuple[int, ...] = (0,)

    @property
    def devices(self) -> tuple[Accelerator, ...]:
        return tuple(dict.fromkeys(product.device for product in self.products))

    @property
    def platform(self) -> Platform:
        return platform_of(self.products[0].device)

    @property
    def is_ascend(self) -> bool:
        return self.platform.vendor == "Ascend"

    def docker_run(self, image: str, layout: Layout = DEFAULT_LAYOUT, variables: Mapping[str, str] = {}) -> str:
        """It serves, or opens a shell. Dynamo wants the host's network, and vLLM its shared memory."""
        access = str(self.platform.host.access(self.npu_numbers))
        access += "".join(f" -e {name}={value}" for name, value in variables.items())
        if layout.serves:
            models = f"-v ~/.cache/huggingface:{layout.home}/.cache/huggingface"
            return f"docker run --rm {access} --ipc host -p 8000:8000 {models} {shlex.quote(image)} --model MODEL"
        return f"docker run --rm -it {access} --network host --ipc host {shlex.quote(image)}"

    def __str__(self) -> str:
        parts = [" and ".join(dict.fromkeys(map(_title, self.products)))]
        parts.append(f"{self.cpu} (assumed)" if self.cpu_is_assumed else self.cpu)
        return ", ".join([*parts, f"driver {self.driver}"] if self.driver else parts)

    def to_json(self) -> dict[str, Any]:
        devices = [{"name": product.name, "arch": str(product.device)} for product in self.products]
        return {"devices": devices, "cpu": self.cpu, "driver": self.driver}


def named_host(names: Sequence[str], *, cpu: str | None = None, driver: str | None = None) -> Host:
    products = tuple(dict.fromkeys(_product_named(name) for text in names for name in _names_in(text)))
    platforms = [each for each in PLATFORMS.values() if any(platform_of(p.device) is each for p in products)]
    if len(platforms) > 1:
        kinds = " and ".join(f"{platform.vendor} {platform.unit}s" for platform in platforms[:2])
        raise InputError(f"no image serves both {kinds}", "ask for each kind by itself")
    bound = next((product for product in products if product.cpu), None)
    if bound and cpu not in (None, bound.cpu):
        raise InputError(f"{bound.name} comes only with an {bound.cpu} CPU", "leave out --cpu")
    known_cpu = bound.cpu if bound else cpu
    driver = checked_driver(driver) if isinstance(products[0].device, Arch) else None
    return Host(products, known_cpu or platforms[0].usual_cpu, driver, not known_cpu)


def checked_driver(text: str | None) -> str | None:
    """nvidia-smi prints it once for each GPU."""
    if text is None:
        return None
    try:
        return oldest_driver(text.split() or [text]).lstrip("Rr")
    except ValueError as error:
        remedy = "give the driver's version, not CUDA's: `nvidia-smi --query-gpu=driver_version --format=csv,noheader`"
        raise InputError(str(error), remedy) from None


def oldest_driver(drivers: Iterable[str]) -> str:
    # A bare branch stands for its newest release.
    return min(drivers, key=lambda driver: (*parse_driver(driver), float("inf")))


def format_devices(devices: Iterable[Accelerator]) -> str:
    return " and ".join(map(str, devices))


def _names_in(text: str) -> Iterator[str]:
    """Of a list with commas, or of nvidia-smi's lines, less its header and the MIG devices under their GPU."""
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith(("name", "MIG "))]
    for line in lines or [text]:
        parts = line.split(",")
        yield from parts if all(map(find_products, parts)) else [line]


def _product_named(name: str) -> Product:
    products = find_products(name)
    if len({product.device for product in products}) > 1:
        choices = ", ".join(f"`{_full_name(product)}` ({product.device})" for product in products)
        raise InputError(f"{name.strip()[:80]!r} is ambiguous", f"name one of: {choices}")
    if not products:
        nearest = did_you_mean(name, [product.name for product in known_products()])
        remedy = "give its arch, such as sm_89, from `nvidia-smi --query-gpu=compute_cap --format=csv,noheader`"
        if name.lstrip().upper().startswith("MIG"):
            remedy = "name the GPU that the MIG device is part of"
        elif nearest:
            remedy = f"did you mean `{nearest}`? If not, {remedy}"
        raise InputError(f"{name.strip()[:80]!r} is no NVIDIA GPU or Ascend NPU that kiln knows", remedy)
    return products[0]


def _full_name(product: Product) -> str:
    """One that is not ambiguous in its turn, as A2 is."""
    return product.name if len(find_products(product.name)) == 1 else f"NVIDIA {product.name}"


def _title(product: Product) -> str:
    return product.name if product.name == str(product.device) else f"{product.name} ({product.device})"


_NAME_IT = "name the device with --gpu, as in `kiln pick --gpu h100`"


class NoDeviceError(KilnError):
    kind = "no-device"
    exit_code = 4


def this_host(*, cpu: str | None = None, driver: str | None = None) -> Host:
    """`cpu` and `driver` stand in for this machine's own."""
    machine = find_any_machine()
    if machine.remedy:
        raise HostError(machine.reason, f"{machine.remedy}, or {_NAME_IT}")
    if not machine.devices:
        raise NoDeviceError(f"this machine has no GPU or NPU to pick for: {machine.reason}", _NAME_IT)
    try:
        products = tuple(dict.fromkeys(Product(each.name, parse_device(each.arch)) for each in machine.devices))
    except ValueError as error:
        raise NoDeviceError(
            f"kiln does not know this machine's device: {error}", f"upgrade kiln, or {_NAME_IT}"
        ) from None
    cpu = cpu or CPUS.get(platform.machine(), platform.machine())
    driver = (checked_driver(driver) or machine.driver) if isinstance(products[0].device, Arch) else None
    numbers = machine.platform.host.device_numbers() or sorted(device.index for device in machine.devices)
    return Host(products, cpu, driver, npu_numbers=tuple(numbers))
