"""On vllm-ascend's published wheels, which only CANN's compiler can make."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.archives import distribution, tarred, under, write_files, zipped
from support.ascend import cann_files, files_in, hollow_libraries, plugin_wheel
from support.engine import run
from support.toolkits import host_library

from kernelkiln.audit.scan import Budget, Scanner
from kernelkiln.binary.blob import Blob
from kernelkiln.build_scripts.with_cann import is_version
from kernelkiln.records.promise import Promise, PromisedComponent

SITE = "opt/venv/lib/python3.12/site-packages"
KERNELS = "vllm_ascend/libvllm_ascend_kernels.so"


@pytest.fixture(scope="module")
def small():
    """The wheel's library of kernels, one of its operators, and its notes."""
    return files_in(
        plugin_wheel(),
        r"_kernels\.so$(?<!aicpu_kernels\.so)|_build_info|version\.info$|transpose_kv_cache_by_block/.*\.o$",
    )


@pytest.fixture(scope="module")
def libraries(tmp_path_factory, small):
    folder = write_files(tmp_path_factory.mktemp("cann"), {"kernels.so": small[KERNELS]})
    system = {
        name: Path(run("g++", f"-print-file-name={name}").stdout.strip()).read_bytes()
        for name in ("libstdc++.so.6", "libm.so.6", "libgcc_s.so.1", "libc.so.6", "ld-linux-x86-64.so.2")
    }
    return hollow_libraries(folder / "hollow", [folder / "kernels.so"], []), system


@pytest.fixture
def image(tmp_path, small, libraries):
    """An unpacked image, with CANN on the loader's path."""

    def write(cann=None, torch="2.10.0+cpu", npu="2.10.0.post4", without="", torch_files=None):
        hollow = {name: path for name, path in libraries[0].items() if name != without}
        installed = distribution("vllm-ascend", "0.23.0", small) | distribution(
            "torch", torch, torch_files or {"torch/lib/none": ""}
        )
        installed |= distribution("torch-npu", npu, {}) if npu else {}
        files = under(SITE, installed) | under("usr/lib", libraries[1] | hollow) | {"etc/none": ""}
        return write_files(tmp_path, files | ({} if cann is False else cann_files(**cann or {})))

    return write


def repacked(folder, files):
    (path := folder / "vllm_ascend.whl").write_bytes(zipped(distribution("vllm-ascend", "0.23.0", files)))
    return path


@pytest.mark.parametrize(("version", "cann"), [("0.13.0", "8.5.0"), ("0.18.0", "8.5.1"), ("0.23.0", "9.1.0")])
def test_each_published_wheel_is_identified(audit, version, cann):
    report = audit(plugin_wheel(version)).json
    package = report["packages"][0]
    assert report["supports"] == ["ascend910b"]
    assert package["socs"] == ["ascend910b", "ascend910b1"]
    assert package["cann"] == cann


@pytest.mark.parametrize(
    ("soc", "rules"), [("A2", []), ("910B4", []), ("A3", ["ascend-mismatch"]), ("310P", ["ascend-mismatch"])]
)
def test_it_passes_for_its_own_family_alone_whatever_its_strings_say(audit, soc, rules):
    outcome = audit(plugin_wheel(), "--soc", soc)
    assert outcome.code == int(bool(rules))
    assert outcome.rules == rules
    assert any(b"Ascend910_93" in data for data in files_in(plugin_wheel(), r"opmaster.*\.so$").values())


def test_a_declaration_is_not_believed_and_must_agree(audit, tmp_path, small):
    wheel = repacked(tmp_path, small | {"vllm_ascend/_build_info.py": "__device_type__ = 'A3'\n"})
    assert "compiled for ascend910b1 (A2), not A3" in str(audit(wheel, "--soc", "A3").errors)
    assert "_build_info.py says A3" in audit(wheel, "--soc", "A2").errors[0]["message"]


@pytest.mark.parametrize(
    ("dropped", "message"),
    [
        ((".o", ".so"), "declares A2, and holds no compiled kernels"),
        (".o", "operators were never compiled"),
        (".so", "kernels were never compiled"),
    ],
)
def test_a_build_that_lacks_its_kernels_fails(audit, tmp_path, small, dropped, message):
    outcome = audit(
        repacked(tmp_path, {name: data for name, data in small.items() if not name.endswith(dropped)}), "--soc", "A2"
    )
    assert outcome.rules == ["no-device-code"]
    assert message in str(outcome.errors)


def test_a_folder_or_a_section_of_the_right_name_is_not_enough(audit, tmp_path, small):
    section = r'asm(".section .ascend.kernel.ascend910b1.fake\n.zero 64\n.text");'
    files = {name: b"text" if name.endswith(".o") else data for name, data in small.items()}
    outcome = audit(repacked(tmp_path, files | {KERNELS: host_library(tmp_path / "fake.so", section)}), "--soc", "A2")
    assert {each["file"].rpartition(".")[2] for each in outcome.errors if each["rule"] == "unreadable"} == {"o", "so"}


def test_the_wrong_flag_says_which_is_right(audit, cuda12):
    assert audit(plugin_wheel(), "--arch", "sm_90").errors[0]["remedy"] == "pass --soc for such a device"
    assert audit(cuda12.library("120"), "--soc", "A2").errors[0]["remedy"].startswith("pass --arch")
    assert [audit(plugin_wheel(), "--soc", *words).code for words in (["H100"], ["A2", "--driver", "580"])] == [2, 2]


