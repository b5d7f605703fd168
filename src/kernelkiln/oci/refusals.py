"""A registry's refusal as an error: its own reason, and the remedy for that kind of reason."""

from __future__ import annotations

import json
import re

import requests

from kernelkiln.errors import HostError
from kernelkiln.oci.reference import Reference
from kernelkiln.text import printable

_LONGEST_REASON = 300
# The first that matches decides. Registries give one fault different codes, so their words come before the status.
_REMEDIES = {
    r"immutab|cannot be overwritten": (
        "let every tag move but those that end in -r and a number: docs/registries.md has each registry's setting"
    ),
    r"expired": "log in again. For a login that lasts only hours, as ECR's does, give the machine a credential helper",
    r"^429|toomanyrequests|too many requests": "wait for its rate limit, and run it again. A login may raise the limit",
    r"quota": "free some space in the registry, or raise its quota",
    r"^404|name.unknown|(repository|project) .*(not found|does not exist)": (
        "create the repository first. ECR, Harbor and Artifact Registry do not make its place on a push"
    ),
    r"^40[13]|unauthorized|denied": (
        "run `docker login {host}` with a login that may do this. Create the repository if it does not exist yet: "
        "Quay, Docker Hub and GHCR refuse an absent one in the same way"
    ),
}


def refusal(response: requests.Response, reference: Reference) -> HostError:
    answer = f"{response.status_code} {response.reason}"
    try:
        first = json.loads(next(response.iter_content(1 << 16), b""))["errors"][0]
        answer += "".join(f": {first[key]}" for key in ("code", "message") if key in first)
    except (ValueError, LookupError, TypeError, RecursionError, requests.RequestException):
        pass
    if wait := response.headers.get("Retry-After"):
        answer += f" (retry after {wait}{' s' * wait.isdigit()})"
    return HostError(
        f"the registry answered {printable(answer[:_LONGEST_REASON])}",
        remedy_for(answer, reference.host),
        f"{reference.host}/{reference.path}",
    )


def remedy_for(answer: str, host: str) -> str:
    """`answer` is the registry's, as kiln or Docker reports it."""
    found = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, answer, re.IGNORECASE))
    return next(found, "check the registry, and run it again: finished work is kept").format(host=host)
