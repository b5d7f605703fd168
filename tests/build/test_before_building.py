"""What `kiln build` settles in seconds, before any long step."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from support import ROOT
from support.archives import write_files
from support.engine import Factory, run
from support.servers import free_port, serving

from kernelkiln.build import base, capacity, sources
from kernelkiln.build.base import debian_suite
from kernelkiln.build.secrets import proxy_arguments, settings_script, write_secrets
from kernelkiln.errors import HostError
from kernelkiln.host.docker import Engine
from kernelkiln.host.network import NetworkSettings
from kernelkiln.host.resources import GIB, Resources, local_resources
from kernelkiln.lock.store import current_lock
from kernelkiln.matrix import Component, load_matrix
from kernelkiln.records.lock import Base

SHIPPED = ("--matrix", ROOT / "matrix.yaml")
ENGINE = Engine("id", "20.10.24+dfsg1", "x86_64", 64, 256 * GIB, "/", "default", is_local=True)
LMCACHE = Component("lmcache", "0.3.14")


@pytest.fixture
def cell():
    return load_matrix(ROOT / "matrix.yaml").cell("1.0.1-sm120")


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["1.0.1-sm12"], 2, "did you mean `1.0.1-sm120`?"),
        (["1.0.1-sm120", "--cache", "Registry/X:tag"], 2, "not an image repository"),
        (["1.0.1-sm120", "--wheels-only"], 2, "add --wheels DIR"),
        (["1.0.1-sm120", "--prebuilt", "vlm"], 2, "did you mean `vllm`?"),
        (["1.0.1-sm120", "--jobs", "0"], 2, "not a number of jobs"),
        (["1.0.1-sm120", "--prebuilt", "vLLM"], 3, "docker is not installed"),
    ],
)
def test_bad_usage_is_told_even_with_no_docker(kiln, monkeypatch, words, code, message):
    monkeypatch.setenv("PATH", "")
    outcome = kiln("build", *words, *SHIPPED)
    assert outcome.code == code
    assert message in outcome.err


@pytest.mark.docker
def test_an_engine_that_does_not_answer(kiln, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    outcome = kiln("build", "1.0.1-sm120", "--prebuilt", "vllm", "--json", *SHIPPED)
    assert outcome.code == 3
    assert outcome.json["error"]["kind"] == "environment"


@pytest.mark.docker
def test_sources_that_cannot_be_reached_are_named_with_the_ways_round(kiln, monkeypatch, tmp_path):
    monkeypatch.setenv("KILN_GIT_MIRROR", f"http://me:hunter2@127.0.0.1:{free_port()}")
    monkeypatch.setattr(capacity, "check_disk", lambda *_: None)
    monkeypatch.setattr(capacity, "check_memory", lambda *_: None)
    outcome = kiln("build", "1.0.1-sm120", "--matrix", Factory.copy_of_ours(tmp_path).folder / "matrix.yaml")
    named = ("cutlass", "flash-attention", "FlashMLA", "qutlass", "triton")
    offered = ("KILN_GIT_MIRROR", "--from DIR", "--prebuilt vllm")
    assert outcome.code == 3
    assert [text for text in (*named, *offered) if text not in outcome.err] == []
    assert "hunter2" not in outcome.err


@pytest.mark.docker
def test_a_builder_that_does_not_exist(kiln):
    outcome = kiln("build", "1.0.1-sm120", "--builder", "absent", *SHIPPED)
    assert outcome.code == 3
    assert "docker buildx create" in outcome.err


def test_tags_name_what_is_prebuilt(cell):
    assert [cell.tag(), cell.tag(["vllm", "lmcache"])] == ["1.0.1-sm120", "1.0.1-sm120-prebuilt-lmcache-vllm"]


@pytest.mark.parametrize(("change", "message"), [({"version": "19.03.15"}, "too old"), ({"cpu": "aarch64"}, "runs on")])
def test_an_engine_that_cannot_build_the_cell(cell, change, message):
    capacity.check_engine(ENGINE, cell)
    with pytest.raises(HostError, match=message):
        capacity.check_engine(replace(ENGINE, **change), cell)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ('{"host": {}, "version": {"Version": "5.8.2"}}', "the `docker` command here is Podman's"),
        (
            '{"ID": "1", "ServerVersion": "5.8.2", "Architecture": "amd64", "NCPU": 2, "MemTotal": 1,'
            ' "DockerRootDir": "/", "Name": "vm", "KernelVersion": "1"}',
            "podman build --format docker -f images/1.0.1-sm120/Dockerfile .",
        ),
    ],
    ids=["as-the-command", "behind-the-socket"],
)
def test_podman_is_called_by_its_name(kiln, tmp_path, monkeypatch, info, message):
    script = f"#!/bin/sh\ncase $1 in info) echo '{info}';; version) echo ' Podman Engine:';; esac\n"
    write_files(tmp_path, {"docker": script})
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = kiln("build", "1.0.1-sm120", *SHIPPED)
    assert outcome.code == 3
    assert message in outcome.err


def test_a_builder_that_ignores_the_dockerfiles_shell_is_stopped_at_the_first_step():
    lines = (ROOT / "images/1.0.1-sm120/Dockerfile").read_text().splitlines()
    first = next(line for line in lines if line.startswith("RUN ")).removeprefix("RUN ")
    assert run("bash", "-euc", first).stderr == ""
    ignored = run("sh", "-c", first, check=False)
    assert ignored.returncode == 1
    assert "--format docker" in ignored.stderr


@pytest.mark.parametrize(
    ("cores", "gib", "gib_per_job", "jobs"),
    [(2, 24, None, 2), (64, 16, None, 5), (64, 512, None, 64), (64, 16, 7, 2), (8, 2, None, 1)],
)
def test_jobs_follow_cores_and_memory(cores, gib, gib_per_job, jobs):
    assert capacity.compile_jobs(Resources(cores, gib * GIB), replace(LMCACHE, gib_per_job=gib_per_job)) == jobs


def test_too_little_memory():
    capacity.check_memory(Resources(2, 4 * GIB), [LMCACHE])
    with pytest.raises(HostError, match=r"needs 4\.0 GiB of memory, and 3\.0 GiB is available"):
        capacity.check_memory(Resources(2, 3 * GIB), [LMCACHE])


def test_the_containerd_stores_disk_counts_too(cell, tmp_path, monkeypatch):
    usage, engine = shutil.disk_usage("/"), replace(ENGINE, has_containerd_store=True, containerd_root="/store")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=(35 if path == "/store" else 99) * GIB))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(HostError, match=r"about 40\.0 GiB of disk, and 35\.0 GiB is free") as raised:
        capacity.check_disk(engine, cell)
    assert raised.value.place == "/store"


def test_too_little_disk(cell, tmp_path, monkeypatch):
    def with_free(gib):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=gib * GIB))
        return capacity.check_disk(ENGINE, cell)

    usage = shutil.disk_usage("/")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(HostError, match=r"10\.0 GiB is free"):
        with_free(10)
    assert with_free(100) is None
    assert "enough with the cache" in with_free(10)
    with pytest.raises(HostError, match=r"1\.0 GiB is free"):
        with_free(1)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/b/cpu.max": "max 100000"}, (16, 64)),
        ("0::/a/b", {"a/memory.max": str(8 * GIB), "a/b/cpu.max": "250000 100000"}, (3, 8)),
        ("0::/", {"memory.max": str(4 * GIB), "cpu.max": "50000 100000"}, (1, 4)),
        (
            "4:memory:/pod\n3:cpu,cpuacct:/pod",
            {
                "memory/pod/memory.limit_in_bytes": str(6 * GIB),
                "cpu,cpuacct/pod/cpu.cfs_quota_us": "400000",
                "cpu,cpuacct/pod/cpu.cfs_period_us": "100000",
            },
            (4, 6),
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, (16, 64)),
    ],
)
def test_cgroup_limits_count(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    write_files(tmp_path, {"proc/meminfo": f"MemAvailable:   {64 << 20} kB\n", "proc/self/cgroup": groups})
    write_files(tmp_path / "sys/fs/cgroup", files)
    assert local_resources(tmp_path) == Resources(expected[0], expected[1] * GIB)


def test_every_source_that_is_down_is_named_at_once(locked):
    matrix = load_matrix()
    arguments = matrix.cells[0], current_lock(matrix, matrix.cells[0])
    sources.check_package_sources(*arguments, NetworkSettings.of_this_machine())
    down = f"http://me:hunter2@127.0.0.1:{free_port()}"
    with pytest.raises(HostError) as raised:
        sources.check_package_sources(*arguments, NetworkSettings(down, (), down, down))
    assert "KILN_PYTHON_INDEX and KILN_CONDA_CHANNEL and KILN_APT_MIRROR" in raised.value.remedy
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("package", ["kernels", "urllib3", "setuptools", "libcublas-dev"])
def test_a_mirror_that_lacks_one_package_is_found_out(locked, package):
    matrix = load_matrix()
    locked.projects.pop(package, None)
    locked.files.pop(f"/conda/linux-64/{package}-12.9.1-h0_0.conda", None)
    with pytest.raises(HostError, match=package):
        sources.check_package_sources(
            matrix.cells[0], current_lock(matrix, matrix.cells[0]), NetworkSettings.of_this_machine()
        )


@pytest.mark.parametrize("fault", ["drops a connection", "is busy", "refuses HEAD"])
def test_a_mirror_that_would_serve_the_build_is_not_refused(locked, fault):
    faults = []

    def answer(request):
        if fault == "refuses HEAD" and request.command == "HEAD":
            faults.append(request.path)
            return 405, {}, b""
        if fault != "refuses HEAD" and "openssl" in request.path and len(faults) < 2:
            faults.append(request.path)
            if fault == "drops a connection":
                raise ConnectionResetError
            return 503, {}, b""
        return locked.answer(request)

    matrix = load_matrix()
    with serving(answer) as address:
        network = replace(NetworkSettings.of_this_machine(), conda_channel=f"http://{address}/conda")
        sources.check_package_sources(matrix.cells[0], current_lock(matrix, matrix.cells[0]), network)
    assert len(faults) >= 2


def test_the_hosts_own_settings_are_used(tmp_path, monkeypatch):
    for name in ("KILN_PYTHON_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL", "KILN_CONDA_CHANNEL"):
        monkeypatch.delenv(name, raising=False)
    files = {"pip.conf": "\ufeff[global]\r\nindex_url = https://pip.example\r\n", "uv.toml": "", "condarc": ""}
    for variable, name in zip(("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "CONDARC"), files, strict=True):
        monkeypatch.setenv(variable, str(write_files(tmp_path, files) / name))
    (tmp_path / "condarc").write_text("channel_alias: https://conda.example/\n")
    settings = NetworkSettings.of_this_machine()
    assert settings.python_index == "https://pip.example"
    assert settings.conda_channel == "https://conda.example/conda-forge"
    monkeypatch.setenv("KILN_PYTHON_INDEX", "https://kiln.example")
    assert NetworkSettings.of_this_machine().python_index == "https://kiln.example"


def test_settings_reach_the_shell_as_text_and_no_command_line(folder, monkeypatch):
    index = "https://me:p'$(touch pwned)@mirror.example/simple"
    script = settings_script(NetworkSettings(python_index=index, apt_mirror=index)) + 'printf %s "$PIP_INDEX_URL"'
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout == index
    assert not Path("pwned").exists()
    monkeypatch.setenv("https_proxy", "http://me:hunter2@proxy.example")
    arguments = write_secrets(NetworkSettings(python_index=index), {}, folder) + proxy_arguments()
    assert "--build-arg=https_proxy" in arguments
    assert ".example" not in " ".join(arguments)


@pytest.mark.parametrize(
    ("image", "suite"),
    [
        ("debian:bookworm-slim", "bookworm"),
        ("mirror.example/debian:13.1", "trixie"),
        ("ubuntu:24.04", None),
        ("debian", None),
    ],
)
def test_debootstrap_stands_in_for_plain_debian_only(image, suite):
    assert debian_suite(image) == suite


def test_two_first_builds_make_one_base(monkeypatch, tmp_path):
    made, both_found_none = [], threading.Barrier(2)

    def debootstrap(*_):
        with suppress(threading.BrokenBarrierError):
            both_found_none.wait(0.5)
        made.append({"Id": f"base {len(made)}"})

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(base, "docker", lambda *words, **_: subprocess.CompletedProcess(words, 1, "", "no registry"))
    monkeypatch.setattr(base, "inspect_image", lambda name: made[-1] if made and "debootstrap" in name else None)
    monkeypatch.setattr(base.Bases, "_debootstrap", debootstrap)
    with ThreadPoolExecutor(2) as pool:
        ready = pool.map(base.Bases(ENGINE, None, print, print).provide, [Base(image="debian:12")] * 2)
    assert [each.id for each in ready] == ["base 0", "base 0"]
