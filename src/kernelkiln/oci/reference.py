"""Image references, in the grammar of the OCI distribution specification."""

from __future__ import annotations

import re
from dataclasses import dataclass

DOCKER_HUB = "docker.io"

_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_HOST = rf"{_LABEL}(?:\.{_LABEL})*(?::[0-9]+)?"
_PATH_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
# Only a dot, a port or the name localhost marks the first part as a host.
_REPOSITORY = rf"(?:(?P<host>(?=[^/]*[.:]|localhost/){_HOST})/)?(?P<path>{_PATH_PART}(?:/{_PATH_PART})*)"

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
REPOSITORY = re.compile(_REPOSITORY)
IMAGE_REFERENCE = re.compile(
    rf"{_REPOSITORY}(?::(?P<tag>[A-Za-z0-9_][A-Za-z0-9_.-]{{0,127}}))?(?:@(?P<digest>{DIGEST.pattern}))?"
)


@dataclass(frozen=True)
class Reference:
    host: str
    path: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> Reference:
        match = IMAGE_REFERENCE.fullmatch(text)
        if not match:
            raise ValueError(f"{text!r} is not an image reference")
        host, path = match["host"] or DOCKER_HUB, match["path"]
        if host == DOCKER_HUB and "/" not in path:
            path = f"library/{path}"
        return cls(host, path, match["tag"], match["digest"])

    @property
    def version(self) -> str:
        return self.digest or self.tag or "latest"
