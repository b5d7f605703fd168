"""The tools that Triton, FlashInfer and DeepGEMM need at run time, in an unpacked image."""

import subprocess

import pytest
from support.archives import Link, distribution, under, wheel, write_files
from support.toolkits import host_library

SITE = "usr/lib/python3.12/site-packages"
TRITON = f"{SITE}/triton/backends/nvidia/bin"


@pytest.fixture
def image(tmp_path, cuda12):
    """Whole, but for the changes given. None takes a file out."""

    def unpack(changes=None, jit="flashinfer/jit"):
        files = {
            "etc/os-release": "",
            "usr/bin/python3.12": "",
            "usr/bin/gcc": "",
            "usr/bin/g++": "",
            "usr/include/python3.12/Python.h": "",
            "usr/local/cuda/bin/nvcc": '#!/bin/sh\nexec /opt/cuda/bin/nvcc "$@"\n',
            "usr/local/cuda/include/cuda_runtime_api.h": cuda12.target / "include/cuda_runtime_api.h",
            "usr/local/cuda/bin/cuobjdump": "",
            "opt/cuda/bin/nvcc": cuda12.prefix / "bin/nvcc",
            "opt/cuda/bin/ptxas": cuda12.prefix / "bin/ptxas",
            f"{TRITON}/ptxas": Link("/opt/cuda/bin/ptxas"),
            f"{SITE}/{jit}/__init__.py": "",
            **under(SITE, distribution("pkg", "1", {"pkg/ops.fatbin": cuda12.standalone("fatbin", "ptx70")})),
        } | (changes or {})
        return write_files(tmp_path, {name: content for name, content in files.items() if content is not None})

    return unpack


def test_a_whole_toolchain_passes(audit, image):
    outcome = audit(image(), "--arch", "sm_120")
    assert outcome.code == 0
    assert outcome.json["compiled_at_run_time"] == ["flashinfer-python", "triton"]


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("usr/bin/gcc", "there is no C compiler"),
        ("usr/bin/g++", "there is no C++ compiler"),
        ("usr/include/python3.12/Python.h", "there is no Python.h"),
        ("usr/local/cuda/include/cuda_runtime_api.h", "no CUDA headers"),
    ],
)
def test_each_missing_tool_fails(audit, image, removed, message):
    [error] = audit(image({removed: None}), "--arch", "sm_120").errors
    assert error["rule"] == "jit-toolchain-missing"
    assert message in error["message"]


@pytest.mark.parametrize("jit", ["flashinfer/jit", "deep_gemm", "vllm/third_party/deep_gemm"])
def test_nvcc_must_agree_with_its_headers(audit, image, cuda13, jit):
    [error] = audit(image({"opt/cuda/bin/nvcc": cuda13.prefix / "bin/nvcc"}, jit), "--arch", "sm_120").errors
    assert "its nvcc is CUDA 13.0 while the headers beside it are CUDA 12.9" in error["message"]


@pytest.mark.parametrize(
    ("jit", "arch", "fails"), [("deep_gemm", 90, True), ("deep_gemm", 80, False), ("flashinfer/jit", 90, False)]
)
def test_deep_gemm_needs_cuobjdump(audit, image, jit, arch, fails):
    errors = audit(image({"usr/local/cuda/bin/cuobjdump": None}, jit), "--arch", arch).errors
    assert ["no cuobjdump" in error["message"] for error in errors] == [True] * fails


@pytest.mark.parametrize("folder", ["backends/nvidia", "third_party/cuda"])
def test_what_a_ptxas_writes_needs_a_driver_of_its_major(audit, tmp_path, cuda13, folder):
    path = wheel(tmp_path, "triton", "3", {f"triton/{folder}/bin/ptxas": cuda13.prefix / "bin/ptxas"})
    [error] = audit(path, "--arch", "sm_80", "--driver", "575.57.08").errors
    assert error["rule"] == "driver-mismatch"
    assert "with the ptxas of CUDA 13.0" in error["message"]
    passed = audit(path, "--arch", "sm_80", "--driver", "580")
    assert (passed.code, passed.json["oldest_driver"]) == (0, {"sm_80": "580.65.06"})


@pytest.mark.parametrize(
    ("major", "minor", "options", "rules"),
    [(12, 6, [], ["toolkit-too-old"]), (12, 8, [], []), (13, 0, ["--driver", "575"], ["driver-mismatch"])],
)
def test_cupys_nvrtc_must_know_the_gpu_and_suit_the_driver(
    audit, image, tmp_path_factory, cuda12, major, minor, options, rules
):
    nvrtc = host_library(tmp_path_factory.mktemp("nvrtc") / "libnvrtc.so", "")
    names = (f"libnvrtc.so.{major}", f"libnvrtc-builtins.so.{major}.{minor}")
    files = distribution("nvidia-cuda-nvrtc", "1", {f"nvidia/cuda_nvrtc/lib/{name}": nvrtc for name in names})
    files |= distribution(f"cupy-cuda{major}x", "13", {"cupy/cub.fatbin": cuda12.standalone("fatbin", "80 120")})
    assert audit(image(under(SITE, files)), "--arch", "sm_120", *options).rules == rules


def test_with_no_nvcc_vllm_does_without_so_it_only_warns(audit, image):
    outcome = audit(image({"usr/local/cuda/bin/nvcc": None}), "--arch", "sm_120")
    assert outcome.code == 0
    assert "jit-toolchain-missing" in {finding["rule"] for finding in outcome.findings("warning")}


def test_each_ptxas_must_know_the_target(audit, image, cuda12, cuda13):
    def knows(toolkit, arch):
        source = f".version 8.0\n.target sm_50\n.address_size 64\n// {arch}"
        command = [toolkit.prefix / "bin/ptxas", f"-arch={arch}", "-o", "/dev/null", "--input-as-string", source]
        return subprocess.run(command, capture_output=True).returncode == 0

    root = image({f"{TRITON}/ptxas": cuda13.prefix / "bin/ptxas"})
    for arch in ("sm_70", "sm_110", "sm_120"):
        blamed = {
            error["package"] for error in audit(root, "--arch", arch).errors if error["rule"] == "toolkit-too-old"
        }
        assert blamed == {
            name for name, kit in (("triton", cuda13), ("flashinfer-python", cuda12)) if not knows(kit, arch)
        }
        assert bool(blamed) == (arch != "sm_120")


def test_triton_has_a_second_ptxas_for_blackwell(audit, image, cuda13):
    root = image({f"{TRITON}/ptxas-blackwell": cuda13.prefix / "bin/ptxas"}, jit="other")
    assert audit(root, "--arch", "sm_70,sm_110").code == 0
