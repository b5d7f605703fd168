"""Fetch a program from conda-forge into kiln's cache, once, and by its hash."""

from __future__ import annotations

import os
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path

from rattler.package_streaming import extract

from kernelkiln.errors import CheckFailedError, HostError, KilnError
from kernelkiln.files import cache_folder
from kernelkiln.host.download import download
from kernelkiln.host.network import NetworkSettings
from kernelkiln.lock.conda import SUBDIRS, CondaResolver, channel_of
from kernelkiln.tables import load_table


def fetched_program(name: str, version: str, network: NetworkSettings, say: Callable[[str], None]) -> Path:
    """For a package that is one program of its own name, and needs no other."""
    cpu = platform.machine()
    pins = load_table("build/programs.toml").get(cpu, {})
    pin = next((each for each in pins.items() if each[0].startswith(f"{name}-{version}-")), None)
    program = cache_folder() / "programs" / (f"{name}-{version}" + (f"-{pin[1][:12]}" if pin else ""))
    if os.access(program, os.X_OK):
        return program
    if platform.system() != "Linux" or cpu not in SUBDIRS:
        raise HostError(f"{name} is not installed", f"install {version} or later")
    say(f"{name} is not installed, so fetching {version} from conda-forge into {program.parent}")
    if not pin:
        say(f"kiln holds no hash of {name} for {cpu}, so it trusts the channel's. Install {name} to avoid that")
    program.parent.mkdir(parents=True, exist_ok=True)
    remedy = f"install {name}, or name a conda-forge mirror in KILN_CONDA_CHANNEL"
    try:
        file, sha256 = pin or _in_the_index(name, version, cpu, network)
        with tempfile.TemporaryDirectory(dir=program.parent) as folder:
            url = f"{channel_of(network).base_url.rstrip('/')}/{SUBDIRS[cpu]}/{file}"
            download(url, sha256, Path(folder, file), network)
            extract(Path(folder, file), Path(folder, "files"))
            Path(folder, "files/bin", name).resolve().replace(program)
    except CheckFailedError:
        raise HostError(f"the channel's {file} does not have the hash {sha256}, so it was not run", remedy) from None
    except KilnError as error:
        raise HostError(f"{name} is not installed, and cannot be fetched: {error.message}", remedy) from error
    return program


def _in_the_index(name: str, version: str, cpu: str, network: NetworkSettings) -> tuple[str, str]:
    records = CondaResolver(network, cpu).solve([f"{name} =={version}"])
    record = next(record for record in records if record.name.normalized == name)
    return record.file_name, (record.sha256 or b"").hex()
