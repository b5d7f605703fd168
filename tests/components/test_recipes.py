"""What the matrix and the recipes make of a compile: its settings, its toolchain, its modules and its cost."""

import json
import re
import subprocess

import pytest
from support import ROOT
from support.archives import write_files, zipped
from support.matrices import problems, write_matrix
from support.patches import patch

from kernelkiln.build.capacity import compile_jobs
from kernelkiln.build_scripts import copy_from_wheel
from kernelkiln.components import recipe_for
from kernelkiln.components.costs import cost_of_units, cost_without_plan
from kernelkiln.host.resources import GIB, Resources
from kernelkiln.matrix import load_matrix
from kernelkiln.render.component import component_view, promised

OURS = load_matrix(ROOT / "matrix.yaml")
NEWEST = {"cuda": "13.0", "torch": "2.13.0", "vllm": "0.31.0", "lmcache": None}


def warnings(kiln):
    return [problem["message"] for problem in problems(kiln("check", "--json"), "warning")]


@pytest.mark.parametrize(
    ("settings", "with_full_headers"),
    [
        ({}, []),
        ({"thin_headers": "false"}, ["flashinfer", "lmcache", "vllm"]),
        ({"lmcache": "{version: 0.3.14, thin_headers: false}"}, ["lmcache"]),
        ({"thin_headers": "no", "vllm": "{version: 0.16.0, thin_headers: true}"}, ["flashinfer", "lmcache"]),
    ],
)
def test_one_setting_turns_thin_headers_off(folder, settings, with_full_headers):
    write_matrix(**settings)
    [cell] = load_matrix().cells
    views = [component_view(component, cell, None) for component in cell.release.components]
    assert [view.name for view in views if ["--full-headers"] in view.compile_options] == with_full_headers


@pytest.mark.parametrize(("cell", "jobs"), [("1.0.1-sm80", 12), ("1.0.1-sm90", 9), ("1.0.1-sm120", 7)])
def test_jobs_are_sized_by_the_heaviest_module(cell, jobs):
    cell = OURS.cell(cell)
    assert compile_jobs(Resources(16, 64 * GIB), cell.release.component("vllm"), cell.target.devices) == jobs


@pytest.mark.parametrize(
    ("arches", "settings", "has"),
    [
        ("sm_90", {}, "debian:bookworm-slim has GCC 12"),
        ("sm_100", {"base": "nvidia/cuda:13.0.2-devel-ubuntu22.04"}, "ubuntu22.04 has GCC 11"),
        ("sm_90", {"base": "debian:trixie-slim"}, None),
        ("sm_90", {"base": "example.com/unknown:1"}, None),
        ("sm_90", {"vllm": "{version: 0.31.0, prebuilt: true}"}, None),
        ("sm_80", {}, None),
    ],
)
def test_check_says_when_the_bases_gcc_is_too_old(kiln, folder, arches, settings, has):
    write_matrix(arches, **NEWEST | settings)
    assert [message.endswith(str(has)) for message in warnings(kiln) if "GCC 13" in message] == [True] * bool(has)


def test_the_header_check_of_the_dockerfile_fails_on_a_compiler_without_the_header():
    step = re.search(r"(?s)=check_compiler; (.*?done)", (ROOT / "images/1.6.1-sm90/Dockerfile").read_text())[1]

    def check(headers):
        script = step.replace("elfutils/libdwfl.h format", headers)
        return subprocess.run(["bash", "-euo", "pipefail", "-c", script], capture_output=True, text=True)

    assert check("cstdint").returncode == 0
    failed = check("absent.h cstdint")
    assert failed.returncode == 1
    assert failed.stderr.endswith("cannot compile <absent.h>\n")


@pytest.mark.parametrize(("vllm", "count"), [("0.25.0", 1), ("{version: 0.25.0, prebuilt: true}", 0)])
def test_check_says_that_flash_attention_refuses_python_3_14(kiln, folder, vllm, count):
    write_matrix(python="3.14", cuda="13.0", torch="2.11.0", vllm=vllm, lmcache=None)
    assert sum("Python 3.14" in message for message in warnings(kiln)) == count


@pytest.mark.parametrize(
    ("cell", "special"),
    [
        ("1.6.1-sm80", set()),
        ("1.6.1-sm90", {"_flashkda_C", "deep_gemm._C"}),
        ("1.6.1-sm103", {"_flashkda_C", "deep_gemm._C", "_qutlass_C", "_deepselect_C"}),
        ("1.6.1-sm120", {"_flashkda_C", "deep_gemm._C", "_qutlass_C"}),
    ],
)
def test_each_module_that_vllm_0_31_builds_for_a_gpu_is_demanded(cell, special):
    components = json.loads((ROOT / f"images/{cell}/promise.json").read_text())["components"]
    [modules] = (c["modules"] + c["host_modules"] for c in components if c["name"] == "vllm")
    everywhere = {"spinloop", "fs_io_C", "_rust_tool_parser"}
    candidates = everywhere | {"_flashkda_C", "deep_gemm._C", "_qutlass_C", "_deepselect_C"}
    assert {
        name for name in candidates if any(module.endswith(f".{name}") for module in modules)
    } == everywhere | special


