"""Locking with the real uv and rattler, from an index and a channel whose history the tests choose."""

import hashlib
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT
from support.archives import OciImage, wheel
from support.binaries import quick_fatbin
from support.servers import free_port, push

from kernelkiln.errors import InputError
from kernelkiln.matrix import load_matrix
from kernelkiln.records.lock import Lock

LOCK = Path("images/locks/r-x86_64.json")
LATER = "2026-06-01"


def lock():
    return Lock.parse(LOCK.read_text(), "lock")


def version_of(name, environment="runtime"):
    return lock().environments[environment].package(name).version


def test_everything_is_pinned_by_version_and_hash_as_of_the_end_of_the_day(locked):
    assert version_of("urllib3") == "2.1"
    kernels = lock().environments["runtime"].package("kernels")
    files = [locked.files[f"/files/kernels-1.0{ending}"] for ending in ("-py3-none-any.whl", ".tar.gz")]
    assert [*kernels.sha256, kernels.sdist_sha256] == [hashlib.sha256(data).hexdigest() for data in files]
    assert version_of("setuptools", "compile-kernels") == "80.0"
    assert version_of("cuda-nvcc-tools", "build-toolkit") == "12.9.1"
    assert all(package.sha256 for environment in lock().environments.values() for package in environment.packages)
    assert "://" not in LOCK.read_text()
    assert locked.address not in LOCK.read_text().replace(f"{locked.address}/absent/debian", "")


def test_locking_again_moves_nothing(kiln, locked):
    before = LOCK.read_bytes()
    assert "up to date" in kiln("lock").out
    assert LOCK.read_bytes() == before
    LOCK.unlink()
    locked.add_python("jinja2", "4.0", LATER)
    locked.add_conda("python", "3.12.9", LATER)
    kiln("lock")
    assert LOCK.read_bytes() == before


def test_one_more_package_moves_no_other_and_recompiles_nothing(kiln, packages):
    packages.write_matrix(as_of=None)
    kiln("lock")
    packages.add_python("urllib3", "3.0", LATER)
    packages.add_python("extra", "1.0", LATER, ["urllib3"])
    packages.write_matrix(as_of=None, packages="[extra]")
    [report] = kiln("lock", "--json").json["locks"]
    assert report["changes"] == [{"name": "extra", "old": None, "new": "1.0"}]
    assert report["recompiles"] == []


def test_an_upgrade_moves_one_package_past_the_date_for_good(kiln, locked):
    locked.add_python("jinja2", "4.0", LATER)
    outcome = kiln("lock", "--upgrade", "URLlib3")
    assert outcome.out.splitlines()[1:] == ["  urllib3: 2.1 -> 2.2", "  will recompile: nothing"]
    locked.add_python("extra", "1.0", "2026-01-01")
    locked.write_matrix(packages="[extra]")
    kiln("lock")
    assert version_of("urllib3") == "2.2"
    assert version_of("jinja2") == "3.1"


@pytest.mark.parametrize(("name", "environment"), [("jinja2", "compile-kernels"), ("openssl", "build-python")])
def test_an_upgrade_says_what_will_recompile(kiln, locked, name, environment):
    (locked.add_python if name == "jinja2" else locked.add_conda)(name, "4.0", LATER)
    locked.add_conda("python", "3.12.9", LATER, ["openssl"])
    [report] = kiln("lock", "--upgrade", name, "--runtime-only", "--json").json["locks"]
    assert [change["new"] for change in report["changes"]] == ["4.0"]
    assert report["recompiles"] == []
    assert version_of(name, environment) != "4.0"
    assert "will recompile: kernels" in kiln("lock", "--upgrade", name).out
    assert version_of(name, environment) == "4.0"
    assert version_of("python", "build-python") == "3.12.1"


@pytest.mark.parametrize(
    ("name", "message"), [("urlib3", "did you mean `urllib3`?"), ("torch", "change its version in the matrix")]
)
def test_what_cannot_be_upgraded(kiln, locked, name, message):
    before = LOCK.read_bytes()
    outcome = kiln("lock", "--upgrade", name)
    assert outcome.code == 2
    assert LOCK.read_bytes() == before
    assert message in outcome.err


def test_an_upgrade_that_needs_a_newer_dependency_says_so_and_changes_nothing(kiln, locked):
    before = LOCK.read_bytes()
    locked.add_python("jinja2", "4.0", LATER, ["urllib3>=2.2"])
    assert "jinja2 did not move" in kiln("lock", "--upgrade", "jinja2").out
    assert LOCK.read_bytes() == before
    assert "jinja2: 3.1 -> 4.0" in kiln("lock", "--upgrade", "jinja2", "--upgrade", "urllib3").out


def test_a_conflict_is_explained_in_the_resolvers_words_and_an_override_settles_it(kiln, locked):
    before = LOCK.read_bytes()
    locked.add_python("old", "1.0", "2026-01-01", ["urllib3<2.1"])
    locked.add_python("new", "1.0", "2026-01-01", ["urllib3>=2.1"])
    locked.write_matrix(packages="[old, new]")
    outcome = kiln("lock")
    assert outcome.code == 2
    assert LOCK.read_bytes() == before
    assert "uv says" in outcome.err
    assert "urllib3<2.1" in outcome.err
    locked.write_matrix(packages="[old, new]", overrides="[urllib3==2.0]")
    assert kiln("lock").code == 0
    assert version_of("urllib3") == "2.0"


