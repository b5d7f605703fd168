"""Which of vLLM's connectors can load, read from source. Each verdict is compared with Python's own."""

import subprocess
import sys

import pytest
from support.archives import write_files
from support.connectors import FOLDER, vllm_source

from kernelkiln.lock.connectors import load_connectors

LMCACHE = {
    "lmcache/__init__.py": "",
    "lmcache/utils.py": "import os.path\nif os:\n    A, B = 1, 2\ndef f():\n    inner = 1\n",
    "lmcache/lazy.py": "def __getattr__(name):\n    return None\n",
    "lmcache/v1/adapter.py": "from . import old",
    "lmcache/v1/old.py": "from vllm.utils import cdiv",
    "vllm/utils.py": "",
}


def trying(body, caught, handler="pass"):
    return f"try:\n    {body}\nexcept {caught}:\n    {handler}\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("from lmcache.utils import A, B, f, os", None),
        ("from lmcache import utils, v1", None),
        ("from lmcache.lazy import anything", None),
        ("from lmcache.utils import inner", "imports inner from lmcache.utils, which does not have it"),
        ("import lmcache.gone", "imports lmcache.gone, which does not exist"),
        ("from lmcache.v1.adapter import *", "lmcache.v1.old imports cdiv from vllm.utils"),
        ("def later():\n    import lmcache.gone", None),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import lmcache.gone", None),
        ("from contextlib import suppress\nwith suppress(ImportError):\n    import lmcache.gone", None),
        (trying("import lmcache.gone", "(OSError, ImportError)", "from lmcache.utils import A"), None),
        (trying("import lmcache.gone", "ImportError", "from lmcache.utils import C"), "fallback fails too"),
        (trying("import lmcache.gone", "ImportError", "raise RuntimeError"), "lmcache.gone"),
        (trying("import lmcache.gone", "ModuleNotFoundError"), None),
        (trying("from lmcache.utils import C", "ModuleNotFoundError"), "imports C"),
    ],
)
def test_an_import_fails_here_when_it_fails_in_python(tmp_path, text, said):
    files = vllm_source(text) | LMCACHE
    [failure] = load_connectors({name: each.encode() for name, each in files.items()}, "0.31.0", "0.5.1").values()
    command = [sys.executable, "-B", "-S", "-c", f"import {FOLDER.replace('/', '.')}.lmcache_0"]
    is_loaded = subprocess.run(command, cwd=write_files(tmp_path, files), capture_output=True).returncode == 0
    assert is_loaded == (failure is None) == (said is None)
    assert (said or "") in str(failure)


def test_the_constructors_default_import_counts_and_a_compiled_module_exists():
    text = "from lmcache import c_ops\nclass Connector:\n  def __init__(self, native):\n"
    text += "    if native:\n      import lmcache.other\n    else:\n      import lmcache.gone\n"
    files = {name: each.encode() for name, each in (vllm_source(text) | LMCACHE).items()}
    assert load_connectors(files, "0.16.0", "0.3.14")["LMCache0"].module == "lmcache.gone"


def test_lock_warns_of_each_connector_that_cannot_load_and_names_one_that_can(kiln, packages):
    packages.add_python(
        "vllm", "0.16.0", "2026-01-01", sdist=vllm_source("import lmcache.utils", "import lmcache.gone")
    )
    packages.add_python("lmcache", "0.3.14", "2026-01-01", sdist=LMCACHE)
    prebuilt = {"vllm": "{version: 0.16.0, prebuilt: true}", "lmcache": "{version: 0.3.14, prebuilt: true}"}
    packages.write_matrix(components=None, arches="sm_90", flashinfer="null", **prebuilt)
    outcome = kiln("lock")
    assert outcome.code == 0, outcome.err
    assert "LMCache1 cannot load with vLLM 0.16.0 and LMCache 0.3.14" in outcome.err
    assert "imports lmcache.gone, which does not exist\n  remedy: serve with LMCache0" in outcome.err
