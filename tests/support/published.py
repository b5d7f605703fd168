"""Wheels as their makers publish them, and a serving environment made of them. All are kept in kiln's cache."""

import asyncio
import re
import shutil
import subprocess
import sys
import zipfile

import rattler
from uv import find_uv_bin

from kernelkiln.files import cache_folder, file_lock
from kernelkiln.host.download import cached_download
from kernelkiln.host.network import NetworkSettings
from kernelkiln.lock.conda import CondaResolver
from kernelkiln.lock.python import PythonResolver
from support import ROOT

PYTHON = "3.12"

_KEPT = cache_folder() / "published"


def published_wheel(name, version, cpu="x86_64", python=PYTHON):
    folder = _KEPT / f"{name}-{version}-{cpu}"
    with file_lock(folder):
        if not any(folder.glob("*.whl")):
            platforms = [f"manylinux_2_{minor}_{cpu}" for minor in range(17, 40)] + [f"manylinux2014_{cpu}"]
            command = [
                *(sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-cache-dir"),
                *("--only-binary", ":all:", "--python-version", python, "--dest", folder),
                *(f"--platform={platform}" for platform in platforms),
            ]
            subprocess.run([*command, f"{name}=={version}"], check=True)
    return next(folder.glob("*.whl"))


def published_sdist(name, version):
    network = NetworkSettings.of_this_machine()
    sha256, url = PythonResolver(network, (), "x86_64").published(name, version, PYTHON).sdist
    return cached_download(url, sha256, network)


def published_source(name, version):
    """Its source archive, unpacked."""
    with file_lock(folder := _KEPT / f"{name}-{version}-source"):
        if not folder.exists():
            archive = published_sdist(name, version)
            folder.with_name(f"{folder.name}.new").mkdir(parents=True, exist_ok=True)
            subprocess.run(["tar", "-xf", archive, "--strip-components=1", "-C", f"{folder}.new"], check=True)
            folder.with_name(f"{folder.name}.new").rename(folder)
    return folder


def torch_headers():
    """Those of torch 2.9.1. Its wheel for aarch64 is an eighth of the size, since it has no CUDA libraries."""
    with file_lock(folder := _KEPT / "torch-headers"):
        if not (folder / "complete").exists():
            with zipfile.ZipFile(published_wheel("torch", "2.9.1", "aarch64")) as wheel:
                wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith("torch/include/")])
            (folder / "complete").touch()
    return folder / "torch/include"


def serving_environment():
    """Release 1.0.1's lock with every wheel as published: the environment that dies on sm_120."""
    files = sorted((ROOT / "images/pins/1.0.1-x86_64").iterdir())
    pins = [file for file in files if re.fullmatch(r"(?!.*-(python|toolkit)\.)(runtime|wheel).*", file.name)]
    return _environment("serving", "--no-deps", *(f"--requirement={file}" for file in pins))


def cuda13_environment():
    return _environment("cuda13", "--exclude-newer=2026-12-24T00:00:00Z", "vllm==0.25.0", "lmcache==0.5.1")


def newest_environment():
    """Release 1.6.1's vLLM and LMCache. The latter's kernels are for another torch, and do not load."""
    return _environment("newest", "--exclude-newer=2026-11-14T00:00:00Z", "vllm==0.31.0", "lmcache==0.5.7.post1")


def _environment(name, *requirements):
    python, environment = _KEPT / "python", _KEPT / name
    with file_lock(python):  # Every environment installs into it.
        if not (environment / "complete").exists():
            shutil.rmtree(environment, ignore_errors=True)
            records = CondaResolver(NetworkSettings.of_this_machine(), "x86_64").solve([f"python {PYTHON}.*"])
            asyncio.run(rattler.install(records, python, execute_link_scripts=False, show_progress=False))
            uv = [find_uv_bin(), "--quiet", "--no-cache", "--system-certs"]
            subprocess.run([*uv, "venv", "--python", python / "bin/python3", environment], check=True)
            subprocess.run([*uv, "pip", "install", "--python", environment, *requirements], check=True)
            (environment / "complete").touch()
    return environment


def site_packages(environment):
    return environment / f"lib/python{PYTHON}/site-packages"
