"""One tag for the images of two CPUs. It is an index of what their own plain tags point at, and has no record."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence

from kernelkiln.hardware import DOCKER_NAMES
from kernelkiln.matrix import Cell, Matrix
from kernelkiln.oci.registry import OCI_INDEX, OCI_MANIFEST, Registry, digest_of
from kernelkiln.records.catalog import ZSTD, Catalog, Entry, Multiarch
from kernelkiln.release.evidence import check_image
from kernelkiln.release.ledger import MAX_TRIES, UNVERIFIED, Ledger
from kernelkiln.release.signing import Signer

SUFFIX = "-multiarch"


def multiarch_of(matrix: Matrix, cell: Cell, prebuilt: Sequence[str]) -> Multiarch | None:
    """It is named for the first of the release's targets that has these devices."""
    by_cpu: dict[str, Cell] = {}
    for other in matrix.cells:
        if (other.release.name, other.target.hardware) == (cell.release.name, cell.target.hardware):
            by_cpu.setdefault(other.target.cpu, other)
    if len(by_cpu) < 2 or by_cpu[cell.target.cpu].name != cell.name:
        return None
    tags = [each.tag(prebuilt) for each in by_cpu.values()]
    return Multiarch(tags[0] + SUFFIX, tags)


def follow_multiarch(ledger: Ledger, multiarch: Multiarch) -> dict[str, str]:
    """Bring its tags in line with its members', until no other release has changed those. Return their digests."""
    for _ in range(MAX_TRIES):
        tags = [tag + suffix for tag in multiarch.members for suffix in ("", UNVERIFIED)]
        current = {tag: entry for tag in tags if (entry := ledger.newest(tag))}
        wanted = dict(_indexes(ledger.registry, multiarch, current))
        wrong = {tag: body for tag, body in wanted.items() if ledger.registry.digest_of(tag) != digest_of(body)}
        if not wrong:
            return {tag: digest_of(body) for tag, body in wanted.items() if json.loads(body)["manifests"]}
        for tag, body in wrong.items():
            ledger.registry.put_manifest(tag, body)
    raise ledger.registry.misbehaves(f"accepts a move of {multiarch.tag}, and does not show it")


def sign_index(reference: str, signer: Signer, say: Callable[[str], None]) -> None:
    """Its images come from records, which anyone who can push could write. So each must be the signer's own."""
    with signer.own_trust() as trust:
        faults = check_image(reference, trust, say=say).faults if trust else {"the signer": "it has no key to check"}
    if reason := next((f"{name}: {fault}" for name, fault in faults.items() if fault), None):
        say(f"warning: {reference} is left unsigned. {reason}")
    else:
        signer.sign(reference)


def stray_indexes(registry: Registry, catalog: Catalog) -> list[str]:
    """Return the tags that an unfinished step left with the wrong images."""
    current = {entry.tag: entry for entry in catalog.current()}
    return [
        tag
        for multiarch in multiarchs_in(catalog.images)
        for tag, body in _indexes(registry, multiarch, current)
        if registry.digest_of(tag) != digest_of(body)
    ]


def multiarchs_in(entries: Sequence[Entry]) -> list[Multiarch]:
    """Each as it was last published."""
    return list({entry.multiarch.tag: entry.multiarch for entry in entries if entry.multiarch}.values())


def _indexes(registry: Registry, multiarch: Multiarch, current: Mapping[str, Entry]) -> Iterator[tuple[str, bytes]]:
    """A tag is made once each CPU has an image. After that it must follow them, even down to none."""
    verified = [current[tag] for tag in multiarch.members if tag in current]
    others = [entry for tag in multiarch.members if (entry := current.get(tag + UNVERIFIED) or current.get(tag))]
    for tag, entries, is_due in (
        (multiarch.tag, verified, True),
        (multiarch.tag + UNVERIFIED, others, others != verified),
    ):
        is_due &= len(entries) == len(multiarch.members)
        if is_due or registry.digest_of(tag):
            yield tag, _index(registry, {entry.cpu: entry.digest for entry in entries})
        if (is_due and all(entry.zstd for entry in entries)) or registry.digest_of(tag + ZSTD):
            yield tag + ZSTD, _index(registry, {entry.cpu: entry.zstd_digest for entry in entries})


def _index(registry: Registry, digests: Mapping[str, str]) -> bytes:
    manifests = []
    for cpu, digest in digests.items():
        body = registry.manifest(digest)[1]
        kind, platform = (
            json.loads(body).get("mediaType", OCI_MANIFEST),
            {"architecture": DOCKER_NAMES[cpu], "os": "linux"},
        )
        manifests.append({"mediaType": kind, "digest": digest, "size": len(body), "platform": platform})
    return json.dumps({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests}).encode()
