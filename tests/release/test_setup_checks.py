import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.archives import write_files
from support.engine import run
from support.pipeline import BASE
from support.registry_proxy import refused

from kernelkiln.scaffold.own_wheel import WHEEL

# It answers as `gh api --jq` does, from the files beside it.
GH = """#!/bin/sh
cd "$(dirname "$0")"
case "$3" in orgs/*) cat organization;; */runners) cat repository;; *) echo Organization;; esac
"""


def runners(**states):
    return "".join(
        json.dumps({"labels": [{"name": "self-hosted"}, {"name": label}], "status": state}) + "\n"
        for label, state in states.items()
    )


@pytest.fixture
def doctor(start, proxy, tmp_path_factory, monkeypatch):
    pipeline, github = start(proxy.address), tmp_path_factory.mktemp("github")
    write_files(github, {"gh": GH, "repository": runners(Builder="online"), "organization": runners(rtx="offline")})
    (github / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", str(github), prepend=":")

    def ask(*words):
        outcome = pipeline.kiln("release", "doctor", "--json", *words)
        checks = {each["subject"].replace(pipeline.repository, "R"): each for each in outcome.json["checks"]}
        failing = {subject: each["detail"] for subject, each in checks.items() if each["status"] == "FAILS"}
        assert outcome.code == bool(failing)
        return {subject: each["status"] for subject, each in checks.items()}, failing

    return SimpleNamespace(ask=ask, pipeline=pipeline, github=github)


def test_a_sound_set_up_passes_and_says_what_it_could_not_try(doctor):
    assert doctor.ask()[0] == {
        **dict.fromkeys(("rendered files", "report key", "push to R", "push to R-cache", "signing", "cells"), "ok"),
        "runner for big": "ok",
        "runner for rtx": "warning",
        "runner for hopper": "not checked",
        "builder's disk": "not checked",
        "workflows": "warning",
        "vulnerabilities": "warning",
    }
    assert doctor.pipeline.ledger.catalog().images == []


def test_each_fault_is_found_in_one_run(doctor, proxy, monkeypatch):
    doctor.pipeline.edit("[h100]", "[self-hosted, h100]")
    doctor.pipeline.edit(BASE, f"{doctor.pipeline.repository}:absent")
    doctor.pipeline.kiln("lock")
    Path("noxfile.py").write_text('# dependencies = ["kernelkiln @ git+file:///home/me/kiln@abc"]')
    monkeypatch.setenv("KILN_REPORT_KEY", "short")
    monkeypatch.setenv("COSIGN_PASSWORD", "wrong")
    proxy.answer = lambda request: refused(403, "DENIED", "no push") if "-cache/" in request.path else None
    failing = doctor.ask()[1]
    assert failing.keys() == {
        *("rendered files", "report key", "push to R-cache", "signing"),
        *("r-one and 1 more", "runner for hopper", "noxfile.py"),
    }
    assert "unresolved" in failing["r-one and 1 more"]
    assert "DENIED: no push" in failing["push to R-cache"]


def test_tags_that_cannot_move_fail_and_runners_that_cannot_be_listed_are_not_checked(doctor, proxy):
    (doctor.github / "organization").unlink()
    proxy.answer = lambda request: (
        refused(409, "TAG_IMMUTABLE", "it is immutable")
        if request.tag and proxy.requests.count(("PUT", request.path)) > 1
        else None
    )
    statuses, failing = doctor.ask()
    assert failing.keys() == {"push to R", "push to R-cache"}
    assert statuses["runners' labels"] == statuses["signing"] == "not checked"


@pytest.mark.docker
@pytest.mark.usefixtures("unsigned")
def test_a_builders_disk_is_measured(doctor, monkeypatch):
    for free, status in ((100 << 30, "ok"), (10 << 30, "FAILS")):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: SimpleNamespace(free=free))
        assert doctor.ask("--as-builder")[0]["builder's disk"] == status


@pytest.mark.network
@pytest.mark.parametrize("installer", ["uv", pytest.param("virtualenv", marks=pytest.mark.real)])
def test_a_new_factory_runs_where_the_kiln_that_made_it_is_absent(kiln, tmp_path, installer):
    kiln("init", tmp_path / "laptop")
    runner = (tmp_path / "laptop").rename(tmp_path / "runner")
    assert f'"kernelkiln @ file:{WHEEL}"' in (runner / "noxfile.py").read_text()
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"UV_SYSTEM_CERTS": "1"}
    nox = (sys.executable, "-m", "nox", "--script-mode=fresh", f"--script-venv-backend={installer}")
    assert "1.6.1-sm120" in run(*nox, "-s", "list", cwd=runner, env=env).stdout
    [installed] = runner.glob(".nox/*/lib/*/site-packages/kernelkiln/templates/Dockerfile.j2")
    assert installed.stat().st_size


def test_init_takes_another_source_of_kiln_and_renews_a_factorys_workflows(kiln, folder):
    assert kiln("init", "--kiln", "something-else==1").code == 2
    assert kiln("init", "--workflows").code == 2
    assert kiln("init", "--kiln", "git+https://example.com/kernelkiln@v1").code == 0
    assert '"kernelkiln @ git+https://example.com/kernelkiln@v1"' in Path("noxfile.py").read_text()
    assert not Path("tools").exists()
    Path(".github/workflows/release.yml").write_text("name: as it was")
    assert kiln("init", "--workflows", "--json").json["files"] == [".github/workflows/release.yml"]
