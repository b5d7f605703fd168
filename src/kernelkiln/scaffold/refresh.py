"""Write vLLM's tables from its source archives: what each version pins, and what it compiles for each GPU."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from email.parser import HeaderParser
from pathlib import Path

import tomli
from packaging.requirements import Requirement
from packaging.version import Version

from kernelkiln.components.kernels import sentinels
from kernelkiln.components.vllm.cmake import GROUPS, spell_codes
from kernelkiln.errors import InputError
from kernelkiln.files import decode, write_atomically
from kernelkiln.hardware.arch import Arch, Code, support
from kernelkiln.hardware.toolkits import OLDEST_CUDA, known_arches, known_toolkits, toolkits_for
from kernelkiln.host.download import cached_download
from kernelkiln.host.network import NetworkSettings
from kernelkiln.lock.project import Files, files_in_archive, listed_requirements
from kernelkiln.lock.python import PythonResolver
from kernelkiln.scaffold.dry_run import Trial, Units, dry_run
from kernelkiln.tables import Row, replay

TABLES = Path(__file__).parents[1] / "components/vllm"
OLDEST = "0.9.0"

_PYTHON = "3.12"
_OLDEST_ARCH = 70
_REQUIREMENTS = "requirements/cuda.txt"
_WRITTEN_BY = (
    "# Written by `kiln refresh` from vLLM's source archives. Each version lists what changed since the last.\n"
)
_HEADINGS = {
    "cmake.toml": "# By the oldest CUDA that it holds for: each arch, and the code that asking for it gives.\n",
    "offered.toml": "# By sentinel's id: the arches for which some CUDA compiles its unit.\n",
}


def refresh(
    versions: Sequence[str], folder: Path, network: NetworkSettings, say: Callable[[str], None]
) -> tuple[list[str], list[str]]:
    """Read these versions, or all, into the tables in `folder`. Return those read, and those with no archive."""
    resolver = PythonResolver(network, (), "x86_64")
    tables = {name: _read(folder / name) for name in _HEADINGS}
    read, skipped = [], []
    for version in versions or reversed(list(_all_versions(resolver))):
        if (published := resolver.published("vllm", version, _PYTHON)) is None:
            raise InputError(f"the index has no vllm {version}", "check the version")
        if published.sdist is None:
            skipped.append(version)
            continue
        say(f"reading vLLM {version}")
        sha256, url = published.sdist
        files = files_in_archive(cached_download(url, sha256, network), ["requirements/*.txt"])
        try:
            tables["cmake.toml"][version], tables["offered.toml"][version] = rows_of(files, resolver.environment())
        except InputError as error:
            raise InputError(error.message, error.remedy, f"vLLM {version}") from None
        read.append(version)
    for name, table in tables.items():
        write_atomically(folder / name, _WRITTEN_BY + _HEADINGS[name] + _as_changes(table))
    return read, skipped


def rows_of(files: Files, uv_environment: Mapping[str, str]) -> tuple[Row, Row]:
    """One version's row of cmake.toml, and of offered.toml."""
    results = dry_run(files, _trials(), uv_environment)
    compiled = {name: _compiled(results, unit, lambda arch: True) for name, unit in GROUPS.items()}
    if not any(compiled["general"].values()):
        raise InputError("its CMake files compile no kernel that kiln knows", "bring components/vllm up to date")
    for id_, kernels in _with_ids().items():
        compiled[id_] = _compiled(results, *kernels)
    offered = {
        id_: sorted({arch.number for (_, arch), codes in compiled[id_].items() if support(codes, arch)})
        for id_ in _with_ids()
    }
    return {**_pins(files), **{name: _by_toolkit(codes) for name, codes in compiled.items()}}, offered


def _with_ids() -> dict[str, tuple[str, Callable[[Arch], bool]]]:
    """A helper's rows share its id, and it is recorded for every arch."""
    return {
        each.id: (str(each.unit), (lambda arch: True) if each.helper else each.is_for)
        for each in sentinels()
        if each.package == "vllm" and each.id
    }


def _all_versions(resolver: PythonResolver) -> Iterator[str]:
    """The newest first."""
    specifiers = f">={OLDEST}"
    with suppress(InputError):
        while True:
            yield (version := resolver.newest("vllm", _PYTHON, specifiers))
            specifiers = f">={OLDEST},<{version}"


def _trials() -> Iterator[Trial]:
    for toolkit in known_toolkits():
        for arch in known_arches():
            span = toolkits_for(arch)
            if (
                span
                and max(span.first, OLDEST_CUDA) <= toolkit <= (span.last or toolkit)
                and arch.number >= _OLDEST_ARCH
            ):
                yield toolkit, arch


def _compiled(results: Mapping[Trial, Units], unit: str, is_wanted: Callable[[Arch], bool]) -> dict[Trial, set[Code]]:
    return {
        (toolkit, arch): {code for path, codes in units.items() if re.search(unit, f"/{path}") for code in codes}
        if is_wanted(arch)
        else set()
        for (toolkit, arch), units in results.items()
    }


def _by_toolkit(compiled: Mapping[Trial, set[Code]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for toolkit in dict.fromkeys(toolkit for toolkit, _ in compiled):
        text = spell_codes({arch: codes for (each, arch), codes in compiled.items() if each == toolkit and codes})
        if text != next(reversed(found.values()), ""):
            found[str(toolkit)] = text
    return found


def _pins(files: Files) -> dict[str, str]:
    texts = {name: decode(data) for name, data in files.items() if name == "PKG-INFO" or name.endswith(".txt")}
    pins = {each.name: each.specifier for each in map(Requirement, listed_requirements(texts, _REQUIREMENTS))}
    python = sorted(HeaderParser().parsestr(texts["PKG-INFO"])["Requires-Python"].split(","), reverse=True)
    return {"python": ",".join(python), "torch": str(pins["torch"]).removeprefix("==")}


def _read(path: Path) -> dict[str, Row]:
    return replay(tomli.loads(path.read_text(encoding="utf-8"))) if path.exists() else {}


def _as_changes(table: Mapping[str, Row]) -> str:
    lines: list[str] = []
    before: Row = {}
    for version in sorted(table, key=Version):
        lines += ["", f'["{version}"]']
        for key, value in table[version].items():
            if value == before.get(key, type(value)()):
                continue
            if isinstance(value, dict) and value:
                lines += [f'{key}."{toolkit}" = "{text}"' for toolkit, text in value.items()]
            else:
                lines.append(f"{key} = {json.dumps(value)}")
        before = table[version]
    return "\n".join(lines) + "\n"