def test_one_cuda_major_is_kept(kiln, packages):
    for major in ("12", "13"):
        packages.add_python(f"cupy-cuda{major}x", "14.0", "2026-01-01")
    packages.add_python("only-cu13", "1.0", "2026-01-01")
    packages.add_python("wants-13", "1.0", "2026-01-01", ["cupy-cuda13x", "only-cu13"])
    packages.write_matrix(packages="[wants-13]")
    assert "only-cu13 is built for another CUDA major" in kiln("lock").err
    assert [p.name for p in lock().environments["runtime"].packages if "cupy" in p.name] == ["cupy-cuda12x"]


def test_what_is_left_out_stays_out_after_that_swap(kiln, packages, monkeypatch):
    monkeypatch.setattr("kernelkiln.platforms.cuda.build.Build.never_resolved", ("unwanted",))
    for name in ("cupy-cuda12x", "cupy-cuda13x", "unwanted"):
        packages.add_python(name, "14.0", "2026-01-01")
    packages.add_python("wants-13", "1.0", "2026-01-01", ["cupy-cuda13x", "unwanted"])
    packages.write_matrix(packages="[wants-13]")
    assert kiln("lock").code == 0
    names = {package.name for package in lock().environments["runtime"].packages}
    assert names & {"cupy-cuda12x", "cupy-cuda13x", "unwanted"} == {"cupy-cuda12x"}


@pytest.mark.parametrize(
    ("name", "cuda"),
    {c.lock_name: c.release.cuda for c in load_matrix(ROOT / "matrix.yaml").cells if c.release.cuda}.items(),
)
def test_each_shipped_lock_has_compilers_that_match_its_headers(name, cuda):
    environments = Lock.parse((ROOT / f"images/locks/{name}.json").read_text(), "lock").environments
    packages = [package for environment in environments.values() for package in environment.packages]
    compilers = [p for p in packages if re.fullmatch(r"(nvidia-)?(cuda-)?(nvcc(-tools)?|nvvm|crt)", p.name)]
    assert [p.name for p in compilers if not p.version.startswith(f"{cuda}.")] == []
    release = next(cell.release for cell in load_matrix(ROOT / "matrix.yaml").cells if cell.lock_name == name)
    assert release.platform.build.for_another_toolkit(release.stack, {p.name: p.version for p in packages}) == {}


def test_a_python_that_the_channel_lacks(kiln, packages):
    packages.write_matrix(python="3.13")
    outcome = kiln("lock")
    assert outcome.code == 2
    assert not LOCK.exists()
    assert "rattler says" in outcome.err


def test_a_component_needs_a_source_archive(kiln, packages):
    packages.add_python("closed", "1.0", "2026-01-01", sdist=False)
    packages.write_matrix(components="{closed: 1.0}")
    assert "the index has no source archive of closed 1.0" in kiln("lock").err
    packages.write_matrix(components="{closed: {version: 1.0, prebuilt: true}}")
    assert kiln("lock").code == 0


@pytest.mark.parametrize("variable", ["KILN_PYTHON_INDEX", "KILN_CONDA_CHANNEL"])
def test_a_source_that_is_down_is_the_environments_fault(kiln, packages, monkeypatch, variable):
    monkeypatch.setenv(variable, f"http://me:hunter2@127.0.0.1:{free_port()}/mirror")
    outcome = kiln("lock")
    assert outcome.code == 3
    assert variable in outcome.err
    assert "hunter2" not in outcome.err


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"packages": "[extra]"}, "`extra` was added"),
        ({"components": "{kernels: 1.1}"}, "`kernels==1.1` was added"),
        ({"as_of": "2026-04-01"}, "`as_of` is now 2026-04-01"),
        ({"cuda": "12.8"}, "`cuda-version 12.8.*` was added"),
        ({"overrides": "[urllib3==2.0]"}, "override `urllib3==2.0` was added"),
        ({"base": "ubuntu:24.04"}, "the runtime base is now ubuntu:24.04"),
    ],
)
def test_a_stale_lock_is_named_before_docker_is_even_looked_for(kiln, locked, monkeypatch, change, named):
    locked.write_matrix(**change)
    monkeypatch.setenv("PATH", "")
    for words, code in ((["build", "r-t"], 2), (["lock", "--check"], 1)):
        outcome = kiln(*words)
        assert outcome.code == code
        assert f"{LOCK}: " in outcome.err
        assert named in outcome.err


def test_another_arch_needs_no_new_lock(kiln, locked):
    locked.write_matrix(arches="sm_80, sm_90")
    assert kiln("lock", "--check").code == 0