@pytest.mark.parametrize(
    ("source", "is_taken"),
    [("patches: [csrc.patch]", True), ("patches: [rust.patch]", False), ("path: fork", False)],
)
def test_the_rust_parts_come_from_the_published_wheel_only_when_it_is_of_the_same_source(
    kiln, folder, source, is_taken
):
    patches = {f"{name}.patch": patch(f"{name}/file", "old\n", "old", "new") for name in ("csrc", "rust")}
    write_files(folder, patches | {"fork/setup.py": ""})
    write_matrix(base="debian:trixie-slim", **NEWEST | {"vllm": f"{{version: 0.31.0, {source}}}"})
    [cell] = load_matrix().cells
    promise = promised(cell.release.component("vllm"), cell, None)
    assert bool(promise.published_files) == is_taken
    assert ("vllm._rust_tool_parser" in promise.host_modules) == is_taken
    assert any("will lack vllm/vllm-rs" in message for message in warnings(kiln)) is not is_taken


def test_published_files_are_copied_to_run_and_an_absent_one_stops_the_build(tmp_path):
    write_files(tmp_path, {"wheels/a.whl": zipped({"vllm/vllm-rs": b"program", "vllm/_C.so": b"kernels"})})
    copy_from_wheel.main(tmp_path / "wheels", tmp_path / "src", ["vllm/*-rs"])
    assert [(path.name, path.stat().st_mode & 0o111) for path in tmp_path.glob("src/vllm/*")] == [("vllm-rs", 0o111)]
    with pytest.raises(SystemExit, match=r"a\.whl has no vllm/_rust_"):
        copy_from_wheel.main(tmp_path / "wheels", tmp_path / "src", ["vllm/_rust_*.so"])


def test_a_cost_grows_with_units_arches_and_full_headers():
    def seconds(units=1, arches=1, thin=True):
        return cost_of_units("vllm", [("/csrc/pos_encoding_kernels.cu", arches)] * units, thin_headers=thin).cpu_seconds

    assert seconds(units=3) == 3 * seconds()
    assert seconds() < seconds(arches=6) < 6 * seconds()
    assert seconds(thin=False) > 5 * seconds()


def test_peak_memory_is_that_of_the_heaviest_units_at_once():
    heavy, light = "/hopper/instantiations/flash_fwd_hdim64_bf16_sm90.cu", "/csrc/pos_encoding_kernels.cu"
    cost = cost_of_units("vllm", [(light, 1), (heavy, 1), (heavy, 1)], thin_headers=True)
    assert cost.peak_gib(1) == 6
    assert cost.peak_gib(2) == 12


def test_a_project_with_no_plan_has_an_estimate_only_if_its_units_are_known():
    assert cost_without_plan("lmcache", 1, thin_headers=True).cpu_seconds > 0
    assert cost_without_plan("unheard-of", 1, thin_headers=True) is None


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2", "1/0", "a/b", "1/2/3", "１/２"])  # noqa: RUF001
def test_a_shard_that_cannot_be_is_refused(kiln, shard):
    outcome = kiln("build", "1.0.1-sm120", "--shard", shard, "--ccache", "units")
    assert outcome.code == 2
    assert "write 1/4 to 4/4" in outcome.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["1.0.1-sm120", "--shard", "1/2"], "add --ccache DIR"),
        (["1.0.1-sm120", "--ccache", ROOT / "LICENSE"], "this is not a folder"),
        (["ascend-0.23.0-a2-x86", "--ccache", "units"], "is not for CUDA"),
    ],
)
def test_a_cache_folder_that_cannot_serve_is_refused(kiln, words, message):
    outcome = kiln("build", "--matrix", ROOT / "matrix.yaml", *words)
    assert outcome.code == 2
    assert message in outcome.err


@pytest.mark.parametrize(
    ("version", "has_qutlass", "has_parser"),
    [("0.31.0", True, True), ("0.33.0", True, False), ("0.36.0", False, False)],
)
def test_a_module_that_vllm_has_removed_is_not_demanded(version, has_qutlass, has_parser):
    recipe = recipe_for("vllm", version)
    names = {module.name for module in recipe.modules}
    assert ("vllm._qutlass_C" in names, "vllm._rust_tool_parser" in names) == (has_qutlass, has_parser)
    assert ("vllm/_rust_*.so" in recipe.published_files) == has_parser
