"""tests/fixtures/mini from a private git server: forked, patched, vendored, built with no network, and audited."""

import json
import shutil
import sys
import uuid
import zipfile
from contextlib import contextmanager

import pytest
from support import ROOT
from support.archives import write_files
from support.engine import Factory, in_image, manifest_of, remove_tags, run
from support.git_server import commit, serving_git
from support.patches import patch
from support.servers import free_port

pytestmark = pytest.mark.docker

CELL = "mini-two"
MINI = ROOT / "tests/fixtures/mini"
PACKAGE = "/opt/dynamo/venv/lib/python3.12/site-packages/mini"
MATRIX = """\
schema: 1
image: {repository}
targets:
  two: {{arches: [sm_80, sm_120]}}
releases:
  mini:
    python: "3.12"
    cuda: "12.9"
    base: {registry}/absent/debian:bookworm-slim
    components:
      mini:
        version: "1.0"
        git: https://git.example.com/team/mini.git
        commit: "{commit}"
        patches: [kernel.patch, python.patch]
        modules: [mini._C]
    as_of: 2026-03-17
    targets: [two]
"""
ONLY_WHEELS = ("--wheels-only", "--wheels", "wheels")


def patch_of(name, old, new):
    return patch(name, (MINI / name).read_text(), old, new)


@contextmanager
def online(factory):
    """The git server answers, to a password that only git's credential helper knows."""
    with serving_git(factory.repositories, "me:hunter2") as address:
        (factory.repositories / "logins").write_text(f"http://me:hunter2@{address}\n")
        factory.env = {
            "KILN_GIT_MIRROR": f"https://git.example.com/=http://{address}/",
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "credential.helper",
            "GIT_CONFIG_VALUE_0": f"store --file {factory.repositories / 'logins'}",
        }
        yield
    down = f"http://127.0.0.1:{free_port()}"
    names = ("KILN_PYTHON_INDEX", "KILN_CONDA_CHANNEL", "KILN_APT_MIRROR")
    factory.env = {"KILN_GIT_MIRROR": f"https://git.example.com/={down}", **dict.fromkeys(names, down)}


@pytest.fixture(scope="module")
def original(tmp_path_factory, registry):
    """The factory after its first build, which reached no server."""
    root = tmp_path_factory.mktemp("fork")
    factory = Factory(root / "factory", [sys.executable, "-m", "kernelkiln"])
    factory.repositories, factory.vendored = root / "git", root / "vendored"
    team, repository = factory.repositories / "team", f"kiln-test/{uuid.uuid4().hex[:12]}"
    nested = {"nested": ("../nested.git", commit(team / "nested.git", {"value.h": "#define FACTOR 3\n"}))}
    factory.external = commit(team / "factors.git", {"factors.h": '#include "nested/value.h"\n'}, "v1", nested)
    # New each time, so that no earlier run's cache can supply the compile.
    factory.commit = commit(shutil.copytree(MINI, team / "mini.git"), {"NOTE": repository})
    files = {
        "matrix.yaml": MATRIX.format(repository=repository, registry=registry, commit=factory.commit),
        "kernel.patch": patch_of("csrc/scale.cu", "void scale", "void patched_scale"),
        "python.patch": patch_of("mini/__init__.py", "as published", "patched"),
    }
    write_files(factory.folder, files)
    with online(factory):
        factory.kiln("lock")
        commit(team / "factors.git", {"factors.h": "#error the tag was moved after the lock\n"}, "v1")
        factory.kiln("vendor", CELL, factory.vendored)
    try:
        factory.result = factory.build(CELL, "--from", factory.vendored, "--wheels", "wheels")
        yield factory
    finally:
        remove_tags(repository)
        shutil.rmtree(factory.vendored)


@pytest.fixture
def fork(original, tmp_path):
    copy = Factory(shutil.copytree(original.folder, tmp_path / "factory"), original.command, original.env)
    copy.repositories = original.repositories
    copy.offline = (CELL, "--from", original.vendored)
    return copy


def test_the_image_holds_the_patched_fork_for_each_arch(original):
    script = f"python3 -c 'import mini._C; print(mini.GREETING)'; cuobjdump -symbols {PACKAGE}/_C*.so"
    output = in_image(original.result["image"], script)
    assert original.result["compiled"] == ["mini"]
    assert output.splitlines()[0] == "patched"
    assert output.count("patched_scale") == 2
    assert output.count("arch = sm_80") == 3
    assert output.count("arch = sm_120") == 3


def test_the_manifest_names_the_commits_and_the_patches(original):
    manifest = manifest_of(original.result["image"])
    [component] = manifest["components"]
    assert manifest["audit"]["verdict"] == "pass"
    assert manifest["device_code"] == {"mini": "compiled here"}
    assert component["commit"] == original.commit
    assert component["externals"] == {"factors": original.external}
    assert list(component["patches"]) == ["kernel.patch", "python.patch"]


