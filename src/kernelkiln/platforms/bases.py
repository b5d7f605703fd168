"""The Debian and Ubuntu images that a build starts from, and what the name of one tells of it."""

from __future__ import annotations

import re

DEFAULT_BASE = "debian:bookworm-slim"
NEWER_BASE = "debian:trixie-slim"


# The major version of the g++ package, by what an image's name says of its system.
_GCC = {
    r"debian:(11|bullseye)\b": 10,
    r"debian:(12|bookworm)\b": 12,
    r"debian:(13|trixie)\b": 14,
    r"ubuntu:?(20\.04|focal)": 9,
    r"ubuntu:?(22\.04|jammy)": 11,
    r"ubuntu:?(24\.04|noble)": 13,
}
_WITHOUT_APT = re.compile(
    r"(?i)(?<![a-z])(ubi\d+|rhel|rocky|alma|centos|fedora|amazonlinux|amzn|oraclelinux|alpine|wolfi|chainguard|suse"
    r"|opensuse|openeuler|distroless|azurelinux|azl\d|mariner|archlinux|manylinux|busybox)(linux)?(?![a-z])[^/]*(/[^/]*)?$"
)


def gcc_of(image: str) -> int | None:
    return next((major for pattern, major in _GCC.items() if re.search(pattern, image)), None)


def lacks_apt(image: str) -> bool:
    return _WITHOUT_APT.search(image) is not None


def cuda_of(image: str) -> str | None:
    """The toolkit that an image's name says it holds."""
    match = re.search(r"cuda[:-]?(1\d\.\d)", image)
    return match[1] if match else None
