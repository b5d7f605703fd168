"""Work out what a name on the command line is, and open it as a tree."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kernelkiln.audit.scan import Budget, Scanner, is_binary
from kernelkiln.audit.tree import DiskTree, Tree
from kernelkiln.errors import HostError, InputError
from kernelkiln.hardware import DOCKER_NAMES, Accelerator

SubjectKind = Literal["library", "wheel", "folder", "image"]

# With skopeo's spellings beside our own.
PREFIXES = {
    "file:": "file",
    "dir:": "file",
    "archive:": "archive",
    "docker-archive:": "archive",
    "oci-archive:": "archive",
    "oci:": "archive",
    "image:": "image",
    "docker-daemon:": "image",
    "registry:": "registry",
    "docker://": "registry",
}

_LOOKS_LIKE_A_PATH = re.compile(r"^[./~]|/$|\.(whl|so|cubin|fatbin|tar|tgz|gz|zst|zip)$|\.so\.")
_WHAT_IT_READS = "name a shared library, a cubin, a wheel, a folder, an image archive or an image"


@dataclass(frozen=True)
class Subject:
    """What is audited: everything at or below `top` in `tree`."""

    name: str
    kind: SubjectKind
    tree: Tree
    top: str = "/"
    # The variables that a process in it would start with.
    env: Mapping[str, str] = field(default_factory=dict)
    # Of an image: the one that was read, and the others in its index.
    platform: str | None = None
    other_platforms: Sequence[str] = ()


def open_subject(
    name: str, devices: Sequence[Accelerator], budget: Budget, cpu: str | None = None, *, has_host: bool = False
) -> Subject:
    """`has_host` says that a lone file will be linked against something."""
    # What is on disk is opened again for its symbols, if they are wanted. An archive can be read only once.
    scanners = {
        "disk": Scanner(devices, budget),
        "wheel": Scanner(devices, budget, reads_symbols=has_host, is_guest=has_host),
        "image": Scanner(devices, budget, reads_symbols=True, is_guest=has_host),
    }
    prefix = next((prefix for prefix in PREFIXES if name.startswith(prefix)), "")
    rest = name.removeprefix(prefix)
    if not rest:
        raise InputError("there is nothing to audit", _WHAT_IT_READS)
    source = PREFIXES.get(prefix) or _guess(name)
    if source in ("image", "registry"):
        return _open_image(name, source, rest, scanners["image"], cpu)
    try:
        return _open_path(name, Path(rest).expanduser(), scanners, cpu, as_archive=source == "archive")
    except FileNotFoundError:
        raise InputError("there is no such file or folder", "check the path", rest) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", "check the path and its permissions", rest) from None


def _guess(name: str) -> str:
    if os.path.lexists(name) or _LOOKS_LIKE_A_PATH.search(name):
        return "file"
    from kernelkiln.host.docker import inspect_image
    from kernelkiln.oci.reference import IMAGE_REFERENCE

    reference = IMAGE_REFERENCE.fullmatch(name)
    try:
        if reference and shutil.which("docker") and inspect_image(name):
            return "image"
    except HostError:
        pass
    if reference and reference["host"]:
        return "registry"
    raise InputError(
        "there is no such file, folder or local image",
        f"check the name. For an image on Docker Hub, write registry:{name}",
        name,
    )


def _open_path(name: str, path: Path, scanners: Mapping[str, Scanner], cpu: str | None, *, as_archive: bool) -> Subject:
    path.stat()
    if not path.is_dir() and not path.is_file():
        raise InputError("this is not a file or a folder", _WHAT_IT_READS, name)
    if as_archive or (path / "oci-layout").is_file():
        return _open_image(name, "archive", str(path), scanners["image"], cpu)
    real = path.resolve()
    if real.is_dir():
        # An unpacked image has its own libraries, and its absolute links are its own too.
        if real != Path("/") and (real / "usr/lib").is_dir() and (real / "etc").is_dir():
            return Subject(name, "image", DiskTree(scanners["disk"], real))
        return Subject(name, "folder", DiskTree(scanners["disk"]), str(real), os.environ)
    with real.open("rb") as file:
        head = file.read(512)
    if is_binary(head):
        return Subject(name, "library", DiskTree(scanners["disk"]), str(real), os.environ)
    if head.startswith(b"PK"):
        from kernelkiln.audit.inputs.wheel import read_wheel

        return Subject(name, "wheel", read_wheel(path, scanners["wheel"]))
    from kernelkiln.oci.streams import is_compressed

    if is_compressed(head) or head[257:262] == b"ustar":
        return _open_image(name, "archive", str(path), scanners["image"], cpu)
    raise InputError(
        "this is not a kind of file that kiln reads" if head else "the file is empty", _WHAT_IT_READS, name
    )


def _open_image(name: str, source: str, where: str, scanner: Scanner, cpu: str | None) -> Subject:
    from kernelkiln.audit.inputs.layers import read_image
    from kernelkiln.oci.image import Image, archived_image, local_image, registry_image

    opening: AbstractContextManager[Image]
    if source == "archive":
        opening = archived_image(Path(where), cpu)
    elif source == "image":
        opening = local_image(where)
    else:
        opening = nullcontext(registry_image(where, cpu))
    with opening as image:
        if cpu and image.architecture not in (None, DOCKER_NAMES[cpu]):
            raise InputError(f"it is an image for {image.architecture}, not {cpu}", "name that CPU's image", name)
        platform = image.architecture and f"linux/{image.architecture}"
        others = [f"linux/{each}" for each in image.other_architectures]
        return Subject(name, "image", read_image(image, scanner, name), "/", image.env, platform, others)
