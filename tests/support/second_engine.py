"""A second Docker engine that has never built anything, reached through a context of its own."""

import json
import shutil
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

from support.engine import run


@contextmanager
def empty_engine():
    """Yields the context's name. Needs root."""
    name = f"kiln-test-{uuid.uuid4().hex[:8]}"
    folder = Path(tempfile.mkdtemp(prefix=name, dir="/var/tmp"))
    config = {
        "hosts": [f"unix://{folder}/docker.sock"],
        "data-root": f"{folder}/data",
        "exec-root": f"{folder}/run",
        "pidfile": f"{folder}/pid",
        "storage-driver": run("docker", "info", "--format", "{{.Driver}}").stdout.strip(),
        "containerd-namespace": name,
        "containerd-plugin-namespace": f"{name}-plugins",
        "iptables": False,
    }
    (folder / "daemon.json").write_text(json.dumps(config))
    # In a network namespace of its own it would have no way out. With `--bridge none` it would delete docker0.
    bridge = name[-12:]
    run("ip", "link", "add", bridge, "type", "bridge")
    run("ip", "address", "add", "192.0.2.1/24", "dev", bridge)
    command = ["dockerd", "--config-file", folder / "daemon.json", "--bridge", bridge]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as daemon:
        try:
            run("docker", "context", "create", name, "--docker", f"host={config['hosts'][0]}")
            while run("docker", "--context", name, "version", check=False).returncode:
                assert daemon.poll() is None, (folder / "log").read_text()
                time.sleep(0.3)
            yield name
        finally:
            daemon.terminate()
            daemon.wait()
            run("docker", "context", "rm", name, check=False)
            run("ip", "link", "delete", bridge, check=False)
            shutil.rmtree(folder, ignore_errors=True)
