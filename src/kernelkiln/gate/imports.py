"""Import a module in the serving Python, on a machine with no GPU. The audit itself never runs anything."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelkiln.errors import HostError
from kernelkiln.host.process import run
from kernelkiln.platforms import Platform
from kernelkiln.probes import bench
from kernelkiln.text import last_line

_TIMEOUT_SECONDS = 600
# Each prints what it is about to load, so that the last one printed is the one that failed.
_IMPORT = f"""
import importlib, importlib.util, runpy, sys
import_extension = runpy.run_path({bench.__file__!r})["import_extension"]
for name in filter(importlib.util.find_spec, ("torch", "torch_npu")):
    print("\\nkiln: `import %s`" % name, flush=True)
    importlib.import_module(name)
for name in sys.argv[1:]:
    print("\\nkiln: `import %s`" % name, flush=True)
    import_extension(name) or importlib.import_module(name)
"""
# FlashInfer's own loader would only warn of a module that does not load, and then compile it.
_LOAD_AHEAD_OF_TIME = """
import ctypes, sys
print("kiln: `import flashinfer`", flush=True)
from flashinfer.jit import core
# From 0.7, JitSpec is abstract.
kind = getattr(core, "JitSpecNvcc", core.JitSpec)
for name in sys.argv[1:]:
    print("\\nkiln: loading %s from where FlashInfer looks for it" % name, flush=True)
    spec = kind(name, [], None, None, None, None)
    assert spec.is_aot, "there is no %s" % spec.aot_path
    # tvm-ffi binds functions lazily, so a missing one would kill the server at its first call. ctypes binds them all.
    ctypes.CDLL(str(spec.aot_path))
    spec.load(spec.aot_path)
"""
# As vLLM loads each. The first imports LMCache only in its constructor, which needs a GPU.
_LOAD_CONNECTORS = """
import importlib, importlib.util, json, pathlib
failures = {}
if importlib.util.find_spec("vllm.distributed"):
    print("\\nkiln: importing vLLM's connectors", flush=True)
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
    loaders = dict(KVConnectorFactory._registry)
    own = "lmcache.integration.vllm.lmcache_connector_v1"
    if (pathlib.Path(importlib.util.find_spec("lmcache").origin).parents[1] / (own.replace(".", "/") + ".py")).exists():
        loaders["LMCacheConnectorV1Dynamic"] = lambda: importlib.import_module(own)
    for name, load in loaders.items():
        try:
            if name.startswith("LMCache"):
                failures[name] = None
                load()
            if name == "LMCacheConnectorV1":
                importlib.import_module("lmcache.integration.vllm.vllm_v1_adapter").LMCacheConnectorV1Impl
        except Exception as error:
            failures[name] = "%s: %s" % (type(error).__name__, error)
print("\\nkiln-connectors:", json.dumps(failures), flush=True)
"""


def connector_errors(environment: Path, platform: Platform) -> dict[str, str | None]:
    """For each of vLLM's connectors to LMCache, why it does not load, or None when it does."""
    printed, failure = _run(environment, _LOAD_CONNECTORS, (), platform)
    result = re.search(r"^kiln-connectors: (.*)", printed, re.MULTILINE)
    return dict(json.loads(result[1])) if result else {"every connector": failure}


def import_error(environment: Path, modules: Sequence[str], platform: Platform) -> str | None:
    """Which import fails first and why, or None when all of them work."""
    return _run(environment, _IMPORT, modules, platform)[1]


def ahead_of_time_error(environment: Path, modules: Sequence[str], platform: Platform) -> str | None:
    return _run(environment, _LOAD_AHEAD_OF_TIME, modules, platform)[1]


def _run(environment: Path, program: str, names: Sequence[str], platform: Platform) -> tuple[str, str | None]:
    """What the program printed, and why it failed."""
    with tempfile.TemporaryDirectory(prefix="kiln-gate-") as folder:
        try:
            command: list[str | Path] = [environment.absolute() / "bin/python", "-I", "-c", program, *names]
            env = {**os.environ, **platform.host.stub_driver(Path(folder))}
            result = run(command, env=env, cwd=Path(folder), timeout=_TIMEOUT_SECONDS)
        except HostError as error:
            return "", f"{', '.join(names) or 'it'} cannot be loaded: the environment's {error.message}"
    return result.stdout, _failure(result) if result.returncode else None


def _failure(result: subprocess.CompletedProcess[str]) -> str:
    what = ["`import torch`", *re.findall(r"^kiln: (.*)", result.stdout, re.MULTILINE)][-1]
    reason = last_line(result.stderr)
    if result.returncode < 0:
        printed = f", after printing: {reason}" if reason else ""
        return f"{what} fails: Python was killed by signal {-result.returncode}{printed}"
    # torch says only that torch_npu failed to load.
    first, chained, _ = result.stderr.partition("The above exception was the direct cause")
    if chained and (causes := re.findall(r"(?m)^[\w.]*(?:Error|Exception): .*", first)):
        reason = f"{reason.rstrip('.')}. Its cause is {causes[-1]}"
    return f"{what} fails: {reason or f'exit code {result.returncode}'}"
