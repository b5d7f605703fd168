"""A release's `prune`, `cuda_compat` and `efa`, a component's own keys, and what is taken from its publisher."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT
from support.archives import write_files
from support.matrices import problems, write_matrix
from support.package_fixtures import BEFORE

from kernelkiln.records.promise import Promise

pytestmark = pytest.mark.usefixtures("folder")

ASCEND = {"cuda": None, "cann": "9.1.0", "torch": "2.10.0", "vllm": "0.23.0", "lmcache": None, "vllm_ascend": "0.23.0"}


def rendered(kiln):
    for command in ("lock", "render"):
        outcome = kiln(command)
        assert outcome.code == 0, outcome.err
    return Path("images/r-t/Dockerfile").read_text()


def pins(name):
    return Path(f"images/pins/r-x86_64/{name}.txt").read_text()


def promise():
    return Promise.parse(Path("images/r-t/promise.json").read_text(), "")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (ASCEND | {"prune": "true"}, "`prune` is not for CANN"),
        ({"cuda": "13.4", "cuda_compat": "true"}, "no forward-compatibility package for CUDA 13.4"),
        ({"components": "{ops: {version: 1, subdirectory: a}}"}, "`subdirectory` is a folder of `git` or of `path`"),
        ({"components": "{ops: {version: 1, path: ops, subdirectory: b}}"}, "there is no folder `b` in `ops`"),
        ({"components": "{ops: {version: 1, path: ops, subdirectory: ../x}}"}, "../x"),
        ({"components": "{ops: {version: 1, arches: [sm_80a]}}"}, "sm_80a does not exist"),
        ({"components": "{ops: {version: 1, arches: [sm_99]}}"}, "sm_99 does not exist"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(kiln, settings, words):
    write_files(Path(), {"ops/a/setup.py": ""})
    write_matrix(**settings)
    assert any(words in problem["message"] for problem in problems(kiln("check", "--json")))


def test_the_toolkit_leaves_out_what_torch_brings_and_the_build_keeps_it(kiln, packages):
    rendered(kiln)
    assert "libcublas" not in pins("runtime-toolkit")
    assert "libcublas-dev" in pins("build-toolkit")
    # This torch brings no cuRAND.
    assert "libcurand-dev" in pins("runtime-toolkit")


def test_pruning_is_in_the_step_that_installs_and_after_the_layers_that_cells_share(kiln, packages):
    assert "prune" not in rendered(kiln)
    lock = Path("images/locks/r-x86_64.json").read_text()
    packages.write_matrix(prune="true")
    [step] = [each for each in rendered(kiln).split("\nRUN ") if "cuda.prune" in each]
    assert "runtime-torch.txt" in step
    assert "'torch/lib/libtorch_cuda*.so' --gpus sm_120" in step
    before = Path("images/r-t/Dockerfile").read_text().partition(step)[0]
    assert "runtime-nvidia.txt" in before
    assert "/runtime.txt" in before
    assert Path("images/locks/r-x86_64.json").read_text() == lock


@pytest.mark.parametrize(
    ("cell", "own", "compiled", "promised"),
    [
        ("sm_80, sm_90, sm_100", "sm_90a, sm_100, sm_120", "9.0a 10.0", ["sm_90", "sm_100"]),
        ("sm_90a", "sm_90", "9.0a", []),
        ("sm_80", "sm_90", None, None),
    ],
)
def test_a_component_is_compiled_for_its_own_arches_or_not_at_all(kiln, packages, cell, own, compiled, promised):
    packages.write_matrix(arches=cell, components=f"{{kernels: {{version: 1.0, arches: [{own}], apt_packages: rdma}}}}")
    dockerfile = rendered(kiln)
    assert [each.arches for each in promise().components] == ([promised] if compiled else [])
    assert (f'TORCH_CUDA_ARCH_LIST="{compiled}"' in dockerfile) == bool(compiled)
    assert dockerfile.count("        rdma; ") == (2 if compiled else 0)
    assert [each.arch for each in promise().exemptions] == (["sm_80"] if promised else [])


def test_the_lock_reads_the_subdirectorys_own_files_with_their_patches(kiln, packages):
    project = '[build-system]\nrequires = ["%s"]\n'
    patch = "--- a/ab/pyproject.toml\n+++ b/ab/pyproject.toml\n@@ -1,2 +1,2 @@\n [build-system]\n"
    patch += '-requires = ["absent"]\n+requires = ["urllib3"]\n'
    files = {"ops/pyproject.toml": project % "absent", "ops/ab/pyproject.toml": project % "absent"}
    write_files(Path(), files | {"ops/c/x": "", "own.patch": patch})
    packages.write_matrix(components="{ops: {version: 1, path: ops, subdirectory: ab, patches: own.patch}}")
    assert "ln -s repository/ab /work/src" in rendered(kiln)
    assert "urllib3" in pins("compile-ops")
    packages.write_matrix(components="{ops: {version: 1, path: ops, subdirectory: c}}")
    assert "has no pyproject.toml or setup.py in `c`" in kiln("lock").err


@pytest.mark.parametrize(("label", "is_taken"), [("cu129", True), ("cu130", False), (None, False)])
def test_a_prebuilt_flashinfer_gets_the_published_kernels_for_its_gpu_or_a_warning(kiln, packages, label, is_taken):
    for name in ("flashinfer-python", "flashinfer-cubin"):
        packages.add_python(name, "0.7.0", BEFORE)
    if label:
        providers = [f"flashinfer-jit-cache-{arch}" for arch in ("sm80", "sm89", "sm90a", "sm120f")]
        for name in providers:
            packages.add_python(name, f"0.7.0+{label}", BEFORE)
        packages.add_python("flashinfer-jit-cache", f"0.7.0+{label}", BEFORE, providers)
    packages.write_matrix(arches="sm_89, sm_120", components=None, flashinfer="{version: 0.7.0, prebuilt: true}")
    locked = kiln("lock")
    assert ("no flashinfer-jit-cache" in locked.out + locked.err) != is_taken
    assert "flashinfer-cubin" not in locked.err
    dockerfile = rendered(kiln)
    caches = ["flashinfer-jit-cache", "flashinfer-jit-cache-sm120f", "flashinfer-jit-cache-sm89"] * is_taken
    assert promise().prebuilt_packages == ["flashinfer-cubin", *caches]
    assert all(f"wheel-{name}.txt" in dockerfile and "--hash" in pins(f"wheel-{name}") for name in caches)
    assert kiln("lock", "--check").code == 0


def variables_in_python(**env):
    program = "import cache_hook, json, os; print(json.dumps(dict(os.environ)))"
    env |= {"PYTHONPATH": str(ROOT / "templates")}
    result = subprocess.run([sys.executable, "-B", "-c", program], env=env, capture_output=True, text=True, check=True)
    return json.loads(result.stdout), result.stderr


def test_the_caches_follow_the_home_or_the_folder_that_is_named(tmp_path):
    found, _ = variables_in_python(HOME=str(tmp_path), CUDA_CACHE_PATH="/mine")
    assert (found["TRITON_CACHE_DIR"], found["CUDA_CACHE_PATH"]) == (f"{tmp_path}/.cache/triton", "/mine")
    assert "VLLM_CACHE_ROOT" not in found
    found, _ = variables_in_python(HOME=os.devnull, KILN_CACHE_DIR=f"{tmp_path}/new")
    assert (found["VLLM_CACHE_ROOT"], found["CUDA_CACHE_PATH"]) == (f"{tmp_path}/new/vllm", f"{tmp_path}/new/cuda")
