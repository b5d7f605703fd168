"""Find buildx, or fetch it: without it, a recent Docker CLI cannot use BuildKit at all."""

from __future__ import annotations

import asyncio
import os
import platform
from collections.abc import Callable
from pathlib import Path

import rattler
from rattler.exceptions import InstallerError

from kernelkiln.errors import HostError, KilnError
from kernelkiln.files import cache_folder
from kernelkiln.host.docker import docker
from kernelkiln.host.network import NetworkSettings, without_credentials
from kernelkiln.lock.conda import SUBDIRS, CondaResolver

# It is known to work with engines as old as 20.10.
VERSION = "0.34.1"

_PACKAGE = "docker-buildx"
_REMEDY = "install Docker's buildx plugin, or name a conda-forge mirror in KILN_CONDA_CHANNEL"


def buildx_command(network: NetworkSettings, say: Callable[[str], None], at_hand: Path | None = None) -> list[str]:
    if docker("buildx", "version").returncode == 0:
        return ["docker", "buildx"]
    if at_hand and os.access(at_hand, os.X_OK):
        return [str(at_hand)]
    prefix = cache_folder() / f"buildx-{VERSION}"
    program = prefix / "bin" / _PACKAGE
    if not os.access(program, os.X_OK):
        if platform.system() != "Linux" or platform.machine() not in SUBDIRS:
            raise HostError("Docker has no buildx plugin", "install it")
        say(f"Docker has no buildx plugin, so fetching {VERSION} from conda-forge into {prefix}")
        try:
            records = CondaResolver(network, platform.machine()).solve([f"{_PACKAGE} =={VERSION}"])
            wanted = [record for record in records if record.name.normalized == _PACKAGE]
            asyncio.run(rattler.install(wanted, prefix, execute_link_scripts=False, show_progress=False))
        except (KilnError, InstallerError) as error:
            reason = error.message if isinstance(error, KilnError) else without_credentials(str(error))
            raise HostError(f"Docker has no buildx plugin, and it cannot be fetched: {reason}", _REMEDY) from error
    return [str(program)]
