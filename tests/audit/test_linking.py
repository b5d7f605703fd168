"""Whether extensions would load. Each verdict is compared with that of the real loader."""

import subprocess
import sys
import sysconfig
import venv

import pytest
from support.archives import distribution, wheel, write_files
from support.toolkits import host_library

OLD_TORCH = "namespace c10 { void check(int) {} }"
NEW_TORCH = "namespace c10 { void check(unsigned) {} }"
CALLS_OLD_TORCH = "namespace c10 { void check(int); } void use() { c10::check(1); }"


class Environment:
    """A virtual environment whose torch, like the real one, finds CUDA 12's runtime in NVIDIA's wheel."""

    def __init__(self, path, cuda12, torch=OLD_TORCH):
        venv.create(path, symlinks=True)
        self.path = path
        self.site = path / f"lib/python{sysconfig.get_python_version()}/site-packages"
        cudart = (cuda12.target / "lib/libcudart.so.12").resolve()
        self.install("nvidia-cuda-runtime-cu12", {"nvidia/cuda_runtime/lib/libcudart.so.12": cudart})
        self.torch = self.site / "torch/lib"
        self.install("torch", {"torch/lib/libc10.so": b"", "torch/lib/libtorch_global_deps.so": b""})
        host_library(self.torch / "libc10.so", torch, "-Wl,-soname,libc10.so")
        beside = "-Wl,--disable-new-dtags,-rpath,$ORIGIN:$ORIGIN/../../nvidia/cuda_runtime/lib"
        host_library(self.torch / "libtorch_global_deps.so", "", cudart, self.torch / "libc10.so", beside)

    def install(self, name, files):
        write_files(self.site, distribution(name, "1.0", files))

    def loads(self, library):
        program = "import ctypes, sys; [ctypes.CDLL(path, ctypes.RTLD_GLOBAL) for path in sys.argv[1:]]"
        command = [sys.executable, "-c", program, self.torch / "libtorch_global_deps.so", self.site / library]
        return subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture(autouse=True)
