"""The weekly proposal, from an index whose history the tests choose, to a repository in a folder."""

import os
from pathlib import Path

import pytest
from support.archives import write_files
from support.git_server import commit, git

from kernelkiln.matrix import load_matrix
from kernelkiln.release.propose import BRANCH

GH = """#!/bin/sh
echo "$@" >> "$0.calls"
case "$2" in list) cat "$0.open" ;; create) echo https://example.com/pull/1 ;; esac
"""


@pytest.fixture
def upstream(packages, kiln):
    packages.add_python("ai-dynamo", "1.0.0", "2026-03-01")
    packages.write_matrix(packages='["ai-dynamo==1.0.0"]')
    assert kiln("lock").code == 0
    assert kiln("render").code == 0
    commit(Path.cwd(), {})
    return packages


def release_a_new_dynamo(upstream, torch="2.9.1"):
    upstream.add_python("nvidia-cuda-runtime-cu12", "12.9.79", "2026-03-01")
    upstream.add_python("torch", "2.10.0", "2026-03-20", ["nvidia-cuda-runtime-cu12==12.9.79"])
    for name in ("cmake", "jinja2", "packaging", "setuptools-scm"):
        upstream.add_python(name, "99", "2026-03-20")
    for name in ("flashinfer-python", "flashinfer-cubin"):
        upstream.add_python(name, "0.6.4", "2026-03-20")
    upstream.add_python("vllm", "0.17.0", "2026-03-20", [f"torch=={torch}"])
    upstream.add_python("ai-dynamo", "1.1.0", "2026-04-01", ["vllm==0.17.0; extra == 'vllm'"])
    upstream.add_python("ai-dynamo", "1.2.0rc1", "2026-04-02")


def test_with_nothing_new_nothing_changes(upstream, kiln):
    assert kiln("release", "propose", "--json").json["added"] == []
    assert git(Path.cwd(), "status", "--porcelain") == ""
    assert kiln("release", "pull-request").code == 2


def test_a_version_that_cannot_be_locked_is_named_and_leaves_the_matrix_as_it_was(upstream, kiln):
    release_a_new_dynamo(upstream, torch="9.9")
    result = kiln("release", "propose", "--json").json
    assert result["added"] == []
    assert git(Path.cwd(), "status", "--porcelain") == ""
    assert "ai-dynamo 1.1.0 is out, and needs a row by hand" in result["passed_over"][0]


def test_a_new_version_becomes_a_pull_request_of_the_matrix_and_its_images_alone(
    upstream, kiln, tmp_path_factory, monkeypatch
):
    release_a_new_dynamo(upstream, torch="2.10.0")
    here, outside = Path.cwd(), tmp_path_factory.mktemp("outside")
    result = kiln("release", "propose", "--json", "--work", outside).json
    assert [row["name"] for row in result.get("added", ())] == ["1.1.0"], result
    assert kiln("lock", "--check").code == 0
    assert kiln("render", "--check").code == 0

    stray = ".github/workflows/matrix.yaml"
    with (outside / "proposal.patch").open("a") as patch:
        patch.write(f"diff --git a/{stray} b/{stray}\nnew file mode 100644\n")
        patch.write(f"--- /dev/null\n+++ b/{stray}\n@@ -0,0 +1 @@\n+on: push\n")
    write_files(outside, {"gh": GH})
    (outside / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{outside}:{os.environ['PATH']}")
    git(outside, "init", "--bare", "origin")
    git(here, "remote", "add", "origin", str(outside / "origin"))
    start = git(here, "rev-parse", "HEAD").strip()
    for waiting, verb in (("[]", "create"), ('[{"url": "https://example.com/pull/1"}]', "edit")):
        git(here, "reset", "--hard", start)
        (outside / "gh.open").write_text(waiting)
        assert kiln("release", "pull-request", "--json", "--work", outside).json["url"] == "https://example.com/pull/1"
        assert (outside / "gh.calls").read_text().splitlines()[-1].startswith(f"pr {verb} ")
    changed = git(outside / "origin", "diff", "--name-only", start, BRANCH).split()
    assert {name.partition("/")[0] for name in changed} == {"matrix.yaml", "images"}
    assert "1.1.0" in {cell.release.name for cell in load_matrix().cells}
