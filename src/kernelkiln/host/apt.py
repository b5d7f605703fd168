"""Use a Debian package's files without installing it."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

from kernelkiln.errors import HostError
from kernelkiln.host.process import run_streaming


def unpack_package(name: str, folder: Path, log: Callable[[str], None], source: str | None = None) -> Path:
    """Have apt fetch and verify it, keeping all of apt's state in `folder`. Returns the root of its files.

    `source` is a line of sources.list, in place of the host's own.
    """
    if not shutil.which("apt-get"):
        raise HostError(f"{name} is needed, and is not installed", f"install {name}")
    (folder / "lists/partial").mkdir(parents=True)
    options = {"Dir::State::Lists": folder / "lists", "Dir::Cache": folder, "APT::Sandbox::User": "root"}
    if source:
        (folder / "sources.list").write_text(f"{source}\n")
        options |= {"Dir::Etc::SourceList": folder / "sources.list", "Dir::Etc::SourceParts": folder / "lists/partial"}
    apt = ["apt-get", "-qq", *(f"-o{option}={value}" for option, value in options.items())]
    # An unrelated source of the host's may be down. The download shows whether enough arrived.
    run_streaming([*apt, "update"], log)
    run_streaming([*apt, "download", name], log, cwd=folder)
    archive = next(folder.glob(f"{name}_*.deb"), None)
    if archive is None or run_streaming(["dpkg-deb", "--extract", str(archive), str(folder / "files")], log):
        raise HostError(
            f"{name} is needed, and apt cannot fetch it", f"check the host's apt sources, or install {name}"
        )
    return folder / "files"