def test_a_base_is_locked_by_digest_or_as_unresolved(kiln, packages, registry):
    packages.write_matrix(base=f"{registry}/lock/base:v1")
    assert "locked as unresolved" in kiln("lock").err
    assert lock().bases["build"].digest is None
    first = push(OciImage().platform({"a": "1"}), registry, "lock/base", "v1")
    kiln("lock")
    second = push(OciImage().platform({"a": "2"}), registry, "lock/base", "v1")
    kiln("lock")
    assert {base.digest for base in lock().bases.values()} == {first}
    assert "will recompile: nothing" in kiln("lock", "--upgrade", "runtime-base").out
    assert lock().bases["build"].digest == first
    assert lock().bases["runtime"].digest == second


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:500], "the lock is damaged"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "upgrade kiln"),
        (lambda text: text.replace('"schema": 1', '"schema": null'), "the lock is damaged"),
        (lambda text: text.replace('"2.1"', '"2.1 --index-url=x"'), "the lock is damaged"),
        (lambda text: text.replace('"2.1"', '"2.1\\n"'), "the lock is damaged"),
        (lambda text: text.replace('"sha256": ["', '"x": ["'), "the lock is damaged"),
    ],
)
def test_a_damaged_lock_is_refused_and_kept(kiln, locked, edit, message):
    LOCK.write_text(damaged := edit(LOCK.read_text()))
    for words in (["lock"], ["render"], ["build", "r-t"]):
        outcome = kiln(*words)
        assert outcome.code == 2
        assert LOCK.read_text() == damaged
        assert message in outcome.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_saved_by_another_tool_is_the_same_lock(kiln, locked, encoding):
    kiln("render")
    LOCK.write_text(json.dumps(json.loads(LOCK.read_text()), indent=4, sort_keys=True), encoding, newline="\r\n")
    assert kiln("render", "--check").code == 0


SHIPPED = (ROOT / "images/locks/1.0.1-x86_64.json").read_text()


def test_the_shipped_lock_reads_back_as_it_is_written():
    assert Lock.parse(SHIPPED, "lock").text() == SHIPPED


@given(st.integers(0, 3000), st.integers(0, 20), st.text('{}[]",:0a\\ \n', max_size=4))
def test_any_edit_of_a_lock_is_read_or_explained(start, length, inserted):
    try:
        read = Lock.parse(SHIPPED[:start] + inserted + SHIPPED[start + length :], "lock")
    except InputError as error:
        assert error.remedy
    else:
        assert Lock.parse(read.text(), "lock") == read


def test_an_upgrade_that_is_capped_names_the_package_and_its_remedy_works(kiln, packages):
    packages.add_python("capper", "1.0", "2026-01-01", ["urllib3<2.1"])
    packages.add_python("capper", "2.0", LATER, ["urllib3"])
    packages.write_matrix(packages="[capper]")
    kiln("lock")
    said = kiln("lock", "--upgrade", "urllib3").out
    assert "urllib3 did not move: it is capped by capper" in said
    assert kiln(*re.search(r"`kiln (.*?)`", said)[1].split()).code == 0
    assert version_of("urllib3") == "2.2"
    assert "nothing newer fits" in kiln("lock", "--upgrade", "urllib3").out


@pytest.mark.parametrize("is_the_default", [False, True])
def test_as_of_does_not_apply_to_an_index_with_no_dates_and_lock_says_so(kiln, packages, is_the_default):
    packages.add_python("kernels", "1.0+team", LATER, ["torch", "urllib3"])
    undated = [{k: v for k, v in file.items() if k != "upload-time"} for file in packages.projects["kernels"][2:]]
    if is_the_default:
        packages.projects["kernels"] = undated
    else:
        packages.vendors["kernels"] = undated
    indexes = None if is_the_default else f"[http://{packages.address}/vendor]"
    packages.write_matrix(components="{}", packages="[kernels]", indexes=indexes)
    outcome = kiln("lock")
    assert "`as_of` does not apply to 1 package whose index gives no upload times: kernels" in outcome.err
    assert (version_of("kernels"), version_of("urllib3")) == ("1.0+team", "2.1")


def test_a_build_of_nixl_brings_the_package_that_is_imported(kiln, packages):
    packages.add_python("nixl-cu12", "1.3", "2026-01-01")
    packages.write_matrix(packages="[nixl-cu12]")
    assert kiln("lock").code == 0
    for name, needs in (("nixl-cu13", []), ("nixl", ["nixl-cu12==1.3", "nixl-cu13==1.3"])):
        packages.add_python(name, "1.3", "2026-01-01", needs)
    assert kiln("lock", "--check").code == 0
    assert "nixl: added -> 1.3" in kiln("lock").out
    assert lock().environments["runtime"].package("nixl-cu13") is None


def test_audit_fetches_a_wheel_by_name_and_version(audit, packages, folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    built = wheel(folder, "ops", "1.0", {"ops/k.fatbin": quick_fatbin(90)})
    packages.add_files("ops", {built.name: built.read_bytes()}, LATER)
    assert audit("ops==1.0", "--arch", "h100").json["subject"] == built.name
    assert audit("Ops == 1.0", "--arch", "a100").rules == ["missing-arch"]
    assert "has no wheel of ops 2" in audit("ops==2").json["error"]["message"]
    assert "is not one version" in audit("ops==1.*").json["error"]["message"]
