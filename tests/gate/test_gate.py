"""The audit stage's command, on an environment made here from real nvcc's output."""

import json
import sysconfig
import venv
from dataclasses import replace

import pytest
from support.archives import distribution, write_files
from support.connectors import vllm_source
from support.toolkits import host_library

from kernelkiln.records.findings import Waiver
from kernelkiln.records.promise import Promise, PromisedComponent

PROMISE = Promise(
    cell="r-t",
    release="r",
    target="t",
    cpu="x86_64",
    arches=["sm_120"],
    versions={"pkg": "1.0"},
    lock="sha256:" + "0" * 64,
    components=[PromisedComponent("pkg", "1.0", ["pkg._C"], sdist_sha256="1" * 64, wheel_sha256=["2" * 64])],
)
# By hand, so that the tests need no Python.h: a PyModuleDef is a header, a name, and seven fields that may be zero.
MODULE = """extern "C" {
void *PyModuleDef_Init(void *);
struct { long count; void *head[4]; const char *name; void *rest[7]; } definition = {1, {}, "_C"};
void *PyInit__C() { return PyModuleDef_Init(&definition); }
}"""


@pytest.fixture
def gate(kiln, folder, cuda12):
    def run(files=None, promise=PROMISE, version="1.0", name="pkg", origin="source"):
        venv.create("env", symlinks=True)
        site = folder / f"env/lib/python{sysconfig.get_python_version()}/site-packages"
        files = {"pkg/_C.abi3.so": run.extension("80 120")} if files is None else files
        write_files(site, distribution(name, version, files))
        (folder / "promise.json").write_text(promise.text())
        words = ("promise.json", "--environment", "env", "--manifest", "manifest.json", "--origin", f"pkg={origin}")
        outcome = kiln("gate", "--json", *words)
        assert (folder / "manifest.json").exists() == (outcome.code == 0)
        return outcome

    run.extension = lambda arches, source=MODULE: cuda12.link(cuda12.unit(arches, "scale"), cuda12.host_unit(source))
    return run


@pytest.mark.parametrize(
    ("origin", "source", "account"),
    [("source", {"sdist_sha256": "1" * 64}, "compiled here"), ("prebuilt", {"wheel_sha256": ["2" * 64]}, "prebuilt")],
)
def test_the_manifest_joins_the_promise_to_what_was_found(gate, folder, origin, source, account):
    assert gate(origin=origin, version="1.0+cu129").code == 0
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["schema"] == 1
    assert manifest["status"] == "audited"
    assert manifest["lock"] == PROMISE.lock
    assert manifest["components"] == [{"name": "pkg", "version": "1.0", "origin": origin, **source}]
    assert manifest["device_code"] == {"pkg": account}
    assert manifest["audit"]["verdict"] == "pass"
    assert "verified" not in json.dumps(manifest)


def test_a_missing_arch(gate):
    assert gate({"pkg/_C.abi3.so": gate.extension("80")}).rules == ["missing-arch"]


def test_a_component_compiled_here_may_not_depend_on_ptx(gate):
    assert gate({"pkg/_C.abi3.so": gate.extension("80 ptx80")}).rules == ["ptx-only"]


def test_a_published_wheel_may_depend_on_ptx_and_needs_a_newer_driver_for_it(gate):
    outcome = gate({"pkg/_C.abi3.so": gate.extension("80 ptx80")}, origin="prebuilt")
    assert [finding["rule"] for finding in outcome.findings("warning")] == ["ptx-only"]
    assert outcome.code == 0
    assert outcome.json["oldest_driver"] == {"sm_120": "575.51.03"}


def test_native_code_needs_only_the_driver_that_knows_the_gpu(gate):
    assert gate().json["oldest_driver"] == {"sm_120": "570"}


def test_a_dependence_on_ptx_can_be_waived(gate):
    waived = replace(PROMISE, waivers=[Waiver("pkg", "ptx-only", "a vendor's binary")])
    assert gate({"pkg/_C.abi3.so": gate.extension("80 ptx80")}, waived).code == 0


