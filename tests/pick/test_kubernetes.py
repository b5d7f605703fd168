import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import ValidationError

from kernelkiln.errors import InputError
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.soc import Soc
from kernelkiln.kubernetes import object_name, serving_pod, verify_job
from kernelkiln.layouts import LAYOUTS
from kernelkiln.platforms.ascend.products import CHIP_NAMES, chip_named

IMAGE = "registry.example.com/vllm:1.0.1-sm120-r1@sha256:" + "0" * 64


def test_a_gpus_job_runs_the_probes_once_on_that_arch(check_schema):
    job = verify_job("verify-1", IMAGE, Arch(120, "a"), cpu="x86_64", count=2, namespace="ci", timeout_seconds=60)
    check_schema(job)
    pod = job["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert job["metadata"]["name"] == "verify-1"
    assert job["metadata"]["namespace"] == "ci"
    assert job["spec"]["backoffLimit"] == 0
    assert job["spec"]["activeDeadlineSeconds"] == 60
    assert pod["restartPolicy"] == "Never"
    assert container["name"] == "verify"
    assert container["args"] == ["kiln", "verify", "--json", "--arch", "sm_120"]
    assert "command" not in container
    assert container["resources"] == {"limits": {"nvidia.com/gpu": "2"}}
    assert pod["nodeSelector"] == {
        "kubernetes.io/arch": "amd64",
        "nvidia.com/gpu.compute.major": "12",
        "nvidia.com/gpu.compute.minor": "0",
    }


@pytest.mark.parametrize(
    ("layout", "home", "user"), [("vllm-openai", "/root", 1000), ("vllm-openai-nonroot", "/home/vllm", None)]
)
def test_an_image_that_serves_its_arguments_is_given_a_command(check_schema, layout, home, user):
    pod = serving_pod("serve", IMAGE, Arch(120), cpu="x86_64", model="m", layout=LAYOUTS[layout])
    job = verify_job("verify", IMAGE, Arch(120), cpu="x86_64", layout=LAYOUTS[layout])
    for manifest, spec, program in ((pod, pod["spec"], "vllm"), (job, job["spec"]["template"]["spec"], "kiln")):
        check_schema(manifest)
        [container] = spec["containers"]
        assert [*container["command"], container["args"][0]] == ["/usr/local/bin/kiln-entrypoint", program]
        assert spec["securityContext"]["runAsNonRoot"]
        assert spec["securityContext"].get("runAsUser") == user
    assert pod["spec"]["containers"][0]["volumeMounts"][-1]["mountPath"] == f"{home}/.cache/huggingface"


def test_an_npus_job_goes_to_any_chip_of_the_family_with_the_drivers_files(check_schema):
    job = verify_job("verify-1", IMAGE, Soc.parse("910B1"), cpu="aarch64")
    check_schema(job)
    pod = job["spec"]["template"]["spec"]
    [term] = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert {"910B3", "910B4"} <= set(term["matchExpressions"][0]["values"])
    assert pod["nodeSelector"] == {"kubernetes.io/arch": "arm64"}
    assert pod["containers"][0]["args"][-2:] == ["--soc", "ascend910b"]
    assert pod["containers"][0]["resources"] == {"limits": {"huawei.com/Ascend910": "1"}}
    assert [volume["hostPath"]["path"] for volume in pod["volumes"] if "hostPath" in volume] == [
        "/usr/local/dcmi",
        "/usr/local/bin/npu-smi",
        "/usr/local/Ascend/driver/lib64",
        "/usr/local/Ascend/driver/version.info",
        "/etc/ascend_install.info",
    ]


def test_a_selector_and_a_resource_that_are_given_take_the_place_of_the_derived():
    with pytest.raises(InputError, match="Ascend A5"):
        verify_job("verify-1", IMAGE, Soc("ascend950"), cpu="aarch64")
    job = verify_job("a", IMAGE, Soc("ascend910b"), cpu="aarch64", node_selector={"pool": "a"}, resource="a.com/npu")
    pod = job["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == {"pool": "a"}
    assert pod.get("affinity") is None
    assert pod["containers"][0]["resources"] == {"limits": {"a.com/npu": "1"}}


def test_images_on_one_claim_share_models_and_not_kernels(check_schema):
    def folders(image):
        pod = serving_pod("serve", image, Arch(90), cpu="x86_64", model="a/$(HOME)", count=2, cache_claim="cache")
        check_schema(pod)
        [container] = pod["spec"]["containers"]
        assert container["args"] == ["vllm", "serve", "a/$$(HOME)", "--port", "8000", "--tensor-parallel-size", "2"]
        assert {mount["name"] for mount in container["volumeMounts"]} == {v["name"] for v in pod["spec"]["volumes"]}
        return {mount["subPath"] for mount in container["volumeMounts"] if mount["name"] == "cache"}

    assert folders(IMAGE) & folders(IMAGE[:-1] + "1") == {"huggingface"}


@pytest.mark.parametrize("fault", [{"nodeSelectors": {}}, {"nodeSelector": {"major": 12}}])
def test_the_schema_refuses_a_wrong_manifest(check_schema, fault):
    job = verify_job("verify-1", IMAGE, Arch(90), cpu="x86_64")
    job["spec"]["template"]["spec"] |= fault
    with pytest.raises(ValidationError):
        check_schema(job)


def test_each_chip_that_a_job_may_land_on_is_of_its_family():
    for family, names in CHIP_NAMES.items():
        assert {chip_named(name).device for name in names} == {Soc(family)}


@given(st.text(max_size=100), st.sampled_from(["-", ".", "A", "a" * 70]))
def test_any_text_gives_a_valid_name_of_its_own(text, more):
    name = object_name(text)
    assert re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name)
    assert object_name(name) == name != object_name(text + more)
