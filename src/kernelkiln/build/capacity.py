"""Whether the machine is big enough for a build, and how many compilers it can run at once."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Sequence
from contextlib import suppress

from kernelkiln.errors import HostError
from kernelkiln.files import cache_folder, write_atomically
from kernelkiln.hardware.arch import Arch
from kernelkiln.host.docker import Engine
from kernelkiln.host.resources import GIB, Resources, local_resources
from kernelkiln.matrix import Cell, Component
from kernelkiln.text import version_numbers

OLDEST_ENGINE = (20, 10)

# For the installers and the audit, which run beside the compilers.
_RESERVED_MEMORY = 1 * GIB
# A first build's image and cache, with torch and without. docs/figures.md has the measurement.
_FIRST_BUILD_DISK = {True: 32 * GIB, False: 4 * GIB}
_LEAST_DISK = 2 * GIB


def check_engine(engine: Engine, cell: Cell) -> None:
    if engine.is_podman:
        remedy = f"use Docker, or run `podman build --format docker -f images/{cell.name}/Dockerfile .` yourself"
        raise HostError(f"the engine is Podman {engine.version}, and kiln builds with Docker's BuildKit", remedy)
    if version_numbers(engine.version) < OLDEST_ENGINE:
        raise HostError(f"Docker Engine {engine.version} is too old", "upgrade to 20.10 or later")
    if engine.cpu != cell.target.cpu:
        raise HostError(
            f"cell {cell.name} is for {cell.target.cpu}, and the Docker engine runs on {engine.cpu}",
            f"build on {cell.target.cpu}, or point DOCKER_HOST at such an engine",
        )


def usable_resources(engine: Engine) -> Resources:
    """The engine's cores and memory. It knows only totals, so on this machine the limits here count too."""
    total = Resources(engine.cores, engine.memory)
    local = local_resources() if engine.is_local else None
    return total.within(local) if local else total


def compile_jobs(resources: Resources, component: Component, gpus: Sequence[Arch] = ()) -> int:
    """Components take turns to compile, so each has the whole machine."""
    return max(1, min(resources.cores, (resources.memory - _RESERVED_MEMORY) // _memory_per_job(component, gpus)))


def _memory_per_job(component: Component, gpus: Sequence[Arch]) -> int:
    return (component.gib_per_job or component.recipe.gib_per_job_for(gpus)) * GIB


def check_memory(resources: Resources, components: Sequence[Component], gpus: Sequence[Arch] = ()) -> None:
    needed = _RESERVED_MEMORY + max((_memory_per_job(component, gpus) for component in components), default=0)
    if resources.memory < needed:
        raise HostError(
            f"the build needs {_gib(needed)} of memory, and {_gib(resources.memory)} is available",
            "free some, raise the limit, or pass --skip-checks to try anyway",
        )


def free_disk(engine: Engine) -> tuple[int, str] | None:
    """The free bytes on the fullest of the engine's disks, and a folder on it. None when they are out of sight."""
    found = []
    for folder in (engine.root, engine.containerd_root) if engine.is_local else ():
        with suppress(OSError):
            found += [(shutil.disk_usage(folder).free, folder)] if folder else []
    return min(found, default=None)


def first_build_disk(engine: Engine, cell: Cell) -> int:
    size = _FIRST_BUILD_DISK[bool(cell.release.torch)]
    # The containerd store also keeps the image compressed, which is about a quarter of that.
    return size + size // 4 if engine.has_containerd_store else size


def check_disk(engine: Engine, cell: Cell) -> str | None:
    """Raises when the build cannot fit. Returns a caution when it may not."""
    if not (fullest := free_disk(engine)):
        return "the engine's disk is out of sight, so its free space was not checked"
    (free, folder), first_build = fullest, first_build_disk(engine, cell)
    # Docker takes minutes to size its cache, so a mark remembers that the big layers may be in it.
    big_layers = f"{engine.id} {cell.release.toolkit} {cell.release.torch}"
    mark = cache_folder() / "begun" / hashlib.sha256(big_layers.encode()).hexdigest()
    needed = _LEAST_DISK if mark.exists() else first_build
    if free < needed:
        raise HostError(
            f"the build needs about {_gib(needed)} of disk, and {_gib(free)} is free",
            "make room (`docker system df` shows what Docker holds), or pass --skip-checks to try anyway",
            folder,
        )
    with suppress(HostError):
        write_atomically(mark, "")
    if free < first_build:
        return f"{_gib(free)} of disk is free: enough with the cache, and not the {_gib(first_build)} without it"
    return None


def _gib(size: int) -> str:
    return f"{size / GIB:.1f} GiB"
