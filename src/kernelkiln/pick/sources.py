"""Read the offers of a catalog, from a file or a URL, or of a matrix."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from kernelkiln.errors import InputError
from kernelkiln.hardware import CPUS, Accelerator
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.drivers import DriverNeed
from kernelkiln.host.documents import read_document, shown
from kernelkiln.layouts import DEFAULT_LAYOUT, LAYOUTS
from kernelkiln.pick.offers import Fit, Offer, Source
from kernelkiln.platforms import parse_device
from kernelkiln.records.catalog import MAX_CATALOG_BYTES, ArchStatus, Catalog, Entry
from kernelkiln.text import version_numbers

if TYPE_CHECKING:
    from kernelkiln.matrix import Matrix


def read_catalog(where: str) -> Source:
    place = shown(where)
    catalog = Catalog.parse(read_document(where, MAX_CATALOG_BYTES), place)
    # The withdrawn are kept only to explain an answer.
    entries = [*catalog.current(), *(entry for entry in catalog.images if entry.withdrawn)]
    try:
        return Source("catalog", place, tuple(_offer_of(entry, catalog) for entry in entries))
    except ValueError as error:
        remedy = "name a catalog.json that `kiln release catalog` wrote"
        raise InputError(f"this is not a catalog: {str(error)[:200]}", remedy, place) from None


def read_matrix(path: Path) -> Source:
    from kernelkiln.matrix import load_matrix

    if not path.exists():
        remedy = "name a published catalog with --catalog or KILN_CATALOG, or a matrix with --matrix"
        raise InputError("there is no such file to pick from", remedy, str(path))
    return Source("matrix", str(path), offers_of(load_matrix(path)))


def offers_of(matrix: Matrix) -> tuple[Offer, ...]:
    offers = []
    for cell in matrix.cells:
        release, target = cell.release, cell.target
        versions = {component.name: component.version for component in cell.components}
        versions |= release.toolkits | release.platform.build.optional_versions(release.stack)
        prebuilt = tuple(component.name for component in cell.components if component.prebuilt)
        fits = {
            device: _fit(device, release.cuda, None, has_published_vllm="vllm" in prebuilt)
            for device in target.hardware
        }
        image = f"{matrix.image}:{cell.tag(prebuilt)}"
        offers.append(
            Offer(
                cell.name, release.name, target.name, target.cpu, image, fits, versions, prebuilt, layout=release.layout
            )
        )
    return tuple(offers)


def _offer_of(entry: Entry, catalog: Catalog) -> Offer:
    cuda = entry.versions.get("cuda")
    return Offer(
        entry.cell,
        entry.release,
        entry.target,
        CPUS.get(entry.cpu, entry.cpu),
        catalog.reference(entry),
        {device: _fit(device, cuda, proof) for name, proof in entry.arches.items() if (device := _device(name))},
        entry.versions,
        tuple(entry.prebuilt),
        entry.digest,
        entry.revision,
        (entry.withdrawn.reason or "no reason was given") if entry.withdrawn else None,
        LAYOUTS.get(entry.layout, DEFAULT_LAYOUT),
    )


def _device(name: str) -> Accelerator | None:
    """None for hardware that only a later kiln knows, which no one can ask this one for."""
    try:
        return parse_device(name).device
    except ValueError:
        return None


def _fit(device: Accelerator, cuda: str | None, proof: ArchStatus | None, *, has_published_vllm: bool = True) -> Fit:
    """A catalog's entry with no audited driver may be from a kiln that left vLLM's PTX as it was."""
    if not isinstance(device, Arch):
        return Fit(None, proof)
    if proof and proof.oldest_driver:
        return Fit(DriverNeed.parse(proof.oldest_driver), proof)
    if not (cuda and version_numbers(cuda)):
        return Fit(None, proof)
    return Fit(DriverNeed.estimated(cuda, device, has_published_vllm=has_published_vllm), proof)
