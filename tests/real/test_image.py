"""The main job: release 1.0.1 for sm_120, with LMCache compiled from source. The tests run in this order."""

import json
import re
import shutil
import time
import zipfile

import pytest
from support import ROOT, probe_checks
from support.archives import distribution, under, zipped
from support.charts import CHARTS, check_a_wrong_gpu_stops_it, starter
from support.engine import Factory, in_image, inspect, manifest_of, remove_tags, run, tags_of
from support.fake_driver import RTX, add_fake_nvml, build_fake_driver
from support.preflight import check_the_preflight
from support.probe_checks import WITH_STUB_DRIVER, verify_in
from support.published import published_wheel
from support.servers import Packages, running_registry, serving
from support.signing import REPORT_KEY

from kernelkiln.host.apt import unpack_package
from kernelkiln.release.ledger import Ledger
from kernelkiln.release.pushed import read_pushed

pytestmark = [pytest.mark.real, pytest.mark.docker]

CELL = "1.0.1-sm120"
REPOSITORY = "kernelkiln/vllm-runtime"
IMAGE = f"{REPOSITORY}:{CELL}-prebuilt-flashinfer-vllm"
PREBUILT = ("--prebuilt", "vllm", "--prebuilt", "flashinfer")
SITE = "/opt/dynamo/venv/lib/python3.12/site-packages"


def readme_command():
    """How long it took, and what it printed."""
    started = time.monotonic()
    result = run(ROOT / "nox", "-s", f"build-{CELL}", "--", *PREBUILT)
    return time.monotonic() - started, result.stdout


@pytest.fixture(scope="module", autouse=True)
def first():
    seconds, output = readme_command()
    assert IMAGE in output
    print(f"\n{output}It is {inspect(IMAGE)['Size'] / 1e9:.2f} GB.")
    return seconds, output


@pytest.fixture
def copy(tmp_path):
    yield Factory.copy_of_ours(tmp_path)
    remove_tags("kiln-test/real")


def test_a_second_build_compiles_nothing(first):
    seconds, output = readme_command()
    assert "compiled: nothing" in output
    print(f"\nFirst build {first[0]:.0f} s, second {seconds:.0f} s: 1/{first[0] / seconds:.0f}.")


def test_each_fat_binary_of_c_ops_has_sm_120():
    script = f"cuobjdump -lelf {SITE}/lmcache/c_ops*.so; readelf -SW {SITE}/lmcache/c_ops*.so"
    output = in_image(IMAGE, script)
    # nvcc registers each container with a record of 24 bytes.
    records = int(re.search(r"\.nvFatBinSegment +PROGBITS +\w+ \w+ (\w+)", output)[1], 16) // 24
    assert records == 5
    assert re.findall(r"\.(sm_\w+)\.cubin", output) == ["sm_120"] * 5


def test_in_upstreams_layout_each_chart_reaches_vllms_own_parser(copy, tmp_path_factory):
    copy.edit("matrix.yaml", "    as_of: 2026-03-17\n", "    as_of: 2026-03-17\n    layout: vllm-openai\n")
    built = copy.build(CELL, *PREBUILT)
    assert built["compiled"] == []
    start = starter(built["image"], add_fake_nvml(tmp_path_factory.mktemp("driver")))
    for chart in CHARTS:
        check_a_wrong_gpu_stops_it(start, chart)
        parsed = start(chart, RTX, "--no-such-option")
        assert "error: unrecognized arguments: --no-such-option\n" in parsed.stderr


def test_lmcache_imports():
    assert in_image(
        IMAGE, "python3 -c 'import lmcache.c_ops as c; print(callable(c.multi_layer_kv_transfer))'"
    ).endswith("True")


def test_vllm_does_without_flashattention_3():
    program = "import vllm.vllm_flash_attn.flash_attn_interface as i; print(i.FA2_AVAILABLE, i.FA3_AVAILABLE)"
    assert in_image(IMAGE, f'{WITH_STUB_DRIVER}; python3 -c "{program}"').endswith("True False")


