"""Choose the fat binaries of device code that load-all hands to the driver."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kernelkiln.audit.inputs import open_subject
from kernelkiln.audit.inventory import Library, Package, take_inventory
from kernelkiln.audit.scan import Budget
from kernelkiln.audit.waivers import waived_for
from kernelkiln.binary import elf
from kernelkiln.binary.blob import Blob
from kernelkiln.components.kernels import offered_features
from kernelkiln.hardware.arch import Arch, Support, support
from kernelkiln.platforms.cuda import fatbin
from kernelkiln.platforms.cuda.units import general_units
from kernelkiln.records.findings import Waiver

Containers = list[dict[str, Any]]


def fatbins_to_load(
    sites: Sequence[str], devices: Sequence[Arch], waivers: Sequence[Waiver]
) -> dict[str, dict[str, Containers]]:
    """By each device's number: `native`, and the `ptx` ones that the driver has to compile."""
    inventories = [take_inventory(open_subject(f"dir:{site}", devices, Budget())) for site in sites]
    chosen: dict[str, dict[str, Containers]] = {str(device.number): {"native": [], "ptx": []} for device in devices}
    for package in (package for inventory in inventories for package in inventory.packages if not package.is_nvidia):
        for library in package.libraries:
            if library.binary.has_kernels and not (library.binary.is_cubin or library.is_nvidia):
                places = _places(library.path)
                for device in devices:
                    for group, index, facts in _wanted(package, library, device, waivers):
                        chosen[str(device.number)][group].append(places[index] | facts)
    for groups in chosen.values():
        groups["ptx"] = _in_turns(groups["ptx"])
    return chosen


def _wanted(
    package: Package, library: Library, device: Arch, waivers: Sequence[Waiver]
) -> Iterator[tuple[str, int, dict[str, Any]]]:
    units = library.binary.units
    is_waived = waived_for(package.name, device, waivers, library.path, None)
    general = set() if is_waived else general_units(library)
    needed = {each for kernels in offered_features(package.name, package.version, device).values() for each in kernels}
    features = [
        sorted(
            sentinel.title
            for sentinel in (unit.kernels.sentinels if unit.kernels else ())
            if sentinel in needed
            and not sentinel.optional
            and not waived_for(package.name, device, waivers, library.path, sentinel.feature)
        )
        for unit in units
    ]
    supports = [support(unit.codes, device) for unit in units]
    by_ptx = {name for names, how in zip(features, supports, strict=True) if how is Support.PTX for name in names}
    for index, (names, how) in enumerate(zip(features, supports, strict=True)):
        # Code for one chip is demanded of no GPU, but what the audit says this one can run, the driver must take.
        if index in general or names or (how and not is_waived and not units[index].is_empty):
            # A feature is lost only if all that hold it are refused, so those must be tried together.
            is_ptx = how is Support.PTX or (not how and index not in general and bool(by_ptx.intersection(names)))
            yield "ptx" if is_ptx else "native", index, {"general": index in general, "features": names}


def _places(path: str) -> Containers:
    with Path(path).open("rb") as file:
        blob = Blob.of_descriptor(file.fileno())
        section = blob if blob.peek(0, 4) == fatbin.MAGIC else elf.Elf(blob).sections_named(".nv_fatbin")[0]
        return [{"file": path, "offset": each.offset, "size": each.size} for each in fatbin.read_fatbins(section)]


def _in_turns(fat_binaries: Containers) -> Containers:
    """The smallest of each file first, so that a budget reaches every file."""
    turns, taken = [], Counter[str]()
    for fat_binary in sorted(fat_binaries, key=lambda fat_binary: fat_binary["size"]):
        turns.append((taken[fat_binary["file"]], fat_binary))
        taken[fat_binary["file"]] += 1
    return [fat_binary for _, fat_binary in sorted(turns, key=lambda turn: turn[0])]
