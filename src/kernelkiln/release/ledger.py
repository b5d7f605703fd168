"""What has been published, kept in the registry beside the images. The catalog is only ever read from here.

A registry cannot compare and swap, and its list of tags may lag. So each fact has a tag of its own, and is asked for
by name. The list only suggests more names to ask for.
"""

from __future__ import annotations

import hashlib
import json
import re
import secrets
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import Any, TypeVar

from kernelkiln.errors import HostError, InputError
from kernelkiln.oci.reference import Reference
from kernelkiln.oci.registry import MAX_MANIFEST_BYTES, OCI_MANIFEST, NotInRegistryError, Registry, digest_of
from kernelkiln.records import from_json
from kernelkiln.records.catalog import SCHEMA, ZSTD, Catalog, Entry, Withdrawal

UNVERIFIED = "-unverified"
REVISION_TAG = re.compile(r"([A-Za-z0-9_][A-Za-z0-9_.-]{0,127})-r([1-9][0-9]*)")

_RECORD_TYPE = "application/vnd.kernelkiln.record.v1+json"
_RECORD = re.compile(r"kiln-record-([0-9a-f]{16})-([0-9]+)-([0-9a-f]{64})")
_CONNECTIONS = 8
# A try fails only when another release writes meanwhile.
MAX_TRIES = 20

Fact = TypeVar("Fact")


@dataclass(frozen=True)
class _Bid:
    """One run's wish for a revision's number."""

    digest: str
    run: str