def test_no_file_for_another_gpu_is_installed():
    assert in_image(IMAGE, f"find {SITE} -name '_vllm_fa3_C*' -o -name '_flashmla*.so' -o -iname '*sm100*.cubin'") == ""


def test_the_worker_and_nixl_import():
    program = "import dynamo.vllm, dynamo.vllm.main, nixl; from nixl._api import nixl_agent; print('imported')"
    assert in_image(IMAGE, f'{WITH_STUB_DRIVER}; python3 -c "{program}"').endswith("imported")


@pytest.mark.parametrize(("options", "uid"), [((), "1000"), (("--user", "54321:54321"), "54321")])
def test_the_frontend_answers_on_loopback(options, uid):
    script = """
        python3 -m dynamo.frontend --discovery-backend file --http-port 8000 >&2 &
        get='import urllib.request as r; print(r.urlopen("http://127.0.0.1:8000/v1/models").read().decode())'
        for attempt in $(seq 120); do python3 -c "$get" 2>/dev/null && break; sleep 1; done
        id -u
    """
    answer, user = in_image(IMAGE, script, *options).splitlines()
    assert json.loads(answer) == {"object": "list", "data": []}
    assert user == uid


def test_triton_and_flashinfer_compile_at_run_time_for_any_user():
    script = f"""
        {WITH_STUB_DRIVER}
        export TRITON_LIBCUDA_PATH=/tmp/d FLASHINFER_CUDA_ARCH_LIST=12.0
        python3 /jit.py
    """
    options = ("--user", "54321:54321", "--volume", f"{ROOT}/tests/real/compile_at_run_time.py:/jit.py:ro")
    assert in_image(IMAGE, script, *options).splitlines()[-2:] == ["triton: sm_120a", "flashinfer: built"]


def test_it_is_within_its_size_and_has_one_copy_of_each_of_nvidias_libraries(kiln):
    assert kiln("size", IMAGE, "--json").json["bytes"] <= 11.8e9
    names = "-name 'libcublas*.so*' -o -name 'libcurand*.so*' -o -name 'libnvrtc*.so*'"
    found = in_image(IMAGE, f"find /opt /usr -type f \\( {names} \\) -printf '%f\\n'").split()
    assert sorted(name.partition(".")[0] for name in found) == [
        *("libcublas", "libcublasLt", "libcurand", "libnvrtc", "libnvrtc-builtins")
    ]


def test_what_compiles_at_run_time_links_those_and_gets_the_version_of_their_headers():
    program = """
        #include <cublasLt.h>
        #include <cublas_v2.h>
        #include <curand.h>
        #include <curand_kernel.h>
        #include <nvrtc.h>
        #include <cstdio>
        __global__ void draw(curandState *state, float *x) { *x = curand_uniform(state); }
        int main() {
            int random; nvrtcProgram program; const char *arch = "-arch=sm_120";
            curandGetVersion(&random);
            nvrtcCreateProgram(&program, "__global__ void k() {}", "k.cu", 0, 0, 0);
            int failed = nvrtcCompileProgram(program, 1, &arch);
            printf("%d %d %d", cublasLtGetVersion() == CUBLAS_VERSION, random == CURAND_VERSION, failed);
        }
    """
    script = f"cd /tmp; echo '{program}' > a.cu; nvcc -arch=sm_120 a.cu -lcublas -lcublasLt -lcurand -lnvrtc; ./a.out"
    assert in_image(IMAGE, script) == "1 1 0"


