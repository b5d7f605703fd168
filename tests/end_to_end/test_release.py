"""The tiny image from candidate to catalog, by the workflows that `kiln init` wrote, on a registry with a password."""

import json
import shutil
from contextlib import contextmanager
from unittest import mock

import pytest
from support.engine import Factory, inspect, manifest_of, remove_tags, run
from support.fake_driver import RTX, build_fake_driver
from support.git_server import commit
from support.servers import HTPASSWD, running_registry
from support.signing import REPORT_KEY, make_keys
from support.workflows import Actions, succeeded

from kernelkiln.host.docker import find_engine
from kernelkiln.release.evidence import KINDS
from kernelkiln.release.login import logged_in
from kernelkiln.release.signing import Trust
from kernelkiln.text import version_numbers

pytestmark = pytest.mark.docker

CELL = "tiny-sm120"
LOGIN = {"KILN_REGISTRY_USERNAME": "kiln", "KILN_REGISTRY_PASSWORD": "secret"}
MACHINES = (
    "builders: {big: {labels: [builder], shards: 2}}\nrunners: {rtx: {arches: [sm_120], labels: [self-hosted, rtx]}}\n"
)


@pytest.fixture(scope="module")
def released(first, registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    factory = Factory(shutil.copytree(first[0].folder, folder / "factory"), first[0].command)
    base = f"{registry}/present/debian:bookworm-slim"
    run("docker", "tag", "kernelkiln-debootstrap:bookworm", base)
    run("docker", "push", base)
    with running_registry(folder, HTPASSWD) as address:
        repository = f"{address}/team/serve"
        factory.edit(
            "matrix.yaml",
            f"image: {first[1]['image'].partition(':')[0]}\n",
            f"image: {repository}\nzstd: true\n{MACHINES}",
        )
        commit(factory.folder, {})
        factory.edit("matrix.yaml", "/absent/", "/present/")
        factory.kiln("lock")
        factory.kiln("render")
        commit(factory.folder, {})
        private, public = make_keys(folder / "keys")
        secrets = LOGIN | {"KILN_REPORT_KEY": REPORT_KEY, "KILN_SIGNING_KEY": private.read_text()}
        added = {"verify": f"--simulate {build_fake_driver(folder / 'driver', RTX)}", "promote": "--allow-simulated"}
        (folder / "store").mkdir()
        actions = Actions(factory.folder, folder / "store", secrets, added)
        results = actions.run("release.yml")
        assert succeeded(results) == {"plan", "cell", "catalog"}, actions.steps
        factory.env = LOGIN | {"KILN_REPORT_KEY": REPORT_KEY}
        yield factory, actions, repository, public
        remove_tags(repository)
        run("docker", "rmi", base)


@contextmanager
def with_the_password(repository):
    with mock.patch.dict("os.environ", LOGIN), logged_in(repository):
        yield


def catalog_of(actions):
    return json.loads((actions.store / "catalog-1/catalog.json").read_text())


def test_each_step_ran_in_order_on_the_machine_that_the_matrix_names(released):
    hosted = "ubuntu-24.04"
    order = [
        (hosted, "plan"),
        (["builder"], "compile"),
        (["builder"], "compile"),
        (["builder"], "candidate"),
        (["self-hosted", "rtx"], "verify"),
        (hosted, "promote"),
        (hosted, "catalog"),
    ]
    assert [step[:2] for step in released[1].steps[:7]] == order


def test_a_shard_compiles_nothing_when_a_cache_holds_the_finished_wheel(released):
    assert "built shard 2/2 of tiny-sm120" in released[1].steps[2][3]
    assert "compiled: nothing" in released[1].steps[2][3]


def test_the_digest_pulled_is_the_digest_verified_and_nothing_calls_it_verified(released):
    _, actions, repository, _ = released
    report = json.loads((actions.store / f"{CELL}+sm_120/{CELL}/verify-sm_120.json").read_text())
    [entry] = catalog_of(actions)["images"]
    assert report["verdict"] == "pass"
    assert report["simulated"] is True
    assert entry["arches"]["sm_120"]["status"] == "simulated"
    assert run("docker", "pull", f"{repository}:{CELL}-unverified", check=False).returncode
    with with_the_password(repository):
        for tag in (f"{CELL}-unverified", f"{CELL}-unverified-r1"):
            assert f"Digest: {report['digest']}" in run("docker", "pull", f"{repository}:{tag}").stdout
        assert run("docker", "pull", f"{repository}:{CELL}", check=False).returncode
    image = f"{repository}:{CELL}-unverified"
    assert inspect(image)["Id"] == report["image_id"]
    assert (
        inspect(image)["Config"]["Labels"]["org.opencontainers.image.source"] == "https://github.example/team/factory"
    )
    assert entry["digest"] == report["digest"]
    assert entry["arches"]["sm_120"]["oldest_driver"] == manifest_of(image)["audit"]["oldest_driver"]["sm_120"]


def test_the_copy_with_zstd_is_smaller_and_an_engine_that_reads_it_gets_the_same_layers(released):
    _, actions, repository, _ = released
    [entry] = catalog_of(actions)["images"]
    assert 0 < entry["zstd"]["bytes"] < entry["bytes"]
    if version_numbers(find_engine().version) < (23,):
        pytest.skip("Docker reads zstd from version 23")
    plain, copy = (f"{repository}:{CELL}-unverified{suffix}" for suffix in ("", "-zstd"))
    with with_the_password(repository):
        assert f"Digest: {entry['zstd']['digest']}" in run("docker", "pull", copy).stdout
        run("docker", "pull", plain)
    assert inspect(copy)["RootFS"] == inspect(plain)["RootFS"]
    assert manifest_of(copy) == manifest_of(plain)


def test_without_the_switch_promotion_refuses_the_simulated_report(released, tmp_path):
    factory, actions, _, _ = released
    for artifact in actions.store.glob(f"{CELL}+*"):
        shutil.copytree(artifact, tmp_path, dirs_exist_ok=True)
    result = factory.kiln("release", "promote", CELL, "--work", tmp_path, check=False)
    assert result.returncode == 1
    assert "its driver was simulated" in result.stderr


def test_one_command_checks_the_evidence_and_it_describes_the_image(released):
    factory, actions, repository, public = released
    with with_the_password(repository):
        checked = json.loads(
            factory.kiln("release", "check", f"{repository}:{CELL}-unverified", "--key", public, "--json").stdout
        )
        [sbom], [provenance] = (
            Trust(str(public)).statements(checked["reference"], KINDS[kind], print) for kind in ("sbom", "provenance")
        )
    assert checked["verdict"] == "pass"
    assert checked["faults"].keys() == {*KINDS, "standing"}
    assert {"tiny", "libc6", "cuda-nvcc-tools"} <= {package["name"] for package in sbom["packages"]}
    head = run("git", "rev-parse", "HEAD", cwd=actions.checkout).stdout.strip()
    assert {"name": "factory", "digest": {"gitCommit": head}} in provenance["buildDefinition"]["resolvedDependencies"]


def test_a_pull_request_is_told_which_cells_change(released):
    actions = released[1]
    assert actions.run("check.yml", event="pull_request") == {"check": "success"}, actions.steps[-3:]
    assert f"| {CELL} | changed | tiny |" in (actions.store / "summary.md").read_text()


@pytest.mark.real
def test_a_second_release_builds_nothing_and_the_weekly_one_refuses_to_compile(released):
    factory, actions, _, _ = released
    assert succeeded(actions.run("release.yml")) == {"plan", "catalog"}
    assert actions.run("weekly.yml") == {"os-updates": "success", "propose": "success", "pull-request": "skipped"}, (
        actions.steps[-6:]
    )
    assert len(catalog_of(actions)["images"]) == 1
    assert "candidate" in [step[1] for step in actions.steps[-7:]]
    factory.edit("tiny/csrc/tiny.cu", "#include", "// Not in any cache.\n#include")
    result = factory.kiln("release", "candidate", CELL, "--no-compile", check=False)
    assert result.returncode == 1
    assert "nothing may be compiled" in result.stderr


def test_a_shard_that_runs_out_of_time_stops_and_says_how_to_go_on(released):
    factory = released[0]
    factory.edit("tiny/csrc/tiny.cu", "#include", "// In no cache either.\n#include")
    result = factory.kiln("release", "compile", CELL, "--shard=1/1", "--ccache=units", "--minutes=0", check=False)
    assert result.returncode == 1
    assert "it goes on from its last unit" in result.stderr


def test_withdrawing_the_only_revision_makes_its_plain_tag_fail(released):
    _, actions, _, _ = released
    results = actions.run("withdraw.yml", {"what": f"{CELL}-unverified-r1", "reason": "-$(touch pwned) <b>"})
    assert set(results.values()) == {"success"}
    assert catalog_of(actions)["images"][0]["withdrawn"]["reason"] == "-$(touch pwned) <b>"
    with with_the_password(released[2]):
        assert run("docker", "run", "--pull=always", f"{released[2]}:{CELL}-unverified", "true", check=False).returncode
