"""Fetch the wheel that a requirement such as vllm==0.31.0 names."""

from __future__ import annotations

from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kernelkiln.errors import InputError
from kernelkiln.host.download import cached_download
from kernelkiln.host.network import NetworkSettings
from kernelkiln.lock.python import PythonResolver

# A package's wheels hold the same device code for every Python.
_PYTHONS = ("3.12", "3.13", "3.11", "3.10", "3.14", "3.9")


def fetch_wheel(name: str, version: str, cpu: str, network: NetworkSettings, python: str | None = None) -> Path:
    try:
        version = str(Version(version))
    except InvalidVersion:
        raise InputError(f"{version[:60]!r} is not one version", "write it as in vllm==0.31.0") from None
    resolver = PythonResolver(network, (), cpu)
    for each in [python] if python else _PYTHONS:
        published = resolver.published(canonicalize_name(name), version, each)
        for sha256, url in published.wheels.items() if published else ():
            if not sha256:
                raise InputError(f"the index gives no sha256 for {name} {version}", "download it, and audit the file")
            return cached_download(url, sha256, network)
    remedy = "check the name and the version, pass --cpu, or name another index in KILN_PYTHON_INDEX"
    raise InputError(f"the index has no wheel of {name} {version} for Linux on {cpu}", remedy)
