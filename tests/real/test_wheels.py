"""Published wheels: what they hold, how they are judged, and that cuobjdump agrees."""

import json
import re
import shutil
import subprocess
import zipfile
from collections import Counter
from functools import cache

import pytest
from support.published import cuda13_environment, published_wheel, serving_environment, site_packages
from support.toolkits import as_cuobjdump_lists, containers_of

from kernelkiln.audit import Policy, audit
from kernelkiln.hardware.arch import Arch

pytestmark = pytest.mark.real

FLEET = (80, 86, 89, 90, 100, 120)
# Each wheel, and the arches of the fleet for which it must fail.
WHEELS = {
    "lmcache 0.3.14": {120},
    "lmcache 0.4.7": set(),
    "lmcache 0.5.7.post1": set(),
    "lmcache 0.3.7": {120},
    "lmcache 0.5.1": set(),
    "vllm 0.9.0": {90, 120},
    "vllm 0.9.1": {90, 120},
    "vllm 0.11.0": set(),
    "vllm 0.13.0": set(),
    "vllm 0.21.0": set(),
    "vllm 0.31.0": set(),
    "vllm 0.36.0": set(),
    "vllm 0.9.2": set(),
    "vllm 0.16.0": set(),
    "vllm 0.16.0 aarch64": {80, 86},
    "vllm 0.25.0": set(),
    "vllm 0.35.0": set(),
    "torch 2.9.1": set(),
    "autoawq-kernels 0.0.9": {100, 120},
    "bitsandbytes 0.49.0": set(),
    "bitsandbytes 0.45.0": {100, 120},
    "catboost 1.2.8": set(),
    "cupy-cuda13x 14.0.1": set(),
    "fbgemm-gpu-genai 1.3.0": {100, 120},
    "jax-cuda12-plugin 0.7.0": set(),
    "mooncake-transfer-engine 0.3.14": set(),
    "nixl-cu12 0.10.1": set(),
    "pynvvideocodec 2.0.2": set(),
    "torchao 0.11.0": {90, 100, 120},
    "torchvision 0.21.0": set(),
    "xformers 0.0.29.post3": set(),
    "ctranslate2 4.6.2": set(),
    "cupy-cuda12x 13.6.0": set(),
    "faiss-gpu-cu12 1.13.2": {90, 100, 120},
    "onnxruntime-gpu 1.23.2": set(),
    "sgl-kernel 0.3.21": set(),
    "tensorflow 2.20.0": {100, 120},
    "torchao 0.15.0": {90, 100, 120},
    "torchaudio 2.9.1": set(),
    "torchvision 0.24.1": set(),
    "xformers 0.0.33.post2": set(),
    "xgboost 3.1.2": set(),
}


@cache
def report_of(name):
    return audit(published_wheel(*name.split()), Policy([Arch(number) for number in FLEET])).to_json()


def errors_in(report):
    return [finding for finding in report["findings"] if finding["severity"] == "error"]


def shapes(name, library):
    """How many fat binaries of a library hold each list of code, spelt `80 90a +80` with a plus for PTX."""
    [found] = [
        each for each in report_of(name)["libraries"] if each["file"].rpartition("/")[2].startswith(f"{library}.")
    ]
    spelt = (" ".join(container["cubins"] + container["ptx"]) for container in found["containers"])
    return Counter(text.replace("sm_", "").replace("compute_", "+") for text in spelt)


@pytest.mark.parametrize("name", WHEELS)
def test_the_verdict_for_each_arch(name):
    assert {error["arch"] for error in errors_in(report_of(name))} == {f"sm_{number}" for number in WHEELS[name]}


@pytest.fixture
def unpacked(tmp_path):
    def unpack(name):
        with zipfile.ZipFile(published_wheel(*name.split())) as archive:
            names = [each for each in archive.namelist() if re.search(r"\.(so(\.[\d.]+)?|fatbin)$", each)]
            return {each: archive.extract(each, tmp_path) for each in names}

    yield unpack
    shutil.rmtree(tmp_path)


