"""One build, from the checks that take seconds to the tag."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from kernelkiln.build import capacity, sources
from kernelkiln.build.base import Bases, ReadyBase
from kernelkiln.build.buildx import buildx_command
from kernelkiln.build.failure import explain, lost_its_connection
from kernelkiln.build.progress import Progress, Step
from kernelkiln.build.secrets import write_secrets
from kernelkiln.errors import HostError, InputError, choose_from
from kernelkiln.host.docker import find_engine
from kernelkiln.host.network import NetworkSettings, without_credentials
from kernelkiln.host.process import run_streaming
from kernelkiln.host.resources import GIB
from kernelkiln.lock import needs
from kernelkiln.lock.store import current_lock
from kernelkiln.matrix import Cell, Component, Matrix
from kernelkiln.records.lock import Lock
from kernelkiln.render import render
from kernelkiln.render.cell import origin_arg

_ATTEMPTS = 3


@dataclass(frozen=True)
class BuildOptions:
    prebuilt: Sequence[str] = ()
    jobs: int | None = None
    # The host's network, because a proxy or a mirror may be on its loopback.
    network: str = "host"
    skip_checks: bool = False


@dataclass(frozen=True)
class BuildResult:
    cell: str
    image: str
    id: str
    prebuilt: list[str]
    # The components whose compiler ran this time. The cache supplied the others.
    compiled: list[str]
    seconds: float
    log: Path


def build_cell(
    matrix: Matrix,
    name: str,
    options: BuildOptions | None = None,
    *,
    say: Callable[[str], None] = lambda _: None,
    on_step: Callable[[Step], None] = lambda _: None,
) -> BuildResult:
    """Build, audit and tag the cell's image. Raises a KilnError, and tags nothing, when any of it fails."""
    started, options = time.monotonic(), options or BuildOptions()
    cell = matrix.cell(name)
    if not cell.buildable:
        raise InputError(f"{name} is an Ascend cell, which this kiln cannot build", "choose a CUDA cell")
    lock = current_lock(matrix, cell)
    prebuilt = choose_prebuilt(cell, lock, options.prebuilt)
    compiling = [component for component in cell.release.components if component not in prebuilt]
    tag = cell.tag(component.name for component in prebuilt)

    engine = find_engine()
    capacity.check_engine(engine, cell)
    network = NetworkSettings.of_this_machine()
    resources = capacity.usable_resources(engine)
    jobs = options.jobs or capacity.compile_jobs(resources, compiling)
    say(f"Docker {engine.version}, {resources.cores} cores, {resources.memory / GIB:.0f} GiB: {jobs} compile jobs")
    if not options.skip_checks:
        capacity.check_memory(resources, compiling)
        if caution := capacity.check_disk(engine, cell):
            say(caution)
        sources.check_package_sources(cell, lock, network)
    if changed := render(matrix).write():
        say(f"rendered {len(changed)} files in {matrix.images_folder}, which were out of date")

    log_path = matrix.folder / ".kiln" / "logs" / f"{tag}-{time.strftime('%Y%m%d-%H%M%S')}.log"
    with _logging_to(log_path) as log, tempfile.TemporaryDirectory(prefix="kiln-build-") as private:

        def say_and_log(line: str) -> None:
            say(line)
            log(line)

        say(f"log: {log_path}")
        buildx = buildx_command(network, say_and_log)
        provider = Bases(engine, network, say_and_log, log)
        ready = {base: provider.provide(base) for base in dict.fromkeys(lock.bases.values())}
        if not options.skip_checks:
            sources.check_apt_sources([base.name for base in ready.values()], network)

        id_file = Path(private, "image-id")
        command = [
            *(*buildx, "build", "--builder", engine.context, "--progress", "plain", "--load"),
            *("--file", f"images/{cell.name}/Dockerfile", "--target", "final", "--network", options.network),
            *("--tag", f"{matrix.image}:{tag}", "--iidfile", str(id_file)),
            *_build_arguments({role: ready[base] for role, base in lock.bases.items()}, prebuilt),
            *write_secrets(network, jobs, Path(private)),
            ".",
        ]
        stages = _run_docker(command, matrix.folder, log_path, log, say_and_log, on_step)
        return BuildResult(
            cell=cell.name,
            image=f"{matrix.image}:{tag}",
            id=id_file.read_text().strip(),
            prebuilt=[component.name for component in prebuilt],
            compiled=sorted(stage.removesuffix("-from-source") for stage in stages),
            seconds=round(time.monotonic() - started, 1),
            log=log_path,
        )


def _run_docker(
    command: list[str],
    folder: Path,
    log_path: Path,
    log: Callable[[str], None],
    say: Callable[[str], None],
    on_step: Callable[[Step], None],
) -> set[str]:
    """Run the build, and return the stages that compiled."""
    compiled: set[str] = set()
    for attempts_left in reversed(range(_ATTEMPTS)):
        progress = Progress(on_step, log)
        code = run_streaming(command, progress.feed, cwd=folder)
        compiled.update(progress.compiled_stages())
        if code == 0:
            break
        if not (attempts_left and lost_its_connection(progress)):
            raise explain(progress, log_path)
        say("Docker lost its connection to the engine, so the build goes on from its finished stages")
    return compiled


def choose_prebuilt(cell: Cell, lock: Lock, asked: Sequence[str]) -> list[Component]:
    """The components to take as published wheels: those asked for, and those the matrix declares so."""
    components = cell.release.components
    names = [component.name for component in components]
    wanted = {canonicalize_name(name.strip()) for text in asked for name in text.split(",")}
    if unknown := sorted(wanted.difference(names)):
        raise InputError(f"release {cell.release.name} has no component {unknown[0]!r}", choose_from(unknown[0], names))
    chosen = [component for component in components if component.prebuilt or component.name in wanted]
    for component in components:
        package = lock.environments[needs.RUNTIME].package(component.name)
        if component in chosen and (component.path or not (package and package.sha256)):
            raise InputError(f"the lock has no published wheel of {component.name}", "build it without --prebuilt")
        if component not in chosen and not component.can_compile:
            raise InputError(
                f"this kiln cannot compile {component.recipe.title} from source, and never takes a wheel unasked",
                f"pass --prebuilt {component.name}: its published wheel must pass the same audit",
            )
    return chosen


def _build_arguments(bases: dict[str, ReadyBase], prebuilt: Sequence[Component]) -> list[str]:
    values = {origin_arg(component): "prebuilt" for component in prebuilt}
    for role, base in bases.items():
        values |= {f"{role.upper()}_BASE": base.name, f"{role.upper()}_BASE_ID": base.id}
    return [word for name, value in values.items() for word in ("--build-arg", f"{name}={value}")]


@contextmanager
def _logging_to(path: Path) -> Iterator[Callable[[str], None]]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a", buffering=1, encoding="utf-8")
    except OSError as error:
        raise HostError(f"the log cannot be written: {error.strerror}", "check the folder", str(path)) from error
    with file:
        yield lambda line: print(without_credentials(line), file=file)
