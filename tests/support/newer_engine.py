"""Debian 13's Docker, unpacked, with the containerd image store. It leaves this machine's own engine as it is.

`python -m support.newer_engine COMMAND ...` runs a command against a new, empty one.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kernelkiln.files import cache_folder
from kernelkiln.host.apt import unpack_package
from support.engine import run

SOURCE = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main"


def _programs():
    """runc is this machine's own, since Debian 13's needs a newer glibc than Debian 12 has."""
    kept = cache_folder() / "tests" / "newer-engine"
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
            (programs := Path(scratch, "bin")).mkdir()
            for name in ("containerd", "docker.io"):
                for path in unpack_package(name, Path(scratch, name), print, SOURCE).glob("usr/*bin/*"):
                    path.replace(programs / path.name)
            # With --bridge=none, dockerd deletes the interface named docker0, which is the other engine's.
            (programs / "dockerd").write_bytes((programs / "dockerd").read_bytes().replace(b"docker0", b"absent0"))
            programs.replace(kept)
    return kept


@contextmanager
def newer_engine():
    """Yields its DOCKER_HOST. It makes no bridge and no firewall rule, so builds use the host's network."""
    env = os.environ | {"PATH": f"{_programs()}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory(prefix="kiln-engine-", dir="/var/tmp") as folder, ExitStack() as stack:
        host, store = f"unix://{folder}/docker.sock", f"{folder}/containerd.sock"
        Path(folder, "containerd.toml").write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n')
        settings = {"hosts": [host], "containerd": store, "features": {"containerd-snapshotter": True}}
        settings |= {name: f"{folder}/{name}" for name in ("data-root", "exec-root", "pidfile")}
        settings |= {"bridge": "none", **dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False)}
        Path(folder, "daemon.json").write_text(json.dumps(settings))
        places = (f"--root={folder}/store", f"--state={folder}/state", f"--address={store}")
        log = stack.enter_context(Path(folder, "log").open("w"))
        for command in (
            ["containerd", f"--config={folder}/containerd.toml", *places],
            ["dockerd", f"--config-file={folder}/daemon.json"],
        ):
            process = stack.enter_context(subprocess.Popen(command, env=env, stdout=log, stderr=log))
            stack.callback(process.terminate)
        stack.callback(_unmount_its_namespaces, folder)
        deadline = time.monotonic() + 90
        while run("docker", f"--host={host}", "info", check=False).returncode:
            assert process.poll() is None, Path(folder, "log").read_text()
            assert time.monotonic() < deadline, Path(folder, "log").read_text()
            time.sleep(0.5)
        yield host


def _unmount_its_namespaces(folder):
    for path in Path(folder).glob("exec-root/netns/*"):
        run("umount", path, check=False)


if __name__ == "__main__":
    with newer_engine() as address:
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | {"DOCKER_HOST": address}).returncode)
