"""The images to choose among, in one form whether a catalog or a matrix lists them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from packaging.version import Version

from kernelkiln.hardware import Accelerator
from kernelkiln.hardware.compat import COMPAT, bridges
from kernelkiln.hardware.drivers import DriverNeed
from kernelkiln.layouts import DEFAULT_LAYOUT, Layout
from kernelkiln.pick.hosts import Host
from kernelkiln.platforms import platform_named_in
from kernelkiln.records.catalog import ArchStatus
from kernelkiln.text import version_numbers


@dataclass(frozen=True)
class Fit:
    """What is known of an image on one device. `proof` is None for a cell of the matrix."""

    need: DriverNeed | None = None
    proof: ArchStatus | None = None

    @property
    def is_verified(self) -> bool:
        return self.proof is not None and self.proof.status == "verified"


@dataclass(frozen=True)
class Offer:
    cell: str
    release: str
    target: str
    cpu: str
    image: str
    fits: Mapping[Accelerator, Fit]
    versions: Mapping[str, str]
    prebuilt: tuple[str, ...] = ()
    digest: str | None = None
    revision: int = 0
    # The reason, for one that must not be pulled.
    withdrawn: str | None = None
    layout: Layout = DEFAULT_LAYOUT

    @property
    def newness(self) -> tuple[Version, tuple[int, ...], tuple[int, ...]]:
        """Names alone do not order releases: vllm-0.25.0 is newer than 1.0.1, which has vLLM 0.16.0."""
        try:
            vllm = Version(self.versions.get("vllm", "0"))
        except ValueError:
            vllm = Version("0")
        toolkit = self.versions.get(platform_named_in(self.versions).name, "")
        return vllm, version_numbers(self.release), version_numbers(toolkit)

    def covers(self, devices: tuple[Accelerator, ...]) -> bool:
        return all(device in self.fits for device in devices)

    def need_on(self, devices: tuple[Accelerator, ...]) -> DriverNeed | None:
        needs = [need for device in devices if (need := self.fits[device].need)]
        return max(needs, key=lambda need: need.demand, default=None)

    def runs_with(self, driver: str | None, devices: tuple[Accelerator, ...]) -> bool:
        need = self.need_on(devices)
        return driver is None or need is None or need.is_met_by(driver)

    def is_bridged_on(self, host: Host, compat: str | None = None) -> bool:
        """Whether its forward-compatibility libraries, or those of `compat`, make up for a driver that is too old."""
        need, compat = self.need_on(host.devices), compat or self.versions.get(COMPAT)
        if not (need and host.driver) or need.is_met_by(host.driver):
            return False
        return all(bridges(compat, product, host.driver, need) for product in host.products)

    def is_verified_on(self, devices: tuple[Accelerator, ...]) -> bool:
        return all(self.fits[device].is_verified for device in devices)


@dataclass(frozen=True)
class Source:
    kind: Literal["catalog", "matrix"]
    place: str
    offers: tuple[Offer, ...]

    @property
    def releases(self) -> list[str]:
        return list(dict.fromkeys(offer.release for offer in self.offers))

    def to_json(self) -> dict[str, str]:
        return {"kind": self.kind, "place": self.place}


def built_for(host: Host, offers: Iterable[Offer]) -> list[Offer]:
    """Return those that list its CPU and each of its devices, the best first. Code that merely runs was not audited."""
    return best_first((offer for offer in offers if offer.cpu == host.cpu and offer.covers(host.devices)), host.devices)


def best_first(offers: Iterable[Offer], devices: Sequence[Accelerator] = ()) -> list[Offer]:
    def merit(offer: Offer) -> tuple[Any, ...]:
        verified = sum(offer.fits[device].is_verified for device in devices)
        # The shorter name is the plain release, of which the longer is a variant.
        return offer.newness, verified, -len(offer.fits), -len(offer.prebuilt), -len(offer.release), offer.revision

    return sorted(offers, key=merit)[::-1]


def least_change_first(offers: Iterable[Offer], release: str | None, vllm: str | None) -> list[Offer]:
    """Whoever is running an image wants their own release, or else their own vLLM."""
    return sorted(offers, key=lambda offer: (offer.release != release, offer.versions.get("vllm") != vllm))


def fitting(host: Host, offers: Iterable[Offer]) -> list[Offer]:
    """Those that may be pulled and that its driver runs, the best first."""
    return [
        each for each in built_for(host, offers) if not each.withdrawn and each.runs_with(host.driver, host.devices)
    ]