def no_toolkit_on_the_hosts_path(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


@pytest.fixture
def environment(tmp_path, cuda12):
    return Environment(tmp_path / "env", cuda12)


@pytest.fixture
def extension(cuda12, environment):
    def link(*flags, toolkit=cuda12, source=CALLS_OLD_TORCH):
        needs = ("-Wl,--no-as-needed", "-lcudart", environment.torch / "libc10.so", *flags)
        return toolkit.link(toolkit.unit("80", "scale"), toolkit.host_unit(source), flags=needs)

    return link


def test_what_torch_preloads_need_not_be_on_any_path(audit, environment, extension):
    environment.install("pkg", {"pkg/ops.so": extension()})
    assert environment.loads("pkg/ops.so")
    outcome = audit(environment.path, "--arch", "sm_80")
    assert outcome.code == 0
    assert outcome.json["findings"] == []
    assert outcome.json["not_checked"] == []


def test_a_symbol_that_this_torch_lacks_is_shown_demangled(audit, tmp_path, cuda12, extension):
    newer = Environment(tmp_path / "newer", cuda12, NEW_TORCH)
    newer.install("pkg", {"pkg/ops.so": extension()})
    assert not newer.loads("pkg/ops.so")
    [error] = audit(newer.path, "--arch", "sm_80").errors
    assert error["rule"] == "torch-abi"
    assert error["package"] == "pkg"
    assert "c10::check(int) [_ZN3c105checkEi]" in error["message"]


def test_a_wheel_is_judged_against_an_environment_and_never_blamed_alone(
    audit, tmp_path, cuda12, environment, extension
):
    path = wheel(tmp_path, "pkg", "1.0", {"pkg/ops.so": extension()})
    alone = audit(path, "--arch", "sm_80")
    assert alone.code == 0
    assert alone.json["findings"] == []
    assert "--against ENV" in alone.json["not_checked"][0]
    assert audit(path, "--arch", "sm_80", "--against", environment.path).code == 0
    newer = Environment(tmp_path / "newer", cuda12, NEW_TORCH)
    assert audit(path, "--arch", "sm_80", "--against", newer.path).rules == ["torch-abi"]
    assert audit(extension(), "--arch", "sm_80", "--against", newer.path).rules == ["torch-abi"]
    assert audit(path, "--against", path.parent / "newer/bin").code == 2


def test_a_cuda_13_extension_in_a_cuda_12_environment(audit, environment, extension, cuda13):
    environment.install("pkg", {"pkg/ops.so": extension(toolkit=cuda13)})
    assert not environment.loads("pkg/ops.so")
    [error] = audit(environment.path, "--arch", "sm_80").errors
    assert error["rule"] == "cuda-runtime-missing"
    assert "needs libcudart.so.13" in error["message"]
    assert "this environment has libcudart.so.12" in error["message"]


@pytest.mark.parametrize(("folder", "rules"), [("cuda_nvrtc", []), ("cu12", []), ("cu13", ["cuda-runtime-missing"])])
def test_torch_preloads_nvidias_wheels_of_its_own_major(audit, environment, extension, tmp_path, folder, rules):
    nvrtc = host_library(tmp_path / "libnvrtc.so", "", "-Wl,-soname,libnvrtc.so.99")
    environment.install("nvidia-cuda-nvrtc", {f"nvidia/{folder}/lib/libnvrtc.so.99": nvrtc})
    environment.install("pkg", {"pkg/ops.so": extension(nvrtc)})
    assert audit(environment.path, "--arch", "sm_80").rules == rules


@pytest.mark.parametrize(("fitting", "blamed"), [([], ["pkg/ops_torch25.so"]), (["29"], [])])
def test_of_a_build_for_each_torch_one_must_load(audit, environment, extension, fitting, blamed):
    other = extension(source="namespace c10 { void gone(); } void use() { c10::gone(); }")
    builds = {"24": other, "25": other} | dict.fromkeys(fitting, extension())
    environment.install("pkg", {f"pkg/ops_torch{version}.so": build for version, build in builds.items()})
    outcome = audit(environment.path, "--arch", "sm_80")
    assert [finding["file"].partition("-packages/")[2] for finding in outcome.json["findings"]] == blamed
    assert outcome.code == len(blamed)


def test_the_hosts_driver_is_exempt(audit, environment, extension, tmp_path):
    driver = host_library(tmp_path / "libcuda.so", "", "-Wl,-soname,libcuda.so.1")
    environment.install("pkg", {"pkg/ops.so": extension(driver)})
    assert audit(environment.path, "--arch", "sm_80").json["findings"] == []


@pytest.mark.parametrize(
    ("tags", "search", "loads"),
    [
        ("disable", "$ORIGIN/../pkg.libs", True),
        ("enable", "$ORIGIN/../pkg.libs", False),
        ("disable", "/none", False),
        ("disable", "/none:" * 5000 + "$ORIGIN/../pkg.libs", True),
    ],
    ids=["rpath-is-inherited", "runpath-is-not", "no-path", "as-long-as-bazels"],
)
def test_dependencies_are_found_as_the_loader_finds_them(audit, environment, extension, tmp_path, tags, search, loads):
    inner = host_library(tmp_path / "libinner.so", "", "-Wl,-soname,libinner.so")
    outer = host_library(tmp_path / "libouter.so", "", "-Wl,-soname,libouter.so", inner)
    environment.install("shared", {"pkg.libs/libinner.so": inner, "pkg.libs/libouter.so": outer})
    environment.install("pkg", {"pkg/ops.so": extension(outer, f"-Wl,--{tags}-new-dtags,-rpath,{search}")})
    assert environment.loads("pkg/ops.so") is loads
    assert audit(environment.path, "--arch", "sm_80").rules == ([] if loads else ["library-missing"])


def test_the_library_path_counts(audit, environment, extension, tmp_path, monkeypatch):
    elsewhere = host_library(tmp_path / "elsewhere/libfar.so", "", "-Wl,-soname,libfar.so")
    environment.install("pkg", {"pkg/ops.so": extension(elsewhere)})
    assert audit(environment.path, "--arch", "sm_80").rules == ["library-missing"]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(elsewhere.parent))
    assert environment.loads("pkg/ops.so")
    assert audit(environment.path, "--arch", "sm_80").code == 0


@pytest.mark.parametrize("plugin", ["pkg/plugins/libefa.so", "torchcodec/libtorchcodec_heic.so"])
def test_an_optional_plugin_only_warns(audit, environment, extension, tmp_path, plugin):
    absent = host_library(tmp_path / "libfabric_x.so.1", "", "-Wl,-soname,libfabric_x.so.1")
    environment.install("pkg", {"pkg/ops.so": extension(), plugin: extension(absent)})
    outcome = audit(environment.path, "--arch", "sm_80")
    assert outcome.code == 0
    assert [finding["rule"] for finding in outcome.findings("warning")] == ["library-missing"]