def could_run(listed, number):
    """CUDA's rules again, written apart from kiln's, for one entry as cuobjdump names it."""
    kind, built, suffix = re.fullmatch(r"(sm|compute)_(\d+)(a?)", listed).groups()
    if suffix or built == "87":
        return int(built) == number
    return int(built) <= number and (kind == "compute" or int(built) // 10 == number // 10)


@pytest.mark.parametrize("name", WHEELS)
def test_cuobjdump_agrees_on_each_library_and_each_finding(name, unpacked, cuda12, cuda13):
    report = report_of(name)
    reported = {library["file"]: library for library in report["libraries"]}
    by_container = {}
    for file, path in unpacked(name).items():
        toolkit = cuda13 if reported.get(file, {}).get("cuda") == 13 else cuda12
        listed = toolkit.cuobjdump(path)
        assert as_cuobjdump_lists(path) == listed, file
        # cuobjdump shows no boundaries, so its list is cut to the lengths of the containers.
        entries = iter(listed)
        by_container[file] = [{next(entries) for _ in container.entries} for container in containers_of(path)]
        containers = reported.get(file, {}).get("containers", [])
        assert by_container[file] == [{code.removesuffix("f") for code in c["cubins"] + c["ptx"]} for c in containers]
    assert reported.keys() <= by_container.keys()

    # What cannot run is in the report: excused by its place in the library, or else an error in that library.
    for file, library in reported.items():
        spelt = [container["cubins"] + container["ptx"] for container in library["containers"]]
        for arch in FLEET:
            here = {"file": file, "arch": f"sm_{arch}"}.items()
            lacking = {
                i
                for i, codes in enumerate(spelt)
                if codes and not any(could_run(code.removesuffix("f"), arch) for code in codes)
            }
            excused = {i for each in report["excused"] if each.items() >= here for i in each["containers"]}
            is_reported = any(each.items() >= here and each["rule"] == "missing-arch" for each in report["findings"])
            assert excused == lacking or (is_reported and excused < lacking), (file, arch)

    for finding in report["findings"]:
        number = Arch.parse(finding["arch"]).number
        runnable = [[code for code in codes if could_run(code, number)] for codes in by_container[finding["file"]]]
        if finding["rule"] == "ptx-only":
            assert any(codes and all(code.startswith("compute") for code in codes) for codes in runnable), finding
        else:
            assert finding["rule"] == "missing-arch", finding
            assert [] in runnable, finding


@pytest.mark.parametrize(
    ("name", "library", "expected"),
    [
        ("lmcache 0.3.14", "c_ops", {"70 75 80 86 89 90 100": 5}),
        ("lmcache 0.4.7", "c_ops", {"75 80 86 89 90 100 120": 6}),
        ("vllm 0.9.1", "_C", {"70 75 80 89 90 100": 30}),
        ("vllm 0.16.0", "_C", {"70 75 80 89 90 100 120": 30, "90a": 20, "100a 120a": 11}),
        ("vllm 0.16.0", "_vllm_fa2_C", {"80 +80": 60}),
        ("vllm 0.16.0", "_vllm_fa3_C", {"90a": 222}),
    ],
)
def test_the_number_of_containers(name, library, expected):
    assert shapes(name, library).items() >= expected.items()


@pytest.mark.parametrize(
    ("name", "library", "shape"),
    [
        ("vllm 0.16.0", "_flashmla_C", "90a 100f"),
        ("vllm 0.25.0", "_C_stable_libtorch", "75 80 86 89 90 100 120"),
        ("vllm 0.25.0", "_qutlass_C", "100f"),
        ("torch 2.9.1", "libtorch_cuda", "70 75 80 86 90 100 120"),
    ],
)
def test_the_commonest_container(name, library, shape):
    assert shapes(name, library).most_common(1)[0][0] == shape


def test_the_irregular_containers():
    assert any(shape.startswith("52") for shape in shapes("vllm 0.16.0", "_C"))
    assert "120f" in shapes("vllm 0.25.0", "_C_stable_libtorch")
    assert not any("120" in shape for shape in shapes("vllm 0.9.1", "_C"))
    assert not any("+" in shape for shape in shapes("torch 2.9.1", "libtorch_cuda"))


@pytest.mark.parametrize(
    ("name", "arch", "driver", "why"),
    [
        ("lmcache 0.3.14", "sm_89", "525.60.13", None),
        ("lmcache 0.4.7", "sm_89", "580.65.06", None),
        ("vllm 0.16.0", "sm_80", "525.60.13", None),
        ("vllm 0.16.0", "sm_90", "575.51.03", "ISA 8.8"),
        ("vllm 0.25.0", "sm_120", "580.65.06", "ISA 9.0"),
    ],
)
def test_the_oldest_driver(name, arch, driver, why):
    report = report_of(name)
    assert report["oldest_driver"][arch] == driver
    reliance = [each["message"] for each in report["findings"] if (each["arch"], each["rule"]) == (arch, "ptx-only")]
    assert bool(reliance) == bool(why)
    assert all(why in message for message in reliance)


def test_thousands_of_standalone_cubins(cuda12, tmp_path):
    name = "flashinfer-cubin 0.6.13"
    report = report_of(name)
    assert [error["arch"] for error in errors_in(report)] == [f"sm_{number}" for number in FLEET if number != 100]
    one_of_each = {library["containers"][0]["cubins"][0]: library["file"] for library in report["libraries"]}
    assert one_of_each.keys() == {"sm_100", "sm_100a", "sm_100f", "sm_103a"}
    with zipfile.ZipFile(published_wheel(*name.split())) as archive:
        for arch, file in one_of_each.items():
            command = [cuda12.prefix / "bin/cuobjdump", "-elf", archive.extract(file, tmp_path)]
            header = subprocess.run(command, capture_output=True, text=True).stdout
            assert re.search(r"sm=(\w+)", header)[1] == arch.removeprefix("sm_").removesuffix("f")


def test_the_wheel_that_dies_on_sm_120(kiln):
    wheel = published_wheel("lmcache", "0.3.14")
    failed = kiln("audit", wheel, "--arch", "sm_120")
    assert failed.code == 1
    assert kiln("audit", wheel, "--arch", "sm_89").code == 0
    assert "KV transfer is lost on sm_120" in failed.out


def test_no_rebuild_of_vllm_0_9_1_would_have_fp8_on_sm_120():
    [error] = [error for error in errors_in(report_of("vllm 0.9.1")) if error["feature"] == "FP8 GEMM"]
    assert "holds no such kernel" in error["message"]


def test_vllm_0_9_0_loses_fp8_moe_on_an_h100_and_only_such_models_fail(kiln, tmp_path, unpacked, cuda12):
    [error] = [error for error in errors_in(report_of("vllm 0.9.0")) if error["arch"] == "sm_90"]
    assert error["feature"] == "FP8 MoE GEMM"
    assert "compute_problem_sizes is built only for sm_100a" in error["message"]
    cubins = cuda12.cubins(unpacked("vllm 0.9.0")["vllm/_C.abi3.so"])
    assert {name.split(".")[-2] for name, data in cubins.items() if b"compute_problem_sizes" in data} == {"sm_100a"}

    fp8 = {"type": "float", "num_bits": 8, "strategy": "channel"}
    group = {"group_0": {"weights": fp8, "input_activations": fp8}}
    config = {
        "model_type": "any",
        "quantization_config": {"quant_method": "compressed-tensors", "config_groups": group},
    }
    for experts, code in ((0, 0), (16, 1)):
        (tmp_path / "config.json").write_text(json.dumps(config | {"num_local_experts": experts}))
        assert kiln("audit", published_wheel("vllm", "0.9.0"), "--arch", "h100", "--model", tmp_path).code == code


def installed(folder, *names):
    for name in names:
        with zipfile.ZipFile(published_wheel(*name.split())) as archive:
            archive.extractall(folder / "lib/python3.12/site-packages")
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin/python3.12").touch()
    return folder


@pytest.mark.parametrize(("nvrtc", "rules"), [("12.6.77", {"toolkit-too-old"}), ("12.8.93", set())])
def test_cupy_beside_an_nvrtc_that_predates_the_gpu(tmp_path, nvrtc, rules):
    report = audit(installed(tmp_path, "cupy-cuda12x 13.4.1", f"nvidia-cuda-nvrtc-cu12 {nvrtc}"), Policy([Arch(120)]))
    assert {error["rule"] for error in errors_in(report.to_json()) if error["arch"]} == rules
    shutil.rmtree(tmp_path)


def test_torch_beside_an_nccl_that_lacks_a_symbol(tmp_path):
    report = audit(installed(tmp_path, "torch 2.13.0", "nvidia-nccl-cu12 2.21.5"), Policy([Arch(90)])).to_json()
    assert any(each["rule"] == "undefined-symbol" and "ncclCommResume" in each["message"] for each in errors_in(report))
    shutil.rmtree(tmp_path)


def test_tritons_ptxas_counts_towards_the_oldest_driver(audit):
    assert audit("triton==2.2.0", "--arch", "a100", "--driver", "470.57.02").rules == ["driver-mismatch"]


def test_a_whole_environment_fails_only_where_lmcache_does():
    report = audit(serving_environment(), Policy([Arch(number) for number in FLEET])).to_json()
    assert {(error["package"], error["arch"]) for error in errors_in(report)} == {("lmcache", "sm_120")}
    assert [what.partition(":")[0] for what in report["not_checked"]] == ["PTX files", "static archives"]


def test_a_cuda_13_environment_fails_only_for_the_toolkit_that_pip_chose(monkeypatch):
    environment = cuda13_environment()
    monkeypatch.setenv("CUDA_HOME", str(home := site_packages(environment) / "nvidia/cu13"))
    error, no_cuobjdump = errors_in(audit(environment, Policy([Arch(number) for number in FLEET])).to_json())
    assert no_cuobjdump["file"] == f"{home}/bin/cuobjdump"
    assert not (home / "bin/cuobjdump").exists()
    version = subprocess.run([home / "bin/nvcc", "--version"], capture_output=True, text=True).stdout
    nvcc = re.search(r"release ([\d.]+),", version)[1]
    assert f"its nvcc is CUDA {nvcc} while the headers beside it are CUDA 13.0" in error["message"]


@pytest.mark.parametrize(
    ("name", "module", "symbol", "rules"),
    [
        ("lmcache 0.3.14", "lmcache/c_ops", None, set()),
        ("vllm 0.16.0", "vllm/_C.", None, set()),
        (
            "lmcache 0.4.7",
            "lmcache/c_ops",
            "_ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_jb",
            {"torch-abi", "cuda-runtime-missing"},
        ),
        ("vllm 0.9.1", "vllm/_C.", "_ZNK3c106SymInt6sym_neERKS0_", {"torch-abi"}),
    ],
)
def test_linking_against_torch_2_9_1_is_judged_as_the_loader_judges_it(
    name, module, symbol, rules, unpacked, tmp_path, cuda12, cuda13
):
    environment = serving_environment()
    errors = errors_in(audit(published_wheel(*name.split()), Policy([Arch(89)]), environment).to_json())
    assert {error["rule"] for error in errors} == rules
    assert not symbol or any(symbol in error["message"] and "c10::" in error["message"] for error in errors)

    # Given the stub driver and CUDA 13's runtime, only torch's symbols can stop it.
    [path] = [path for file, path in unpacked(name).items() if file.startswith(module)]
    preload = [cuda12.target / "lib/stubs/libcuda.so", cuda13.target / "lib/libcudart.so.13"]
    program = "import ctypes, sys, torch; [ctypes.CDLL(path) for path in sys.argv[1:]]"
    loading = subprocess.run(
        [environment / "bin/python", "-c", program, *preload, path], capture_output=True, text=True
    )
    assert (loading.returncode == 0) == (not symbol), loading.stderr
    assert (symbol or "") in loading.stderr, loading.stderr


def test_nvidias_irregular_libraries_raise_no_alarm():
    report = audit(site_packages(serving_environment()) / "nvidia", Policy([Arch(number) for number in FLEET]))
    assert report.verdict == "pass"
    assert any("libcufft" in each["file"] for each in report.to_json()["libraries"])


def test_what_upgrading_lmcache_loses(kiln):
    result = kiln("audit", "--json", "--diff", *(published_wheel("lmcache", each) for each in ("0.3.14", "0.4.7"))).json
    assert {lost["what"] for lost in result["lost"]} == {"oldest driver"}
    assert {gained["arch"] for gained in result["gained"]} == {"sm_120", "sm_121"}
