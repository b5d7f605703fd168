"""The plan check, on compile commands in the forms that vLLM's CMake writes."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT
from support.toolkits import gencode

from kernelkiln.gate.plan import check_plan, codes_in
from kernelkiln.hardware.arch import format_arches
from kernelkiln.records.findings import Waiver
from kernelkiln.records.promise import Promise

PROMISE = Promise.parse((ROOT / "images/1.0.1-sm120/promise.json").read_text(), "promise")
GENERAL = ("layernorm_kernels", "pos_encoding_kernels", "cache_kernels", "attention/paged_attention_v1")
ONE_CHIP = (
    *("scaled_mm_blockwise_sm100_fp8", "scaled_mm_blockwise_sm120_fp8", "grouped_mm_c3x_sm100"),
    *("nvfp4_scaled_mm_kernels", "nvfp4_scaled_mm_sm120_kernels", "nvfp4_blockwise_moe_kernel"),
    *("sm100_cutlass_mla_kernel", "moe_data", "nvfp4_quant_kernels", "qutlass/csrc/gemm"),
)


def plan(general="120", fp8="120a", family="sm120", without=None):
    units = [("_C", f"csrc/{name}.cu", general) for name in GENERAL] + [
        ("_C", f"csrc/scaled_mm_{family}_fp8.cu", fp8),
        *(("_C", f"csrc/{name}.cu", "100f 120f") for name in ONE_CHIP),
        ("_C", "csrc/marlin/sm80_kernel_float16_u4.cu", "80 ptx80"),
        ("_C", "csrc/marlin/gptq_marlin_repack.cu", "80 ptx80"),
        ("_flashmla_C", "csrc/sm100/prefill/sparse/fwd.cu", "100f"),
        ("_C", "csrc/torch_bindings.cpp", ""),
        ("_moe_C", "csrc/moe/moe_align_sum_kernels.cu", general),
        ("_moe_C", "csrc/moe/marlin_moe_wna16/sm80_kernel_float16_u4.cu", "80 ptx80"),
        ("_vllm_fa2_C", "flash_fwd_hdim64_sm80.cu", "80 ptx80"),
        ("_vllm_fa3_C", "flash_fwd_hdim64_sm90.cu", "90a"),
    ]
    commands = [
        {"file": f"/src/{file}", "command": f"nvcc {' '.join(gencode(arches))} -o CMakeFiles/{target}.dir/{file}.o"}
        for target, file, arches in units
        if without not in (target, file)
    ]
    return json.dumps({"targets": ["_C", "_moe_C", "_vllm_fa2_C", "_flashmla_C"], "commands": commands})


def messages(text, **changes):
    return [finding.message for finding in check_plan(replace(PROMISE, **changes), "vllm", text, "plan").findings]


@pytest.fixture
def plan_check(kiln, folder):
    def run(text):
        (folder / "plan.json").write_text(text)
        return kiln("plan-check", ROOT / "images/1.0.1-sm120/promise.json", "vllm", "plan.json")

    return run


def test_units_are_listed_by_module_and_arch(plan_check):
    outcome = plan_check(plan())
    assert outcome.code == 0
    assert outcome.out.splitlines()[2].split() == ["_C", "sm_120", "4"]
    assert "Left out: _vllm_fa3_C, 1 unit." in outcome.out
    assert plan_check(plan(general="100")).code == 1


@pytest.mark.parametrize(("fp8", "passes"), [("103a", True), ("100f", True), ("101a", False), ("100a", False)])
def test_what_10_3_may_be_turned_into(fp8, passes):
    found = messages(plan("100", fp8, "sm100"), arches=["sm_103"])
    assert found == ([] if passes else [f"FP8 GEMM would be lost on sm_103: its kernel would be compiled for sm_{fp8}"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"general": "100"}, "4 of the 17 CUDA units of _C would be compiled for sm_100, and could not run on sm_120"),
        (
            {"general": "90 101a"},
            "1 of the 2 CUDA units of _moe_C would be compiled for sm_90 sm_101a, and could not run on sm_120",
        ),
        ({"general": ""}, "RMS norm would be lost on sm_120: its kernel would be compiled for no arch"),
        (
            {"without": "csrc/nvfp4_scaled_mm_sm120_kernels.cu"},
            "NVFP4 GEMM would be lost on sm_120: its kernel would not be compiled",
        ),
        (
            {"without": "csrc/moe_data.cu"},
            "NVFP4 MoE GEMM would be lost on sm_120: its helper kernel compute_problem_sizes would not be compiled",
        ),
        ({"without": "_moe_C"}, "no CUDA source would be compiled for the module vllm._moe_C"),
        (
            {"without": "csrc/scaled_mm_sm120_fp8.cu"},
            "FP8 GEMM would be lost on sm_120: its kernel would not be compiled",
        ),
    ],
)
def test_a_kernel_group_that_the_target_needs(change, message):
    assert message in messages(plan(**change))


def test_a_narrower_unit_beside_general_ones_with_family_code_is_no_loss():
    text = plan(general="80 120f").replace("-gencode=arch=compute_80,code=compute_80", "")
    assert [message for message in messages(text) if "CUDA units of _C " in message] == []


def test_a_waiver_holds_for_the_plan_too():
    promise = replace(PROMISE, waivers=[Waiver("vllm", "missing-arch", "no FP8 models", feature="FP8 GEMM")])
    assert not check_plan(promise, "vllm", plan(fp8="100a"), "plan").has_errors


@pytest.mark.parametrize(
    ("flags", "codes"),
    [
        ("-gencode arch=compute_90a,code=sm_90a", "sm_90a"),
        ('"--generate-code=arch=compute_80,code=[compute_80,sm_80]"', "sm_80 compute_80"),
        ("-arch=sm_89", "sm_89 compute_89"),
    ],
)
def test_each_way_to_tell_nvcc_an_arch(flags, codes):
    assert format_arches(codes_in(f"nvcc {flags} -c a.cu")) == codes


@pytest.mark.parametrize("text", ["", "[]", '{"commands": [{}], "targets": []}', '{"commands": [1], "targets": []}'])
def test_what_is_no_plan(plan_check, text):
    assert plan_check(text).code == 2


@given(st.lists(st.sampled_from(["80", "90a", "100f", "120", "ptx80", "ptx120"]), unique=True))
def test_any_list_of_flags_reads_back(arches):
    spelt = {f"compute_{arch[3:]}" if arch.startswith("ptx") else f"sm_{arch}" for arch in arches}
    assert set(map(str, codes_in(" ".join(gencode(" ".join(arches)))))) == spelt
