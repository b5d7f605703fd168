"""An image that has been pushed, and not yet published."""

from __future__ import annotations

from dataclasses import dataclass, field

SCHEMA = 1


@dataclass(frozen=True)
class Candidate:
    cell: str
    repository: str
    digest: str
    # A hash of all that it was built from.
    inputs: str
    sbom_sha256: str
    started: str
    finished: str
    prebuilt: list[str] = field(default_factory=list)
    os_updates: str | None = None
    # The factory's commit, and the run that built it, where there are such.
    commit: str | None = None
    builder: str | None = None
    run: str | None = None
    # The digest of its copy with zstd layers.
    zstd: str | None = None

    @property
    def reference(self) -> str:
        return f"{self.repository}@{self.digest}"
