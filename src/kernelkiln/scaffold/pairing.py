"""Choose the LMCache for a vLLM: the one that upstream pins, with the overrides that it takes to resolve."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelkiln.errors import InputError
from kernelkiln.files import decode
from kernelkiln.host.download import cached_download
from kernelkiln.lock.connectors import load_connectors
from kernelkiln.lock.project import (
    Files,
    files_in_archive,
    listed_requirements,
    metadata_requirements,
    only_python,
    python_globs,
)
from kernelkiln.lock.python import PythonResolver

# From requirements and overrides to the version of each package. Raises InputError.
Resolve = Callable[[Sequence[str], Sequence[str]], dict[str, str]]

_PINS = "requirements/kv_connectors.txt"
_CAPS = ("<", "<=", "==", "~=")


@dataclass
class Pairing:
    version: str | None = None
    overrides: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def pair_lmcache(resolver: PythonResolver, python: str, day: str, pins: Mapping[str, str], resolve: Resolve) -> Pairing:
    """`pins` is what resolves without it. `resolve` holds vLLM and torch, so that it is LMCache that gives way."""
    vllm = _files(resolver, "vllm", pins["vllm"], python)
    pairing = _that_resolves(resolver, python, day, pins, resolve, decode(vllm[_PINS]) if _PINS in vllm else "")
    if pairing.version and (lmcache := _files(resolver, "lmcache", pairing.version, python)):
        failures = load_connectors(only_python(vllm | lmcache), pins["vllm"], pairing.version)
        if failures and all(failures.values()):
            first = next(iter(failures.values()))
            why = f"no connector loads with LMCache {pairing.version}, so the release has none: {first}"
            return Pairing(notes=[*(note for note in pairing.notes if "`overrides`" not in note), why])
    return pairing


def _that_resolves(
    resolver: PythonResolver, python: str, day: str, pins: Mapping[str, str], resolve: Resolve, listed: str
) -> Pairing:
    pairing = Pairing()
    requirements = map(Requirement, listed_requirements({_PINS: listed}, _PINS))
    wanted = next((str(each.specifier) for each in requirements if each.name == "lmcache"), "")
    is_pinned = wanted.startswith("==")
    if not (newest := _newest(resolver, python, day, wanted)) and wanted:
        pairing.notes.append(f"vLLM {pins['vllm']} asks for LMCache{wanted}, and as of {day} the index has none such")
        wanted, newest = "", _newest(resolver, python, day, "")
    if newest is None:
        pairing.notes.append(f"the index has no LMCache for Python {python} as of {day}, so the release has none")
        return pairing
    try:
        pairing.version = resolve([f"lmcache=={newest}"], [])["lmcache"]
        return pairing
    except InputError as error:
        conflict = error.message
    # Within a range an older one is as good. Where upstream names one, the connectors were written for it.
    with suppress(InputError):
        if not is_pinned:
            pairing.version = resolve([f"lmcache{wanted}"], [])["lmcache"]
            pairing.notes.append(f"LMCache {newest} does not resolve beside it, so the release has {pairing.version}")
            return pairing
    metadata = _files(resolver, "lmcache", newest, python).get("PKG-INFO")
    capped = _capped_by(metadata_requirements(decode(metadata) if metadata else None) or (), pins)
    if (overrides := _fewest(capped, lambda some: resolve([f"lmcache=={newest}"], some))) is None:
        pairing.notes.append(
            f"no LMCache resolves beside it as of {day}, so the release has none. Of {newest}, {conflict}"
        )
    else:
        pairing.version, pairing.overrides = newest, overrides
        pairing.notes.append(f"LMCache {newest} caps what the rest needs, so `overrides` lifts: {', '.join(overrides)}")
    return pairing


def _newest(resolver: PythonResolver, python: str, day: str, specifiers: str) -> str | None:
    try:
        return resolver.newest("lmcache", python, specifiers, day)
    except InputError:
        return None


def _files(resolver: PythonResolver, name: str, version: str, python: str) -> Files:
    """Those of its source archive that say what it needs and imports. Empty if there is no archive."""
    published = resolver.published(name, version, python)
    if not (published and published.sdist):
        return {}
    sha256, url = published.sdist
    return files_in_archive(cached_download(url, sha256, resolver.network), [_PINS, *python_globs(name)])


def _capped_by(requirements: Sequence[str], pins: Mapping[str, str]) -> list[str]:
    """An override for each package that it caps: the version that the rest chose, or else any."""
    parsed = (each for each in map(Requirement, requirements) if any(s.operator in _CAPS for s in each.specifier))
    names = sorted({canonicalize_name(each.name) for each in parsed} - {"torch"})
    return [f"{name}=={pins[name]}" if name in pins else name for name in names]


def _fewest(overrides: list[str], resolve: Callable[[list[str]], object]) -> list[str] | None:
    def resolves(some: list[str]) -> bool:
        try:
            resolve(some)
        except InputError:
            return False
        return True

    if not (overrides and resolves(overrides)):
        return None
    for each in list(overrides):
        if resolves(fewer := [other for other in overrides if other != each]):
            overrides = fewer
    return overrides
