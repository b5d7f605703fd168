"""A release's settings, from what the metadata of a vLLM or a Dynamo pins."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timezone

from packaging.version import InvalidVersion, Version

from kernelkiln.components import recipe_for
from kernelkiln.components.vllm.cmake import lost_features
from kernelkiln.errors import InputError
from kernelkiln.hardware.toolkits import common_devices, known_toolkits, toolkits_for
from kernelkiln.host.network import NetworkSettings
from kernelkiln.lock.python import PythonResolver, end_of
from kernelkiln.platforms import DEFAULT_PLATFORM, PLATFORMS
from kernelkiln.platforms.bases import DEFAULT_BASE, NEWER_BASE, gcc_of
from kernelkiln.records.lock import Request
from kernelkiln.scaffold.pairing import pair_lmcache

_CUDA_RUNTIME = re.compile(r"nvidia-cuda-runtime(-cu\d+)?")


@dataclass
class Row:
    name: str
    # As the matrix spells them.
    settings: dict[str, str | list[str]]
    notes: list[str] = field(default_factory=list)
    platform: str = DEFAULT_PLATFORM.name


def row_for(wanted: str, python: str, cuda: str | None, as_of: date | None, network: NetworkSettings) -> Row:
    """`wanted` is vllm-VERSION, a platform's plugin with its version, or a version of Dynamo."""
    package, version = _parse(wanted)
    resolver = PythonResolver(network, (), "x86_64")
    if not (published := resolver.published(package, version, python)):
        raise InputError(f"the index has no {package} {version} for Python {python}", "check it, or pass --python")
    day = (as_of or published.day or datetime.now(timezone.utc).date()).isoformat()
    if platform := next((each for each in PLATFORMS.values() if each.build.plugin == package), None):
        if not (known := platform.build.release_for_plugin(version)):
            raise InputError(
                f"this kiln does not know which {platform.title} it needs", "upgrade kiln, or write the release by hand"
            )
        return Row(known[0], {"python": python, **known[1], "as_of": day}, platform=platform.name)

    def resolve(*requirements: str, overrides: Sequence[str] = ()) -> dict[str, str]:
        request = Request(manager="python", requirements=requirements, python=python, overrides=tuple(overrides))
        return {found.name: found.version for found in resolver.resolve(request, end_of(day))}

    requirement = f"vllm=={version}" if package == "vllm" else f"ai-dynamo[vllm]=={version}"
    try:
        pins = resolve(requirement)
    except InputError as error:
        raise InputError(f"as of {day}, {error.message}", "pass a later --as-of, or another --python") from None
    if not {"vllm", "torch"} <= pins.keys():
        raise InputError(f"{requirement} does not bring vLLM and torch", "write the release by hand")
    held = [requirement, *(f"{name}=={pins[name]}" for name in ("vllm", "torch"))]
    lmcache = pair_lmcache(
        resolver, python, day, pins, lambda more, overrides: resolve(*held, *more, overrides=overrides)
    )
    pins |= {"lmcache": lmcache.version} if lmcache.version else {}
    names = {"torch": "torch", "vllm": "vllm", "flashinfer": "flashinfer-python", "lmcache": "lmcache"}
    settings: dict[str, str | list[str]] = {
        "python": python,
        "cuda": cuda or _losing_least(pins["vllm"], _cuda_of(resolve(f"torch=={pins['torch']}"))),
        **{key: pins[name] for key, name in names.items() if name in pins},
        **({} if package == "vllm" else {"packages": [requirement]}),
        **({"overrides": lmcache.overrides} if lmcache.overrides else {}),
        # torchcodec links FFmpeg's libraries, and its wheel has none.
        **({"apt_packages": ["ffmpeg"]} if "torchcodec" in pins else {}),
        **({"base": NEWER_BASE} if _needs_newer_gcc(pins["vllm"]) else {}),
        "as_of": day,
    }
    return Row(f"vllm-{version}" if package == "vllm" else version, settings, lmcache.notes)


def _losing_least(vllm: str, torchs: str) -> str:
    """torch's CUDA, or a later one of the same major with which vLLM leaves out fewer features."""
    first = Version(torchs)
    devices = [each for each in common_devices() if (span := toolkits_for(each)) and span.first <= first]
    choices = [first, *(each for each in known_toolkits() if each > first and each.major == first.major)]
    return str(min(choices, key=lambda cuda: sum(len(lost_features(vllm, cuda, [each], each)) for each in devices)))


def _needs_newer_gcc(vllm: str) -> bool:
    return any(module.gcc > (gcc_of(DEFAULT_BASE) or 0) for module in recipe_for("vllm", vllm).modules)


def _parse(wanted: str) -> tuple[str, str]:
    plugins = [plugin for each in PLATFORMS.values() if (plugin := each.build.plugin)]
    names = "|".join([*plugins, "vllm", "(?:ai-)?dynamo"])
    found = re.fullmatch(rf"(?:({names})(?:-|==| +))?(.*)", wanted.strip().lower().replace("_", "-"), re.DOTALL)
    assert found
    try:
        return found[1] if found[1] in ("vllm", *plugins) else "ai-dynamo", str(Version(found[2]))
    except InvalidVersion:
        raise InputError(
            f"{wanted!r} names no release", "write vllm-0.25.0, vllm-ascend-0.23.0, or a Dynamo's version: 1.0.1"
        ) from None


def _cuda_of(torchs_needs: dict[str, str]) -> str:
    for name, version in torchs_needs.items():
        if _CUDA_RUNTIME.fullmatch(name):
            return ".".join(version.split(".")[:2])
    raise InputError(f"torch {torchs_needs['torch']} does not say which CUDA it is built with", "pass --cuda")
