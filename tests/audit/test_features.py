"""vLLM's table of features by GPU, and whether a model has its kernels."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.archives import wheel, write_files

from kernelkiln.components.kernels import features_of
from kernelkiln.components.vllm.models import read_model
from kernelkiln.errors import InputError
from kernelkiln.tables import load_table

GENERAL = (
    "_ZN4vllm15rms_norm_kernelIfEEvv",
    "_ZN4vllm23rotary_embedding_kernelIfEEvv",
    "_ZN4vllm30reshape_and_cache_flash_kernelIfEEvv",
    "_ZN4vllm25paged_attention_v1_kernelIfEEvv",
)
BY_PTX = (
    "_ZN6marlin6MarlinI6__halfEEvv",
    "gptq_marlin_repack_kernel",
    "_ZN16marlin_moe_wna166MarlinI6__halfEEvv",
    "marlin_moe_wna166MarlinI13__nv_bfloat16Ll562949953487106ELl2814749767106568E",
    "_Z16flash_fwd_kernelv",
)
FP8 = {
    100: "_ZN7cutlass35MainloopSm100TmaUmmaWarpSpecializedI12float_e4m3_tEEvv",
    120: "_ZN7cutlass31MainloopSm120TmaWarpSpecializedI12float_e4m3_tEEvv",
}
ONE_CHIP = {
    "block FP8 GEMM": "cutlass_3x_gemm_fp8_blockwise",
    "NVFP4 GEMM": "MainloopSm120TmaWarpSpecializedBlockScaled_ue4m3_15cvt_fp16_to_fp4I",
    "NVFP4 MoE GEMM": "MainloopSm120ArrayTmaWarpSpecializedBlockScaled",
}
QUTLASS = "MainloopSm120TmaWarpSpecializedBlockScaled_e2m1_ue8m0"

LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}


@pytest.fixture
def vllm(cuda12, tmp_path):
    """A wheel laid out as vLLM's is, built for sm_120, with whichever FP8 kernel is given."""

    def build(version="0.16.0", fp8=FP8[120], *, without=None, others="120f", helper="120f", qutlass="120f"):
        ptx_only = cuda12.unit("ptx80", *BY_PTX)
        one_chip = cuda12.unit("120a", fp8), cuda12.unit(others, *ONE_CHIP.values())
        helpers = cuda12.unit(helper, "compute_problem_sizes")
        files = {
            "vllm/_qutlass_C.abi3.so": cuda12.library(qutlass, QUTLASS),
            "vllm/_C.abi3.so": cuda12.link(cuda12.unit("120", *GENERAL), ptx_only, *one_chip, helpers),
            "vllm/_moe_C.abi3.so": cuda12.link(cuda12.unit("120", "moe_align_block_size_kernel"), ptx_only),
            "vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so": cuda12.link(ptx_only),
            "vllm/vllm_flash_attn/_vllm_fa3_C.abi3.so": cuda12.library("90a 100f 120a"),
            "vllm/model_executor/models/registry.py": '{"LlamaForCausalLM": ("llama", "LlamaForCausalLM")}',
        }
        return wheel(tmp_path, "vllm", version, {name: file for name, file in files.items() if name != without})

    return build


@pytest.fixture
def model(tmp_path):
    def write(beside=None, **settings):
        files = {"config.json": LLAMA | settings, **(beside or {})}
        return write_files(tmp_path / "model", {name: json.dumps(content) for name, content in files.items()})

    return write


def test_each_feature_is_native_or_through_ptx_or_not_offered(audit, kiln, vllm):
    outcome = audit(vllm(), "--arch", "sm_120")
    assert outcome.json["verdict"] == "pass"
    [package] = outcome.json["packages"]
    native = ["RMS norm", "rotary embedding", "KV cache write", "paged attention", "FP8 GEMM", "MXFP4 GEMM", "MoE"]
    assert package["features"]["sm_120"] == {
        **dict.fromkeys([*native, *ONE_CHIP], "native"),
        **dict.fromkeys(["Marlin", "Marlin MoE", "MXFP4 Marlin MoE", "FlashAttention"], "ptx"),
    }
    assert {*package["features"]["sm_120"], *package["not_offered"]["sm_120"]} == set(features_of("vllm"))
    assert {finding["rule"] for finding in outcome.findings("warning")} == {"ptx-only"}
    rows = [line.split() for line in kiln("audit", vllm(), "--arch", "sm_120").out.splitlines()]
    assert ["Machete", "not", "offered"] in rows
    assert ["Marlin", "via", "PTX"] in rows


