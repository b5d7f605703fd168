"""An image's size by package, from the manifest in it."""

from __future__ import annotations

import tempfile
from pathlib import Path

from kernelkiln.errors import InputError
from kernelkiln.host.docker import docker, find_engine, inspect_image
from kernelkiln.records.manifest import IN_AN_IMAGE, Manifest

THE_REST = "(system, bytecode)"


def image_size(image: str) -> tuple[int, dict[str, int]]:
    """Its bytes, and those of each package, the biggest first."""
    if not (found := inspect_image(image)):
        find_engine()
        raise InputError(f"the engine has no image {image!r}", "build or pull it first")
    container = docker("create", "--", found["Id"], "true").stdout.strip()
    with tempfile.TemporaryDirectory(prefix="kiln-size-") as folder:
        docker("cp", f"{container}:{IN_AN_IMAGE}", folder)
        docker("rm", container)
        copy = Path(folder, IN_AN_IMAGE.name)
        sizes = Manifest.read(copy).sizes if copy.is_file() else {}
    if not sizes:
        raise InputError(f"{image} has no manifest with sizes", "name an image that `kiln build` made")
    # In the containerd store an image's own Size is that of its compressed layers.
    total = sum(map(int, docker("history", "--human=false", "--format={{.Size}}", found["Id"]).stdout.split()))
    sizes[THE_REST] = max(0, total - sum(sizes.values()))
    return total, dict(sorted(sizes.items(), key=lambda item: -item[1]))
