"""An image's size by package, from the manifest in it."""

from __future__ import annotations

import json

from kernelkiln.errors import InputError
from kernelkiln.host.docker import docker, find_engine, inspect_image
from kernelkiln.render.cell import MANIFEST_PATH

THE_REST = "(system, bytecode)"


def image_size(image: str) -> tuple[int, dict[str, int]]:
    """Its bytes, and those of each package, the biggest first."""
    if not (found := inspect_image(image)):
        find_engine()
        raise InputError(f"the engine has no image {image!r}", "build or pull it first")
    container = docker("create", "--", found["Id"], "true").stdout.strip()
    # A tar of one file: its header, its text, and padding.
    copied = docker("cp", f"{container}:{MANIFEST_PATH}", "-").stdout
    docker("rm", container)
    try:
        sizes = dict(json.JSONDecoder().raw_decode(copied, copied.index("{\n"))[0]["sizes"])
        sizes[THE_REST] = max(0, found["Size"] - sum(sizes.values()))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{image} has no manifest with sizes", "name an image that `kiln build` made") from None
    return found["Size"], dict(sorted(sizes.items(), key=lambda item: -item[1]))
