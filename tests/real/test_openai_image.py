"""The shipped release in upstream's layout, for sm_120, with vLLM and FlashInfer prebuilt."""

import pytest
from support import ROOT
from support.charts import CHARTS, check_a_wrong_gpu_stops_it, starter
from support.engine import Factory, manifest_of, remove_tags, run
from support.fake_driver import RTX, add_fake_nvml
from support.probe_checks import WITH_STUB_DRIVER
from support.toolkits import host_library

pytestmark = [pytest.mark.real, pytest.mark.docker]

# Python has read the server's arguments when it prints their fault. This says which process did.
SAY_THE_PID = "import argparse as a, os; a.ArgumentParser.error = lambda _, text, os=os: exit(f'{os.getpid()}: {text}')"
SITE = "/opt/dynamo/venv/lib/python3.12/site-packages"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    factory = Factory.copy_of_ours(tmp_path_factory.mktemp("openai"))
    result = factory.build("openai-0.36.0-sm120", "--prebuilt", "vllm,flashinfer")
    print(f"\n{result['seconds']:.0f} s\n{factory.kiln('size', result['image']).stdout}")
    yield result["image"]
    remove_tags("kiln-test/real")


def test_each_chart_reaches_vllms_own_parser_as_process_1(image, tmp_path):
    (hook := tmp_path / "pid.pth").write_text(SAY_THE_PID)
    # This vLLM links one more of the driver's functions. In the fake itself, CUDA's runtime would find it and call it.
    host_library(tmp_path / "more.so", 'extern "C" int cuGetProcAddress_v2() { return 500; }')
    options = [f"--volume={hook}:{SITE}/pid.pth:ro", "--env=LD_PRELOAD=/fake/more.so"]
    start = starter(image, add_fake_nvml(tmp_path))
    for chart in CHARTS:
        # With nothing compiled, it has code for an L4 too.
        check_a_wrong_gpu_stops_it(start, chart, "V100=70")
        parsed = start(chart, RTX, "--no-such-option", options=options)
        assert parsed.stderr.endswith("\n1: unrecognized arguments: --no-such-option\n"), parsed.stderr


def test_it_has_the_forward_compatibility_libraries_and_compiles_with_torchs_own(image):
    assert manifest_of(image)["versions"]["cuda-compat"] == "13.2"
    script = f"""
        test -e $VLLM_CUDA_COMPATIBILITY_PATH/libcuda.so.1; test -L $CUDA_HOME/lib64/libcublasLt.so.13
        {WITH_STUB_DRIVER}; TRITON_LIBCUDA_PATH=/tmp/d FLASHINFER_CUDA_ARCH_LIST=12.0 python3 /jit.py
    """
    options = ("--network=none", "--entrypoint=bash", f"--volume={ROOT}/tests/real/compile_at_run_time.py:/jit.py:ro")
    output = run("docker", "run", "--rm", *options, image, "-ec", script).stdout
    assert output.splitlines()[-2:] == ["triton: sm_120a", "flashinfer: built"]
