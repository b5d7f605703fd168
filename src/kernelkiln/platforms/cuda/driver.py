"""The oldest driver that runs everything, on one device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter

from kernelkiln.audit.coverage import Coverage
from kernelkiln.audit.inventory import Package
from kernelkiln.hardware.arch import Arch, support
from kernelkiln.hardware.drivers import (
    DriverNeed,
    driver_for_cuda,
    driver_for_device,
    driver_for_ptx,
    newest_known_driver,
    parse_driver,
)
from kernelkiln.records.findings import DRIVER_MISMATCH, Finding


def driver_needs(
    device: Arch, coverages: Mapping[Package, Coverage], by_compilers: Iterable[DriverNeed] = ()
) -> list[DriverNeed]:
    """What each package needs, the most demanding first."""
    needs = [
        most
        for package, coverage in coverages.items()
        if (most := max(_needs_of(package, coverage, device), key=attrgetter("demand"), default=None))
    ]
    # NVIDIA's packages come in both majors side by side, and only those that others load matter.
    own = [need for need in needs if not any(p.is_nvidia and p.name == need.package for p in coverages)]
    needs = sorted([*(own or needs), *by_compilers], key=attrgetter("demand"), reverse=True)
    floor = driver_for_device(device)
    if needs and floor and parse_driver(floor) > parse_driver(needs[0].version):
        return [DriverNeed(floor, "older drivers predate the GPU"), *needs]
    return needs


def check_driver(driver: str, device: Arch, needs: list[DriverNeed]) -> list[Finding]:
    return [
        Finding(
            DRIVER_MISMATCH,
            "error",
            need.package,
            need.file,
            str(device),
            f"{need.reason}, so on {device} it needs driver {need}, and this one is {driver}",
            f"upgrade the driver to {need}"
            + (f", or use a build of {need.package} for {device} from an older toolkit" if need.package else ""),
        )
        for need in needs
        if not need.is_met_by(driver)
    ]


def _needs_of(package: Package, coverage: Coverage, device: Arch) -> Iterator[DriverNeed]:
    def need(version: str | None, reason: str, file: str) -> DriverNeed:
        return DriverNeed(version or newest_known_driver(), reason, package.name, file, version is not None)

    if coverage.status == "unused":
        return
    built = [
        (major, library)
        for library in package.libraries
        if (major := library.binary.cuda_major) and library.binary.has_kernels and not library.is_optional
    ]
    # Of several builds of one library, the package takes one that fits.
    fitting = (pair for pair in built if pair[1].is_variant and support(pair[1].binary.codes, device))
    variants = sorted(fitting, key=lambda pair: pair[0])
    for major, library in [pair for pair in built if not pair[1].is_variant] + variants[:1]:
        yield need(driver_for_cuda(major), f"it is built with CUDA {major}", library.file)
    by_isa = sorted(coverage.ptx, key=lambda reliance: reliance.isa)
    for reliance in [r for r in by_isa if not r.library.is_variant] or by_isa[:1]:
        isa = ".".join(map(str, reliance.isa))
        yield need(driver_for_ptx(reliance.isa), f"it relies on PTX of ISA {isa}", reliance.library.file)
