"""The layout vllm-openai, with a team's template that installs a stand-in for vLLM's server."""

import json
import shutil

import pytest
from support.archives import write_files
from support.charts import CHARTS, check_a_wrong_gpu_stops_it, starter
from support.engine import Factory, manifest_of, remove_tags, run
from support.fake_driver import L4, RTX

pytestmark = pytest.mark.docker

SERVER = """#!/opt/dynamo/venv/bin/python3
import getpass, json, os, pathlib, sys
pathlib.Path("~/.cache/vllm").expanduser().mkdir(parents=True)
print(json.dumps({"pid": os.getpid(), "user": getpass.getuser(), "folder": os.getcwd(), "arguments": sys.argv[1:]}))
"""
TEMPLATE = """{% extends "kiln/Dockerfile.j2" %}
{% block runtime_extras %}
COPY server.py {{ venv }}/bin/vllm
COPY server.py {{ site }}/vllm/entrypoints/openai/api_server.py
{% endblock %}
"""


@pytest.fixture(scope="module")
def image(first, tmp_path_factory):
    original, built = first
    factory = Factory(shutil.copytree(original.folder, tmp_path_factory.mktemp("layout") / "f"), original.command)
    repository = built["image"].partition(":")[0]
    factory.edit("matrix.yaml", f"image: {repository}", f"image: {repository}-layout")
    factory.edit("matrix.yaml", "    as_of:", "    layout: vllm-openai\n    as_of:")
    write_files(factory.folder, {"server.py": SERVER, "templates/Dockerfile.j2": TEMPLATE})
    (factory.folder / "server.py").chmod(0o755)
    result = factory.build("tiny-sm120")
    assert result["compiled"] == []
    yield result["image"]
    remove_tags(f"{repository}-layout")


def test_each_chart_starts_the_server_as_process_1_after_one_preflight(image, tmp_path):
    start = starter(image, tmp_path)
    for chart, (entrypoint, _, arguments) in CHARTS.items():
        started = start(chart, RTX)
        assert started.returncode == 0, started.stderr
        assert started.stderr.count("[shared-memory]") == 1
        assert json.loads(started.stdout) == {
            "pid": 1,
            "user": "uid-1000540000" if chart == "kserve-llm" else "root",
            "folder": "/vllm-workspace",
            "arguments": {None: ["serve", *arguments], "python": arguments[2:]}.get(entrypoint, arguments),
        }
        check_a_wrong_gpu_stops_it(start, chart)
    assert start("llm-d", L4, options=["--env=KILN_PREFLIGHT=0"]).returncode == 0
    assert start("docker", RTX, options=["--user=1000:0", "--cap-drop=ALL"]).returncode == 0


def test_kiln_still_verifies_it_and_upstreams_paths_are_there(kiln, image):
    assert kiln("verify", image, "--rehearse", "--json").json["verdict"] == "rehearsed"
    assert manifest_of(image)["layout"] == "vllm-openai"
    script = "test -x /usr/local/bin/vllm; ls /usr/local/lib/python3.12/dist-packages/tiny; curl --version"
    assert "curl" in run("docker", "run", "--rm", "--network=none", "--entrypoint=bash", image, "-ec", script).stdout
