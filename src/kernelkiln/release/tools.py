"""cosign, syft and grype: this machine's own where they are new enough, or else conda-forge's."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from packaging.version import Version

from kernelkiln.build.programs import fetched_program
from kernelkiln.errors import HostError
from kernelkiln.files import replacing
from kernelkiln.hardware import docker_platform
from kernelkiln.host.config import ca_bundle
from kernelkiln.host.network import NetworkSettings
from kernelkiln.host.process import run
from kernelkiln.text import last_line, without_credentials

# Earlier releases of cosign 3 have a fault in verification, and cosign 2 cannot read what 3 writes.
VERSIONS = {"cosign": "3.0.4", "syft": "1.44.0", "grype": "0.110.0"}

_SYFT_SETTINGS = {
    "SYFT_CHECK_FOR_APP_UPDATE": "false",
    # Packages, and not each of their 100,000 files.
    "SYFT_FILE_METADATA_SELECTION": "none",
    "SYFT_RELATIONSHIPS_PACKAGE_FILE_OWNERSHIP": "false",
}


def program(name: str, say: Callable[[str], None]) -> str:
    if installed := shutil.which(name):
        found = re.search(r"Version: +v?([0-9]+\.[0-9]+\.[0-9]+)", run([installed, "version"]).stdout)
        if found and Version(found[1]) >= Version(VERSIONS[name]):
            return installed
    return str(fetched_program(name, VERSIONS[name], NetworkSettings.of_this_machine(), say))


def environment(**settings: str) -> dict[str, str]:
    """These programs take a private CA from SSL_CERT_FILE alone."""
    bundle = ca_bundle()
    return os.environ | ({"SSL_CERT_FILE": str(bundle)} if bundle else {}) | settings


def error_of(result: subprocess.CompletedProcess[str]) -> str:
    """Return the line with which one of these programs failed."""
    return without_credentials(last_line(result.stderr).removeprefix("error during command execution: "))


def write_sbom(reference: str, path: Path, say: Callable[[str], None], cpu: str | None = None) -> None:
    """Scan the image in the registry, so that the SBOM describes the very bytes of the digest."""
    command = [program("syft", say), "scan", f"registry:{reference}", "--select-catalogers=+conda-meta-cataloger,-file"]
    # From an index, syft would take the image for this machine's CPU.
    command += [f"--platform={docker_platform(cpu)}"] if cpu else []
    with replacing(path) as temporary:
        result = run([*command, f"--output=spdx-json={temporary}"], env=environment(**_SYFT_SETTINGS))
        if result.returncode:
            remedy = "check the registry, and that TMPDIR has room for the image"
            raise HostError(f"syft failed: {error_of(result)}", remedy)
