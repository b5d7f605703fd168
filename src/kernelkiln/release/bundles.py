"""The Sigstore bundles that are attached to a digest. Nothing here says whether one is genuine.

kiln fetches them itself, because cosign passes over a bundle that the registry fails to serve. A passing fault would
then look like missing evidence, or hide a withdrawal.
"""

from __future__ import annotations

import base64
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernelkiln.oci.reference import Reference
from kernelkiln.oci.registry import NotInRegistryError, Registry

MAX_BUNDLE_BYTES = 256 << 20

_BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle"


@dataclass(frozen=True)
class Bundle:
    kind: str
    predicate: Any
    # Written afresh from what was parsed, so that cosign cannot read another statement in it than kiln did.
    text: str


def bundles_of(reference: str) -> list[Bundle]:
    parsed = Reference.parse(reference)
    registry, found = Registry(parsed), []
    for referrer in registry.referrers(parsed.version):
        # Anyone who can push may attach anything, and a clean-up may have deleted it since.
        with suppress(NotInRegistryError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            [layer] = json.loads(registry.manifest(referrer)[1])["layers"]
            if layer["mediaType"].startswith(_BUNDLE_TYPE) and layer["size"] <= MAX_BUNDLE_BYTES:
                found.append(_parse(registry.read_blob(layer["digest"], MAX_BUNDLE_BYTES)))
    return found


def _parse(content: bytes) -> Bundle:
    bundle = json.loads(content)
    payload = base64.b64decode(bundle["dsseEnvelope"]["payload"])
    statement = json.loads(payload)
    kept = {key: bundle[key] for key in ("mediaType", "verificationMaterial")}
    envelope = bundle["dsseEnvelope"] | {"payload": base64.b64encode(payload).decode()}
    text = json.dumps(kept | {"dsseEnvelope": envelope})
    return Bundle(statement["predicateType"], statement.get("predicate", {}), text)