def test_the_sm100_fp8_kernel_compiled_as_120a_does_not_count(audit, vllm):
    [error] = audit(vllm("0.9.1", FP8[100]), "--arch", "sm_120").errors
    assert (error["rule"], error["feature"], error["file"]) == ("missing-arch", "FP8 GEMM", "vllm/_C.abi3.so")
    assert "in a version that has this kernel" in error["remedy"]


def test_a_sentinel_built_for_one_chip_is_lost_on_its_sibling(audit, vllm):
    [error] = audit(vllm(), "--arch", "sm_121").errors
    assert error["message"].startswith("FP8 GEMM is lost on sm_121: its kernel is built only for sm_120a")


@pytest.mark.parametrize(("version", "lost"), [("0.10.0", 0), ("0.10.1", 2), ("0.16.0", 3), ("0.36.0", 3)])
def test_a_feature_is_demanded_from_the_version_that_offers_it(audit, vllm, version, lost):
    outcome = audit(vllm(version, others="100a"), "--arch", "sm_120")
    assert [error["feature"] for error in outcome.errors] == list(ONE_CHIP)[:lost]


def test_a_feature_is_lost_with_its_helper_kernel(audit, vllm):
    [error] = audit(vllm(helper="100a"), "--arch", "sm_120").errors
    assert error["feature"] == "NVFP4 MoE GEMM"
    assert "its helper kernel compute_problem_sizes is built only for sm_100a" in error["message"]


def test_qutlass_for_another_generation_is_named_and_only_warns(audit, vllm):
    outcome = audit(vllm("0.25.0", qutlass="100f"), "--arch", "sm_120")
    assert outcome.code == 0
    assert [each["file"] for each in outcome.findings("warning") if each["feature"]] == ["vllm/_qutlass_C.abi3.so"]


def test_a_module_that_is_absent_loses_its_features(audit, vllm):
    outcome = audit(vllm(without="vllm/_moe_C.abi3.so"), "--arch", "sm_120")
    assert {error["feature"] for error in outcome.errors} == {"MoE", "Marlin MoE", "MXFP4 Marlin MoE"}


def test_a_version_newer_than_the_data_is_said_to_be_judged_by_a_neighbour(audit, vllm):
    outcome = audit(vllm("0.99.0", FP8[100]), "--arch", "sm_120")
    assert outcome.code == 0
    assert "FP8 GEMM" in {finding["feature"] for finding in outcome.findings("warning")}
    assert any("vllm 0.99.0 offers on each GPU: it was judged as" in each for each in outcome.json["not_checked"])


@pytest.mark.parametrize(
    ("settings", "runs"),
    [
        ({}, True),
        ({"quantization_config": NVFP4}, True),
        ({"num_experts": 8}, True),
        ({"quantization_config": NVFP4, "num_experts": 8}, False),
        ({"quantization_config": NVFP4, "text_config": {"num_local_experts": 8}}, False),
        ({"num_experts": 8, "beside": {"hf_quant_config.json": {"quantization": {"quant_algo": "NVFP4"}}}}, False),
    ],
)
def test_a_lost_feature_fails_only_the_models_that_use_it(audit, vllm, model, settings, runs):
    outcome = audit(vllm(helper="100a"), "--arch", "sm_120", "--model", model(**settings))
    assert outcome.code == (not runs)
    assert outcome.json["model"]["runs_on"] == ["sm_120"] * runs
    [finding] = [each for each in outcome.json["findings"] if each["feature"]]
    assert finding["message"].endswith("The model does not use it" if runs else "The model needs it")