def test_dynamos_planner_starts_and_each_of_its_predictors_predicts(tmp_path):
    nats = unpack_package("nats-server", tmp_path, print) / "usr/sbin/nats-server"
    config = {
        "environment": "virtual",
        "no_operation": True,
        "model_name": "m",
        "enable_throughput_scaling": False,
        "enable_load_scaling": True,
        "load_router_metrics_url": "http://127.0.0.1:9/metrics",
        "metric_pulling_prometheus_endpoint": "http://127.0.0.1:9",
        "load_adjustment_interval": 1,
    }
    script = f"""
        export DYN_DISCOVERY_BACKEND=file DYN_TCP_RPC_HOST=127.0.0.1 NATS_SERVER=nats://127.0.0.1:4222
        /nats --jetstream --addr 127.0.0.1 > /dev/null 2>&1 &
        python3 -m dynamo.planner --config '{json.dumps(config)}' > /tmp/log 2>&1 &
        for attempt in $(seq 180); do grep -q 'interval started' /tmp/log || ! kill -0 $! && break; sleep 1; done
        kill $! || true; cat /tmp/log
        python3 -c '
from dynamo.planner.utils.load_predictor import LOAD_PREDICTORS
from dynamo.planner.utils.planner_config import PlannerConfig
for name, kind in LOAD_PREDICTORS.items():
    predictor = kind(PlannerConfig())
    for value in range(1, 13):
        predictor.add_data_point(value + 100)
    print("predicted", name, 100 < predictor.predict_next() < 120)'
    """
    output = in_image(IMAGE, script, f"--volume={nats}:/nats:ro")
    assert "New load-based adjustment interval started" in output, output
    assert re.findall(r"predicted \w+ (\w+)", output) == ["True"] * 4, output


def test_nixls_libfabric_plugin_loads_and_libfabric_has_efas_provider():
    program = """
from nixl._api import nixl_agent, nixl_agent_config
print(*nixl_agent("a", nixl_agent_config(backends=[])).get_plugin_list())
print(*sorted({line.split()[-1] for line in open("/proc/self/maps") if "libibverbs.so" in line or "libefa.so" in line}))
"""
    *_, plugins, libraries = in_image(IMAGE, f"{WITH_STUB_DRIVER}; python3 -c '{program}'").splitlines()
    assert {"LIBFABRIC", "UCX"} <= set(plugins.split())
    assert [path.partition(".so")[0] for path in libraries.split()] == [
        "/opt/efa/lib/libefa",
        "/opt/efa/lib/libibverbs",
    ]
    assert not [each for each in manifest_of(IMAGE)["audit"]["findings"] if "LIBFABRIC" in str(each["file"])]


def test_importing_flashinfer_compiles_nothing_and_the_manifest_says_what_still_would():
    script = f"{WITH_STUB_DRIVER}; python3 -c 'import torch, flashinfer'; find ~ -name '*.so' -o -name '*.o'"
    assert in_image(IMAGE, script) == ""
    listed = {each["package"] for each in manifest_of(IMAGE)["at_run_time"]}
    assert listed == {"flashinfer-python", "torch", "triton", "vllm"}


def test_the_manifest_accounts_for_all_device_code():
    manifest = manifest_of(IMAGE)
    expected = {"lmcache": "compiled here", "vllm": "prebuilt", "torch": "vendor"}
    assert manifest["device_code"].items() >= (expected | {"flashinfer-python": "compiled at run time"}).items()
    assert manifest["audit"]["verdict"] == "pass"
    assert manifest["audit"]["oldest_driver"] == {"sm_120": "575.51.03"}
    assert manifest["lock"] == inspect(IMAGE)["Config"]["Labels"]["io.kernelkiln.lock"]


def test_the_whole_image_passes_the_audit_from_outside(audit):
    outcome = audit(IMAGE, "--arch", "sm_120", "--driver", "575.57.08")
    assert outcome.errors == []
    assert [line.partition(":")[0].partition(",")[0] for line in outcome.json["not_checked"]] == [
        *("PTX files", "caches", "static archives", "wheels that are not installed")
    ]


def test_with_no_gpu_it_is_not_run_and_every_probe_is_rehearsed():
    probe_checks.check_it_is_not_run_and_is_rehearsed(IMAGE)


def test_each_probe_passes_a_right_op_and_fails_a_faulty_one():
    probe_checks.check_each_probe_passes_a_right_op_and_fails_a_faulty_one(IMAGE)


def test_dynamos_frontend_serves_the_tiny_model_in_the_container_that_kiln_starts(kiln):
    probe = ("--probe", ROOT / "tests/real/serve_through_dynamo.py", "--only", "serve-through-dynamo")
    [result] = kiln("verify", IMAGE, "--rehearse", "--json", *probe).json["probes"]
    assert result["status"] == "rehearsed", result["output"]
    assert result["detail"] == "Dynamo", result["output"]


