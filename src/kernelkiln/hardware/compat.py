"""CUDA's forward compatibility: a newer libcuda in the image, over the host's older kernel driver."""

from __future__ import annotations

import re

from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.drivers import DriverNeed, driver_for_device, paired_driver, parse_driver
from kernelkiln.hardware.products import Product
from kernelkiln.tables import Row, load_table
from kernelkiln.text import version_numbers

# Its name on conda-forge, and among an image's versions.
COMPAT = "cuda-compat"
# vLLM's name for the switch. An image's entrypoint reads it, so it serves any version of vLLM, and Dynamo.
SWITCH = "VLLM_ENABLE_CUDA_COMPATIBILITY"


def _table() -> Row:
    return dict(load_table("hardware/cuda.toml")["compat"])


def compat_for(cuda: str) -> str | None:
    """Return the version of the oldest package that runs all of this toolkit's code."""
    wanted = version_numbers(cuda)[:2]
    fitting = (name for name in _table()["branches"] if wanted <= version_numbers(name) < (wanted[0] + 1,))
    return next(fitting, None)


def bridges(compat: str | None, product: Product, driver: str, need: DriverNeed) -> bool:
    """Return whether that package meets the need on this product, over a driver that does not."""
    table, device = _table(), product.device
    if not (compat and isinstance(device, Arch)) or parse_driver(driver)[0] not in table["branches"].get(compat, ()):
        return False
    if product.name == str(device):
        is_supported = device.number in table["gpus"]["data_centre_arches"]
    else:
        is_supported = not re.search(table["gpus"]["other_names"], product.name)
    knows_the_gpu = DriverNeed(driver_for_device(device) or driver).is_met_by(driver)
    return is_supported and knows_the_gpu and need.is_met_by(str(paired_driver(compat)))
