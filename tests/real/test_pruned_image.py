"""The README's image with `prune: true`. The build itself runs the pruner's gate, the audit and the rehearsal."""

import shutil

import pytest
from support import ROOT
from support.engine import Factory, in_image, manifest_of, remove_tags, run
from support.fake_driver import L4, RTX, build_fake_driver
from support.probe_checks import WITH_STUB_DRIVER, verify_in
from support.servers import running_registry

from kernelkiln.oci.recompress import push_with_zstd
from kernelkiln.oci.reference import Reference
from kernelkiln.oci.registry import Registry
from kernelkiln.release.pushed import read_pushed

pytestmark = [pytest.mark.real, pytest.mark.docker]

REPOSITORY = "kiln-test/pruned"
SITE = "/opt/dynamo/venv/lib/python3.12/site-packages"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    factory = Factory.copy_of_ours(tmp_path_factory.mktemp("factory"), REPOSITORY)
    factory.edit("matrix.yaml", "    as_of: 2026-03-17\n", "    as_of: 2026-03-17\n    prune: true\n")
    yield factory.build("1.0.1-sm120", "--prebuilt", "vllm", "--prebuilt", "flashinfer")["image"]
    remove_tags(REPOSITORY)


def test_only_the_libraries_that_may_be_pruned_were(image):
    manifest = manifest_of(image)
    assert manifest["audit"]["verdict"] == "pass"
    assert {path.partition("/")[0] for path in manifest["pruned"]} == {"cupy", "nvidia", "torch", "vllm"}
    assert [path for path in manifest["pruned"] if path.startswith("nvidia/")] == ["nvidia/nccl/lib/libnccl.so.2"]
    listed = in_image(image, f"cuobjdump -lelf {SITE}/torch/lib/libtorch_cuda_linalg.so").splitlines()
    assert {line.rsplit(".", 2)[1] for line in listed} == {"sm_120"}


def test_the_fake_driver_loads_all_of_it_and_another_gpu_is_refused(image, tmp_path):
    tmp_path.chmod(0o755)
    driver = [f"--volume={build_fake_driver(tmp_path)}:/fake:ro", "--env=LD_LIBRARY_PATH=/fake"]
    _, _, probes = verify_in(image, "--only", "load-all*", options=[*driver, f"--env=FAKE_GPUS={RTX}"])
    assert [probe["status"] for probe in probes.values()] == ["pass", "pass"], probes
    refused = run("docker", "run", "--rm", *driver, f"--env=FAKE_GPUS={L4}", image, "true", check=False)
    assert refused.returncode == 4
    assert "in lmcache, torch" in refused.stderr


def test_triton_and_flashinfer_still_compile_into_one_folder(image):
    script = f"""
        {WITH_STUB_DRIVER}
        export TRITON_LIBCUDA_PATH=/tmp/d FLASHINFER_CUDA_ARCH_LIST=12.0 KILN_CACHE_DIR=/tmp/cache
        python3 /jit.py
        find /tmp ~ -name '*.cubin' -o -name quantization.so | cut -d/ -f2-4 | sort -u
    """
    output = in_image(image, script, "--volume", f"{ROOT}/tests/real/compile_at_run_time.py:/jit.py:ro")
    assert output.splitlines()[-4:] == [
        "triton: sm_120a",
        "flashinfer: built",
        "tmp/cache/flashinfer",
        "tmp/cache/triton",
    ]


def test_its_download_with_zstd(image, tmp_path):
    with running_registry(tmp_path) as address:
        repository = f"{address}/team/pruned"
        try:
            run("docker", "tag", image, repository)
            run("docker", "push", repository)
            registry = Registry(Reference.parse(repository), writes=True)
            push_with_zstd(registry, "latest", "zstd", print)
            gzip, zstd = (read_pushed(f"{repository}:{tag}").bytes for tag in ("latest", "zstd"))
        finally:
            remove_tags(repository)
            shutil.rmtree(tmp_path / "data")
    print(f"\nIt is {gzip / 1e9:.2f} GB with gzip, and {zstd / 1e9:.2f} GB with zstd.")
    assert zstd <= 4.7e9