@pytest.mark.parametrize(("library", "version"), [("libc.so.6", "GLIBC_2.99"), ("libstdc++.so.6", "GLIBCXX_3.4.99")])
def test_too_new_a_system_library(audit, environment, extension, tmp_path, library, version):
    (tmp_path / "versions").write_text(f"{version} {{ global: from_the_future; }};")
    options = (f"-Wl,-soname,{library},--version-script={tmp_path}/versions", "-nostdlib")
    future = host_library(tmp_path / "future.so", 'extern "C" void from_the_future() {}', *options)
    source = 'extern "C" void from_the_future(); void use() { from_the_future(); }'
    environment.install("pkg", {"pkg/ops.so": extension(future, "-nostdlib", source=source)})
    assert not environment.loads("pkg/ops.so")
    [error] = audit(environment.path, "--arch", "sm_80").errors
    assert error["rule"] == "library-too-old"
    assert f"it needs {version}" in error["message"]
    assert "stops at" in error["message"]


def test_versions_are_ordered_by_the_number_after_their_family(audit, environment, extension, tmp_path):
    def library(path, minors):
        (tmp_path / "versions").write_text("".join(f"MLX5_1.{n} {{ global: call{n}; }};" for n in minors))
        source = "".join(f'extern "C" void call{n}() {{}}' for n in minors)
        return host_library(path, source, f"-Wl,-soname,libnic.so,--version-script={tmp_path}/versions")

    old, new = library(tmp_path / "old.so", range(25)), library(tmp_path / "new.so", range(28))
    source = "".join(f'extern "C" void call{n}(); void use{n}() {{ call{n}(); }}' for n in (25, 26, 27))
    environment.install(
        "pkg", {"pkg/ops.so": extension(new, "-Wl,-rpath,$ORIGIN", source=source), "pkg/libnic.so": old}
    )
    [error] = audit(environment.path, "--arch", "sm_80").errors
    assert "it needs MLX5_1.27," in error["message"]
    assert error["message"].endswith("stops at MLX5_1.24")


def calling(name):
    return f'extern "C" void {name}(); void use() {{ {name}(); }}'


@pytest.fixture
def nvidias(environment, tmp_path):
    def library(soname, *symbols, folder="new", needs=()):
        source = "".join(f'extern "C" void {symbol}() {{}}' for symbol in symbols)
        return host_library(tmp_path / folder / soname, source, f"-Wl,-soname,{soname}", *needs)

    return library


@pytest.mark.parametrize("as_a_wheel", [False, True])
def test_a_symbol_of_the_librarys_own_that_its_build_left_out(audit, environment, extension, tmp_path, as_a_wheel):
    library = extension(source="void moe_mm_sm100(); void use() { moe_mm_sm100(); }")
    what = [wheel(tmp_path, "pkg", "1", {"pkg/ops.so": library}), "--against"] if as_a_wheel else []
    environment.install("pkg", {"pkg/ops.so": library})
    assert not environment.loads("pkg/ops.so")
    [error] = audit(*what, environment.path, "--arch", "sm_80").errors
    assert error["rule"] == "undefined-symbol"
    assert "moe_mm_sm100()" in error["message"]


@pytest.mark.parametrize("has_it", [False, True])
def test_an_nccl_that_is_older_than_what_links_it(audit, environment, extension, nvidias, has_it):
    new, old = nvidias("libnccl.so.2", "ncclCommResume"), nvidias("libnccl.so.2", folder="old")
    environment.install("nvidia-nccl-cu12", {"nvidia/nccl/lib/libnccl.so.2": new if has_it else old})
    environment.install("elsewhere", {"elsewhere/libnccl.so.2": new})
    search = "-Wl,-rpath,$ORIGIN/../nvidia/nccl/lib"
    environment.install("pkg", {"pkg/ops.so": extension(new, search, source=calling("ncclCommResume"))})
    assert environment.loads("pkg/ops.so") is has_it
    errors = audit(environment.path, "--arch", "sm_80").errors
    assert ["install the NCCL that pkg asks for" in error["remedy"] for error in errors] == [True] * (not has_it)


@pytest.mark.parametrize(("installed", "rules"), [(False, []), (True, ["undefined-symbol"])])
def test_a_binding_to_nccl_may_lack_it_but_may_not_misfit_it(
    audit, environment, extension, nvidias, tmp_path, installed, rules
):
    binding = host_library(tmp_path / "nccl.so", calling("ncclNew"), nvidias("libnccl.so.2", "ncclNew"))
    environment.install("pkg", {"pkg/ops.so": extension(), "pkg/nccl.so": binding})
    if installed:
        environment.install("nvidia-nccl-cu12", {"nvidia/nccl/lib/libnccl.so.2": nvidias("libnccl.so.2", folder="old")})
    assert audit(environment.path, "--arch", "sm_80").rules == rules


