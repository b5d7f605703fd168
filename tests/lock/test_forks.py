"""What a fork needs at run time is read from its own files."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import InvalidRequirement
from support.archives import write_files
from support.git_server import commit, serving_git

from kernelkiln.lock.project import listed_requirements
from kernelkiln.lock.sources import fingerprints
from kernelkiln.matrix import load_matrix

LOCK = Path("images/locks/r-x86_64.json")
DYNAMIC = '[project]\nname = "any"\ndynamic = ["dependencies"]\n'
VLLM = {
    "pyproject.toml": DYNAMIC,
    "requirements/cuda.txt": "-r common.txt\n--extra-index-url https://example.com\nflashinfer-cubin==9\nkernels[cu13]\n",
    "requirements/common.txt": "# Comment\r\njinja2 >= 3  # Why\r\n",
}


def requires(name):
    return json.loads(LOCK.read_text())["sources"][name].get("requires")


def test_a_vllm_from_git_locks_what_its_setup_would_ask_for(kiln, packages, folder):
    commit(folder / "git/vllm.git", VLLM)
    with serving_git(folder / "git") as address:
        packages.write_matrix(
            components=None, vllm=f"{{version: 0.17.0.dev3+gabc, git: 'http://{address}/vllm.git', ref: main}}"
        )
        outcome = kiln("lock")
    assert requires("vllm") == ["jinja2>=3", "kernels[cu12]"]
    assert "so it is judged as 0.17.0" in outcome.err


def test_a_lock_from_before_those_files_were_read_is_current_until_it_is_locked_again(kiln, packages, folder):
    write_files(folder / "fork", VLLM)
    packages.write_matrix(components=None, vllm="{version: 0.17.0.dev3, path: fork}")
    kiln("lock")
    release = load_matrix().cells[0].release
    today, before = fingerprints(release.component("vllm"), release, folder)
    LOCK.write_text(LOCK.read_text().replace(today, before))
    assert kiln("lock", "--check").code == 0
    assert "written" in kiln("lock").out
    write_files(folder / "fork", {"requirements/common.txt": "urllib3"})
    assert kiln("lock", "--check").code == 1


@pytest.mark.parametrize("declares", [True, False])
def test_any_project_may_name_its_file_and_one_that_does_not_is_said(kiln, packages, folder, declares):
    table = '[tool.setuptools.dynamic]\ndependencies = {file = "requirements.txt"}\n' * declares
    write_files(folder / "own", {"pyproject.toml": DYNAMIC + table, "requirements.txt": "urllib3"})
    packages.write_matrix(components="{own: {version: 1, path: own}}")
    assert ("only running its setup would tell which packages own needs" in kiln("lock").err) != declares
    assert requires("own") == ["urllib3"] * declares


NAMES = ["a.txt", "b.txt", "in/c.txt"]
LINES = st.sampled_from(
    ["x>=1", "y  # -r a.txt", "", "--pre", "-r a.txt", "-rb.txt", "--requirement=in/c.txt", "-r ../b.txt"]
)


@given(st.fixed_dictionaries(dict.fromkeys(NAMES, st.lists(LINES, max_size=3).map("\n".join))))
def test_any_includes_end_in_requirements_or_an_error(texts):
    try:
        assert set(listed_requirements(texts, "a.txt")) <= {"x>=1", "y"}
    except InvalidRequirement as error:
        assert "includes" in str(error)
