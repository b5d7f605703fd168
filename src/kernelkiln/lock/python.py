"""Resolve Python packages with uv."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from functools import cache
from pathlib import Path
from typing import Any

import tomli
from uv import find_uv_bin

from kernelkiln.errors import HostError, InputError, KilnError
from kernelkiln.host.network import NetworkSettings
from kernelkiln.host.process import run
from kernelkiln.matrix.extend import requirement_name
from kernelkiln.records.lock import Package, Request
from kernelkiln.text import without_credentials

# Ubuntu 22.04's glibc: the oldest among the usual bases, so that the wheels install on all of them.
GLIBC = "2.35"

_KEPT_UV_VARIABLES = ("UV_CACHE_DIR", "UV_HTTP_", "UV_INDEX_", "UV_KEYRING_PROVIDER")
_BLAMES_THE_CUTOFF = "exclude-newer"
_SIGNS_OF_NO_NETWORK = ("Failed to fetch", "error sending request", "Failed to download", "could not be queried")


@dataclass(frozen=True)
class Published:
    """A version's files on the index. Each is a sha256 and a URL, and the wheels are those that fit."""

    sdist: tuple[str, str] | None
    wheels: dict[str, str]
    # Of its last upload, where the index tells.
    day: date | None = None


def end_of(day: str) -> datetime:
    return datetime.fromisoformat(day).replace(tzinfo=timezone.utc) + timedelta(days=1)