def test_a_feature_that_only_warns_fails_a_model_that_needs_it(audit, vllm, model):
    config = model(quantization_config={"quant_method": "fp_quant"})
    assert audit(vllm(qutlass="100f"), "--arch", "sm_120", "--model", config).rules == ["missing-arch"]


def compressed(weights, activations=None, **more):
    group = {"weights": {"type": weights[0], "num_bits": weights[1], **more}, "input_activations": None}
    if activations:
        group["input_activations"] = {"type": activations[0], "num_bits": activations[1]}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


@pytest.mark.parametrize(
    ("quantization", "rules"),
    [(compressed(("int", 8), ("int", 8)), ["model-unsupported"]), ({"quant_method": "novel"}, ["model-unknown"])],
)
def test_a_quantization_that_is_not_offered_or_not_known_never_passes(audit, vllm, model, quantization, rules):
    assert audit(vllm(), "--arch", "sm_120", "--model", model(quantization_config=quantization)).rules == rules


def test_the_page_shows_what_serves_each_need_and_an_architecture_that_vllm_lacks(kiln, vllm, model):
    config = model(architectures=["FutureForCausalLM"], kv_lora_rank=512) / "config.json"
    outcome = kiln("audit", vllm(), "--arch", "sm_120", "--model", config)
    assert ["latent", "attention", "Triton"] in [line.split() for line in outcome.out.splitlines()]
    assert "has no model FutureForCausalLM of its own" in outcome.out


def test_a_model_needs_a_gpu_and_a_vllm(audit, vllm, model, cuda12):
    assert "add --arch" in audit(vllm(), "--model", model()).json["error"]["remedy"]
    assert audit(cuda12.library("80 120"), "--arch", "sm_120", "--model", model()).code == 2


@pytest.mark.parametrize(
    ("quantization", "trait"),
    [
        ({"quant_method": "fp8"}, "fp8"),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "block-fp8"),
        ({"quant_method": "GPTQ", "bits": 4}, "integer-weights"),
        ({"quant_method": "mxfp4"}, "mxfp4"),
        (compressed(("float", 8), ("float", 8), strategy="channel"), "fp8"),
        (compressed(("float", 8), ("float", 8), strategy="block"), "block-fp8"),
        (compressed(("float", 4), ("float", 4), group_size=16), "nvfp4"),
        (compressed(("float", 4), group_size=16), "marlin-weights"),
        (compressed(("float", 4), group_size=32), "mxfp4"),
        (compressed(("int", 4)), "integer-weights"),
        (compressed(("int", 4), ("float", 8)), "w4a8"),
    ],
)
def test_each_quantization_is_read_and_has_a_need(model, quantization, trait):
    assert read_model(model(quantization_config=quantization)).traits - {"compressed-tensors"} == {trait}
    assert any(row.get("when") == [trait] for row in load_table("components/vllm/models.toml")["needs"])


def test_every_need_names_known_features():
    table = load_table("components/vllm/models.toml")
    assert {name for row in table["needs"] for name in row["by"]} <= {*features_of("vllm"), *table["at_run_time"]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"num_experts": 8}, indent=1), encoding, newline="\r\n")
    assert read_model(tmp_path).traits == {"moe"}


KEYS = st.sampled_from(
    ["quantization_config", "text_config", "quant_method", "config_groups", "weights", "architectures", "num_experts"]
)
VALUES = st.recursive(
    st.sampled_from([None, 1, "fp8", "compressed-tensors", "modelopt"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(st.dictionaries(KEYS, VALUES))
def test_any_json_is_a_model_or_a_clear_error(tmp_path_factory, settings):
    path = tmp_path_factory.getbasetemp() / "any-config.json"
    path.write_text(json.dumps({"model_type": "any", **settings}))
    try:
        traits = read_model(path).traits
    except InputError as error:
        traits = {error.place}
    assert all(isinstance(trait, str) for trait in traits)
