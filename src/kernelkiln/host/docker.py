"""The Docker engine, through its CLI: that alone has BuildKit, and follows the user's context."""

from __future__ import annotations

import json
import os
import subprocess
from dataclasses import dataclass
from typing import Any

from kernelkiln.errors import HostError
from kernelkiln.hardware import CPUS
from kernelkiln.host.process import run

_SYSTEMS_CONTAINERD = "/run/containerd/containerd.sock"


@dataclass(frozen=True)
class Engine:
    id: str
    version: str
    cpu: str
    cores: int
    memory: int
    root: str
    context: str
    # Whether it runs on this machine's own kernel and disks.
    is_local: bool
    # Only with that store can the engine's own builder export a cache.
    has_containerd_store: bool = False
    # Where that store is, when the system's containerd keeps it outside `root`.
    containerd_root: str | None = None
    # It answers on a socket as Docker does, and has no BuildKit.
    is_podman: bool = False


def docker(*arguments: str, timeout: float | None = 120) -> subprocess.CompletedProcess[str]:
    remedy = "install Docker Engine 20.10 or later, and check it with `docker info`"
    return run(["docker", *arguments], timeout=timeout, remedy=remedy)


def find_engine() -> Engine:
    result = docker("info", "--format", "{{json .}}", timeout=30)
    try:
        info: dict[str, Any] = json.loads(result.stdout)
    except ValueError:
        info = {}
    is_podman = bool(info) and "Podman" in docker("version", timeout=30).stdout
    if is_podman and "ServerVersion" not in info:
        remedy = "install Docker's own CLI, which can also reach `podman system service` through DOCKER_HOST"
        raise HostError("the `docker` command here is Podman's, which kiln cannot drive", remedy)
    if not info.get("ServerVersion"):
        reason = " ".join(info.get("ServerErrors") or [result.stderr.strip()])
        raise HostError(
            f"the Docker engine does not answer: {reason}",
            "start Docker, and check that this user may reach it (`docker info`)",
        )
    has_containerd_store = "io.containerd.snapshotter" in str(info.get("DriverStatus"))
    # An engine that starts its own containerd keeps the store under its root. Before 27.1, none says which it does.
    is_the_systems = (info.get("Containerd") or {}).get("Address", _SYSTEMS_CONTAINERD) == _SYSTEMS_CONTAINERD
    return Engine(
        id=info["ID"],
        version=info["ServerVersion"],
        cpu=CPUS.get(info["Architecture"], info["Architecture"]),
        cores=info["NCPU"],
        memory=info["MemTotal"],
        root=info["DockerRootDir"],
        context=docker("context", "show").stdout.strip() or "default",
        is_local=(info["Name"], info["KernelVersion"]) == (os.uname().nodename, os.uname().release),
        has_containerd_store=has_containerd_store,
        containerd_root="/var/lib/containerd" if has_containerd_store and is_the_systems else None,
        is_podman=is_podman,
    )


def inspect_image(name: str) -> dict[str, Any] | None:
    """The engine's record of a local image, or None when it has no such image."""
    result = docker("image", "inspect", "--", name)
    return None if result.returncode else dict(json.loads(result.stdout)[0])
