"""The file with which `docker buildx bake` builds many cells at once."""

from __future__ import annotations

import json
from typing import Any

from kernelkiln.hardware import docker_platform
from kernelkiln.matrix import Cell, Matrix

BAKE_FILE = "docker-bake.json"
HOST_NETWORK_FILE = "docker-bake.host-network.json"


def bake_target(cell: Cell) -> str:
    return _bake_name(cell.name)


def bake_file(matrix: Matrix) -> str:
    """A target for each cell, and a group for each release."""
    targets: dict[str, Any] = {}
    groups: dict[str, list[str]] = {"default": []}
    for cell in matrix.cells:
        prebuilt = [component.name for component in cell.components if component.prebuilt]
        targets[bake_target(cell)] = {
            "context": ".",
            "dockerfile": f"images/{cell.name}/Dockerfile",
            "target": "final",
            "platforms": [docker_platform(cell.target.cpu)],
            "tags": [f"{matrix.image}:{cell.tag(prebuilt)}"],
        }
        for group in ("default", f"release_{_bake_name(cell.release.name)}"):
            groups.setdefault(group, []).append(bake_target(cell))
    document = {"group": {name: {"targets": members} for name, members in groups.items()}, "target": targets}
    return json.dumps(document, indent=2) + "\n"


def host_network_file(matrix: Matrix) -> str:
    """The network is part of each step's cache key, and bake drops one that is given with --set."""
    return json.dumps({"target": {bake_target(cell): {"network": "host"} for cell in matrix.cells}}, indent=2) + "\n"


def _bake_name(name: str) -> str:
    """bake allows no dot. An underscore is doubled, so that two names never become one."""
    return name.replace("_", "__").replace(".", "_")
