"""Which gaps are faults: general and specialised fat binaries, and NVIDIA's libraries."""

import pytest
from support.archives import distribution, under, wheel, write_files
from support.matrices import write_matrix

MARLIN = "_ZN6marlin6MarlinI6__halfEEvv"
KV_TRANSFER = "_ZN3lmc35load_and_reshape_multi_layer_kernelIlEEvv"


def test_a_sentinel_catches_specialised_code_that_the_containers_excuse(audit, cuda12, tmp_path):
    library = cuda12.link(cuda12.unit("80 120", "scale"), cuda12.unit("90a", KV_TRANSFER))
    files = {"lmcache/c_ops.cpython-312-x86_64-linux-gnu.so": library}
    [error] = audit(wheel(tmp_path, "lmcache", "0.3.14", files), "--arch", "sm_120").errors
    assert error["feature"] == "KV transfer"
    assert audit(wheel(tmp_path, "other", "1", {"other/ops.so": library}), "--arch", "sm_120").code == 0


@pytest.mark.parametrize(
    ("kernels", "warns"),
    [([], False), ([MARLIN], True), (["gemm_sm80"], True), (["GemmSM_80"], True), (["runAMPEREGemm"], True)],
    ids=["no-kernels", "known-to-be-specialised", "named-for-a-gpu", "in-capitals", "named-for-a-generation"],
)
def test_narrow_containers_that_are_no_fault(audit, cuda12, kernels, warns):
    outcome = audit(cuda12.link(cuda12.unit("80 120", "scale"), cuda12.unit("80", *kernels)), "--arch", "sm_120")
    assert outcome.code == 0
    assert bool(outcome.findings("warning")) == warns
    [excuse] = outcome.json["excused"]
    assert (excuse["containers"], excuse["holds"]) == ([1], "sm_80, and no PTX")


@pytest.mark.parametrize("kernel", ["prism_80_add", "gemm_sm90", "hopper_gemm"])
def test_a_kernels_name_must_name_a_gpu_that_it_was_compiled_for(audit, cuda12, kernel):
    library = cuda12.link(cuda12.unit("80 120", "scale"), cuda12.unit("80", kernel))
    assert audit(library, "--arch", "sm_120").rules == ["missing-arch"]


def test_every_fat_binary_that_cannot_run_is_in_the_report_with_its_reason(audit, kiln, cuda12, tmp_path):
    files = {
        "pkg/ops.so": cuda12.link(cuda12.unit("80 120", "scale"), cuda12.unit("90a", "fast"), cuda12.unit("80")),
        "pkg/tests/ops.so": cuda12.library("80"),
        "pkg/cubins/gemm_sm80.cubin": cuda12.standalone("cubin", "80"),
        "pkg/cubins/gemm_sm120.cubin": cuda12.standalone("cubin", "120"),
        "flash_attn_3/_C.abi3.so": cuda12.library("80"),
    }
    path = wheel(tmp_path, "pkg", "1", files)
    report = audit(path, "--arch", "sm_120").json
    assert report["verdict"] == "pass"
    lacking = {
        (library["file"], index)
        for library in report["libraries"]
        for index, container in enumerate(library["containers"])
        if "sm_120" not in container["cubins"]
    }
    assert lacking == {(each["file"], index) for each in report["excused"] for index in each["containers"] or [0]}
    assert len({each["reason"] for each in report["excused"]}) == len(lacking) == 5
    assert "are excused: 5 on sm_120" in kiln("audit", path, "--arch", "sm_120").out
    in_full = kiln("audit", path, "--arch", "sm_120", "--all").out
    assert all(each["reason"] in in_full for each in report["excused"])


def test_a_specialised_library_must_serve_the_gpus_that_call_it(audit, cuda12, tmp_path):
    files = {"pkg/ops.so": cuda12.library("ptx89"), "flash_attn_3/_C.abi3.so": cuda12.library("80")}
    assert audit(wheel(tmp_path, "pkg", "1", files), "--arch", "sm_90").rules == ["missing-arch"]


@pytest.mark.parametrize(
    "name",
    ["libops_cuda128.so", "other_sm90.so", "libmy_plugin.so", "plugins/_C.abi3.so", "libnccl_ops.so", "libnccl.so.2"],
)
def test_a_name_alone_excuses_nothing(audit, cuda12, tmp_path, name):
    files = {"pkg/_C.so": cuda12.library("80 120"), f"pkg/{name}": cuda12.library("80")}
    assert [each["file"] for each in audit(wheel(tmp_path, "pkg", "1", files), "--arch", "120").errors] == [
        f"pkg/{name}"
    ]


def test_of_several_builds_for_toolkits_one_must_have_the_arch(audit, cuda12, tmp_path):
    files = {f"pkg/libops_cuda{version}.so": cuda12.library("80") for version in (118, 126)}
    path = wheel(tmp_path, "pkg", "1", files | {"pkg/_C.so": cuda12.library("80 120")})
    assert audit(path, "--arch", "sm_120").rules == ["missing-arch"]


def test_a_plugin_that_the_package_links_is_not_optional(audit, cuda12, tmp_path):
    plugin = cuda12.link(cuda12.unit("80", "scale"), flags=("-Wl,-soname,libfast.so",))
    main = cuda12.link(cuda12.unit("80 120", "scale"), flags=("-Wl,--no-as-needed", plugin))
    path = wheel(tmp_path, "pkg", "1", {"pkg/ops.so": main, "pkg/plugins/libfast.so": plugin})
    assert audit(path, "--arch", "sm_120").rules == ["missing-arch"]