def test_load_all_passes_our_lmcache_on_sm_120_and_fails_the_published_one(tmp_path):
    tmp_path.chmod(0o755)
    on_an_rtx = [
        f"--volume={build_fake_driver(tmp_path)}:/fake:ro",
        "--env=LD_LIBRARY_PATH=/fake",
        f"--env=FAKE_GPUS={RTX}",
    ]
    code, _, probes = verify_in(IMAGE, "--only", "load-all*", options=on_an_rtx)
    assert code == 0, probes
    assert [probe["status"] for probe in probes.values()] == ["pass", "pass"], probes
    name = "lmcache/c_ops.cpython-312-x86_64-linux-gnu.so"
    with zipfile.ZipFile(published_wheel("lmcache", "0.3.14")) as wheel:
        published = f"--volume={wheel.extract(name, tmp_path)}:{SITE}/{name}:ro"
    code, _, probes = verify_in(IMAGE, "--only", "load-all", options=[*on_an_rtx, published])
    assert code == 1
    assert probes["load-all"]["code"] == 209
    assert probes["load-all"]["detail"].endswith(f"for 5 in {name}")


def test_it_refuses_to_start_on_sm_89_and_on_sm_120_signals_reach_the_command(tmp_path):
    check_the_preflight(IMAGE, tmp_path, "use the image 1.0.1-sm89")


def test_it_is_pushed_as_a_candidate_and_promotion_refuses_it_for_want_of_hardware(tmp_path):
    with running_registry(tmp_path) as address:
        repository = f"{address}/team/vllm-runtime"
        factory = Factory.copy_of_ours(tmp_path / "factory", repository)
        factory.env["KILN_REPORT_KEY"] = REPORT_KEY
        try:
            factory.kiln("render")
            candidate = json.loads(factory.kiln("release", "candidate", CELL, *PREBUILT, "--json").stdout)
            missing = factory.kiln("release", "promote", CELL, check=False)
            assert factory.kiln("release", "verify", CELL, "--arch", "sm_120", check=False).returncode == 4
            not_run = factory.kiln("release", "promote", CELL, check=False)
            tag, with_zstd = sorted(Ledger(repository).registry.tags())
            assert with_zstd == f"{tag}-zstd"
            gzip, zstd = (read_pushed(f"{repository}:{each}").bytes for each in (tag, with_zstd))
            print(f"\nIt is {gzip / 1e9:.2f} GB with gzip, and {zstd / 1e9:.2f} GB with zstd.")
            assert zstd < gzip
            assert tag.startswith("do-not-use-")
            assert Ledger(repository).registry.digest_of(tag) == candidate["digest"]
        finally:
            remove_tags(repository)
            shutil.rmtree(tmp_path / "data", ignore_errors=True)
    print(f"\n{missing.stderr}{not_run.stderr}")
    assert missing.returncode == 1
    assert "sm_120: there is no hardware report" in missing.stderr
    assert not_run.returncode == 1
    assert "sm_120: its probes were not run" in not_run.stderr
    sbom = json.loads((factory.folder / ".kiln/release" / CELL / "sbom.spdx.json").read_text())
    assert {"vllm", "lmcache", "torch"} <= {package["name"] for package in sbom["packages"]}


def test_upstreams_lmcache_fails_the_gate(copy):
    failed = copy.kiln("build", CELL, *PREBUILT, "--prebuilt", "lmcache", check=False)
    assert failed.returncode == 1
    assert tags_of("kiln-test/real") == set()
    assert re.search(r"lmcache/c_ops.*\n.*no code for sm_120", failed.stderr)
    print(f"\n{failed.stderr}")


