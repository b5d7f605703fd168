import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from support import ROOT
from support.archives import write_files
from support.servers import serving
from support.workflows import Actions

from kernelkiln.build.programs import fetched_program
from kernelkiln.host.network import NetworkSettings
from kernelkiln.release import site
from kernelkiln.release.login import logged_in
from kernelkiln.release.signing import SIGNING_WORKFLOW, WITHDRAWING_WORKFLOW
from kernelkiln.scaffold import workflows

LINTERS = {"actionlint": "1.7.12", "shellcheck": "0.11.0", "zizmor": "1.23.1"}
# GitHub documents it, and actionlint 1.7.12 does not know it yet.
NEWER_THAN_ACTIONLINT = 'unexpected key "queue" for "concurrency"'
OURS = {f".github/workflows/{path.name}": path.read_text() for path in (ROOT / ".github/workflows").iterdir()}


@pytest.fixture(scope="module")
def lint():
    actionlint, shellcheck, zizmor = (
        fetched_program(*each, NetworkSettings.of_this_machine(), print) for each in LINTERS.items()
    )

    def complaints(folder, files):
        (write_files(folder, files) / ".git").mkdir()
        commands = {
            "actionlint": [actionlint, f"-shellcheck={shellcheck}", f"-ignore={NEWER_THAN_ACTIONLINT}"],
            "zizmor": [zizmor, "--offline", "--strict-collection", "."],
        }
        results = {
            name: subprocess.run(command, cwd=folder, capture_output=True, text=True)
            for name, command in commands.items()
        }
        return {name: result.stdout + result.stderr for name, result in results.items() if result.returncode}

    return complaints


@pytest.mark.parametrize("files", [OURS, workflows()], ids=["ours", "a team's"])
def test_actionlint_and_zizmor_pass(lint, tmp_path, files):
    assert lint(tmp_path, files) == {}


def test_both_linters_can_fail(lint, tmp_path):
    files = {
        name: text.replace('"$REASON"', "${{ inputs.reason }} ${{ inputs.why }}") for name, text in workflows().items()
    }
    assert lint(tmp_path, files).keys() == {"actionlint", "zizmor"}


def test_ours_are_those_that_a_team_gets():
    assert workflows("./nox").items() <= OURS.items(), "run `./nox -s pins`"


def test_a_forks_code_meets_no_own_machine_or_secret_and_no_builder_can_sign():
    assert {SIGNING_WORKFLOW, WITHDRAWING_WORKFLOW} <= OURS.keys()
    for name, text in OURS.items():
        workflow = yaml.safe_load(text)
        on_request = any(event.startswith(("pull_request", "workflow_run")) for event in workflow[True])
        assert workflow["permissions"] == {}, name
        assert (on_request and "secrets" in text) is False, name
        for job in workflow["jobs"].values():
            if on_request:
                assert job["runs-on"] == "ubuntu-24.04", name
            elif "runs-on" in job and "id-token" in job["permissions"]:
                assert job["runs-on"] == "${{ vars.KILN_RUNNER || 'ubuntu-24.04' }}", name


def test_no_job_that_may_run_on_a_builder_deletes_its_wheels():
    jobs = [job for text in OURS.values() for job in yaml.safe_load(text)["jobs"].values()]
    steps = [step for job in jobs if job.get("runs-on") != "ubuntu-24.04" for step in job.get("steps", ())]
    assert {step["with"].get("clean") for step in steps if "checkout" in step.get("uses", "")} == {False}


def test_a_called_workflow_is_given_each_permission_that_its_jobs_ask_for():
    for name, text in OURS.items():
        for job in (job for job in yaml.safe_load(text)["jobs"].values() if "uses" in job):
            for called in yaml.safe_load(OURS[job["uses"].removeprefix("./")])["jobs"].values():
                for scope, level in called["permissions"].items():
                    assert job["permissions"].get(scope) in (level, "write"), (name, scope)


@pytest.fixture
def actions(pipeline, tmp_path_factory):
    noxfile = "from kernelkiln import sessions\nsessions.register()\n"
    return Actions(write_files(Path.cwd(), workflows() | {"noxfile.py": noxfile}), tmp_path_factory.mktemp("store"))


def test_a_plan_that_github_drops_fails_the_run_and_a_tag_starts_the_catalog_from_the_branch(actions):
    actions.secrets, actions.ref_type = {"KILN_REGISTRY_PASSWORD": '{\n  "type": "service_account"\n}'}, "tag"
    actions.variables = {"KILN_REGISTRY_USERNAME": "_json_key", "KILN_RUNNER": "inside"}
    assert actions.run("release.yml") == {
        "plan": "success",
        "plan-was-lost": "failure",
        "cell": "skipped",
        "catalog-from-a-tag": "success",
        "catalog": "skipped",
    }
    assert actions.steps[0][0] == "inside"
    assert "nothing was built" in actions.steps[1][3]
    assert actions.steps[2][3].startswith("gh workflow run catalog.yml")


def test_no_more_cells_start_than_have_a_machine(pipeline, monkeypatch):
    monkeypatch.setenv("GITHUB_OUTPUT", "output")
    for old, new in (("[builder]", "[builder]"), ("[builder]", "[builder], machines: 6"), (": 6", ": 6, shards: 3")):
        pipeline.edit(old, new)
        pipeline.plan()
    assert re.findall("parallel=(.*)", Path("output").read_text()) == ["1", "6", "2"]


def test_a_site_that_keeps_its_old_catalog_is_an_error(pipeline, monkeypatch):
    monkeypatch.setattr(site, "SERVED_SECONDS", 0)
    pipeline.kiln("release", "catalog")
    for served, code in ((b"{}", 3), (Path("site/catalog.json").read_bytes(), 0)):
        with serving(lambda _, served=served: (200, {}, served)) as address:
            assert pipeline.kiln("release", "served", "site", f"http://{address}").code == code


def test_githubs_token_goes_to_githubs_registry_alone_and_no_login_is_left(tmp_path, monkeypatch):
    write_files(tmp_path, {"config.json": '{"credsStore": "desktop"}', "buildx/current": "mine"})
    for name, value in {"DOCKER_CONFIG": str(tmp_path), "GITHUB_ACTOR": "me", "GITHUB_TOKEN": "token"}.items():
        monkeypatch.setenv(name, value)
    with logged_in("registry.example.com/team/serve"):
        assert os.environ["DOCKER_CONFIG"] == str(tmp_path)
    with logged_in("ghcr.io/team/serve"):
        folder = type(tmp_path)(os.environ["DOCKER_CONFIG"])
        config = json.loads((folder / "config.json").read_text())
        assert config["auths"].keys() == {"ghcr.io"}
        assert config["credHelpers"] == {"ghcr.io": ""}
        assert (folder / "buildx/current").read_text() == "mine"
    assert not folder.exists()
    assert os.environ["DOCKER_CONFIG"] == str(tmp_path)
    assert (tmp_path / "buildx/current").exists()
