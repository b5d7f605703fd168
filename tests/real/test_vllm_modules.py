"""All of vLLM 0.16.0's _C and _moe_C, compiled for sm_120 in the rendered stage, and put into the README's image."""

import json
import os
import re
import zipfile
from pathlib import Path

import pytest
from support import ROOT
from support.engine import in_image, run
from support.fake_driver import RTX, build_fake_driver
from support.probe_checks import WITH_STUB_DRIVER, verify_in
from support.stand_ins import factory_with_stand_ins
from support.toolkits import as_cuobjdump_lists

pytestmark = [pytest.mark.real, pytest.mark.docker]

CELL = "1.0.1-sm120"
IMAGE = f"kernelkiln/vllm-runtime:{CELL}-prebuilt-flashinfer-vllm"
SITE = "/opt/dynamo/venv/lib/python3.12/site-packages"
MODULES = ("vllm/_C.abi3.so", "vllm/_moe_C.abi3.so")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """It has passed the build's own audit. KILN_TESTS_VLLM_WHEEL names one that the same command made earlier."""
    if earlier := os.environ.get("KILN_TESTS_VLLM_WHEEL"):
        return Path(earlier)
    with factory_with_stand_ins(tmp_path_factory.mktemp("vllm"), "1.0.1", "0.16.0") as factory:
        result = factory.kiln("build", CELL, "--wheels-only", "--wheels", "wheels", "--prebuilt", "flashinfer,lmcache")
    print("\n", re.search(r"vllm-compiled: \d+ units.*", result.stderr)[0])
    return next(factory.folder.glob(f"wheels/{CELL}*/*.whl"))


@pytest.fixture(scope="module")
def libraries(wheel, tmp_path_factory):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.extract(name, tmp_path_factory.mktemp("libraries")) for name in MODULES}


@pytest.fixture(scope="module")
def in_place(libraries):
    """Options that put them over the published ones. FlashAttention stays as published, since ours is a stand-in."""
    if run("docker", "image", "inspect", IMAGE, check=False).returncode:
        run(ROOT / "nox", "-s", f"build-{CELL}", "--", "--prebuilt", "vllm", "--prebuilt", "flashinfer")
    return [f"--volume={path}:{SITE}/{name}:ro" for name, path in libraries.items()]


def test_they_hold_machine_code_for_sm_120_and_nothing_else(libraries):
    assert {code for path in libraries.values() for code in as_cuobjdump_lists(path)} == {"sm_120", "sm_120a"}


def test_the_audit_finds_every_feature_native_and_the_oldest_driver_lower(wheel, audit):
    report = audit(wheel, "--arch", "sm_120").json
    [package] = report["packages"]
    print(f"\n{json.dumps(package)}")
    # QuTLASS is one of the stand-ins.
    assert [(finding["severity"], finding["feature"]) for finding in report["findings"]] == [("warning", "MXFP4 GEMM")]
    assert package["arches"] == {"sm_120": "native"}
    assert report["oldest_driver"] == {"sm_120": "570"}


def test_they_import_and_register_the_ops_of_the_published_ones(in_place):
    program = """import torch, vllm._C, vllm._moe_C
has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
print(*(op for op in torch._C._dispatch_get_all_op_names() if op.startswith(("_C", "_moe_C")) and has_kernel(op, "CUDA")))"""  # noqa: E501
    ours, published = (
        set(in_image(IMAGE, f"{WITH_STUB_DRIVER}; python3 -c '{program}'", *options).splitlines()[-1].split())
        for options in (in_place, ())
    )
    print(f"\n{len(ours)} ops. Only the published ones have: {sorted(published - ours)}")
    assert {"_C::rms_norm", "_C::marlin_gemm", "_C::cutlass_scaled_mm", "_moe_C::moe_wna16_marlin_gemm"} <= ours
    assert ours <= published


def test_their_probes_are_rehearsed(in_place):
    code, _, probes = verify_in(IMAGE, "--rehearse", "--only", "vllm-*", options=in_place)
    print(f"\n{ {name: probe['status'] for name, probe in probes.items()} }")
    assert code == 0
    assert {probe["status"] for probe in probes.values()} == {"rehearsed"}


def test_the_fake_driver_loads_them_on_sm_120(in_place, tmp_path):
    tmp_path.chmod(0o755)
    driver = [
        f"--volume={build_fake_driver(tmp_path)}:/fake:ro",
        "--env=LD_LIBRARY_PATH=/fake",
        f"--env=FAKE_GPUS={RTX}",
    ]
    code, _, probes = verify_in(IMAGE, "--only", "load-all", options=[*in_place, *driver])
    assert code == 0
    assert probes["load-all"]["status"] == "pass"
