"""The answer for one machine: an image and why, or why there is none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kernelkiln.errors import InputError, choose_from
from kernelkiln.hardware import Accelerator
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.compat import SWITCH
from kernelkiln.pick.hosts import Host, format_devices
from kernelkiln.pick.offers import Fit, Offer, Source, built_for, fitting
from kernelkiln.pick.refusal import refuse


@dataclass(frozen=True)
class Answer:
    """With no `offer`, `remedies` say what would fit. With no `host`, the hardware could not be told."""

    host: Host | None
    offer: Offer | None
    reason: str
    remedies: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def variables(self) -> dict[str, str]:
        """Those that its container needs on this host."""
        return {SWITCH: "1"} if self.offer and self.host and self.offer.is_bridged_on(self.host) else {}

    @property
    def status(self) -> str | None:
        """The least that was proved on any of the devices. A cell of the matrix is only `planned`."""
        if not (self.offer and self.host):
            return None
        proofs = [self.offer.fits[device].proof for device in self.host.devices]
        found = {proof.status if proof else "planned" for proof in proofs}
        return min(found, key=("planned", "unverified", "simulated", "verified").index)

    def to_json(self) -> dict[str, Any]:
        offer = self.offer
        need = offer.need_on(self.host.devices) if offer and self.host else None
        return {
            "cell": offer and offer.cell,
            "image": offer and offer.image,
            "reason": self.reason,
            "remedy": "; or ".join(self.remedies) or None,
            "notes": list(self.notes),
            "release": offer and offer.release,
            "digest": offer and offer.digest,
            "status": self.status,
            "oldest_driver": need and str(need),
            **({"variables": self.variables} if self.variables else {}),
            **(self.host.to_json() if self.host else {"devices": [], "cpu": None, "driver": None}),
        }


def choose(host: Host, source: Source, releases: Sequence[str] = ()) -> Answer:
    """Among `releases`, or with none, among them all."""
    check_releases(source, releases)
    offers = [offer for offer in source.offers if not releases or offer.release in releases]
    # The host's own driver is the surer, so the libraries count only where nothing runs without them.
    bridged = [offer for offer in built_for(host, offers) if not offer.withdrawn and offer.is_bridged_on(host)]
    if not (fit := fitting(host, offers) or bridged):
        reason, remedies = refuse(host, source, offers, releases)
        return Answer(host, None, reason, tuple(remedies))
    return Answer(host, fit[0], _reason(host, fit), notes=tuple(_notes(host, fit, offers)))


def check_releases(source: Source, releases: Sequence[str]) -> None:
    for release in releases:
        if release not in source.releases:
            message = f"the {source.kind} has no release {release[:80]!r}"
            raise InputError(message, choose_from(release, source.releases), source.place)


def _reason(host: Host, fit: list[Offer]) -> str:
    best = fit[0]
    if best.digest:
        sentences = [f"It was {'; '.join(_proved(device, best.fits[device]) for device in host.devices)}."]
    else:
        sentences = [
            f"The matrix lists it for {format_devices(host.devices)}. "
            "It is not known to have been built, audited or published."
        ]
    if any(offer.newness < best.newness for offer in fit):
        runs = f" and runs on driver {host.driver}" if host.driver else ""
        sentences.append(f"No newer release than {best.release} has an image that fits{runs}.")
    rivals = [offer for offer in fit[1:] if offer.newness == best.newness]
    narrower = next((offer for offer in rivals if len(offer.fits) < len(best.fits)), None)
    if narrower:
        sentences.append(f"{narrower.cell} is narrower, but less of it is verified here.")
    elif any(len(offer.fits) > len(best.fits) for offer in rivals):
        sentences.append("It is the narrowest that fits.")
    if need := best.need_on(host.devices):
        basis = "by its audit" if need.is_audited else f"as estimated from CUDA {best.versions['cuda']}"
        sentences.append(f"It needs {need.phrase}, {basis}.")
    if best.is_bridged_on(host):
        sentences.append(
            f"On driver {host.driver} it runs through its forward-compatibility libraries, with {SWITCH}=1."
        )
    return " ".join(sentences)


def _proved(device: Accelerator, fit: Fit) -> str:
    if fit.proof and fit.is_verified:
        ran_on = ", ".join(filter(None, (fit.proof.device, fit.proof.driver and f"driver {fit.proof.driver}")))
        return f"verified on {device}" + (f" ({ran_on})" if ran_on else "")
    simulated = ": its probes ran only on a simulated driver" if fit.proof and fit.proof.status == "simulated" else ""
    return f"audited for {device}, and not verified there{simulated}"


def _notes(host: Host, fit: list[Offer], offers: list[Offer]) -> Iterator[str]:
    best, devices = fit[0], host.devices
    if not isinstance(devices[0], Arch):
        title, version = host.platform.title, best.versions.get(host.platform.name)
        toolkit = f"{title} {version}" if version else f"the image's {title}"
        yield f"kiln does not check {host.platform.vendor}'s driver: see that it supports {toolkit}"
    elif not best.need_on(devices):
        yield "the catalog does not say which driver it needs"
    elif host.driver is None:
        yield "the driver was not checked: give it with --driver"
    elif "vllm" in best.prebuilt and not any(fit.need and fit.need.is_audited for fit in best.fits.values()):
        command = f"kiln audit vllm=={best.versions['vllm']} --arch {devices[0]} --driver {host.driver}"
        yield f"the driver is only an estimate, and upstream's wheel may need a newer one: `{command}` tells"
    built = built_for(host, offers)
    newer = next((each for each in built if each.newness > best.newness and not each.withdrawn), None)
    if newer and (need := newer.need_on(devices)):
        bridge = f", or its forward-compatibility libraries: use --release {newer.release}"
        yield f"{newer.cell} is newer, and needs {need.phrase}{bridge if newer.is_bridged_on(host) else ''}"
    for offer in built[: built.index(best)]:
        if offer.withdrawn and offer.runs_with(host.driver, devices):
            yield f"revision {offer.revision} of {offer.cell} was skipped, as withdrawn: {offer.withdrawn}"
            break
    if not best.is_verified_on(devices) and (proved := next((o for o in fit if o.is_verified_on(devices)), None)):
        yield f"{proved.cell} is older, and verified on {format_devices(devices)}: use --release {proved.release}"
    if best.prebuilt:
        yield f"it has upstream's build of {' and '.join(best.prebuilt)}"