def test_its_size_is_told_by_package(original, kiln):
    image = original.result["image"]
    report = kiln("size", image, "--json").json
    sizes = report["packages"]
    assert sum(sizes.values()) == report["bytes"]
    assert report["bytes"] == pytest.approx(int(in_image(image, "du -sxb / | cut -f1", "--user=0")), rel=0.15)
    assert sizes["mini"] >= int(in_image(image, f"stat -c %s {PACKAGE}/_C*.so")) > sizes["mini"] / 2


def test_a_python_hotfix_goes_into_the_exported_wheel_with_no_compile(fork):
    write_files(fork.folder, {"python.patch": patch_of("mini/__init__.py", "as published", "hotfix")})
    result = fork.build(*fork.offline, *ONLY_WHEELS)
    assert result["compiled"] == []
    assert result["reused"] == ["mini"]
    assert "toolchain" not in (fork.folder / result["log"]).read_text()
    with zipfile.ZipFile(fork.folder / result["wheels"][0]) as wheel:
        assert b"hotfix" in wheel.read("mini/__init__.py")


@pytest.mark.real
def test_ccache_spares_the_other_units_and_sees_a_change_to_one_archs_code(fork, cuda12):
    def code_in(wheel):
        with zipfile.ZipFile(wheel) as archive:
            library = archive.extract(next(name for name in archive.namelist() if name.endswith(".so")), fork.folder)
        return cuda12.cubins(library)

    before = code_in(next(fork.folder.glob(f"wheels/{CELL}/*.whl")))
    # A number that ccache has never seen, in a line that only the first arch compiles.
    number = uuid.uuid4().int % 10**9
    write_files(fork.folder, {"more.patch": patch_of("csrc/shift.cu", "+= 1", f"+= {number}")})
    fork.edit("matrix.yaml", "python.patch]", "python.patch, more.patch]")
    result = fork.build(*fork.offline, *ONLY_WHEELS)
    after = code_in(fork.folder / result["wheels"][0])
    assert [name.split(".")[-2] for name in before if before[name] != after[name]] == ["sm_80"]
    assert "1 as written, 3 from the cache" in (fork.folder / result["log"]).read_text()


@pytest.mark.parametrize(("file", "source"), [("kernel.patch", "csrc/scale.cu"), ("python.patch", "mini/__init__.py")])
def test_a_patch_that_no_longer_applies_fails_before_the_compile(fork, file, source):
    shutil.rmtree(fork.folder / "wheels")
    write_files(fork.folder, {file: patch(source, "older text\n", "older", "newer")})
    failed = fork.kiln("build", *fork.offline, *ONLY_WHEELS, "--json", check=False)
    error = json.loads(failed.stdout)["error"]
    assert failed.returncode == 1
    assert "a patch does not apply" in error["message"]
    assert source in error["message"]
    assert "compiling mini" not in (fork.folder / error["place"]).read_text()


def test_the_plan_is_read_through_the_mirror_whose_password_is_kept_nowhere(fork):
    with online(fork):
        [plan] = fork.build(CELL, "--plan")["plans"]
    rows = {(row["module"], row["arches"], row["count"]) for row in plan["units"]}
    assert plan["verdict"] == "pass"
    assert rows == {("_C", "sm_80 sm_120", 2), ("_C", "the host", 1), ("portable", "sm_80 sm_120", 1)}
    assert plan["cost"]["cpu_hours"] > 0
    assert run("grep", "-rE", "hunter2|bWU6aHVudGVyMg", fork.folder, check=False).returncode == 1


def test_an_arch_that_cmake_changes_fails_before_the_compile(fork):
    fork.edit(
        "matrix.yaml", "        modules:", "        env: {MINI_ARCHES: 80-real;101a-real;90-real}\n        modules:"
    )
    failed = fork.kiln("build", *fork.offline, *ONLY_WHEELS, "--json", check=False)
    error = json.loads(failed.stdout)["error"]
    assert failed.returncode == 1
    assert "the plan check failed" in error["message"]
    assert "could not run on sm_120" in error["message"]
    assert "compiling mini" not in (fork.folder / error["place"]).read_text()


@pytest.mark.parametrize(
    ("glob", "code", "message"),
    [
        ("files/*/ninja-*.whl", 1, "does not have the hash in the lock"),
        ("git/factors-*/*.pack", 2, "https://git.example.com/team/factors.git"),
        ("apt/*/ccache*.deb", 2, "the system packages ccache"),
    ],
)
def test_a_vendored_file_that_was_changed_is_refused(fork, original, tmp_path, glob, code, message):
    run("cp", "--archive", "--link", original.vendored, tmp_path / "vendored")
    (path := next((tmp_path / "vendored").glob(glob))).unlink()
    path.write_text("other bytes")
    failed = fork.kiln("build", CELL, "--from", tmp_path / "vendored", check=False)
    assert failed.returncode == code
    assert message in failed.stderr
