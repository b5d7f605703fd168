"""What has been published, and what was proved of each image on each arch."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from kernelkiln.errors import InputError
from kernelkiln.layouts import DEFAULT_LAYOUT
from kernelkiln.records import drop_defaults, from_json

SCHEMA = 1
MAX_CATALOG_BYTES = 64 << 20
# After any tag, it names the same image with zstd layers.
ZSTD = "-zstd"

# "simulated" is a run on a stand-in for the driver. It proves the pipeline, and nothing of the kernels.
Status = Literal["verified", "simulated", "unverified"]

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:/-]*")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


@dataclass(frozen=True)
class ProbeSummary:
    name: str
    status: str
    detail: str = ""


@dataclass(frozen=True)
class ArchStatus:
    status: Status
    # By the audit. It begins with > when the code is newer than kiln's table of drivers.
    oldest_driver: str | None = None
    # What the probes ran on.
    driver: str | None = None
    device: str | None = None
    probes: list[ProbeSummary] = field(default_factory=list)
    # By the audit: "native", "ptx", "missing" or "not offered".
    features: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Withdrawal:
    reason: str
    at: str


@dataclass(frozen=True)
class Copy:
    """The same image, compressed in another way."""

    digest: str
    bytes: int


@dataclass(frozen=True)
class Multiarch:
    """A tag that serves several CPUs, and the plain tags of its images."""

    tag: str
    members: list[str]


@dataclass(frozen=True)
class Entry:
    """One published digest. `tag` is the plain one, which follows the newest revision that is not withdrawn."""

    cell: str
    release: str
    target: str
    cpu: str
    tag: str
    revision: int
    digest: str
    # By GPU arch, or by family of SoC.
    arches: dict[str, ArchStatus]
    versions: dict[str, str] = field(default_factory=dict)
    prebuilt: list[str] = field(default_factory=list)
    # Compressed, as a pull downloads it.
    bytes: int = 0
    published: str = ""
    # A hash of all that it was built from.
    inputs: str = ""
    withdrawn: Withdrawal | None = None
    layout: str = DEFAULT_LAYOUT.name
    zstd: Copy | None = None
    multiarch: Multiarch | None = None

    def __post_init__(self) -> None:
        # These go into commands that people paste.
        for tag, digest in (
            (self.tag, self.digest),
            (self.multiarch.tag if self.multiarch else self.tag, self.zstd_digest),
        ):
            if not (_DIGEST.fullmatch(digest) and _NAME.fullmatch(tag)):
                raise ValueError(f"{tag[:60]!r} with {digest[:80]!r} is not a tag with a digest")

    @property
    def zstd_digest(self) -> str:
        """What a tag for zstd points at. With no such copy that is the image itself, which every client reads."""
        return self.zstd.digest if self.zstd else self.digest

    @property
    def digests(self) -> list[str]:
        return list(dict.fromkeys((self.digest, self.zstd_digest)))

    def says_the_same_as(self, other: Entry) -> bool:
        """Of two entries for one digest."""
        return (self.arches, self.zstd, self.multiarch) == (other.arches, other.zstd, other.multiarch)

    @property
    def revision_tag(self) -> str:
        return f"{self.tag}-r{self.revision}"


@dataclass(frozen=True)
class Catalog:
    repository: str
    # The oldest first.
    images: list[Entry] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.repository):
            raise ValueError(f"{self.repository[:60]!r} is not an image repository")

    def current(self) -> list[Entry]:
        """What each plain tag points at."""
        standing = sorted((entry for entry in self.images if not entry.withdrawn), key=lambda entry: entry.revision)
        return list({entry.tag: entry for entry in standing}.values())

    def reference(self, entry: Entry) -> str:
        return f"{self.repository}:{entry.revision_tag}@{entry.digest}"

    def to_json(self) -> dict[str, Any]:
        data = asdict(self)
        for image in data["images"]:
            drop_defaults(image, Entry, "layout", "zstd", "multiarch")
            for arch in image["arches"].values():
                drop_defaults(arch, ArchStatus, "features")
        return {"schema": SCHEMA, **data}

    def text(self) -> str:
        return json.dumps(self.to_json(), indent=2) + "\n"

    @classmethod
    def parse(cls, text: str, place: str) -> Catalog:
        try:
            data = json.loads(text)
            if isinstance(data, dict) and isinstance(data.get("schema"), int) and data["schema"] != SCHEMA:
                raise InputError("the catalog is in a format that this kiln does not read", "upgrade kiln", place)
            return from_json(cls, data)
        except (ValueError, RecursionError) as error:
            remedy = "name a catalog.json that `kiln release catalog` wrote"
            raise InputError(f"this is not a catalog: {error}", remedy, place) from None
