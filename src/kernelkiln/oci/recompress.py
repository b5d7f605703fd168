"""Copy an image within its registry, with zstd layers. It keeps its config, and so its ID and its contents."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Callable
from typing import Any

import zstandard

from kernelkiln.errors import CheckFailedError
from kernelkiln.oci.image import MAX_JSON_BYTES
from kernelkiln.oci.registry import OCI_MANIFEST, Registry, digest_of
from kernelkiln.oci.streams import CorruptArchiveError, Unpacked
from kernelkiln.text import size_text

LEVEL = 9

_CONFIG = "application/vnd.oci.image.config.v1+json"
_LAYER = "application/vnd.oci.image.layer.v1.tar+zstd"


def push_with_zstd(registry: Registry, digest: str, tag: str, say: Callable[[str], None] = lambda _: None) -> str:
    """Return the copy's digest. Equal layers compress alike, so images that share a layer still share its copy."""
    original = image_manifest(registry, digest)
    contents = json.loads(registry.read_blob(original["config"]["digest"], MAX_JSON_BYTES))["rootfs"]["diff_ids"]
    layers = []
    for layer, content in zip(original["layers"], contents, strict=True):
        layers.append(_recompress(registry, layer["digest"], content))
        if layer["size"] > 100_000_000:
            say(f"a layer of {size_text(layer['size'])} is {size_text(layers[-1]['size'])} with zstd")
    config = original["config"] | {"mediaType": _CONFIG}
    body = json.dumps({"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config, "layers": layers}).encode()
    registry.put_manifest(tag, body)
    return digest_of(body)


def image_manifest(registry: Registry, digest: str) -> Any:
    """Some engines push one image inside an index, beside its attestations."""
    document = json.loads(registry.manifest(digest)[1])
    if "manifests" not in document:
        return document
    [image] = (each for each in document["manifests"] if each.get("platform", {}).get("os", "linux") == "linux")
    return json.loads(registry.manifest(image["digest"])[1])


def _recompress(registry: Registry, digest: str, content: str) -> dict[str, Any]:
    """`content` is the digest that the image's config gives for the unpacked layer."""
    unpacked, packed = hashlib.sha256(), hashlib.sha256()
    compressor = zstandard.ZstdCompressor(level=LEVEL, threads=-1).compressobj()
    with tempfile.TemporaryFile(prefix="kiln-zstd-") as file:

        def keep(data: bytes) -> None:
            packed.update(data)
            file.write(data)

        try:
            with registry.blob(digest) as blob:
                for chunk in Unpacked(blob).chunks():
                    unpacked.update(chunk)
                    keep(compressor.compress(chunk))
            if f"sha256:{unpacked.hexdigest()}" != content:
                raise CorruptArchiveError("it is not the layer that the image's config names")
        except CorruptArchiveError as error:
            message = f"the registry's layer {digest} is damaged: {error}"
            raise CheckFailedError(message, "make the candidate again") from None
        keep(compressor.flush())
        layer: dict[str, Any] = {"mediaType": _LAYER, "digest": f"sha256:{packed.hexdigest()}", "size": file.tell()}
        registry.put_file(layer["digest"], file)
    return layer
