"""Real vLLM in the rendered stages: its plans, and a few of its units."""

import json
import zipfile

import pytest
from support.archives import write_files, zipped
from support.stand_ins import LAUNCHER, factory_with_stand_ins

from kernelkiln.gate import check_wheel
from kernelkiln.records.promise import Promise

pytestmark = [pytest.mark.real, pytest.mark.docker]

CELL = "1.0.1-sm120"
ONLY_VLLM = ("--prebuilt", "flashinfer", "--prebuilt", "lmcache")
SOME_UNITS = r"/(layernorm_kernels|scaled_mm_sm120_fp8|moe_align_sum_kernels|flash_fwd_sm80)[.]cu"


def plan_of(factory, cell):
    result = factory.kiln("build", cell, "--plan", "--json", *ONLY_VLLM, check=False)
    assert "plans" in result.stdout, result.stdout
    print(f"\n{factory.kiln('build', cell, '--plan', *ONLY_VLLM, check=False).stdout}")
    return result.returncode, json.loads(result.stdout)["plans"][0]


@pytest.mark.parametrize(("release", "version"), [("1.0.1", "0.16.0"), ("vllm-0.25.0", "0.25.0")])
def test_it_configures_and_its_plan_passes_for_sm_120(tmp_path, release, version):
    with factory_with_stand_ins(tmp_path, release, version) as factory:
        code, plan = plan_of(factory, f"{release}-sm120")
    assert code == 0
    assert plan["verdict"] == "pass"
    assert plan["findings"] == []
    assert "_vllm_fa3_C" in plan["left_out"]
    assert {row["arches"] for row in plan["units"]} <= {"sm_120", "sm_120a", "sm_120f", "the host"}
    assert sum(row["count"] for row in plan["units"] if "sm_120" in row["arches"]) > 40


def test_the_plan_for_sm_103_fails_with_cuda_12_9_and_nothing_is_compiled(tmp_path):
    with factory_with_stand_ins(tmp_path, "1.0.1", "0.16.0") as factory:
        factory.edit("matrix.yaml", "targets: [sm80, sm86, sm89, sm90, sm100, sm120, fleet]", "targets: [sm103]")
        assert factory.kiln("check", check=False).returncode == 2
        # The matrix's rule is a mere warning for a patched source, whose arch lists kiln cannot know.
        write_files(factory.folder, {"note.patch": "--- /dev/null\n+++ b/csrc/note.txt\n@@ -0,0 +1 @@\n+A note.\n"})
        factory.edit("matrix.yaml", 'vllm: "0.16.0"', 'vllm: {version: "0.16.0", patches: [note.patch]}')
        code, plan = plan_of(factory, "1.0.1-sm103")
        failed = factory.kiln("build", "1.0.1-sm103", "--wheels-only", "--wheels", "wheels", *ONLY_VLLM, check=False)
    assert code == 1
    assert plan["verdict"] == "fail"
    lost = {finding["feature"]: finding["message"] for finding in plan["findings"]}
    assert lost["FP8 GEMM"].endswith("would be compiled for sm_101a")
    assert failed.returncode == 1
    assert "the plan check failed, so nothing was compiled" in failed.stderr


def compile_only(factory, units):
    """What the build said. Every other `.cu` file is compiled as an empty one."""
    env = {"CMAKE_ARGS": f"-DCMAKE_CUDA_COMPILER_LAUNCHER={LAUNCHER}", "ONLY_UNITS": units}
    factory.edit("matrix.yaml", 'vllm: "0.16.0"', f'vllm: {{version: "0.16.0", env: {json.dumps(env)}}}')
    result = factory.kiln("build", CELL, "--wheels-only", "--wheels", "wheels", *ONLY_VLLM, check=False)
    print(f"\n{result.stderr}")
    return result


@pytest.fixture(scope="module")
def partly_compiled(tmp_path_factory):
    """The factory, what its build said, and the wheel."""
    with factory_with_stand_ins(tmp_path_factory.mktemp("vllm"), "1.0.1", "0.16.0") as factory:
        yield factory, compile_only(factory, SOME_UNITS), next(factory.folder.glob("wheels/compiled/vllm-*/*.whl"))


def errors_in(factory, wheel):
    promise = Promise.parse((factory.folder / f"images/{CELL}/promise.json").read_text(), "promise")
    return check_wheel(promise, next(c for c in promise.components if c.name == "vllm"), wheel)


def test_the_compiled_units_hold_their_sentinels_and_the_build_demands_the_rest(partly_compiled):
    factory, result, wheel = partly_compiled
    assert result.returncode == 1
    assert "the wheels failed their audit" in result.stderr
    lost = {error.feature for error in errors_in(factory, wheel)}
    assert lost == {
        "rotary embedding",
        "KV cache write",
        "paged attention",
        "Marlin",
        "Marlin MoE",
        "MXFP4 Marlin MoE",
        "block FP8 GEMM",
        "NVFP4 GEMM",
        "NVFP4 MoE GEMM",
    }


def test_the_wheel_has_the_modules_of_sm_120_and_the_build_demands_each(partly_compiled, tmp_path):
    factory, _, wheel = partly_compiled
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    modules = {name.partition(".")[0] for name in files if name.endswith(".so")}
    assert modules == {"vllm/_C", "vllm/_moe_C", "vllm/cumem_allocator", "vllm/vllm_flash_attn/_vllm_fa2_C"}
    for module in modules - {"vllm/cumem_allocator"}:
        rest = {name: data for name, data in files.items() if not name.startswith(f"{module}.")}
        (without := tmp_path / wheel.name).write_bytes(zipped(rest))
        assert any(f"module {module.replace('/', '.')} is absent" in e.message for e in errors_in(factory, without))