def test_an_image_that_fits_passes_with_nothing_left_unchecked(audit, image, tmp_path_factory):
    root = image()
    outcome = audit(root, "--soc", "A2")
    assert outcome.code == 0
    assert outcome.json["findings"] == []
    assert outcome.json["not_checked"] == []
    assert (
        audit(
            repacked(tmp_path_factory.mktemp("wheel"), files_in(plugin_wheel(), KERNELS + r"|\.o$|version\.info$")),
            "--soc",
            "A2",
            "--against",
            root,
        ).code
        == 0
    )


@pytest.mark.parametrize(
    ("settings", "rule", "message"),
    [
        ({"cann": {"version": "8.5.1"}}, "ascend-mismatch", "compiled by CANN 9.1.0, and CANN 8.5.1 is installed"),
        ({"cann": {"family": "ascend910_93"}}, "ascend-mismatch", "its own operators are for A3, not A2"),
        ({"cann": False}, "cann-missing", "did not run"),
        ({"npu": "2.9.0"}, "ascend-mismatch", "is for torch 2.9.0, not 2.10.0+cpu"),
        ({"npu": None}, "ascend-mismatch", "it is not installed"),
        ({"npu": "2.9.0", "torch": "2.9.0"}, "ascend-mismatch", "it needs torch 2.10.0"),
        ({"without": "libascend_dump.so"}, "library-missing", "it needs libascend_dump.so"),
    ],
)
def test_an_image_that_does_not_fit_fails(audit, image, settings, rule, message):
    assert [(each["rule"], message in each["message"]) for each in audit(image(**settings), "--soc", "A2").errors] == [
        (rule, True)
    ]


def test_a_cuda_torch_fails_and_a_patch_release_of_cann_warns(audit, image, cuda12):
    outcome = audit(
        image({"version": "9.1.1"}, torch_files={"torch/lib/libtorch_cuda.so": cuda12.library("120")}), "--soc", "A2"
    )
    assert "it is built for CUDA" in str(outcome.errors)
    assert "CANN 9.1.1 is installed" in str(outcome.findings("warning"))


def test_an_archive_reads_as_the_folder_does(audit, tmp_path, small):
    files = under(SITE, distribution("vllm-ascend", "0.23.0", small)) | cann_files("8.5.1")
    manifest = json.dumps([{"Config": "config.json", "Layers": ["layer.tar"]}])
    (tmp_path / "image.tar").write_bytes(
        tarred({"layer.tar": tarred(files), "config.json": "{}", "manifest.json": manifest})
    )
    assert "compiled by CANN 9.1.0, and CANN 8.5.1" in str(audit(tmp_path / "image.tar", "--soc", "A2").errors)


@pytest.mark.parametrize(
    ("has_kernels", "rules"),
    [(True, {"cann-missing", "foreign-package"}), (False, {"cann-missing", "foreign-package", "no-device-code"})],
)
def test_the_gate_with_no_cann_writes_no_manifest(kiln, folder, small, monkeypatch, has_kernels, rules):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    files = {name: data for name, data in small.items() if has_kernels or name.endswith(".py")}
    installed = (
        distribution("vllm-ascend", "0.23.0", files)
        | distribution("vllm", "0.23.0", {})
        | distribution("nixl", "1.0", {})
    )
    write_files(folder, under(SITE, installed) | {"opt/venv/bin/python3": ""})
    components = [
        PromisedComponent("vllm", "0.23.0", [], host_only=True),
        PromisedComponent("vllm-ascend", "0.23.0", []),
    ]
    (folder / "promise.json").write_text(
        Promise("r-t", "r", "t", "x86_64", ["ascend910b"], {"cann": "9.1.0"}, None, components).text()
    )
    outcome = kiln("gate", "promise.json", "--environment", "opt/venv", "--manifest", "manifest.json", "--json")
    assert outcome.code == 1
    assert set(outcome.rules) == rules
    assert not (folder / "manifest.json").exists()
    assert "that each component imports, which needs CANN" in outcome.json["not_checked"]


@given(st.data())
def test_a_damaged_binary_is_never_taken_for_another_soc(small, data):
    name = data.draw(st.sampled_from(sorted(name for name in small if name.endswith((".o", ".so")))))
    content = bytearray(small[name])
    for offset in data.draw(st.lists(st.integers(-600, 63), max_size=4)):
        content[offset] = data.draw(st.integers(0, 255))
    binary = Scanner((), Budget()).scan(f"/{name}", Blob.of_bytes(bytes(content)))
    assert binary.problem or set(binary.socs) <= {"ascend910b", "ascend910b1"}


@pytest.mark.parametrize(
    ("wanted", "installed", "is_it"),
    [
        ("8.5.1", "8.5.1", True),
        ("8.3.rc1", "8.3.RC1", True),
        ("8.3.rc1_b", "8.3.RC1", True),
        ("8.5.10", "8.5.1", False),
    ],
)
def test_the_compile_and_the_audit_know_a_cann_by_its_whole_number(wanted, installed, is_it):
    assert is_version(wanted, ["7.0", installed]) == is_it