@pytest.mark.parametrize("name", ["ops_sm80.so", "libops_cuda118.so", "plugins/libucx.so", "tests/ops.so"])
def test_a_variant_or_an_optional_part_only_warns(audit, cuda12, tmp_path, name):
    files = {"pkg/libops.so": cuda12.library("80 120"), f"pkg/{name}": cuda12.library("80")}
    outcome = audit(wheel(tmp_path, "pkg", "1", files), "--arch", "sm_120")
    assert outcome.code == 0
    assert [finding["file"] for finding in outcome.findings("warning")] == [f"pkg/{name}"]


@pytest.mark.parametrize("name", ["ops_sm120.so", "libplugin.so"])
def test_a_name_is_no_excuse_for_a_library_that_is_asked_about(audit, cuda12, tmp_path, name):
    write_files(tmp_path, {name: cuda12.link(cuda12.unit("80 120", "scale"), cuda12.unit("80", "forgotten"))})
    assert audit(tmp_path / name, "--arch", "sm_120").rules == ["missing-arch"]


@pytest.mark.parametrize(("name", "file"), [("cuda-ops", "cuda_ops/_C.so"), ("pjrt", "jax_plugins/cuda/xla_plugin.so")])
def test_names_that_only_resemble_an_excuse(audit, cuda12, tmp_path, name, file):
    files = distribution("pkg", "1", {"pkg/ops.so": cuda12.library("80 120")})
    site = write_files(tmp_path, files | distribution(name, "1", {file: cuda12.library("80")}))
    assert [error["package"] for error in audit(site, "--arch", "sm_120").errors] == [name]


def test_a_component_is_never_advisory(audit, cuda12, folder):
    write_files(
        folder / "site-packages", distribution("nvidia-ops", "1", {"nvidia/ops/libops.so": cuda12.library("80")})
    )
    write_matrix(vllm=None, lmcache=None, components="{nvidia-ops: 1}")
    assert audit("site-packages", "--arch", "sm_120").code == 0
    assert audit("site-packages", "--cell", "r-t").code == 1


def test_a_component_that_compiles_at_run_time_is_not_required_by_its_cell_as_in_the_gate(audit, cuda12, folder):
    write_files(
        folder / "site-packages", distribution("nvidia-ops", "1", {"nvidia/ops/libops.so": cuda12.library("80")})
    )
    write_matrix(vllm=None, lmcache=None, components="{nvidia-ops: {version: 1, jit: true}}")
    assert audit("site-packages", "--cell", "r-t").code == 0


def test_one_variant_must_fit(audit, cuda12, tmp_path):
    files = {"pkg/ops_sm80.so": cuda12.library("80"), "pkg/ops_sm89.so": cuda12.library("89")}
    assert audit(wheel(tmp_path, "pkg", "1", files), "--arch", "sm_120").rules == ["missing-arch"]


def test_cubins_of_one_name_are_one_kernel(audit, cuda12, tmp_path):
    files = {f"pkg/gemm_sm{arch}.cubin": cuda12.standalone("cubin", arch) for arch in ("80", "120")}
    path = wheel(tmp_path, "pkg", "1", files | {"pkg/ops.so": cuda12.library("ptx89")})
    assert audit(path, "--arch", "sm_120").code == 0
    [error] = audit(path, "--arch", "sm_90").errors
    assert "the 2 cubins of this name" in error["message"]


def test_cubins_for_one_generation_are_specialised(audit, cuda12, tmp_path):
    files = {f"pkg/gemm_sm{arch}.cubin": cuda12.standalone("cubin", arch) for arch in ("80", "89")}
    assert (
        audit(wheel(tmp_path, "pkg", "1", files | {"pkg/ops.so": cuda12.library("ptx89")}), "--arch", "120").code == 0
    )


@pytest.fixture
def beside_nvidia(cuda12, tmp_path):
    cublas = cuda12.link(cuda12.unit("80", "scale"), flags=("-Wl,-soname,libcublas.so.12",))

    def install(site, arches):
        files = distribution("pkg", "1", {"pkg/ops.so": cuda12.library(arches)})
        files |= distribution("nvidia-cublas-cu12", "12.0", {"nvidia/cublas/lib/libcublas.so.12": cublas})
        return write_files(tmp_path, under(site, files)) / site

    return install


def test_nvidias_libraries_are_advisory(audit, beside_nvidia):
    outcome = audit(beside_nvidia("site-packages", "80 120"), "--arch", "sm_120")
    assert outcome.code == 0
    assert [finding["package"] for finding in outcome.findings("warning")] == ["nvidia-cublas-cu12"]


@pytest.mark.parametrize("site", ["home/nvidia/venv/site-packages", "opt/nvidia/site-packages", "nvidia/vendored"])
def test_a_folder_named_nvidia_does_not_make_its_packages_the_vendors(audit, beside_nvidia, site):
    assert [error["package"] for error in audit(beside_nvidia(site, "80"), "--arch", "sm_120").errors] == ["pkg"]


def test_a_package_for_other_gpus_only_warns_beside_others_and_fails_alone(audit, cuda12, tmp_path):
    hopper = {"hopper/ops.so": cuda12.library("90a")}
    general = distribution("pkg", "1", {"pkg/ops.so": cuda12.library("80 120")})
    site = write_files(tmp_path / "site", distribution("hopper", "1", hopper) | general)
    outcome = audit(site, "--arch", "sm_120")
    assert outcome.code == 0
    assert [finding["package"] for finding in outcome.findings("warning")] == ["hopper"]
    assert audit(wheel(tmp_path, "hopper", "1", hopper), "--arch", "sm_120").code == 1
