"""Import a module in the serving Python, on a machine with no GPU. The audit itself never runs anything."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path

_TIMEOUT_SECONDS = 600
_PROGRAM = """
import importlib, importlib.util, sys
if importlib.util.find_spec("torch"):
    import torch
importlib.import_module(sys.argv[1])
"""


def import_error(environment: Path, module: str) -> str | None:
    """Why the import fails, or None when it works."""
    with tempfile.TemporaryDirectory(prefix="kiln-gate-") as folder:
        # Extensions that link the driver load against the toolkit's stub, which has its symbols and no more.
        stub = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64/stubs/libcuda.so")
        if stub.exists():
            Path(folder, "libcuda.so.1").symlink_to(stub)
        search_path = ":".join(filter(None, (os.environ.get("LD_LIBRARY_PATH"), folder)))
        try:
            result = subprocess.run(
                [environment.absolute() / "bin/python", "-I", "-c", _PROGRAM, module],
                env={**os.environ, "LD_LIBRARY_PATH": search_path},
                cwd=folder,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"it had not finished after {_TIMEOUT_SECONDS} s"
        except OSError as error:
            return f"the environment's Python does not start: {error.strerror}"
    if result.returncode < 0:
        return f"Python was killed by signal {-result.returncode}"
    return (
        (result.stderr.strip().rpartition("\n")[2] or f"exit code {result.returncode}") if result.returncode else None
    )
