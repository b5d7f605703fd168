"""Ask vLLM's own CMake files which code each source file gets. That takes no toolkit, torch or network."""

from __future__ import annotations

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from kernelkiln.errors import InputError
from kernelkiln.hardware.arch import Arch, Code
from kernelkiln.host.process import run
from kernelkiln.lock.project import Files, write_files

# A toolkit, and the one arch that it is asked for.
Trial = tuple[Version, Arch]
Units = dict[str, set[Code]]

_CMAKE = "cmake>=3.31,<5"
_PRINTED = re.compile(r"^-- kiln (\S+) (sm|compute)_(\w+) (.*)$", re.MULTILINE)
_TIMEOUT_SECONDS = 600


def dry_run(files: Files, trials: Iterable[Trial], uv_environment: Mapping[str, str]) -> dict[Trial, Units]:
    named = {f"{toolkit}/{arch.number}": (toolkit, arch) for toolkit, arch in trials}
    with tempfile.TemporaryDirectory(prefix="kiln-refresh-") as temporary:
        source, modules = Path(temporary, "source"), Path(temporary, "modules")
        write_files(source, files)
        write_files(modules, {"FetchContent.cmake": b""})
        command: list[str | Path] = [
            *(find_uv_bin(), "tool", "run", "--quiet", "--system-certs", "--from", _CMAKE, "cmake"),
            *(f"-DEMPTY_MODULES={modules}", f"-DTRIALS={';'.join(named)}", "-P", Path(__file__).with_suffix(".cmake")),
        ]
        result = run(command, cwd=source, env=uv_environment, timeout=_TIMEOUT_SECONDS)
    if result.returncode:
        message = f"its CMake files cannot be run without a compiler:\n{result.stderr.strip()[-2000:]}"
        raise InputError(message, "if they use a new command, give it a stand-in in scaffold/dry_run.cmake")
    found: dict[Trial, Units] = {trial: defaultdict(set) for trial in named.values()}
    for trial, kind, arch, paths in _PRINTED.findall(result.stdout):
        for path in filter(None, paths.split(";")):
            found[named[trial]][path].add(Code(Arch.parse(arch), is_ptx=kind == "compute"))
    return found