@pytest.mark.parametrize("change", [{"name": "other"}, {"version": "1.1"}])
def test_a_component_that_is_absent(gate, change):
    assert gate(promise=replace(PROMISE, prebuilt_packages=["other"]), **change).rules == ["component-missing"]


def test_device_code_must_be_compiled_here_the_vendors_or_declared(gate, folder):
    site = folder / f"env/lib/python{sysconfig.get_python_version()}/site-packages"
    for name, file in {"nvidia-cublas-cu12": "nvidia/libcublas.so", "stowaway": "stowaway/_C.abi3.so"}.items():
        write_files(site, distribution(name, "1.0", {file: gate.extension("80 120")}))
    assert [(error["rule"], error["package"]) for error in gate().errors] == [("undeclared-device-code", "stowaway")]
    assert gate(promise=replace(PROMISE, prebuilt_packages=["stowaway"])).code == 0
    accounted = json.loads((folder / "manifest.json").read_text())["device_code"]
    assert accounted == {"nvidia-cublas-cu12": "vendor", "pkg": "compiled here", "stowaway": "prebuilt"}


def test_a_component_with_no_device_code(gate, tmp_path):
    outcome = gate({"pkg/_C.abi3.so": host_library(tmp_path / "host.so", MODULE)})
    assert ("no-device-code", "pkg") in {(error["rule"], error["package"]) for error in outcome.errors}


def test_a_promised_module_that_is_absent(gate):
    [error] = gate({"pkg/other.abi3.so": gate.extension("80 120")}).errors
    assert error["message"] == "the module pkg._C is absent, or holds no CUDA kernels"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("import absent", "No module named 'absent'"),
        ("import os; os.kill(os.getpid(), 9)", "killed by signal 9"),
        ("import os; os.write(2, b'  what(): null'); os.abort()", "signal 6, after printing: what(): null"),
        ("try: 1 / 0\nexcept Exception as e: raise OSError('vague') from e", "vague. Its cause is ZeroDivisionError"),
    ],
)
def test_a_component_that_does_not_import(gate, script, message):
    [error] = gate({"pkg/_C.abi3.so": gate.extension("80 120"), "pkg/__init__.py": script}).errors
    assert error["rule"] == "import-failed"
    assert message in error["message"]


def test_a_waiver_and_its_reason_are_in_the_manifest(gate, folder):
    waived = replace(PROMISE, waivers=[Waiver("pkg", "missing-arch", "never called")])
    assert gate({"pkg/_C.abi3.so": gate.extension("80")}, waived).code == 0
    manifest = json.loads((folder / "manifest.json").read_text())
    assert [waiver["reason"] for waiver in manifest["waivers"]] == ["never called"]
    assert [finding["waived"] for finding in manifest["audit"]["findings"]] == ["never called"]


def test_a_waiver_that_is_no_longer_needed(gate):
    assert gate(promise=replace(PROMISE, waivers=[Waiver("pkg", "missing-arch", "x")])).rules == ["unused-waiver"]


def test_a_promise_of_no_arch_proves_nothing(gate):
    assert gate(promise=replace(PROMISE, arches=[])).code == 2


@pytest.mark.parametrize(
    ("first", "second", "severities"),
    [("", "", []), ("", "import lmcache.gone", ["warning"]), ("import lmcache.gone", "1 / 0", ["error", "error"])],
)
def test_vllms_connectors_are_imported_and_one_must_load(gate, folder, first, second, severities):
    pair = [PromisedComponent(name, "1.0", [], jit=True) for name in ("vllm", "lmcache")]
    files = vllm_source(first, second) | distribution("vllm", "1.0", {}) | distribution("lmcache", "1.0", {})
    files |= {"lmcache/__init__.py": "", "pkg/_C.abi3.so": gate.extension("80 120")}
    outcome = gate(files, replace(PROMISE, components=[*PROMISE.components, *pair]))
    findings = outcome.json["findings"]
    assert [each["severity"] for each in findings if "does not load" in each["message"]] == severities
    assert outcome.code == ("error" in severities)
