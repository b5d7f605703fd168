"""Why no image fits a machine, and what would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernelkiln.hardware import DOCKER_NAMES
from kernelkiln.hardware.arch import Arch, Code
from kernelkiln.hardware.compat import compat_for
from kernelkiln.hardware.toolkits import toolkits_for
from kernelkiln.pick.hosts import Host, format_devices
from kernelkiln.pick.offers import Offer, Source, built_for, fitting
from kernelkiln.text import version_numbers


def refuse(host: Host, source: Source, offers: list[Offer], releases: Sequence[str]) -> tuple[str, list[str]]:
    """The reason, and the remedies. `offers` are those of `releases`."""
    devices = host.devices
    wanted = f"{format_devices(devices)} on {host.cpu}"
    remedies = [f"use --release {other.release}, which has {other.cell}" for other in fitting(host, source.offers)[:1]]
    built = built_for(host, offers)
    if needs := [(need, offer) for offer in built if not offer.withdrawn and (need := offer.need_on(devices))]:
        need, offer = min(needs, key=lambda pair: pair[0].demand)
        basis = "" if need.is_audited else f", as estimated from CUDA {offer.versions['cuda']}"
        reason = f"Driver {host.driver} is too old for every image for {wanted}{_within(releases)}. "
        if offer.is_bridged_on(host, compat_for(offer.versions.get("cuda", "0"))):
            remedies.append(f"build release {offer.release} with `cuda_compat: true`")
        return f"{reason}{offer.cell} needs {need.phrase}{basis}.", [f"install {need.phrase}", *remedies]
    if built:
        reason = f"Every image for {wanted}{_within(releases)} was withdrawn. {built[0].cell}: {built[0].withdrawn}"
        return reason, [*remedies, f"ask the catalog's publisher for a new revision of {built[0].cell}"]
    standing = [offer for offer in offers if not offer.withdrawn]
    sentences = [f"The {source.kind} has no image for {wanted}{_within(releases)}."]
    for cpu in DOCKER_NAMES:
        if other := next(iter(fitting(replace(host, cpu=cpu), standing)), None):
            sentences.append(f"{other.cell} is for {cpu}.")
            remedies += [f"if the machine is {cpu}, add --cpu {cpu}"] if host.cpu_is_assumed else []
    sentences += _toolkit_limits(host, standing)
    remedies += _new_row(host, source, standing)
    remedies += _one_device_at_a_time(host, standing)
    if neighbour := _neighbour(host, standing):
        sentences.append(f"CUDA may run some code of {neighbour.cell} there, but that is built for other arches.")
        arches = ",".join(map(str, devices))
        remedies.append(f"see what {neighbour.cell} lacks, with `kiln audit {neighbour.image} --arch {arches}`")
    return " ".join(sentences), remedies


def _within(releases: Sequence[str]) -> str:
    return f" in release {' or '.join(releases)}" if releases else ""


def _compiles(offer: Offer, arch: Arch) -> bool:
    """An arch that is newer than the table gets the benefit of the doubt."""
    cuda, span = version_numbers(offer.versions.get("cuda", ""))[:2], toolkits_for(arch)
    if not (cuda and span):
        return bool(cuda)
    return span.first.release <= cuda and (span.last is None or cuda <= span.last.release)


def _toolkit_limits(host: Host, offers: list[Offer]) -> Iterator[str]:
    for arch in host.devices:
        if not isinstance(arch, Arch):
            continue
        if not (span := toolkits_for(arch)):
            yield f"kiln knows no CUDA toolkit that compiles {arch}."
        elif span.last:
            yield f"CUDA {span.last} is the last that compiles {arch}."
        elif not any(_compiles(offer, arch) for offer in offers):
            yield f"CUDA {span.first} is the first that compiles {arch}."


def _new_row(host: Host, source: Source, offers: list[Offer]) -> list[str]:
    platform = host.platform
    if not (holds := platform.products.in_a_target(host.devices)):
        return []
    name = "-".join(platform.products.target_name(device, host.cpu) for device in sorted(host.devices))
    arches = [device for device in host.devices if isinstance(device, Arch)]
    able = [o for o in offers if platform.name in o.versions and all(_compiles(o, arch) for arch in arches)]
    # A release that serves this CPU already has a base for it.
    if newest := max(able, key=lambda o: (o.cpu == host.cpu, o.newness, -len(o.release)), default=None):
        release = f"release {newest.release}"
    else:
        release = "a release whose CUDA compiles it" if arches else f"a release with `{platform.name}`"
    same = (offer.target for offer in source.offers if offer.cpu == host.cpu and set(offer.fits) == set(host.devices))
    if existing := next(same, None):
        change = f"list target `{existing}` in {release}"
    else:
        if any(offer.target == name for offer in source.offers):
            name += f"-{host.cpu}"
        cpu = "" if host.cpu == "x86_64" else f", cpu: {host.cpu}"
        change = f"add `{name}: {{{holds}{cpu}}}` to `targets`, and list it in {release}"
    matrix = source.place if source.kind == "matrix" else "the publisher's matrix"
    return [f"in {matrix}, {change}: `kiln check` then says whether that can be built"]


def _one_device_at_a_time(host: Host, offers: list[Offer]) -> Iterator[str]:
    for product in {product.device: product for product in host.products}.values():
        for offer in fitting(replace(host, products=(product,)), offers)[:1]:
            yield f"give a container only the {product.name}, and use {offer.cell}"


def _neighbour(host: Host, offers: list[Offer]) -> Offer | None:
    """One whose plain cubins run on every device, by CUDA's rule for a major. Code for one chip does not."""

    def runs(offer: Offer) -> bool:
        codes = [Code(arch) for arch in offer.fits if isinstance(arch, Arch)]
        return all(isinstance(device, Arch) and any(code.runs_on(device) for code in codes) for device in host.devices)

    near = [o for o in offers if o.cpu == host.cpu and runs(o) and o.runs_with(host.driver, tuple(o.fits))]
    return max(near, key=lambda offer: (offer.newness, -len(offer.fits), -len(offer.release)), default=None)