def test_a_change_to_kiln_and_one_more_package_compile_nothing(copy):
    copy.edit("src/kernelkiln/records/manifest.py", "SCHEMA = 1", "SCHEMA = 1  # A change.")
    assert copy.build(CELL, *PREBUILT)["compiled"] == []
    copy.edit("matrix.yaml", 'packages: ["', 'packages: ["humanize", "')
    assert "will recompile: nothing" in copy.kiln("lock").stdout
    result = copy.build(CELL, *PREBUILT)
    assert result["compiled"] == []
    assert in_image(result["image"], "python3 -c 'import humanize; print(humanize.intcomma(1000))'") == "1,000"


def test_a_prebuilt_flashinfer_takes_the_cache_that_an_index_has_and_loads_from_it(copy, tmp_path_factory):
    """The index and its wheel are ours. The module in it is one that FlashInfer compiled."""
    (out := tmp_path_factory.mktemp("module")).chmod(0o777)
    prepare = f"{WITH_STUB_DRIVER}; export FLASHINFER_CUDA_ARCH_LIST=12.0a"
    module = "from flashinfer.quantization import gen_quantization_module as make; m = make()"
    build = f'{module}; m.build(False); import shutil; shutil.copy(m.jit_library_path, "/out")'
    in_image(IMAGE, f"{prepare}; python3 -c '{build}'", f"--volume={out}:/out")
    init = '__version__ = "0.6.3+cu129"\ndef get_jit_cache_dir(): return __path__[0] + "/jit_cache"\n'
    files = {"__init__.py": init, "jit_cache/quantization/quantization.so": out / "quantization.so"}
    cache = zipped(distribution("flashinfer-jit-cache", "0.6.3+cu129", under("flashinfer_jit_cache", files)))
    packages = Packages()
    packages.add_files(
        "flashinfer-jit-cache", {"flashinfer_jit_cache-0.6.3+cu129-py3-none-any.whl": cache}, "2026-01-01"
    )
    with serving(packages.answer) as address:
        copy.env["UV_INDEX"] = f"http://{address}/simple"
        copy.kiln("lock", "1.0.1")
        built = copy.kiln("build", CELL, *PREBUILT, "--json")
    assert "no flashinfer-jit-cache" not in built.stderr
    image = json.loads(built.stdout)["image"]
    load = f"{module}; print(callable(m.build_and_load().packbits))"
    no_compiler = "PATH=$VIRTUAL_ENV/bin CUDA_HOME=/absent FLASHINFER_DISABLE_JIT=1"
    assert in_image(image, f"{prepare}; {no_compiler} python3 -c '{load}'").endswith("True")
    manifest = manifest_of(image)
    assert manifest["device_code"]["flashinfer-jit-cache"] == "prebuilt"
    assert any("its published cache lacks" in each["what"] for each in manifest["at_run_time"])


def test_a_flashinfer_module_is_compiled_ahead_of_time_and_loads_with_no_compiler(copy):
    copy.edit("matrix.yaml", 'vllm: "0.16.0"', 'vllm: "0.16.0"\n    flashinfer: {ahead_of_time: [quantization]}')
    image = copy.build(CELL, "--prebuilt", "vllm")["image"]
    script = f"""
        cuobjdump -lelf {SITE}/flashinfer/data/aot/quantization/quantization.so; {WITH_STUB_DRIVER}
        PATH=$VIRTUAL_ENV/bin CUDA_HOME=/absent FLASHINFER_DISABLE_JIT=1 FLASHINFER_CUDA_ARCH_LIST=12.0a python3 -c '
from flashinfer.quantization import gen_quantization_module
print("loaded", callable(gen_quantization_module().build_and_load().packbits))'
    """
    output = in_image(image, script)
    assert set(re.findall(r"\.(sm_\w+)\.cubin", output)) == {"sm_120a"}
    assert output.splitlines()[-1] == "loaded True"
    manifest = manifest_of(image)
    [flashinfer] = (component for component in manifest["components"] if component["name"] == "flashinfer")
    assert flashinfer["ahead_of_time"] == ["quantization"]
    assert "sampling" in flashinfer["at_run_time"]
    assert manifest["device_code"]["flashinfer-python"] == "compiled here"
    assert [f for f in manifest["audit"]["findings"] if f["package"] == "flashinfer-python"] == []