class PythonResolver:
    def __init__(self, network: NetworkSettings, indexes: Sequence[str], cpu: str) -> None:
        self.network = network
        self.indexes = indexes
        self.cpu = cpu
        # What a version requires, where uv could only learn it by compiling the package.
        self.requirements_of: dict[tuple[str, str], Sequence[str]] = {}
        # The packages that were resolved with no regard to a cutoff, because their index gives no upload times.
        self.undated: set[str] = set()

    def resolve(
        self,
        request: Request,
        cutoff: datetime | None,
        *,
        later_cutoffs: Mapping[str, datetime] = {},
        prefer: Sequence[Package] = (),
        replace: Mapping[str, str] = {},
        leave_out: Collection[str] = (),
    ) -> list[Package]:
        """Nothing uploaded after `cutoff` is taken, but for the packages that have a later one.

        `replace` names packages to leave out, each with the requirement that takes its place.
        """
        options = ["--exclude-newer", cutoff.isoformat()] if cutoff else []
        for name, until in later_cutoffs.items() if cutoff else ():
            options += ["--exclude-newer-package", f"{name}={until.isoformat()}"]
        wanted = [text for text in request.requirements if requirement_name(text) not in leave_out]
        request = request.model_copy(update={"requirements": (*wanted, *replace.values())})
        settings = f"exclude-dependencies = {json.dumps([*replace, *sorted(leave_out)])}\n" + _metadata(
            self.requirements_of
        )

        def compile_(undated: Collection[str]) -> list[Package]:
            exempt = [word for name in sorted(undated) for word in ("--exclude-newer-package", f"{name}=false")]
            packages = list(map(_package, self._compile(request, [*options, *exempt], settings, prefer)))
            self.undated |= {package.name for package in packages if package.name in undated}
            return packages

        # uv passes over a file with no date, and would take the same name from the next index without a word.
        if cutoff and (self.indexes or self.network.extra_python_indexes):
            return compile_(self._without_dates(request, settings))
        try:
            return compile_(())
        except InputError as error:
            if cutoff and _BLAMES_THE_CUTOFF in error.message and (undated := self._without_dates(request, settings)):
                return compile_(undated)
            raise

    def _without_dates(self, request: Request, settings: str) -> set[str]:
        try:
            entries = self._compile(request, [], settings, ())
        except InputError:
            return set()
        return {entry["name"] for entry in entries if _published(entry).day is None}

    def locate(self, versions: Mapping[str, str], python: str, *, patient: bool = True) -> dict[str, Published]:
        """Ask the index, past every cache, for exactly these versions of these packages."""
        pins = tuple(sorted(f"{name}=={version}" for name, version in versions.items()))
        request = Request(manager="python", requirements=pins, python=python)
        env = {} if patient else {"UV_HTTP_TIMEOUT": "15", "UV_HTTP_RETRIES": "2"}
        settings = _metadata(dict.fromkeys(versions.items(), ()))
        entries = self._compile(request, ["--no-deps", "--refresh"], settings, (), env)
        return {entry["name"]: _published(entry) for entry in entries}

    def newest(self, name: str, python: str, specifiers: str = "", day: str | None = None) -> str:
        """Its newest version that is no pre-release."""
        request = Request(manager="python", requirements=(name + specifiers,), python=python)
        settings = f'[[dependency-metadata]]\nname = "{name}"\n'
        options = ["--no-deps", "--refresh", *(["--exclude-newer", end_of(day).isoformat()] if day else [])]
        return str(self._compile(request, options, settings, ())[0]["version"])

    def published(self, name: str, version: str, python: str) -> Published | None:
        try:
            return self.locate({name: version}, python)[name]
        except InputError:
            return None

    def _compile(
        self,
        request: Request,
        options: list[str],
        settings: str,
        prefer: Iterable[Package],
        env: Mapping[str, str] = {},
    ) -> list[dict[str, Any]]:
        if not request.requirements:
            return []
        with tempfile.TemporaryDirectory(prefix="kiln-lock-") as name:
            folder = Path(name)
            # An override replaces our own requirements too. As constraints, they still hold.
            constraints = (*request.constraints, *(request.requirements if request.overrides else ()))
            for option, lines in (("constraints", constraints), ("overrides", request.overrides)):
                (folder / f"{option}.in").write_text("\n".join(lines))
                options = [*options, f"--{option}", f"{option}.in"] if lines else options
            (folder / "requirements.in").write_text("\n".join(request.requirements))
            (folder / "uv.toml").write_text(settings)
            # uv keeps the versions that it finds in its output file, where they still fit.
            (folder / "pylock.toml").write_text(_preferences(prefer))
            command = [
                *(find_uv_bin(), "pip", "compile", "requirements.in", "--output-file", "pylock.toml"),
                *("--quiet", "--config-file", "uv.toml", "--color", "never", "--no-python-downloads", "--system-certs"),
                *("--python-version", str(request.python), "--index-strategy", "unsafe-first-match"),
                *("--python", _interpreter(str(request.python))),
                *("--python-platform", f"{self.cpu}-manylinux_{GLIBC.replace('.', '_')}", *options),
            ]
            result = run(command, cwd=folder, env={**env, **self.environment()})
            if result.returncode:
                raise _explain(without_credentials(result.stderr.strip()))
            return list(tomli.loads((folder / "pylock.toml").read_text()).get("packages", ()))

    def environment(self) -> dict[str, str]:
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


@cache
def _interpreter(version: str) -> str:
    """The Python that builds an sdist's metadata. Left to itself uv searches on every call, for seconds with pyenv."""
    found = run([find_uv_bin(), "python", "find", version, "--no-project", "--no-config", "--no-python-downloads"])
    return sys.executable if found.returncode else found.stdout.strip()


def _metadata(requirements: Mapping[tuple[str, str], Sequence[str]]) -> str:
    return "".join(
        f'[[dependency-metadata]]\nname = "{name}"\nversion = "{version}"\nrequires-dist = {json.dumps(list(needs))}\n'
        for (name, version), needs in requirements.items()
    )


def _published(entry: dict[str, Any]) -> Published:
    wheels, sdist = entry.get("wheels", []), entry.get("sdist")
    days = [file["upload-time"].date() for file in (*wheels, sdist or {}) if "upload-time" in file]
    return Published(_located(sdist) if sdist else None, dict(map(_located, wheels)), max(days, default=None))


def _located(file: dict[str, Any]) -> tuple[str, str]:
    return file.get("hashes", {}).get("sha256", ""), file.get("url", "")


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
