"""The kinds of value in a matrix. Each admits only text that is harmless in a Dockerfile or a shell."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from datetime import date
from pathlib import PurePosixPath
from typing import Annotated, Any, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import BeforeValidator, GetJsonSchemaHandler, PlainValidator, WithJsonSchema
from pydantic_core import CoreSchema, PydanticCustomError

from kernelkiln.hardware import CPUS, Accelerator
from kernelkiln.hardware.soc import Soc
from kernelkiln.layouts import LAYOUTS
from kernelkiln.oci.reference import IMAGE_REFERENCE, REPOSITORY
from kernelkiln.platforms import PLATFORMS, Platform, parse_device
from kernelkiln.records.findings import WAIVABLE
from kernelkiln.records.lock import GIT_REF, GIT_URL

MAX_VALUE_LENGTH = 500
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
SEVERITIES = ("low", "medium", "high", "critical")

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TEXT: dict[str, Any] = {"type": "string"}
# An editor's YAML parser reads an unquoted 3.12 as a number.
_TEXT_OR_NUMBER: dict[str, Any] = {"type": ["string", "number"]}


def _value(what: str, remedy: str, parse: Callable[[str], Any], *, secret: bool = False) -> PlainValidator:
    """A validator from `parse`, which returns None or raises ValueError for text that is not `what`."""

    def validate(text: Any) -> Any:
        if not isinstance(text, str):
            found = "nothing" if text is None else "a list" if isinstance(text, list) else "a mapping"
            message = f"expected {what}, found {found}"
        elif len(text) > MAX_VALUE_LENGTH:
            message = f"the value is longer than the limit of {MAX_VALUE_LENGTH} characters"
        else:
            try:
                if text.isprintable() and (parsed := parse(text)) is not None:
                    return parsed
            except ValueError:
                pass
            message = f"this is not {what}" if secret else f"{text[:80]!r} is not {what}"
        raise PydanticCustomError("kiln", "bad value", {"message": message, "remedy": remedy})

    return PlainValidator(validate)


def _matching(pattern: str | re.Pattern[str]) -> Callable[[str], str | None]:
    return lambda text: text if re.fullmatch(pattern, text) else None


def _one_of(what: str, choices: Collection[str]) -> PlainValidator:
    """In either case."""
    remedy = f"use one of: {', '.join(choices)}"
    return _value(what, remedy, lambda text: text.lower() if text.lower() in choices else None)


def _version(text: str) -> str | None:
    try:
        return str(Version(text))
    except InvalidVersion:
        return None


def _requirement(text: str) -> str | None:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return None
    return None if requirement.url else str(requirement)


def _day(text: str) -> date | None:
    match = re.fullmatch(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})", text)
    return date(*map(int, match.groups())) if match and "2000" < match[1] < "3000" else None


def _folder(text: str) -> str | None:
    path = PurePosixPath(text)
    return str(path) if path.parts and all(NAME.fullmatch(part) for part in path.parts) else None


def _file(text: str) -> str | None:
    path = PurePosixPath(text.replace("\\", "/"))
    return str(path) if path.parts and not path.is_absolute() and ".." not in path.parts else None


def _package_name(text: str) -> str:
    return canonicalize_name(text, validate=True)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_word_list(value: Any) -> Any:
    """Also take `sm_80 sm_90` or `8.0;9.0`, as other tools spell their lists."""
    return re.split(r"[\s,;]+", value) if isinstance(value, str) else value


class _OrOneValue:
    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [handler(schema), _TEXT_OR_NUMBER]}


_Item = TypeVar("_Item")
Many = Annotated[list[_Item], BeforeValidator(_as_list), _OrOneValue()]
Words = Annotated[list[_Item], BeforeValidator(_as_word_list), _OrOneValue()]

SchemaNumber = Annotated[
    int,
    _value("a schema that this kiln reads", "write `schema: 1`, or upgrade kiln", {"1": 1}.get),
    WithJsonSchema({"const": 1}),
]
Line = Annotated[
    str,
    _value("one line of text", "write it on one line, with no control characters", str),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
Boolean = Annotated[
    bool,
    _value("true or false", "write `true` or `false`", lambda text: _BOOLEANS.get(text.lower())),
    WithJsonSchema({"type": "boolean"}),
]
Name = Annotated[
    str,
    _value("a name", "use letters, digits, `_`, `.` and `-`", _matching(NAME)),
    WithJsonSchema(_TEXT_OR_NUMBER),
]
Repository = Annotated[
    str,
    _value(
        "an image repository",
        "write it in lower case with no tag, such as registry.example.com/team/vllm-runtime",
        _matching(REPOSITORY),
    ),
    WithJsonSchema(_TEXT),
]
Image = Annotated[
    str,
    _value("an image reference", "write one such as debian:bookworm-slim", _matching(IMAGE_REFERENCE)),
    WithJsonSchema(_TEXT),
]
DeviceArch = Annotated[
    Accelerator,
    _value(
        " or ".join(platform.device_noun for platform in PLATFORMS.values() if platform.target_key == "arches"),
        "write one such as sm_120, 12.0 or sm_90a, with no +PTX",
        lambda text: parse_device(text, "arches"),
    ),
    WithJsonSchema(_TEXT_OR_NUMBER),
]
AscendSoc = Annotated[
    str,
    _value(
        "an Ascend SoC",
        "write one such as ascend910b1 (A2), ascend910_9391 (A3) or ascend310p1 (310P)",
        lambda text: Soc.parse(text).to_compile_for,
    ),
    WithJsonSchema(_TEXT),
]
Cpu = Annotated[
    str,
    _value("a known CPU", "write x86_64 or aarch64", lambda text: CPUS.get(text.lower())),
    WithJsonSchema({"enum": list(CPUS)}),
]
PythonVersion = Annotated[
    str,
    _value("a Python version", 'write one such as "3.12"', _matching(r"3\.[0-9]{1,2}(\.[0-9]{1,2})?")),
    WithJsonSchema(_TEXT_OR_NUMBER),
]
PackageVersion = Annotated[
    str, _value("a version", 'write one exact version, such as "2.9.1"', _version), WithJsonSchema(_TEXT_OR_NUMBER)
]
PackageName = Annotated[
    str, _value("a package name", "use its name on the index", _package_name), WithJsonSchema(_TEXT)
]
PackageRequirement = Annotated[
    str,
    _value(
        "a requirement",
        'write one such as "name[extra]==1.0", in quotes, with no URL or pip option',
        _requirement,
        secret=True,
    ),
    WithJsonSchema(_TEXT),
]
AptPackage = Annotated[
    str,
    _value("a Debian package name", "write one such as libnuma1", _matching(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]")),
    WithJsonSchema(_TEXT),
]
IndexUrl = Annotated[
    str,
    _value(
        "an index URL without credentials",
        "write https://host/path, and keep credentials in the host's pip or uv settings",
        _matching(r"https?://[A-Za-z0-9.-]+(:[0-9]+)?(/[A-Za-z0-9._~/+%-]*)?"),
        secret=True,
    ),
    WithJsonSchema(_TEXT),
]
Day = Annotated[date, _value("a date", "write year-month-day, such as 2026-03-17", _day), WithJsonSchema(_TEXT)]
Folder = Annotated[
    str,
    _value(
        "a folder beside or below the matrix",
        "give a relative path of letters, digits, `_`, `.` and `-`, with no `..`",
        _folder,
    ),
    WithJsonSchema(_TEXT),
]
File = Annotated[
    str,
    _value("a file beside or below the matrix", "give a relative path with no `..`", _file),
    WithJsonSchema(_TEXT),
]
GitUrl = Annotated[
    str,
    _value(
        "a repository's URL without credentials",
        "write https://host/owner/name, and keep credentials in git's own settings",
        lambda text: _matching(GIT_URL)(text.rstrip("/")),
        secret=True,
    ),
    WithJsonSchema(_TEXT),
]
Commit = Annotated[
    str,
    _value("a whole commit", "give all 40 digits, or a `ref`", lambda text: _matching("[0-9a-f]{40}")(text.lower())),
    WithJsonSchema(_TEXT_OR_NUMBER),
]
GitRef = Annotated[
    str, _value("a tag or a branch", "write one such as v1.0", _matching(GIT_REF)), WithJsonSchema(_TEXT_OR_NUMBER)
]
Count = Annotated[
    int,
    _value("a whole number", "write one from 1 to 999", lambda text: _matching("[1-9][0-9]{0,2}")(text) and int(text)),
    WithJsonSchema({"type": "integer", "minimum": 1}),
]
ModulePattern = Annotated[
    str,
    _value("a module's name or glob", "write one such as sampling", _matching(r"[A-Za-z0-9_*?]+")),
    WithJsonSchema(_TEXT),
]
Module = Annotated[
    str,
    _value("a module name", "write one such as pkg._C", _matching(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*")),
    WithJsonSchema(_TEXT),
]
VariableName = Annotated[
    str,
    _value("a variable name", "use letters, digits and `_`", _matching(r"[A-Za-z_][A-Za-z0-9_]*")),
    WithJsonSchema(_TEXT),
]
LayoutName = Annotated[str, _one_of("a layout", LAYOUTS), WithJsonSchema({"enum": list(LAYOUTS)})]
Severity = Annotated[str, _one_of("a severity", SEVERITIES), WithJsonSchema({"enum": list(SEVERITIES)})]
WaivableRule = Annotated[
    str,
    _value("a rule that can be waived", f"use one of: {', '.join(WAIVABLE)}", _matching("|".join(WAIVABLE))),
    WithJsonSchema({"enum": list(WAIVABLE)}),
]
LabelName = Annotated[
    str,
    _value(
        "a label of your own",
        "write one such as org.opencontainers.image.source; io.kernelkiln.* are set by kiln",
        _matching(r"(?!io\.kernelkiln\.)[A-Za-z0-9][A-Za-z0-9._/-]*"),
    ),
    WithJsonSchema(_TEXT),
]


def toolkit_version(platform: Platform) -> Any:
    remedy = f'write one such as "{platform.example_toolkit}"'
    check = _value(f"a {platform.title} version", remedy, _matching(platform.toolkit_pattern))
    return Annotated[str, check, WithJsonSchema(_TEXT_OR_NUMBER)]
