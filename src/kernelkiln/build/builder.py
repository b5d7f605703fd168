"""Which buildx builder does the work, and what it is able to do."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelkiln.build.programs import fetched_program
from kernelkiln.errors import HostError
from kernelkiln.hardware import docker_platform
from kernelkiln.host.docker import Engine, docker
from kernelkiln.host.network import NetworkSettings
from kernelkiln.host.process import run
from kernelkiln.matrix import Cell, Matrix
from kernelkiln.text import last_line

_BOOT_SECONDS = 600


@dataclass(frozen=True)
class Builder:
    name: str
    # An engine's own builder sees that engine's images. Any other pulls its bases from their registries.
    is_engines: bool = True
    platforms: tuple[str, ...] = ()

    def exports_cache(self, engine: Engine) -> bool:
        return not self.is_engines or engine.has_containerd_store

    def check_cpu(self, cell: Cell) -> None:
        if self.platforms and docker_platform(cell.target.cpu) not in self.platforms:
            message = f"cell {cell.name} is for {cell.target.cpu}, and the builder has {', '.join(self.platforms)}"
            raise HostError(message, "add such a node to it, or name another --builder")


def inspect_builder(buildx: Sequence[str], name: str) -> Builder:
    remedy = "`docker buildx ls` lists the builders, and `docker buildx create` makes one"
    result = run([*buildx, "inspect", "--bootstrap", "--", name], timeout=_BOOT_SECONDS, remedy=remedy)
    driver = re.search(r"^Driver:\s+(\S+)", result.stdout, re.MULTILINE)
    failure = re.search(r"^Error:\s+(.*)", result.stdout, re.MULTILINE)
    if result.returncode or not driver or failure:
        reason = failure[1] if failure else last_line(result.stderr)
        raise HostError(f"the builder {name} cannot be used: {reason}", remedy)
    platforms = re.findall(r"linux/\w+", " ".join(re.findall(r"^Platforms:(.*)", result.stdout, re.MULTILINE)))
    return Builder(name, driver[1] == "docker", tuple(dict.fromkeys(platforms)))


@contextmanager
def on_its_engine(builder: Builder | None) -> Iterator[None]:
    """An engine's builder has its context's name, and buildx uses it only from that context."""
    if not (builder and builder.is_engines and builder.name != "default"):
        yield
        return
    before = {name: os.environ.pop(name, None) for name in ("DOCKER_HOST", "DOCKER_CONTEXT")}
    os.environ["DOCKER_CONTEXT"] = builder.name
    try:
        yield
    finally:
        del os.environ["DOCKER_CONTEXT"]
        os.environ.update({name: value for name, value in before.items() if value is not None})


def cache_sources(repository: str, matrix: Matrix, cell: Cell) -> list[str]:
    """The cell's own cache first. The others of its lock hold the toolchain and the big layers."""
    cells = sorted((other for other in matrix.cells if other.lock_name == cell.lock_name), key=lambda c: c != cell)
    return [f"--cache-from=type=registry,ref={repository}:{other.name}" for other in cells]


def cache_destination(repository: str, cell: Cell) -> str:
    # Without mode=max the wheel stages, which are in no image, would not be kept.
    # ECR refuses a cache that is an index, and a refusal must not fail a build that took hours.
    form = "mode=max,image-manifest=true,oci-mediatypes=true,ignore-error=true"
    return f"--cache-to=type=registry,ref={repository}:{cell.name},{form}"


# It is known to work with engines as old as 20.10.
VERSION = "0.34.1"


def buildx_command(network: NetworkSettings, say: Callable[[str], None], at_hand: Path | None = None) -> list[str]:
    if docker("buildx", "version").returncode == 0:
        return ["docker", "buildx"]
    if at_hand and os.access(at_hand, os.X_OK):
        return [str(at_hand)]
    return [str(fetched_program("docker-buildx", VERSION, network, say))]