class Ledger:
    """`expected` are the plain tags that may exist, whatever the registry's list says."""

    def __init__(self, repository: str, *, writes: bool = False, expected: Iterable[str] = ()) -> None:
        self.repository = repository
        self.registry = Registry(Reference.parse(repository), writes=writes)
        self._expected = {tag.removesuffix(UNVERIFIED) + suffix for tag in expected for suffix in ("", UNVERIFIED)}
        self._listing: list[str] | None = None

    def catalog(self) -> Catalog:
        """A record counts once its revision's tag has its digest."""
        self._listing = self.registry.listed_tags()
        listed = set(self._listing or ())
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            tags = sorted(self._expected | self._plain_tags_in(listed))
            found = list(pool.map(lambda tag: self._revisions(tag, listed), tags))
            revisions = [(tag, n, digest) for tag, own in zip(tags, found, strict=True) for n, digest in own.items()]
            entries = filter(None, pool.map(lambda each: self._entry(each[0], each[1], each[2], listed), revisions))
            images = sorted(entries, key=lambda entry: (entry.published, entry.tag, entry.revision))
        if images and self._listing is None:
            raise self.registry.misbehaves(f"has no list of tags, though it has {images[0].revision_tag}")
        return Catalog(self.repository, images)

    def stray_tags(self, catalog: Catalog) -> dict[str, Entry | None]:
        """The plain tags that an unfinished step left in the wrong place, and the revision that each should have."""
        wanted: dict[str, Entry | None] = dict.fromkeys(entry.tag for entry in catalog.images)
        wanted |= {entry.tag: entry for entry in catalog.current()}
        images = {entry.digest for entry in catalog.images}
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            actual = dict(zip(wanted, pool.map(self.registry.digest_of, wanted), strict=True))
        return {
            tag: entry
            for tag, entry in wanted.items()
            if (actual[tag] != entry.digest if entry else actual[tag] in images)
        }

    def find(self, tag: str, digest: str) -> Entry | None:
        numbers = [number for number, each in self._revisions(tag, self._listed).items() if each == digest]
        return self._entry(tag, numbers[0], digest) if numbers else None

    def publish(self, entry: Entry) -> Entry:
        """Give it the next revision, or the one that it already has. `entry.revision` is not read."""
        manifest = self.registry.manifest(entry.digest)[1]
        entry = replace(entry, revision=self._revision_for(entry))
        recorded = self._entry(entry.tag, entry.revision, entry.digest)
        if recorded and recorded.says_the_same_as(entry):
            entry = recorded
        else:
            self._write(_record(entry.tag, entry.revision, entry.digest), asdict(entry))
        if entry.zstd and self.registry.digest_of(entry.revision_tag + ZSTD) != entry.zstd.digest:
            self.registry.put_manifest(entry.revision_tag + ZSTD, self.registry.manifest(entry.zstd.digest)[1])
        if not self.registry.digest_of(entry.revision_tag):
            self.registry.put_manifest(entry.revision_tag, manifest)
        if self.registry.digest_of(entry.revision_tag) != entry.digest:
            raise self.registry.misbehaves(f"does not show {entry.digest} under {entry.revision_tag}")
        return entry

    def _revision_for(self, entry: Entry) -> int:
        for _ in range(MAX_TRIES):
            numbers = self._revisions(entry.tag, self._listed)
            for number, digest in numbers.items():
                if (digest or self._winner(entry.tag, number)) == entry.digest:
                    return number
            if self._wins(entry.tag, number := max(numbers, default=0) + 1, entry.digest):
                return number
        raise self.registry.misbehaves(f"gave no revision of {entry.tag} to this release in {MAX_TRIES} tries")

    def _wins(self, tag: str, number: int, digest: str) -> bool:
        """Lamport's splitter, on two tags: of any releases that bid at once, at most one wins. All may lose."""
        asked, taken = _bid_tags(tag, number)
        bid = self.as_manifest(asdict(_Bid(digest, secrets.token_hex(16))))
        try:
            self.registry.put_manifest(asked, bid)
        except HostError:
            # Where tags are immutable, a refusal means that another release was first.
            if self.registry.digest_of(asked) in (None, digest_of(bid)):
                raise
            return False
        if self._read_back(asked) != digest_of(bid) or self.registry.digest_of(taken):
            return False
        self.registry.put_manifest(taken, bid)
        self._read_back(taken)
        return self._read_back(asked) == digest_of(bid)

    def _winner(self, tag: str, number: int) -> str | None:
        """The splitter's last step, taken for a run that died before it had tagged its image."""
        asked, taken = _bid_tags(tag, number)
        if (bid := self.registry.digest_of(taken)) and bid == self.registry.digest_of(asked):
            return self._read(_Bid, bid).digest
        return None

    def withdraw(self, digest: str, withdrawal: Withdrawal) -> None:
        self._write(_withdrawn(digest), asdict(withdrawal))

    def withdrawal(self, digest: str) -> Withdrawal | None:
        return self._read(Withdrawal, _withdrawn(digest)) if self.registry.digest_of(_withdrawn(digest)) else None

    def newest(self, tag: str) -> Entry | None:
        """Return the newest revision of a plain tag that is not withdrawn."""
        return next((entry for entry in self._newest_first(tag) if not entry.withdrawn), None)

    def _newest_first(self, tag: str) -> Iterator[Entry]:
        for number, digest in reversed(self._revisions(tag, self._listed).items()):
            if entry := self._entry(tag, number, digest, self._listed):
                yield entry

    def follow(self, tag: str) -> Entry | None:
        """Point a plain tag at its newest good revision, until no other release has changed which that is."""
        for _ in range(MAX_TRIES):
            newest, withdrawn = None, []
            for entry in self._newest_first(tag):
                if not entry.withdrawn:
                    newest = entry
                    break
                withdrawn.append(_withdrawn(entry.digest))
            if not (newest or withdrawn):
                return None
            # Not every registry deletes a tag. The withdrawal's record is no image, so nothing can run from it.
            wanted = {tag: newest.digest if newest else self._read_back(withdrawn[0])}
            # First, so that a step which dies between the two leaves the plain tag astray, where the plan sees it.
            if (newest and newest.zstd) or self.registry.digest_of(tag + ZSTD):
                wanted = {tag + ZSTD: newest.zstd_digest if newest else wanted[tag]} | wanted
            if not (wrong := [each for each, digest in wanted.items() if self.registry.digest_of(each) != digest]):
                return newest
            for each in wrong:
                self.registry.put_manifest(each, self.registry.manifest(wanted[each])[1])
        raise self.registry.misbehaves(f"accepts a move of {tag}, and does not show it")

    @staticmethod
    def is_record(manifest: bytes) -> bool:
        return _RECORD_TYPE.encode() in manifest

    @property
    def _listed(self) -> set[str]:
        """For a step that writes, which knows that the repository has an image. One reading is enough."""
        if self._listing is None:
            self._listing = self.registry.listed_tags()
        if self._listing is None:
            raise self.registry.misbehaves("has no list of tags, though it has the image")
        return set(self._listing)

    def _plain_tags_in(self, listed: Collection[str]) -> set[str]:
        named = {_short(found[1]): found[1] for found in map(REVISION_TAG.fullmatch, listed) if found}
        records = {found[1]: found[0] for found in map(_RECORD.fullmatch, sorted(listed)) if found}
        return {named.get(short) or self._read(Entry, record).tag for short, record in records.items()}

    def _revisions(self, tag: str, listed: Collection[str]) -> dict[int, str | None]:
        """Each number in use, in order, with the digest under its tag. A number that nobody won has none."""
        pattern = re.compile(rf"{re.escape(tag)}-r([1-9][0-9]*)|kiln-record-{_short(tag)}-([0-9]+)-.*")
        known = {int(found[1] or found[2]) for found in map(pattern.fullmatch, listed) if found}
        numbers: dict[int, str | None] = {}
        for first in sorted({1, *known}):
            for number in count(first):
                if number in numbers:
                    break
                digest = self._digest_of(f"{tag}-r{number}", listed)
                if not (digest or number in known or self.registry.digest_of(_bid_tags(tag, number)[0])):
                    break
                numbers[number] = digest
        return numbers

    def _entry(self, tag: str, number: int, digest: str | None, listed: Collection[str] = ()) -> Entry | None:
        """None for a number with no image, and for a tag that kiln did not write."""
        if not (digest and self._digest_of(record := _record(tag, number, digest), listed)):
            return None
        is_withdrawn = self._digest_of(_withdrawn(digest), listed)
        withdrawal = self._read(Withdrawal, _withdrawn(digest)) if is_withdrawn else None
        return replace(self._read(Entry, record), withdrawn=withdrawal)

    def _digest_of(self, tag: str, listed: Collection[str]) -> str | None:
        if not (digest := self.registry.digest_of(tag)) and tag in listed:
            raise self.registry.misbehaves(f"lists {tag}, and does not serve it")
        return digest

    def _write(self, tag: str, fact: dict[str, Any]) -> None:
        self.registry.put_manifest(tag, self.as_manifest(fact))
        self._read_back(tag)

    def _read_back(self, tag: str) -> str:
        if not (digest := self.registry.digest_of(tag)):
            raise self.registry.misbehaves(f"does not show {tag}, which it has just accepted")
        return digest

    def as_manifest(self, fact: dict[str, Any]) -> bytes:
        content = json.dumps({"schema": SCHEMA, **fact}).encode()
        blob = {"mediaType": _RECORD_TYPE, "digest": self.registry.put_blob(content), "size": len(content)}
        return json.dumps({"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": blob, "layers": [blob]}).encode()

    def _read(self, kind: type[Fact], tag: str) -> Fact:
        try:
            blob = json.loads(self.registry.manifest(tag)[1])["config"]["digest"]
            fact = json.loads(self.registry.read_blob(blob, MAX_MANIFEST_BYTES))
            if fact["schema"] != SCHEMA:
                raise ValueError("it is from a later kiln")
            return from_json(kind, fact)
        except NotInRegistryError:
            raise self.registry.misbehaves(f"has {tag}, and does not serve all of it") from None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"the record cannot be read: {error}", "upgrade kiln, or delete that tag", f"{self.repository}:{tag}"
            ) from None


def _short(tag: str) -> str:
    """A tag may be as long as the limit, so a record's own cannot hold it."""
    return hashlib.sha256(tag.encode()).hexdigest()[:16]


def _record(tag: str, number: int, digest: str) -> str:
    return f"kiln-record-{_short(tag)}-{number}-{digest.partition(':')[2]}"


def _bid_tags(tag: str, number: int) -> tuple[str, str]:
    return f"kiln-record-{_short(tag)}-{number}-asked", f"kiln-record-{_short(tag)}-{number}-taken"


def _withdrawn(digest: str) -> str:
    return f"kiln-withdrawn-{digest.partition(':')[2]}"
