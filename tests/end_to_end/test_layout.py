"""The layout vllm-openai, with a team's template that installs a stand-in for vLLM's server."""

import json
import shutil

import pytest
from support.archives import write_files
from support.charts import CHARTS, check_a_wrong_gpu_stops_it, starter
from support.engine import Factory, inspect, manifest_of, remove_tags, run
from support.fake_driver import L4, RTX

pytestmark = pytest.mark.docker

SERVER = """#!/opt/dynamo/venv/bin/python3
import getpass, http.server, json, os, pathlib, sys
if "--warming" in sys.argv:
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200), self.end_headers(), self.wfile.write(b'{"data": [{"id": "m"}]}')
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            kernel = pathlib.Path(os.environ["TRITON_CACHE_DIR"], sys.argv[2])
            if not kernel.exists():
                kernel.parent.mkdir(exist_ok=True), kernel.write_text("cubin"), pathlib.Path("/tmp/stray").touch()
            self.do_GET()
    http.server.HTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler).serve_forever()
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


def test_warming_adds_one_layer_with_the_cache_and_nothing_else(kiln, image, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    monkeypatch.setenv("HF_HOME", str(tmp_path))

    def warm(name, model, *words):
        return kiln("warm", name, "--model", model, "--gpus=none", "--network=none", "--json", *words)

    warmed = warm(image, "a", "--serve=--warming").json
    assert (warmed["image"], warmed["caches"]) == (f"{image}-warm", {"triton": 5})
    old, new = inspect(image), inspect(warmed["image"])
    assert new["RootFS"]["Layers"][:-1] == old["RootFS"]["Layers"]
    assert set(new["Config"]["Env"]) == {*old["Config"]["Env"], "KILN_CACHE_DIR=/opt/kiln/cache"}
    assert new["Config"]["Labels"] == old["Config"]["Labels"] | {"io.kernelkiln.warmed": "a"}
    for key in ("Entrypoint", "Cmd", "User", "WorkingDir"):
        assert new["Config"].get(key) == old["Config"].get(key)
    assert "hunter2" not in json.dumps(new)

    again = warm(warmed["image"], "b", "--serve=--warming", "--tag", f"{image}-both").json
    assert again["caches"] == {"triton": 5}
    program = "import os; os.chdir(os.environ['TRITON_CACHE_DIR']); open('a', 'a'); print(*sorted(os.listdir()))"
    start = ("docker", "run", "--rm", "--network=none", "--user=4321", "--entrypoint=python3")
    assert run(*start, again["image"], "-c", f"{program}; assert not os.path.exists('/tmp/stray')").stdout == "a b\n"
    assert "is read-only" in run(*start, "--read-only", again["image"], "-c", "").stderr

    for name, words, code, said in (
        (warmed["image"], ["--serve=--warming"], 1, "compiled nothing"),
        (image, [], 1, "was not served"),
        (image, ["--tag=Not Valid"], 2, "Not Valid"),
    ):
        refused = warm(name, "a", f"--tag={image}-never", *words)
        assert (refused.code, said in refused.json["error"]["message"]) == (code, True), refused.out
    assert not run("docker", "images", "--quiet", f"{image}-never").stdout
