"""All that a build would download, from the steps that were recorded as its Dockerfile was rendered."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.markers import Marker

from kernelkiln.matrix import Cell
from kernelkiln.records.lock import GitPin, Lock
from kernelkiln.render.dockerfile import Stages
from kernelkiln.render.pins import conda_packages
from kernelkiln.render.tree import DownloadStep

_REQUIREMENT = re.compile(r"^([\w.-]+)==(\S+) *(?:;(.*?))?(--hash.*)", re.MULTILINE)


@dataclass(frozen=True)
class Download:
    """`mount` is the folder that its step reads, below the staging folder."""

    mount: str

    @property
    def title(self) -> str:
        return ""


@dataclass(frozen=True)
class PythonFile(Download):
    name: str
    version: str
    # Any one of them will do.
    sha256: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class CondaFile(Download):
    path: str
    sha256: str

    @property
    def title(self) -> str:
        return self.path


@dataclass(frozen=True)
class SourceFile(Download):
    url: str
    sha256: str

    @property
    def title(self) -> str:
        return self.url


@dataclass(frozen=True)
class Checkout(Download):
    component: str
    pin: GitPin
    skip: tuple[str, ...]
    has_published_wheel: bool

    @property
    def title(self) -> str:
        return f"{self.pin.url} at {self.pin.revision}"


@dataclass(frozen=True)
class SystemPackages(Download):
    role: str
    packages: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"the system packages {' '.join(self.packages)}"


def downloads_of(
    cell: Cell, lock: Lock, steps: Mapping[str, DownloadStep], stages: Stages, targets: list[str]
) -> list[Download]:
    """Return the downloads of those recorded steps that the targets need."""
    found: list[Download] = []
    for stage in (stage for target in targets for stage in stages.needed_for(target)):
        for mount, apt_packages, pins in (steps[path] for path in stage.context_paths if path in steps):
            match mount.split("/"):
                case ["apt", _]:
                    role = "runtime" if "RUNTIME" in stages.image_under(stage) else "build"
                    found.append(SystemPackages(mount, role, apt_packages))
                case ["python", _]:
                    found += _python_files(mount, pins, cell)
                case ["conda", name]:
                    files = conda_packages(cell.release, lock, name)
                    found += [CondaFile(mount, f"{each.subdir}/{each.file}", each.sha256[0]) for each in files]
                case ["archive", name] if component := cell.release.component(name):
                    sha256 = str(lock.sources[name].sdist_sha256)
                    found.append(PythonFile(mount, component.distribution, component.version, (sha256,)))
                case ["file", name, wanted]:
                    file = next(pin for pin in lock.sources[name].files if pin.name == wanted)
                    found.append(SourceFile(mount, file.url, str(file.sha256)))
                case ["git", name, repository] if component := cell.release.component(name):
                    pin = next(pin for pin in lock.sources[name].repositories if pin.name == repository)
                    found.append(
                        Checkout(mount, name, pin, component.recipe.unused_submodules, component.may_be_prebuilt)
                    )
            # A step with nothing to install still mounts its folder.
            found.append(Download(mount))
    return list(dict.fromkeys(found))


def _python_files(mount: str, pins: Path, cell: Cell) -> list[PythonFile]:
    """kiln's own pins serve every Python, so they have markers."""
    python = cell.release.python
    image = {"python_version": python, "python_full_version": f"{python}.0", "platform_machine": cell.target.cpu}
    return [
        PythonFile(mount, name, version, tuple(re.findall(r"sha256:(\w+)", hashes)))
        for name, version, marker, hashes in _REQUIREMENT.findall(pins.read_text().replace("\\\n", " "))
        if not marker or Marker(marker).evaluate(image)
    ]
