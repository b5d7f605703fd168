"""Check a matrix's keys and values, and keep all that is sound for the checks that follow."""

from __future__ import annotations

from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kernelkiln.errors import did_you_mean
from kernelkiln.matrix.document import Document, Key
from kernelkiln.matrix.schema import (
    BaseSection,
    BuilderSection,
    ComponentSection,
    KubernetesSection,
    MatrixSection,
    ReleaseSection,
    RunnerSection,
    Section,
    TargetSection,
    VulnerabilitiesSection,
    VulnerabilityWaiverSection,
    WaiverSection,
)

_SECTIONS: dict[str | int, type[Section]] = {
    "targets": TargetSection,
    "waivers": WaiverSection,
    "builders": BuilderSection,
    "runners": RunnerSection,
}


def validate(document: Document) -> tuple[MatrixSection, set[Key]]:
    """The matrix less its faulty values, and the keys of those, which are not to be called missing."""
    data = _without_empty({key: value for key, value in document.data.items() if not key.startswith("x-")})
    if "vulnerabilities" in data:
        # Its keys are settings, where those of its neighbours are names.
        data["vulnerabilities"] = _without_empty(document.data["vulnerabilities"])
    for name, release in data["releases"].items() if isinstance(data.get("releases"), dict) else ():
        for dropped in document.nulls_in(("releases", name, "components")):
            del release["components"][dropped]
    faulty: set[Key] = set()
    while True:
        try:
            return MatrixSection.model_validate(data), faulty
        except ValidationError as invalid:
            errors = invalid.errors(include_url=False)
        keys = {_existing_key(data, error["loc"]): error for error in errors}
        for key, error in keys.items():
            message, remedy, meant = _explain(key, error)
            document.report(key, message, remedy)
            faulty.update((key, (*key[:-1], meant)) if meant else (key,))
        # Later list items go first, so that earlier ones keep their index.
        for key in sorted(keys, key=lambda key: (len(key), key[-1] if isinstance(key[-1], int) else 0))[::-1]:
            _container(data, key).pop(key[-1])
            if isinstance(key[-1], int):
                faulty.add(key[:-1])


def _without_empty(data: Any, depth: int = 0) -> Any:
    """A key with nothing after it counts as absent, unless it is a name: that is a thing left unfinished."""
    if isinstance(data, list):
        return [_without_empty(item, depth + 1) for item in data]
    if not isinstance(data, dict):
        return data
    holds_names = depth % 2 == 1
    return {key: _without_empty(value, depth + 1) for key, value in data.items() if value is not None or holds_names}


def _existing_key(data: Any, location: Key) -> Key:
    """The part of pydantic's location that is in the file: a short form has less than the long one."""
    key: list[str | int] = []
    for part in location:
        in_mapping = isinstance(data, dict) and part in data
        if not in_mapping and not (isinstance(data, list) and isinstance(part, int)):
            break
        key.append(part)
        data = data[part]
    return tuple(key)


def _container(data: Any, key: Key) -> Any:
    for part in key[:-1]:
        data = data[part]
    return data


def _section_holding(key: Key) -> type[Section]:
    if len(key) == 1:
        return MatrixSection
    if key[0] == "vulnerabilities":
        return VulnerabilitiesSection if len(key) == 2 else VulnerabilityWaiverSection
    if key[0] != "releases":
        return KubernetesSection if len(key) > 3 and key[2] == "kubernetes" else _SECTIONS[key[0]]
    if len(key) == 3:
        return ReleaseSection
    return BaseSection if key[2] == "base" else ComponentSection


def _explain(key: Key, error: ErrorDetails) -> tuple[str, str, str | None]:
    """The message, the remedy, and the key that was probably meant."""
    name = next(part for part in reversed(key) if isinstance(part, str))
    name = f"`{name[:60]}`" if name.isprintable() else repr(name[:60])
    if error["type"] == "kiln":
        return f"{name}: {error['ctx']['message']}", error["ctx"]["remedy"], None
    if error["type"] == "extra_forbidden":
        known = [field.alias or name for name, field in _section_holding(key).model_fields.items()]
        meant = did_you_mean(str(key[-1]), known)
        remedy = f"did you mean `{meant}`?" if meant else "the keys here are: " + ", ".join(known)
        return f"unknown key {name}", remedy, meant
    if error["type"] == "list_type":
        return f"{name} must be a list", "write it as [one, two]", None
    return f"{name} must be a mapping", "give it `key: value` lines, indented below it", None
