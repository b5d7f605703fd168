"""Resolve Python packages with uv."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import tomli
from uv import find_uv_bin

from kernelkiln.errors import HostError, InputError, KilnError
from kernelkiln.host.network import NetworkSettings, without_credentials
from kernelkiln.records.lock import Package, Request

# Ubuntu 22.04's glibc: the oldest among the usual bases, so that the wheels install on all of them.
GLIBC = "2.35"

_KEPT_UV_VARIABLES = ("UV_CACHE_DIR", "UV_HTTP_", "UV_INDEX_", "UV_KEYRING_PROVIDER")
_SIGNS_OF_NO_NETWORK = ("Failed to fetch", "error sending request", "Failed to download", "could not be queried")


class PythonResolver:
    def __init__(self, network: NetworkSettings, indexes: Sequence[str], cpu: str) -> None:
        self.network = network
        self.indexes = indexes
        self.cpu = cpu

    def resolve(
        self,
        request: Request,
        cutoff: datetime | None,
        *,
        later_cutoffs: Mapping[str, datetime],
        prefer: Iterable[Package] = (),
    ) -> list[Package]:
        """Nothing uploaded after `cutoff` is taken, but for the packages that have a later one."""
        options = ["--exclude-newer", cutoff.isoformat()] if cutoff else []
        for name, until in later_cutoffs.items() if cutoff else ():
            options += ["--exclude-newer-package", f"{name}={until.isoformat()}"]
        return self._compile(request, options, prefer)

    def confirm_available(self, packages: Iterable[Package], python: str) -> None:
        """Ask the index, past every cache, for exactly these packages."""
        pins = tuple(sorted(f"{package.name}=={package.version}" for package in packages))
        request = Request(manager="python", requirements=pins, python=python)
        self._compile(request, ["--no-deps", "--refresh"], (), {"UV_HTTP_TIMEOUT": "15", "UV_HTTP_RETRIES": "2"})

    def _compile(
        self, request: Request, options: list[str], prefer: Iterable[Package], env: Mapping[str, str] = {}
    ) -> list[Package]:
        if not request.requirements:
            return []
        with tempfile.TemporaryDirectory(prefix="kiln-lock-") as name:
            folder = Path(name)
            (folder / "requirements.in").write_text("\n".join(request.requirements))
            if request.overrides:
                (folder / "overrides.in").write_text("\n".join(request.overrides))
                # An override replaces our own requirements too. As constraints, they still hold.
                options = [*options, "--overrides", "overrides.in", "--constraints", "requirements.in"]
            # uv keeps the versions that it finds in its output file, where they still fit.
            (folder / "pylock.toml").write_text(_preferences(prefer))
            command = [
                *(find_uv_bin(), "pip", "compile", "requirements.in", "--output-file", "pylock.toml"),
                *("--quiet", "--no-config", "--color", "never", "--no-python-downloads", "--system-certs"),
                *("--python-version", str(request.python), "--index-strategy", "unsafe-first-match"),
                *("--python-platform", f"{self.cpu}-manylinux_{GLIBC.replace('.', '_')}", *options),
            ]
            result = subprocess.run(
                command, cwd=folder, env={**env, **self._environment()}, capture_output=True, text=True
            )
            if result.returncode:
                raise _explain(without_credentials(result.stderr.strip()))
            locked = tomli.loads((folder / "pylock.toml").read_text())
        return [_package(entry) for entry in locked.get("packages", ())]

    def _environment(self) -> dict[str, str]:
        """This machine's, less whatever would make the lock differ from one machine to the next."""
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("UV_") or name.startswith(_KEPT_UV_VARIABLES)
        }
        env.pop("UV_INDEX_URL", None)
        settings = {
            "UV_DEFAULT_INDEX": self.network.python_index,
            "UV_INDEX": " ".join([*self.indexes, *self.network.extra_python_indexes]),
            "SSL_CERT_FILE": self.network.ca_bundle,
        }
        return env | {name: str(value) for name, value in settings.items() if value}


def _preferences(packages: Iterable[Package]) -> str:
    entries = "".join(f'[[packages]]\nname = "{p.name}"\nversion = "{p.version}"\n' for p in packages)
    return f'lock-version = "1.0"\ncreated-by = "kiln"\n{entries or "packages = []"}\n'


def _package(entry: dict[str, Any]) -> Package:
    wheels = [wheel.get("hashes", {}).get("sha256") for wheel in entry.get("wheels", ())]
    sdist = entry.get("sdist", {}).get("hashes", {}).get("sha256")
    if not (all(wheels) if wheels else sdist):
        raise InputError(
            f"no index gives a sha256 for `{entry['name']}`, so it cannot be locked",
            "use an index that publishes hashes, and no requirement by URL",
        )
    return Package(name=entry["name"], version=entry["version"], sha256=tuple(sorted(wheels)), sdist_sha256=sdist)


def _explain(output: str) -> KilnError:
    if any(sign in output for sign in _SIGNS_OF_NO_NETWORK):
        return HostError(
            f"the Python index cannot be reached. uv says:\n{output}",
            "check the network and credentials, or name a mirror in KILN_PYTHON_INDEX",
        )
    return InputError(
        f"the Python packages cannot be resolved. uv says:\n{output}",
        "change one of these versions, move `as_of`, or settle the conflict in the release's `overrides`",
    )
