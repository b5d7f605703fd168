"""A release's `layout`, from the matrix to the Dockerfile, the promise, the catalog and `kiln pick`."""

import json
import runpy
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from support import ROOT
from support.matrices import write_matrix

from kernelkiln.records.catalog import ArchStatus, Catalog, Entry
from kernelkiln.records.promise import Promise

pytestmark = pytest.mark.usefixtures("folder")

ENTRYPOINT = "/usr/local/bin/kiln-entrypoint"
OLD_VLLM = {"vllm": "0.11.0", "torch": "2.8.0", "cuda": "12.8", "lmcache": None}


@pytest.fixture
def rendered(kiln):
    def render(**settings):
        write_matrix(**settings)
        assert kiln("render").code == 0
        return Path("images/r-t/Dockerfile").read_text()

    return render


def last(dockerfile, keyword):
    return [line for line in dockerfile.splitlines() if line.startswith(f"{keyword} ")][-1].partition(" ")[2]


@pytest.mark.parametrize(
    ("settings", "user", "workdir", "server"),
    [
        ({}, "1000:0", "/workspace", []),
        ({"layout": "vllm-openai"}, "0:0", "/vllm-workspace", ["vllm", "serve"]),
        ({"layout": "vLLM-OpenAI-nonroot"}, "2000:0", "/home/vllm", ["vllm", "serve"]),
        (
            {"layout": "vllm-openai", **OLD_VLLM},
            "0:0",
            "/vllm-workspace",
            ["python3", "-m", "vllm.entrypoints.openai.api_server"],
        ),
    ],
)
def test_it_sets_the_user_the_folder_and_the_entrypoint(rendered, settings, user, workdir, server):
    dockerfile = rendered(**settings)
    assert (last(dockerfile, "USER"), last(dockerfile, "WORKDIR")) == (user, workdir)
    assert json.loads(last(dockerfile, "ENTRYPOINT")) == [ENTRYPOINT, *server]
    assert ("CMD" in dockerfile.partition("AS final")[2]) == (not server)
    assert ("VLLM_USE_FLASHINFER_SAMPLER" in dockerfile) == (not server)
    text = Path("images/r-t/promise.json").read_text()
    assert Promise.parse(text, "").layout == settings.get("layout", "dynamo").lower()
    assert ("layout" in text) == bool(server)


def test_all_layouts_share_every_step_up_to_kilns_own(rendered):
    def steps(dockerfile):
        lines = dockerfile.partition("/opt/kiln/share\n")[0].splitlines()
        return [line for line in lines if not line.startswith("#")]

    assert steps(rendered(layout="vllm-openai")) == steps(rendered())


def test_an_unknown_layout_is_refused_and_one_with_no_vllm_warned_of(kiln):
    write_matrix(layout="openai")
    refused = kiln("check")
    assert refused.code == 2
    assert "use one of: dynamo, vllm-openai, vllm-openai-nonroot" in refused.err
    write_matrix(layout="vllm-openai", vllm=None)
    warned = kiln("check")
    assert warned.code == 0
    assert "the release has no `vllm`" in warned.err + warned.out


def test_pick_gives_a_command_that_serves_from_a_matrix_and_from_a_catalog(kiln, monkeypatch):
    monkeypatch.delenv("KILN_CATALOG", raising=False)
    write_matrix(layout="vllm-openai")
    entry = Entry("r-t", "r", "t", "x86_64", "r-t", 1, "sha256:" + "0" * 64, {"sm_120": ArchStatus("unverified")})
    assert "layout" not in Catalog("example.com/serve", [entry]).text()
    Path("catalog.json").write_text(Catalog("example.com/serve", [replace(entry, layout="vllm-openai")]).text())
    for source in ((), ("--catalog", "catalog.json")):
        [command] = [line for line in kiln("pick", "--gpu", "sm_120", *source).out.splitlines() if "docker run" in line]
        assert ":/root/.cache/huggingface example.com/serve:r-t" in command
        assert command.endswith(" --model MODEL")


@pytest.mark.parametrize(
    ("command", "is_a_server"),
    [
        ("/opt/venv/bin/vllm serve m", True),
        ("-u -X faulthandler -m vllm.entrypoints.openai.api_server --model=m", True),
        ("-m vllm.entrypoints.cli.main serve m", True),
        ("-m dynamo.vllm --model m", True),
        ("/opt/venv/bin/vllm serve --help=all", False),
        ("/opt/venv/bin/vllm bench serve", False),
        ("-m dynamo.frontend", False),
        ("tool.py -m dynamo.vllm", False),
        ("-c 'import vllm' serve", False),
        ("", False),
    ],
)
def test_which_commands_run_the_preflight_themselves(command, is_a_server):
    hook = runpy.run_path(str(ROOT / "templates/preflight_hook.py"))
    assert hook["starts_a_server"](shlex.split(command)) == is_a_server
