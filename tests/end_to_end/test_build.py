"""A tiny CUDA extension, through the real templates, with real nvcc, in a real Docker engine."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.archives import write_files
from support.engine import Factory, in_image, inspect, run, tags_of
from support.servers import serving

from kernelkiln.build.builder import buildx_command
from kernelkiln.build.progress import Progress
from kernelkiln.build.secrets import write_secrets
from kernelkiln.host.docker import find_engine
from kernelkiln.host.network import NetworkSettings
from kernelkiln.render.steps import Action

pytestmark = pytest.mark.docker

CELL = "tiny-sm120"
PACKAGE = "/opt/dynamo/venv/lib/python3.12/site-packages/tiny"


def test_it_passes_the_gate_and_is_tagged(first, built):
    assert built["compiled"] == ["tiny"]
    assert built["status"] == "audited"
    assert inspect(built["image"])["Id"] == built["id"]
    assert built["image"].endswith(f":{CELL}")
    listing = in_image(built["image"], f"python3 -c 'import tiny._C'; cuobjdump -lelf {PACKAGE}/_C*.so")
    assert {line.split(".")[-2] for line in listing.splitlines()} == {"sm_120"}
    assert "tiny compiles with 3 jobs" in (first[0].folder / built["log"]).read_text()


def test_its_labels_and_manifest_say_what_it_is(built):
    labels = inspect(built["image"])["Config"]["Labels"]
    manifest = json.loads(in_image(built["image"], f"cat {labels['io.kernelkiln.manifest']}"))
    assert labels["io.kernelkiln.arches"] == "sm_120"
    assert manifest["arches"] == ["sm_120"]
    assert labels["io.kernelkiln.status"] == "audited"
    assert manifest["audit"]["verdict"] == "pass"
    assert labels["io.kernelkiln.component.tiny.origin"] == "source"
    assert manifest["device_code"] == {"tiny": "compiled here"}
    assert labels["io.kernelkiln.lock"] == manifest["lock"]
    assert labels["io.kernelkiln.base.origin"] == "debootstrap"
    assert labels["org.opencontainers.image.version"] == CELL


def test_text_from_the_matrix_stays_text(built, note):
    assert inspect(built["image"])["Config"]["Labels"]["org.example.note"] == note
    assert in_image(built["image"], f"cat {PACKAGE}/note.txt") == note


@pytest.mark.parametrize(("user", "name"), [((), "dynamo"), (("--user", "54321:54321"), "uid-54321")])
def test_any_user_has_a_name_caches_and_compilers(built, user, name):
    script = """
        mkdir -p ~/.cache/vllm ~/.triton; touch /workspace/file /workspace/examples/backends/vllm/file; cd ~/.cache/vllm
        printf '#include <Python.h>\\n__global__ void k() {}\\n' > jit.cu
        nvcc -arch sm_120 -c jit.cu -I "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')"
        python3 -c 'import os, pwd; print(pwd.getpwuid(os.getuid()).pw_name)'
    """
    assert in_image(built["image"], script, *user) == name


def test_images_built_on_it_find_dynamos_user_group_and_paths(built):
    script = (
        "touch file; chown dynamo:dynamo file; stat -c '%U:%G' file; id -u dynamo; id -g dynamo; pwd; which python3"
    )
    expected = ["dynamo:dynamo", "1000", "0", "/workspace", "/opt/dynamo/venv/bin/python3"]
    assert in_image(built["image"], script, "--user", "0").split() == expected


def test_it_is_audited_from_outside_and_from_inside(audit, built):
    assert audit(built["image"], "--arch", "sm_120").code == 0
    assert [error["package"] for error in audit(built["image"], "--arch", "sm_90").errors] == ["tiny"]
    assert "passes the audit" in in_image(built["image"], "kiln audit $VIRTUAL_ENV --arch sm_120")


def test_an_extension_without_the_arch_fails_the_gate_and_tags_nothing(factory):
    factory.edit("matrix.yaml", "        env:\n", "        env:\n          TINY_ARCHES: '8.0 9.0'\n")
    failed = factory.kiln("build", CELL, check=False)
    assert failed.returncode == 1
    assert tags_of(factory.repository) == set()
    assert "the image failed its audit" in failed.stderr
    assert "tiny/_C." in failed.stderr
    assert "no code for sm_120" in failed.stderr


def test_a_compile_error_is_shown_without_the_noise_around_it(factory):
    factory.edit("tiny/csrc/tiny.cu", "*= 2", "*= undeclared")
    failed = factory.kiln("build", CELL, "--json", check=False)
    error = json.loads(failed.stdout)["error"]
    assert failed.returncode == 1
    assert error["kind"] == "build-failed"
    assert tags_of(factory.repository) == set()
    assert 'identifier "undeclared" is undefined' in error["message"].splitlines()[1]
    assert "running bdist_wheel" not in error["message"]
    assert "running bdist_wheel" in (factory.folder / error["place"]).read_text()


def test_a_second_build_compiles_nothing_and_gives_the_same_image(first, built):
    again = first[0].build(CELL, "--jobs", "1")
    assert again["compiled"] == []
    assert again["id"] == built["id"]


def test_one_more_package_compiles_nothing_and_its_password_is_kept_nowhere(factory, private_index):
    factory.env = {"UV_INDEX": private_index}
    factory.edit("matrix.yaml", "    as_of:", "    packages: [kiln-test-extra]\n    as_of:")
    factory.kiln("lock")
    result = factory.build(CELL)
    assert result["compiled"] == []
    script = "uv pip list; ! grep -rlsI hunter2 /etc /home /opt/dynamo /opt/kiln /root /run /tmp /var"
    assert "kiln-test-extra" in in_image(result["image"], script, "--user", "0")
    assert "hunter2" not in run("docker", "history", "--no-trunc", result["image"]).stdout + str(
        inspect(result["image"])
    )
    assert run("grep", "-r", "hunter2", factory.folder, check=False).returncode == 1


@pytest.mark.real
def test_a_system_package_comes_through_the_apt_mirror_which_the_image_forgets(factory, built):
    archive = in_image(built["image"], "head -n 1 /etc/apt/sources.list").split()[1]
    asked = []

    def redirect(request):
        asked.append(request.path)
        return 302, {"Location": archive + request.path.removeprefix("/mirror")}, b""

    factory.edit("matrix.yaml", "    as_of:", "    apt_packages: [hello]\n    as_of:")
    # A step that the cache has never seen.
    override = f"{{% block runtime_system %}}{{{{ super() }}}}ENV NEW={factory.repository}\n{{% endblock %}}"
    write_files(factory.folder, {"templates/Dockerfile.j2": '{% extends "kiln/Dockerfile.j2" %}' + override})
    with serving(redirect) as address:
        factory.env = {"KILN_APT_MIRROR": f"http://{address}/mirror"}
        result = factory.build(CELL)
    assert result["compiled"] == []
    assert any("/hello_" in path for path in asked)
    assert in_image(result["image"], f"hello; ! grep -rs {address} /etc /var", "--user", "0") == "Hello, world!"


@pytest.mark.real
def test_a_changed_kiln_from_a_git_url_compiles_nothing(factory, sources, install, tmp_path):
    with (sources / "src/kernelkiln/gate/__init__.py").open("a") as file:
        file.write("# A change to kiln.\n")
    run("git", "-C", sources, "-c", "user.name=tests", "-c", "user.email=tests@example.com", "commit", "-am", "Change")
    (tmp_path / "empty").mkdir()
    fresh = Factory(tmp_path / "empty", [install(f"kernelkiln @ git+file://{sources}")])
    fresh.kiln("init")
    assert str(sources) not in (fresh.folder / "noxfile.py").read_text()
    for name in ("matrix.yaml", "tiny"):
        (factory.folder / name).replace(fresh.folder / name)
    for command in ("check", "lock", "render"):
        fresh.kiln(command)
    result = fresh.build(CELL)
    assert result["compiled"] == []
    assert in_image(result["image"], "tail -n 1 /opt/kiln/lib/*/site-packages/kernelkiln/gate/__init__.py") == (
        "# A change to kiln."
    )


def test_docker_builds_the_rendered_files_with_no_kiln(factory, built, tmp_path):
    network = NetworkSettings.of_this_machine()
    base = inspect(built["image"])["Config"]["Labels"]["org.opencontainers.image.base.name"]
    options = [f"--build-arg={role}_BASE={base}" for role in ("BUILD", "RUNTIME")]
    options += [f"--secret={secret}" for secret in write_secrets(network, {}, tmp_path)]
    options += ["--network=host", "--load", f"--tag={factory.repository}:plain", f"--file=images/{CELL}/Dockerfile"]
    run(*buildx_command(network, print), "build", *options, ".", cwd=factory.folder)
    assert inspect(f"{factory.repository}:plain")["Config"]["Labels"]["io.kernelkiln.status"] == "audited"


@pytest.mark.real
def test_bake_builds_a_releases_cells(factory, built, tmp_path):
    network = NetworkSettings.of_this_machine()
    base = inspect(built["image"])["Config"]["Labels"]["org.opencontainers.image.base.name"]
    factory.kiln("render")
    settings = [f"args.{role}_BASE={base}" for role in ("BUILD", "RUNTIME")]
    settings += [f"secrets={secret}" for secret in write_secrets(network, {}, tmp_path)]
    options = ["--allow=network.host", f"--allow=fs.read={tmp_path}", *(f"--set=*.{setting}" for setting in settings)]
    bake = [*buildx_command(network, print), "bake", "--file=images/docker-bake.json", "--load"]
    bake.append("--file=images/docker-bake.host-network.json")
    log = run(*bake, *options, "--progress=plain", "release_tiny", cwd=factory.folder).stderr
    if find_engine().has_containerd_store:
        progress = Progress(id, id)
        for line in log.splitlines():
            progress.feed(line)
        assert [step.state for step in progress.steps.values() if step.kind is Action.COMPILE] == ["cached"]
    assert inspect(f"{factory.repository}:{CELL}")["Config"]["Labels"]["io.kernelkiln.status"] == "audited"


def test_an_engine_that_cannot_export_a_cache_says_so_and_reuses_wheels(factory, registry):
    if find_engine().has_containerd_store:
        pytest.skip("this engine can export a cache")
    words = (CELL, "--cache", f"{registry}/cache", "--builder", "default")
    assert "cannot export a cache" in factory.kiln("build", *words).stderr
    assert factory.build(*words)["reused"] == ["tiny"]
    next(factory.folder.glob(".kiln/wheels/compiled/tiny-*/*.whl")).write_text("cut short")
    assert "the exported wheel is damaged" in factory.kiln("build", *words, check=False).stderr


def processes_with(text):
    def command_line(path):
        try:
            return path.read_text()
        except (OSError, UnicodeError):
            return ""

    return [path for path in Path("/proc").glob("*/cmdline") if text in command_line(path)]


def eventually(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)
    return condition()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_running_and_loses_no_stage(factory, number):
    sleeping = "sleep\x00" + (seconds := str(600 + os.getpid() % 100))
    factory.edit("matrix.yaml", "        env:\n", f"        env:\n          TINY_SECONDS: {seconds}\n")
    command = [*factory.command, "build", CELL, "--skip-checks"]
    # A shell starts its background jobs with SIGINT ignored, and this may be one.
    options = {
        "stderr": subprocess.PIPE,
        "text": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with subprocess.Popen(command, cwd=factory.folder, start_new_session=True, **options) as kiln:
        try:
            assert eventually(lambda: processes_with(sleeping), 300)
        finally:
            os.killpg(kiln.pid, number)
        assert "interrupted" in kiln.communicate()[1]
    assert kiln.returncode == 130
    assert tags_of(factory.repository) == set()
    assert eventually(lambda: not processes_with(sleeping) and not processes_with(factory.repository), 30)
    factory.edit("matrix.yaml", f"          TINY_SECONDS: {seconds}\n", "")
    resumed = factory.kiln("build", CELL, "--skip-checks")
    assert "compiled: nothing" in resumed.stdout
    assert "install conda packages" not in resumed.stderr
