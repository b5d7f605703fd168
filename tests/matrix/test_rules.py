"""Well-formed releases that cannot work, and unusual ones that can."""

import socket
import subprocess

import pytest
from support import ROOT
from support.matrices import problems, write_matrix

pytestmark = pytest.mark.usefixtures("folder")

OLD = {"vllm": "0.9.1", "torch": "2.7.0", "cuda": "12.8", "lmcache": None}
NEW = {"vllm": "0.25.0", "torch": "2.11.0", "cuda": "13.0", "lmcache": "0.5.1"}
NEWEST = {"vllm": "0.35.0", "torch": "2.14.0", "cuda": "13.2", "lmcache": "0.5.7.post1"}


@pytest.mark.parametrize(
    ("settings", "message", "remedy"),
    [
        ({"cuda": "12.6"}, "CUDA 12.6 cannot compile sm_120", "use CUDA 12.8 or later"),
        ({"cuda": "12.8", "arches": "sm_120f"}, "CUDA 12.8 cannot compile sm_120f", "use CUDA 12.9 or later"),
        (NEW | {"arches": "sm_70"}, "CUDA 13.0 cannot compile sm_70", "use CUDA 12.9 or earlier"),
        ({"arches": "sm_90f"}, "sm_90f does not exist", "write sm_90"),
        ({"arches": "sm_95"}, "has no arch sm_95", "sm_90"),
        ({"cuda": "12.7", "arches": "sm_90"}, "there is no CUDA 12.7", "12.8"),
        (OLD, "torch 2.7.0 from PyPI has no code for sm_120", "+cu128"),
        (OLD | {"torch": "2.7.0+cu128"}, "vLLM 0.9.1 has no FP8 GEMM kernel for sm_120", "a later vLLM"),
        ({"torch": "2.9.1+cu126"}, "has no code for sm_120: CUDA 12.6 predates it", "another torch"),
        ({"torch": "2.9.1+cpu"}, "has no CUDA on x86_64", "a CUDA build"),
        ({"cpu": "aarch64", "arches": "sm_90"}, "torch 2.9.1 from PyPI has no CUDA on aarch64", "2.11.0"),
        ({"torch": "2.10.0"}, "vLLM 0.16.0 pins torch 2.9.1, not 2.10.0", 'torch: "2.9.1"'),
        ({"cuda": "13.0"}, "is built for CUDA 12.8", "12.x"),
        (NEW | {"cuda": "12.9"}, "is built for CUDA 13.0", "13.x"),
        ({"python": "3.14"}, "vLLM 0.16.0 needs Python >=3.10,<3.14, not 3.14", "in that range"),
        ({"python": "3.1"}, "needs Python >=3.10, not 3.1", "in that range"),
        ({"arches": "sm_103"}, "FP8 GEMM kernels become sm_101a", "CUDA 13.0"),
        ({"arches": "sm_121"}, "FP8 GEMM kernels become sm_120a", "CUDA 13.0"),
        (OLD | {"arches": "sm_60"}, "general kernels are dropped", "drop sm_60"),
        (OLD | {"arches": "sm_89"}, "Marlin kernels become sm_87", "add sm_80"),
        ({"lmcache": "{version: 0.3.14, prebuilt: yes}"}, "has no code for sm_120 in its published wheel", "prebuilt"),
        ({"lmcache": "0.3.5"}, "needs LMCache 0.3.9 or later", "0.3.14"),
        (NEWEST, "different versions of opentelemetry-api", "overrides"),
        (NEW | {"packages": "['ai-dynamo[vllm]==1.0.1']"}, "not the version that ai-dynamo 1.0.1 pins", "0.16.0"),
        ({"packages": "[torch>=2.10]"}, "would replace the release's torch 2.9.1", "remove it"),
        ({"lmcache": "{version: 0.3.14, env: {TORCH_CUDA_ARCH_LIST: '9.0'}}"}, "comes from the target", "remove it"),
        ({"lmcache": "{version: 0.3.14, path: fork}"}, "there is no folder `fork`", "relative to the matrix"),
    ],
)
def test_impossible_releases_are_refused(kiln, settings, message, remedy):
    write_matrix(**settings)
    outcome = kiln("check", "--json")
    assert outcome.code == 2
    assert any(message in p["message"] and remedy in p["remedy"] for p in problems(outcome)), outcome.out


@pytest.mark.parametrize(
    "settings",
    [
        {"arches": "sm_75, sm_89, sm_90a, sm_120f"},
        OLD | {"arches": "sm_80, sm_89, sm_90"},
        NEW | {"arches": "sm_103, sm_121"},
        NEW | {"arches": "sm_90, sm_121", "cpu": "aarch64"},
        NEWEST | {"overrides": "[opentelemetry-api]", "base": "debian:trixie-slim"},
        {"torch": "2.10.0+cu130", "vllm": "0.17.0", "cuda": "13.0", "arches": "sm_103", "lmcache": None},
        {"torch": "2.9.1+cu129", "cpu": "aarch64", "arches": "sm_90"},
    ],
)
def test_possible_releases_pass_in_silence(kiln, settings):
    write_matrix(**settings)
    outcome = kiln("check", "--json")
    assert outcome.code == 0
    assert problems(outcome, "warning") == []


def test_versions_newer_than_the_data_are_warnings(kiln):
    write_matrix("sm_120, sm_130", vllm="0.99.0", torch="3.1.0", cuda="14.0", lmcache="1.0", python="3.16")
    outcome = kiln("check", "--json")
    assert outcome.code == 0
    warned = " ".join(problem["message"] for problem in problems(outcome, "warning"))
    for subject in ("vLLM 0.99.0", "torch 3.1.0", "CUDA 14.0", "LMCache 1.0", "sm_130"):
        assert subject in warned


def test_the_shipped_matrix_is_checked_with_no_network_and_no_docker(kiln, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr(subprocess, "Popen", None)
    outcome = kiln("check", "--json", "--matrix", ROOT / "matrix.yaml")
    assert outcome.json["problems"] == []
    assert {"1.0.1-sm120", "1.0.1-nvidia-fleet", "vllm-0.25.0-gb10", "1.6.1-sm103"} < set(outcome.json["cells"])
