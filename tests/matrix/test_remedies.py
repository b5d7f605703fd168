"""Each remedy that `kiln check` prints about versions, arches and bases is followed, and must end its problem."""

import re

import pytest
from support.matrices import problems, write_matrix

from kernelkiln.components import component_table, known_components
from kernelkiln.matrix import load_matrix

NEW = {"vllm": "0.35.0", "torch": "2.14.0", "cuda": "13.0", "lmcache": "0.5.7.post1", "base": "debian:trixie-slim"}
OLD = {"vllm": "0.9.1", "torch": "2.7.0+cu128", "cuda": "12.8", "lmcache": None}
MIDDLE = {"vllm": "0.25.0", "torch": "2.11.0", "cuda": "13.0", "lmcache": None}
NVIDIAS = "{build: 'nvidia/cuda:12.8.1-devel-ubuntu24.04', runtime: 'debian:trixie', has_toolkit: %s}"

# What is written, words of the problem, and the change that its remedy describes. None takes the remedy's own YAML.
CASES = [
    ({"torch": "2.9.0"}, "pins torch 2.9.1", None),
    ({**NEW, "vllm": "0.33.0", "torch": "2.13.0", "lmcache": None}, "pins torch 2.14.0", None),
    (NEW, "different versions of opentelemetry-api", None),
    ({"lmcache": "0.3.7"}, "needs LMCache 0.3.9", None),
    ({"flashinfer": "0.6.4"}, "pins FlashInfer 0.6.3", None),
    ({"cuda": "12.9.1"}, "newest update", None),
    ({**NEW, "lmcache": None, "base": None}, "needs GCC 13", None),
    ({"base": "registry.access.redhat.com/ubi9/ubi-minimal:9.6"}, "has no apt-get", None),
    ({"base": "nvidia/cuda:12.9.1-devel-rockylinux9"}, "has no apt-get", None),
    ({**MIDDLE, "python": "3.14"}, "cannot be compiled for Python 3.14", None),
    ({"vllm": "0.17.0", "torch": "2.10.0", "packages": "['ai-dynamo==1.0.1']"}, "ai-dynamo 1.0.1 pins", None),
    ({**MIDDLE, "packages": "['ai-dynamo==1.6.1']"}, "ai-dynamo 1.6.1 pins", None),
    ({"vllm": "0.11.1", "torch": "2.9.0"}, "lacks cutlass_moe_mm_sm100", None),
    ({"vllm": "0.11.1", "torch": "2.9.0"}, "lacks cutlass_moe_mm_sm100", {"arches": "sm_100, sm_120"}),
    (OLD, "has no FP8 GEMM kernel", {"vllm": "0.9.2"}),
    ({"lmcache": "{version: 0.3.14, prebuilt: true}"}, "has no code for sm_120", {"lmcache": "0.3.14"}),
    ({"base": NVIDIAS % "true"}, "holds CUDA 12.8, and the release is for CUDA 12.9", {"base": NVIDIAS % "false"}),
    ({"cuda": "12.8", "arches": "sm_90"}, "leaves out FlashMLA, sparse FlashMLA on sm_90", {"cuda": "12.9"}),
    ({"cuda": "12.6"}, "cannot compile sm_120", {"cuda": "12.8"}),
    ({"cuda": "13.0"}, "extensions need that major", {"cuda": "12.9"}),
    ({"arches": "sm_103"}, "silently leaves sm_103", {"cuda": "13.0", "torch": "2.9.1+cu130"}),
    ({"arches": "sm_121", "cuda": "13.0", "torch": "2.9.0+cu130", "vllm": "0.11.2"}, "brings Triton 3.5", MIDDLE),
    ({**MIDDLE, "lmcache": "{version: 0.3.9}"}, "loads nothing when", {"lmcache": "0.5.7.post1"}),
    ({**NEW, "lmcache": "0.5.1"}, "packed KV blocks", {"lmcache": "0.5.7.post1"}),
]


def check(kiln, settings):
    write_matrix(**settings)
    outcome = kiln("check", "--json")
    return [*problems(outcome), *problems(outcome, "warning")]


def yaml_in(remedy):
    return dict(re.findall(r"`(\w+): (.*?)`", remedy)[:1])


@pytest.mark.parametrize(("settings", "said", "change"), CASES, ids=[said for _, said, _ in CASES])
def test_a_remedy_works_when_it_is_followed(kiln, folder, settings, said, change):
    [problem] = [each for each in check(kiln, settings) if said in each["message"]]
    left = check(kiln, settings := settings | (change or yaml_in(problem["remedy"])))
    assert not any(said in each["message"] for each in left)
    # One remedy may lead to another, as a new vLLM does to its torch.
    for error in (each for each in left if each["severity"] == "error"):
        settings |= yaml_in(error["remedy"])
    assert [each for each in check(kiln, settings) if each["severity"] == "error"] == []


def test_every_known_fault_of_cudas_components_has_a_case():
    faults = [
        fault
        for name in known_components()
        if "ascend" not in name
        for fault in component_table(name).get("faults", ())
    ]
    messages = [fault["message"].format(arch="sm_120") for fault in faults]
    assert [message for message in messages if not any(said in message for _, said, _ in CASES)] == []


def test_what_an_earlier_kiln_had_no_data_for_only_warns(kiln, folder):
    for settings in (
        {**NEW, "vllm": "0.33.0", "torch": "2.13.0", "lmcache": None},
        {"vllm": "0.14.1", "arches": "sm_103"},
    ):
        assert {each["severity"] for each in check(kiln, settings)} == {"warning"}


def test_a_version_with_no_source_archive_is_said_to_be_judged_by_its_neighbour(kiln, folder):
    [warning] = check(kiln, {"vllm": "0.15.1"})
    assert "is not in this kiln's data, so it is judged as 0.14.1" in warning["message"]


@pytest.mark.parametrize(
    ("child", "names"),
    [
        ("lmcache: null", ["flashinfer", "vllm"]),
        ("components: {lmcache: ~}", ["flashinfer", "vllm"]),
        ("flashinfer: null", ["lmcache", "vllm"]),
        ("lmcache:", ["flashinfer", "lmcache", "vllm"]),
    ],
)
def test_null_drops_what_a_release_would_inherit_and_an_empty_key_does_not(folder, child, names):
    write_matrix(as_of="2026-03-17", tail=f"  s:\n    extends: r\n    as_of: null\n    {child}\n")
    parent, own = (cell.release for cell in load_matrix().cells)
    assert [component.name for component in own.components] == names
    assert (len(parent.components), own.as_of) == (3, None)