def test_a_symbol_that_another_package_may_load_first_is_said_to_be_assumed(audit, environment, extension, nvidias):
    environment.install("ffi", {"ffi/libffi_core.so": nvidias("libffi_core.so", "FfiCall")})
    environment.install("pkg", {"pkg/ops.so": extension(source=calling("FfiCall"))})
    outcome = audit(environment.path, "--arch", "sm_80")
    assert outcome.code == 0
    assert outcome.json["not_checked"][0].startswith("that libffi_core.so is loaded before pkg")


def test_a_second_nccl_in_the_process(audit, environment, extension, nvidias):
    environment.install("nvidia-nccl-cu12", {"nvidia/nccl/lib/libnccl.so.2": nvidias("libnccl.so.2")})
    bundled = nvidias("libnccl-0123abcd.so.2.21.5")
    environment.install("pkg", {"pkg/ops.so": extension(bundled, "-Wl,-rpath,$ORIGIN"), f"pkg/{bundled.name}": bundled})
    [error] = audit(environment.path, "--arch", "sm_80").errors
    assert (error["rule"], error["package"]) == ("duplicate-library", "pkg")


def test_a_cublas_whose_halves_come_from_two_places(audit, environment, cuda12, nvidias, monkeypatch):
    half = nvidias("libcublasLt.so.12")
    whole = nvidias("libcublas.so.12", needs=(half, "-Wl,-rpath,$ORIGIN"))
    environment.install("nvidia-cublas-cu12", {f"nvidia/cublas/lib/{each.name}": each for each in (whole, half)})
    search = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../../nvidia/cublas/lib"
    host_library(environment.torch / "libtorch_global_deps.so", "", whole, search)
    environment.install("pkg", {"pkg/ops.fatbin": cuda12.standalone("fatbin", "80")})
    assert audit(environment.path, "--arch", "sm_80").json["findings"] == []
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvidias("libcublasLt.so.12", folder="toolkit").parent))
    [error] = audit(environment.path, "--arch", "sm_80").errors
    assert "put together from two copies" in error["message"]


def test_two_builds_of_nccl_that_install_the_same_file(audit, environment, extension, nvidias):
    environment.install("pkg", {"pkg/ops.so": extension()})
    for major in (12, 13):
        environment.install(f"nvidia-nccl-cu{major}", {"nvidia/nccl/lib/libnccl.so.2": nvidias("libnccl.so.2")})
    [warning] = audit(environment.path, "--arch", "sm_80").findings("warning")
    assert "one has overwritten the other" in warning["message"]


def test_a_wheel_with_no_kernels_can_be_asked_about_its_linking(audit, tmp_path, cuda12, environment):
    library = host_library(tmp_path / "ops.so", CALLS_OLD_TORCH, environment.torch / "libc10.so")
    path, newer = (
        wheel(tmp_path, "pkg", "1", {"pkg/ops.so": library}),
        Environment(tmp_path / "newer", cuda12, NEW_TORCH),
    )
    assert audit(path, "--against", environment.path).code == 0
    assert audit(path, "--against", newer.path).rules == ["torch-abi"]
    assert audit(path).rules == ["no-device-code"]
    cpu_build = wheel(tmp_path, "vllm", "0.16.0", {"vllm/_C.abi3.so": library})
    assert audit(cpu_build, "--against", environment.path).rules == ["no-device-code"]


def test_an_extension_for_another_cpu(audit, environment, extension):
    data = bytearray(extension().read_bytes())
    data[18] = 183
    environment.install("pkg", {"pkg/ops.so": bytes(data)})
    [error] = audit(environment.path, "--arch", "sm_80").errors
    assert error["message"] == "it is for aarch64, and torch for x86_64"


def test_nothing_that_is_audited_is_run(audit, environment, extension, tmp_path):
    mark = tmp_path / "ran"
    source = f'#include <cstdio>\n__attribute__((constructor)) void run() {{ fopen("{mark}", "w"); }}'
    script = f"open({str(mark)!r}, 'w')"
    files = {"pkg/ops.so": extension(source=source), "pkg/__init__.py": script, "pkg.pth": f"import os; {script}"}
    environment.install("pkg", files)
    assert audit(environment.path, "--arch", "sm_80").code == 0
    assert not mark.exists()
    assert environment.loads("pkg/ops.so")
    assert mark.exists()
