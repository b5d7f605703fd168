"""Whether each of vLLM's connectors to LMCache can load, read from the source of the two."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator

from packaging.version import Version

from kernelkiln.components import recipe_for
from kernelkiln.errors import Problem
from kernelkiln.lock.imports import Failure, Importer
from kernelkiln.lock.project import Files
from kernelkiln.matrix import Component, Release

_FACTORY = "vllm/distributed/kv_transfer/kv_connector/factory.py"
# LMCache's own, which vLLM loads by `kv_connector_module_path`.
_OWN, _OWN_MODULE = "LMCacheConnectorV1Dynamic", "lmcache.integration.vllm.lmcache_connector_v1"
_REGISTERED = re.compile(rb'register_connector\(\s*"(LMCache\w*)",\s*"([\w.]+)",\s*"(\w+)"')


def connector_warnings(release: Release, read_python: Callable[[Component], Files | None]) -> Iterator[Problem]:
    vllm, lmcache = release.component("vllm"), release.component("lmcache")
    if not (vllm and lmcache):
        return
    files: Files = {}
    for component in (vllm, lmcache):
        if (own := read_python(component)) is None:
            message = (
                f"the connectors to LMCache were not checked: there is no source of {component.recipe.title} to read"
            )
            yield Problem(message, "nothing to do: the build's gate imports them", None, "warning")
            return
        files |= own
    results = load_connectors(files, vllm.version, lmcache.version)
    if working := [name for name, failure in results.items() if not failure]:
        remedy = f"serve with {' or '.join(working)}"
    else:
        remedy = (
            f"set `lmcache: null`, or use the one that `kiln add vllm-{Version(vllm.version).base_version}` chooses"
        )
    for name, failure in results.items():
        if failure:
            message = f"{name} cannot load with vLLM {vllm.version} and LMCache {lmcache.version}: {failure}"
            yield Problem(message, remedy, None, "warning")


def load_connectors(files: Files, vllm: str, lmcache: str) -> dict[str, Failure | None]:
    built = [
        module.name for each in (recipe_for("vllm", vllm), recipe_for("lmcache", lmcache)) for module in each.modules
    ]
    importer, results = Importer(files, [*built, "vllm._version", "lmcache._version"], follow="lmcache"), {}
    connectors = [[word.decode() for word in words] for words in _REGISTERED.findall(files.get(_FACTORY, b""))]
    if f"{_OWN_MODULE.replace('.', '/')}.py" in files:
        connectors.append([_OWN, _OWN_MODULE, _OWN])
    for name, module, kind in connectors:
        results[name] = importer.load(module) or importer.run(module, _constructor(importer.statements(module), kind))
    return results


def _constructor(statements: list[ast.stmt] | None, kind: str) -> list[ast.stmt]:
    """LMCacheConnectorV1 imports LMCache only here, in the `else` of an option that is off by default."""
    classes = (each for each in statements or () if isinstance(each, ast.ClassDef) and each.name == kind)
    methods = (each for found in classes for each in found.body if isinstance(each, ast.FunctionDef))
    body = next((method.body for method in methods if method.name == "__init__"), [])
    return [inner for each in body for inner in (each.orelse if isinstance(each, ast.If) else [each])]
