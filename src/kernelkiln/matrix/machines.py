"""The release pipeline's machines: those that build, and those that have the hardware."""

from __future__ import annotations

from dataclasses import dataclass

from kernelkiln.hardware import Accelerator
from kernelkiln.hardware.soc import Soc
from kernelkiln.matrix.document import Document, Key
from kernelkiln.matrix.schema import KubernetesSection, MatrixSection

# GitHub's limit for one matrix.
MAX_JOBS = 256

_ADD_LABELS = "add those of its GitHub Actions runner, such as `labels: [self-hosted, big]`"


@dataclass(frozen=True)
class BuildMachine:
    name: str
    cpu: str
    labels: tuple[str, ...]
    buildx: str | None = None
    cache: str | None = None
    shards: int = 1
    ccache: str | None = None
    machines: int = 1


@dataclass(frozen=True)
class Runner:
    name: str
    cpu: str
    hardware: tuple[Accelerator, ...]
    labels: tuple[str, ...]
    kubernetes: KubernetesSection | None = None
    # Why the team has no such machine.
    unverified: str | None = None


def builders(matrix: MatrixSection, faulty: set[Key], document: Document) -> tuple[BuildMachine, ...]:
    by_cpu: dict[str, BuildMachine] = {}
    for name, section in matrix.builders.items():
        key = ("builders", name)
        if _is_faulty(key, faulty):
            continue
        settings = section.model_dump(include={"cpu", "buildx", "cache", "shards", "ccache"})
        machines = section.machines or section.shards
        builder = BuildMachine(name, labels=tuple(section.labels), machines=machines, **settings)
        if section.shards > MAX_JOBS:
            message = f"GitHub runs at most {MAX_JOBS} jobs in one matrix"
            document.report((*key, "shards"), message, "use fewer: no cell has more than a few hundred units")
        elif not section.labels:
            document.report(key, f"builder `{name[:60]}` has no `labels`", _ADD_LABELS)
        elif (first := by_cpu.setdefault(section.cpu, builder)) is not builder:
            message = f"builder `{first.name[:60]}` already builds for {section.cpu}"
            document.report(key, message, "give several machines one label, and GitHub shares the cells among them")
    return tuple(by_cpu.values())


def runners(matrix: MatrixSection, faulty: set[Key], document: Document) -> tuple[Runner, ...]:
    found = []
    for name, section in matrix.runners.items():
        key, title = ("runners", name), f"runner `{name[:60]}`"
        if _is_faulty(key, faulty):
            continue
        if bool(section.arches) == bool(section.soc):
            document.report(key, f"{title} needs either `arches` or a `soc`", "give one of them")
        elif section.unverified and (section.labels or section.kubernetes):
            document.report(key, f"{title} names a machine, yet is `unverified`", "keep one of the two")
        elif not (section.unverified or section.labels):
            document.report(key, f"{title} has no `labels`", f"{_ADD_LABELS}, or say why it is `unverified`")
        hardware = tuple(each.device for each in ([Soc.parse(section.soc)] if section.soc else section.arches))
        found.append(Runner(name, section.cpu, hardware, tuple(section.labels), section.kubernetes, section.unverified))
    return tuple(found)


def _is_faulty(key: Key, faulty: set[Key]) -> bool:
    return any(other[: len(key)] == key for other in faulty)
