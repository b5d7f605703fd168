"""An image's entrypoint, in an image and outside any."""

import json
import subprocess
import sys

from support import ROOT
from support.archives import write_files
from support.engine import run
from support.fake_driver import L4, RTX, build_fake_driver

MANIFEST = {
    "cell": "r-sm120",
    "arches": ["sm_120"],
    "versions": {"cuda": "12.9"},
    "general_kernels": {"lmcache": [["sm_120"]], "torch": [["sm_80", "sm_90", "sm_120"]]},
    "audit": {"oldest_driver": {"sm_120": "575.51.03"}},
    "alternatives": [
        {"cell": "r-sm89", "arches": ["sm_89"], "cuda_major": 12},
        {"cell": "old-sm120", "arches": ["sm_120"], "cuda_major": 12},
        {"cell": "r-a3", "arches": ["ascend910_93"], "cuda_major": None},
    ],
}


def entrypoint_in(folder, **changes):
    """The command, to which another is added."""
    write_files(
        folder,
        {"manifest.json": json.dumps(MANIFEST | changes), "bin/python": f'#!/bin/sh\nexec {sys.executable} "$@"\n'},
    )
    (folder / "bin/python").chmod(0o755)
    return ["env", f"KILN_PREFIX={folder}", "bash", "-p", str(ROOT / "templates/entrypoint.sh")]


def check_a_server_that_skips_the_entrypoint(image, start):
    """As Dynamo's operator starts it. Python stops before it seeks the module, which need not be there."""
    options = [*start, "--env=LD_LIBRARY_PATH=/fake", f"--env=FAKE_GPUS={L4}", "--entrypoint=python3"]
    refused = run(*options, image, "-m", "dynamo.vllm", "--model", "m", check=False)
    assert refused.returncode == 4, refused.stderr
    assert refused.stderr.endswith("KILN_PREFLIGHT=0 starts it all the same.\n")
    assert run(*options, image, "-c", "print('no server')").stderr == ""


def check_the_preflight(image, folder, remedy):
    """Of an image for sm_120."""
    folder.chmod(0o755)
    start = ["docker", "run", "--rm", "--network=none", f"--volume={build_fake_driver(folder)}:/fake:ro"]
    on_an_l4 = [*start, "--env=LD_LIBRARY_PATH=/fake", f"--env=FAKE_GPUS={L4}"]
    refused = run(*on_an_l4, image, "echo", "started", check=False)
    print(f"\n{refused.stderr}")
    assert refused.returncode == 4, refused.stderr
    assert refused.stdout == "", refused.stderr
    assert remedy in refused.stderr, refused.stderr
    assert run(*on_an_l4, "--env=KILN_PREFLIGHT=0", image, "echo", "started").stdout == "started\n"
    assert run(*on_an_l4, image, "kiln", "--version").stderr == ""

    check_a_server_that_skips_the_entrypoint(image, start)

    script = "trap 'echo TERM; exit 7' TERM; echo $$; sleep 600 & wait"
    command = [*start, f"--cidfile={folder}/id", "--env=LD_LIBRARY_PATH=/fake", f"--env=FAKE_GPUS={RTX}", image]
    with subprocess.Popen(
        [*command, "bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        pid = process.stdout.readline()
        run("docker", "stop", (folder / "id").read_text())
        output, warnings = process.communicate()
    assert pid == "1\n"
    assert output == "TERM\n"
    assert process.returncode == 7
    assert "[shared-memory]" in warnings
    assert "error" not in warnings
