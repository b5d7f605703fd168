import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from support import ROOT
from support.archives import write_files
from support.fake_driver import H100, L4, RTX
from support.preflight import entrypoint_in

CUDA_13 = {"versions": {"cuda": "13.0"}}


@pytest.fixture
def start(tmp_path, fake_driver):
    def run(manifest=None, command=("echo", "started"), **env):
        env = os.environ | {"LD_LIBRARY_PATH": str(fake_driver), "FAKE_GPUS": RTX} | env
        result = subprocess.run(
            [*entrypoint_in(tmp_path, **manifest or {}), *command], env=env, capture_output=True, text=True
        )
        result.said = [
            each for each in re.findall(r"preflight: (\w+ \[[\w-]+\])", result.stderr) if "shared" not in each
        ]
        return result

    return run


@pytest.mark.parametrize(
    ("manifest", "env", "said", "words"),
    [
        (
            {},
            {"FAKE_GPUS": L4},
            "missing-arch",
            "no kernels for this NVIDIA L4 (sm_89) in lmcache\n  remedy: use the image r-sm89",
        ),
        ({}, {"FAKE_GPUS": "V100=70"}, "missing-arch", "in lmcache, torch\n  remedy: add a target for sm_70"),
        (CUDA_13, {"FAKE_CUDA": "12090"}, "driver-mismatch", "or use the image old-sm120"),
        ({}, {"FAKE_FAULT": "init=803"}, "driver-mismatch", "compat folder"),
    ],
)
def test_it_stops_for_what_is_sure_to_fail_and_doctor_reads_why(start, kiln, tmp_path, manifest, env, said, words):
    result = start(manifest, **env)
    assert result.returncode == 4
    assert result.stdout == ""
    assert result.said == [f"error [{said}]"]
    assert words in result.stderr
    assert kiln("doctor", "--json", write_files(tmp_path, {"log": result.stderr}) / "log").json["kind"] == said


@pytest.mark.parametrize(
    ("manifest", "env", "said"),
    [
        ({}, {}, []),
        ({}, {"FAKE_GPUS": ""}, []),
        ({}, {"LD_LIBRARY_PATH": ""}, []),
        # An older minor of the same major.
        ({}, {"FAKE_CUDA": "12020"}, []),
        ({"audit": {"oldest_driver": {"sm_120": "590.44.01"}}}, {}, ["warning [driver-mismatch]"]),
        ({}, {"FAKE_GPUS": f"{L4},{RTX}"}, ["warning [missing-arch]"]),
        ({}, {"FAKE_GPUS": "GB10=121"}, ["warning [missing-arch]"]),
        ({"general_kernels": {"a": [["sm_80", "compute_80"]]}}, {"FAKE_GPUS": "H100=90"}, ["warning [missing-arch]"]),
        ({}, {"FAKE_FAULT": "init=999"}, ["warning [driver-mismatch]"]),
        ({}, {"FAKE_GPUS": L4, "KILN_PREFLIGHT": "Off"}, []),
        ({"versions": None}, {"FAKE_GPUS": L4}, []),
        ({}, {"FAKE_FAULT": "init-hang", "KILN_PREFLIGHT_SECONDS": "0.5"}, []),
        ({}, {"FAKE_GPUS": "it aborts"}, []),
    ],
)
def test_otherwise_the_command_runs(start, manifest, env, said):
    result = start(manifest, **env)
    assert result.returncode == 0
    assert result.stdout == "started\n"
    assert result.said == said


def test_kiln_itself_always_runs(start, tmp_path):
    (tmp_path / "kiln").symlink_to("/bin/true")
    assert start(command=[str(tmp_path / "kiln")], FAKE_GPUS=L4).returncode == 0


def test_the_command_gets_its_words_variables_and_signals_as_they_were(start):
    words = ["", "a b", "$HOME", "-p", "*"]
    script = 'grep SigIgn /proc/$$/status; printf "<%s>" "$@"; kill -TERM $$'
    direct = subprocess.run(["bash", "-c", script, "-", *words], capture_output=True, text=True)
    result = start(command=["bash", "-c", script, "-", *words])
    assert result.returncode == -signal.SIGTERM
    assert result.stdout == direct.stdout
    assert start(command=["printenv", "a.b"], **{"a.b": "kept"}).stdout == "kept\n"


@pytest.mark.parametrize(
    ("npus", "code", "words"),
    [("8xAscend910B4", 0, ""), ("8xAscend910_9392", 4, "use the image r-a3"), ("1xAscend960", 0, "internal error")],
)
def test_an_npu_must_be_of_the_images_family(start, fake_acl, npus, code, words):
    result = start(
        {"versions": {"cann": "9.1.0"}, "arches": ["ascend910b"]}, LD_LIBRARY_PATH=str(fake_acl), FAKE_NPUS=npus
    )
    assert result.returncode == code
    assert words in result.stderr


def test_it_imports_only_the_standard_library():
    script = "import sys, kernelkiln.preflight; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run(
        [sys.executable, "-S", "-c", script], env={"PYTHONPATH": str(ROOT / "src")}, capture_output=True, text=True
    )
    assert set(loaded.stdout.split()) - sys.stdlib_module_names - {"__mp_main__", "__main__"} == {"kernelkiln"}


def test_the_forward_compatibility_libraries_come_first_when_they_are_switched_on(start, fake_driver, tmp_path):
    older = tmp_path / "older"
    older.mkdir()
    shutil.copy(fake_driver / "libcuda.so.1", older / "libcuda.so.535.183.01")
    (older / "libcuda.so.1").symlink_to("libcuda.so.535.183.01")
    image = {
        "arches": ["sm_90"],
        "versions": {"cuda": "12.9", "cuda-compat": "12.9"},
        "audit": {"oldest_driver": {"sm_90": "575.51.03"}},
    }
    host = {"FAKE_GPUS": H100, "LD_LIBRARY_PATH": str(older), "VLLM_CUDA_COMPATIBILITY_PATH": str(fake_driver)}
    assert "remedy: set VLLM_ENABLE_CUDA_COMPATIBILITY=1, or upgrade" in start(image, **host).stderr
    host["VLLM_ENABLE_CUDA_COMPATIBILITY"] = "True"
    bridged = start(image, ("printenv", "LD_LIBRARY_PATH"), **host)
    assert (bridged.said, bridged.stdout) == ([], f"{fake_driver}:{older}\n")
    assert "names no folder" in start(image, **host | {"VLLM_CUDA_COMPATIBILITY_PATH": ""}).stderr
