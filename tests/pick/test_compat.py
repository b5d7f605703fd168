"""An image's forward-compatibility libraries count where the host's own driver runs nothing."""

from pathlib import Path

import pytest
from support.matrices import write_matrix

from kernelkiln.hardware.arch import Arch
from kernelkiln.kubernetes import serving_pod, verify_job

pytestmark = pytest.mark.usefixtures("folder")

SWITCH = {"VLLM_ENABLE_CUDA_COMPATIBILITY": "1"}
CUDA_13 = {"arches": "sm_89, sm_90, sm_100", "cuda": "13.0", "torch": "2.11.0", "vllm": "0.25.0", "lmcache": None}


@pytest.mark.parametrize(
    ("gpu", "driver", "fits", "variables"),
    [
        ("h100", "535.183.01", True, SWITCH),
        ("sm_90", "570.86", True, SWITCH),
        ("l4", "535", True, SWITCH),
        ("h100", "580.95.05", True, None),
        # An unlisted branch, a consumer's card, an arch that may be one, and a GPU newer than its driver.
        ("h100", "550.54", False, None),
        ("rtx 4090", "535", False, None),
        ("sm_89", "535", False, None),
        ("b200", "535", False, None),
    ],
)
def test_which_machines_they_serve(kiln, gpu, driver, fits, variables):
    write_matrix(**CUDA_13, cuda_compat="true")
    answer = kiln("pick", "--gpu", gpu, "--driver", driver, "--json").json
    assert (bool(answer["cell"]), answer.get("variables")) == (fits, variables)
    said = kiln("pick", "--gpu", gpu, "--driver", driver).out
    assert (" -e VLLM_ENABLE_CUDA_COMPATIBILITY=1 " in said) == bool(variables)


def test_without_them_the_remedy_names_the_key(kiln):
    write_matrix(**CUDA_13)
    assert "with `cuda_compat: true`" in kiln("pick", "--gpu", "h100", "--driver", "535", "--json").json["remedy"]
    assert "cuda_compat" not in kiln("pick", "--gpu", "rtx 4090", "--driver", "535", "--json").json["remedy"]


def test_an_older_image_that_needs_none_comes_first(kiln):
    older = '  old: {python: "3.12", cuda: "12.9", torch: 2.9.1, vllm: 0.16.0, targets: [t]}\n'
    write_matrix(**CUDA_13, cuda_compat="true", tail=older)
    answer = kiln("pick", "--gpu", "h100", "--driver", "535", "--matrix", Path("matrix.yaml"), "--json").json
    assert answer["cell"] == "old-t"
    assert any("forward-compatibility libraries: use --release r" in note for note in answer["notes"])


def test_pods_and_jobs_get_the_switch():
    pod = serving_pod("a", "b:c", Arch(90), cpu="x86_64", model="m", variables=SWITCH)["spec"]
    job = verify_job("a", "b:c", Arch(90), cpu="x86_64", variables=SWITCH)["spec"]["template"]["spec"]
    for spec in (pod, job):
        assert {"name": "VLLM_ENABLE_CUDA_COMPATIBILITY", "value": "1"} in spec["containers"][0]["env"]
