"""What building, planning and vendoring a cell share: its lock, its builder, a log, and a way to run buildx."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from kernelkiln.build import capacity, sources
from kernelkiln.build.base import Bases, ReadyBase
from kernelkiln.build.builder import Builder, buildx_command, inspect_builder, on_its_engine
from kernelkiln.build.downloads import Checkout, Download, downloads_of
from kernelkiln.build.failure import explain, lost_its_connection
from kernelkiln.build.offline_store import VendorFolder
from kernelkiln.build.progress import Progress, Step, component_of
from kernelkiln.build.secrets import proxy_arguments, write_secrets
from kernelkiln.components import component_name
from kernelkiln.components.costs import rates_of
from kernelkiln.errors import HostError, InputError, choose_from
from kernelkiln.files import file_lock, link_or_copy
from kernelkiln.hardware import docker_platform
from kernelkiln.host.docker import find_engine
from kernelkiln.host.network import NetworkSettings
from kernelkiln.host.process import run_streaming
from kernelkiln.host.resources import GIB
from kernelkiln.lock import needs
from kernelkiln.lock.kernels import lacking_kernels
from kernelkiln.lock.store import current_lock, lock_path
from kernelkiln.matrix import Cell, Component, Matrix
from kernelkiln.oci.reference import REPOSITORY
from kernelkiln.records.lock import Lock
from kernelkiln.render import render
from kernelkiln.render.cell import shared_cache, staging_folder
from kernelkiln.render.component import origin_arg, reuse_arg
from kernelkiln.render.dockerfile import Stages
from kernelkiln.render.steps import Action
from kernelkiln.render.tree import OfflineDockerfile, render_offline
from kernelkiln.text import without_credentials

_ATTEMPTS = 3
# buildx's own would wrap each build of one image in a new index, with a new digest. kiln signs its own provenance.
_NO_PROVENANCE = {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}


@dataclass(frozen=True)
class BuildOptions:
    prebuilt: Sequence[str] = ()
    jobs: int | None = None
    # The host's network, because a proxy or a mirror may be on its loopback.
    network: str = "host"
    skip_checks: bool = False
    builder: str | None = None
    # A repository for BuildKit's cache.
    cache: str | None = None
    # Where wheels are exported to, and reused from.
    wheels: Path | None = None
    # A folder from `kiln vendor`. With it, no step has a network.
    vendored: Path | None = None
    # A day. The system's packages are upgraded, once for each value.
    os_updates: str | None = None
    # Where compiled units are exported to, and reused from.
    ccache: Path | None = None
    # Beside those of the matrix.
    labels: Sequence[tuple[str, str]] = ()


class _CompileBegunError(Exception):
    pass


@contextmanager
def open_job(
    matrix: Matrix, name: str, options: BuildOptions, say: Callable[[str], None], on_step: Callable[[Step], None]
) -> Iterator[Job]:
    with ExitStack() as cleanup:
        yield Job(matrix, matrix.cell(name), options, say, on_step, cleanup)


class Job:
    def __init__(
        self,
        matrix: Matrix,
        cell: Cell,
        options: BuildOptions,
        say: Callable[[str], None],
        on_step: Callable[[Step], None],
        cleanup: ExitStack,
    ) -> None:
        if options.cache and not REPOSITORY.fullmatch(options.cache):
            raise InputError(f"{options.cache!r} is not an image repository", "write it in lower case, with no tag")
        if options.cache and options.vendored:
            raise InputError("--cache needs a registry, and --from has no network", "use --wheels DIR in its place")
        if options.os_updates and options.vendored:
            remedy = "run `kiln vendor` into a new folder, which takes today's packages, and build from that"
            raise InputError("--os-updates needs a package mirror, and --from has no network", remedy)
        if options.ccache and options.ccache.exists() and not options.ccache.is_dir():
            raise InputError("this is not a folder", "name a folder for the compiled units", str(options.ccache))
        if options.ccache and not cell.release.cuda:
            raise InputError(f"cell {cell.name} is not for CUDA, so its units are not cached", "use --wheels DIR")
        self.matrix, self.cell, self.options = matrix, cell, options
        self._say, self._on_step, self._cleanup = say, on_step, cleanup
        self.lock = current_lock(matrix, cell)
        self.prebuilt = choose_prebuilt(cell, self.lock, options.prebuilt)
        self.from_source = [component for component in cell.components if component not in self.prebuilt]
        self.reused: list[Component] = []
        self.tag = cell.tag(component.name for component in self.prebuilt)
        self.log_path = matrix.folder / ".kiln" / "logs" / f"{self.tag}-{time.strftime('%Y%m%d-%H%M%S')}.log"
        self.jobs: dict[str, int] = {}
        self.build_arguments: list[str] = []

        self.network = NetworkSettings.of_this_machine()
        self.vendor = VendorFolder(options.vendored.absolute(), self.lock) if options.vendored else None
        named = inspect_builder(self.buildx, options.builder) if options.builder else None
        cleanup.enter_context(on_its_engine(named))
        self.engine = find_engine()
        self.builder = named or Builder(self.engine.context)
        if self.builder.is_engines:
            capacity.check_engine(self.engine, cell)
        elif self.vendor:
            raise InputError("--from loads its base images into an engine", "leave out --builder, or name a context")
        else:
            self.builder.check_cpu(cell)
        self.private = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="kiln-build-")))
        if changed := render(matrix).write():
            say(f"rendered {len(changed)} files in {matrix.images_folder}, which were out of date")

    @cached_property
    def log(self) -> Callable[[str], None]:
        try:
            self.log_path.parent.mkdir(parents=True, exist_ok=True)
            file = self._cleanup.enter_context(self.log_path.open("a", buffering=1, encoding="utf-8"))
        except OSError as error:
            raise HostError(f"cannot be written: {error.strerror}", "check the folder", str(self.log_path)) from error
        self._say(f"log: {self.log_path}")
        return lambda line: print(without_credentials(line), file=file)

    def say(self, line: str) -> None:
        self.log(line)
        self._say(line)

    @cached_property
    def buildx(self) -> list[str]:
        at_hand = self.vendor.buildx if self.vendor and self.vendor.is_intact(self.vendor.buildx) else None
        return buildx_command(self.network, self._say, at_hand)

    @property
    def compiling(self) -> list[Component]:
        return [component for component in self.from_source if component not in self.reused]

    @property
    def choices(self) -> dict[str, str]:
        """The build arguments that choose among stages."""
        return {origin_arg(c): "prebuilt" for c in self.prebuilt} | {reuse_arg(c): "reused" for c in self.reused}

    @cached_property
    def _offline(self) -> OfflineDockerfile:
        return render_offline(self.matrix, self.cell, self.lock)

    def downloads(self, targets: list[str]) -> list[Download]:
        return downloads_of(
            self.cell, self.lock, self._offline.steps, Stages(self._offline.text, self.choices), targets
        )

    @cached_property
    def staging(self) -> Path:
        """Emptied when the job ends. A second build of the cell that needs it waits its turn."""
        folder = self.matrix.folder / staging_folder(self.cell)
        self._cleanup.enter_context(file_lock(folder))
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def reuse(self, component: Component, files: Sequence[Path]) -> None:
        for file in files:
            link_or_copy(file, self.staging / "wheels" / component.name / file.name)
        self.reused.append(component)

    def prepare(self, targets: list[str]) -> None:
        """The checks that take seconds, and then the base images."""
        self.require_hashes()
        self._size_jobs(whole_image="final" in targets)
        if "final" in targets:
            for problem in lacking_kernels(self.cell.release, self.lock, self.prebuilt, self.cell.target.devices):
                self.say(str(problem))
        wanted = self.downloads(targets)
        is_online = not (self.vendor or self.options.skip_checks)
        if self.vendor:
            self.say(f"checking {self.vendor.root} against the lock")
            self.vendor.stage(wanted, self.staging, self._vendor_remedy)
        if is_online:
            sources.check_repositories([item for item in wanted if isinstance(item, Checkout)], self.network)
            sources.check_package_sources(self.cell, self.lock, self.network)
        bases = self.provide_bases()
        if is_online and self.builder.is_engines:
            sources.check_apt_sources([base.name for base in bases.values()], self.network)
        values = self.choices | ({"OS_UPDATES": self.options.os_updates} if self.options.os_updates else {})
        for role, base in bases.items():
            values |= {f"{role.upper()}_BASE": base.name, f"{role.upper()}_BASE_ID": base.id}
        self.build_arguments = [f"{name}={value}" for name, value in values.items()]

    def require_hashes(self) -> None:
        if unhashed := self.lock.unhashed(component.name for component in self.compiling):
            listing = "".join(f"\n- {what.rstrip(',')}: {how}" for what, how in unhashed.items())
            message = f"the lock has these as unresolved, and nothing is downloaded without a hash:{listing}"
            raise HostError(message, "resolve them, then run `kiln render`", str(lock_path(self.matrix, self.cell)))

    @property
    def _vendor_remedy(self) -> str:
        flags = "".join(f" --prebuilt {component.name}" for component in self.prebuilt if not component.prebuilt)
        return f"run `kiln vendor {self.cell.name} DIR{flags}` where there is a network, and copy all of DIR"

    def jobs_for(self, component: Component) -> int | None:
        """None on another builder, which alone knows its size."""
        if self.options.jobs or not self.builder.is_engines:
            return self.options.jobs
        return capacity.compile_jobs(
            capacity.usable_resources(self.engine), component, self.cell.target_of(component).devices
        )

    def _size_jobs(self, *, whole_image: bool) -> None:
        self.jobs = {component.name: jobs for component in self.compiling if (jobs := self.jobs_for(component))}
        if not self.builder.is_engines:
            return
        resources, gpus = capacity.usable_resources(self.engine), self.cell.target.devices
        machine = f"Docker {self.engine.version}, {resources.cores} cores, {resources.memory / GIB:.0f} GiB"
        self.say(machine + "".join(f"; {name} gets {jobs} compile jobs" for name, jobs in self.jobs.items()))
        if not self.options.skip_checks:
            capacity.check_memory(resources, self.compiling, gpus)
            if whole_image and (caution := capacity.check_disk(self.engine, self.cell)):
                self.say(caution)

    def provide_bases(self) -> dict[str, ReadyBase]:
        ready = {}
        for base in dict.fromkeys(self.lock.bases.values()):
            if self.vendor:
                ready[base] = self.vendor.provide(base, self._vendor_remedy)
            elif self.builder.is_engines:
                ready[base] = Bases(self.engine, self.network, self.say, self.log).provide(base)
            else:
                ready[base] = ReadyBase(base.pinned, "")
        return {role: ready[base] for role, base in self.lock.bases.items()}

    @cached_property
    def secrets(self) -> list[str]:
        repositories = [pin.url for c in self.compiling for pin in self.lock.sources[c.name].repositories]
        settings = {
            "shared_cache": shared_cache(self.cell) if self.options.ccache else None,
            "costs": {c.name: [(rate.units, rate.seconds) for rate in rates_of(c.name)] for c in self.compiling},
        }
        return write_secrets(None if self.vendor else self.network, self.jobs, self.private, repositories, settings)

    @property
    def network_mode(self) -> str:
        # Another builder's host is not this one, and it would have to be started with leave to share its network.
        return "none" if self.vendor else self.options.network if self.builder.is_engines else "default"

    @property
    def connection_arguments(self) -> list[str]:
        proxies = [] if self.vendor else proxy_arguments()
        return [f"--network={self.network_mode}", *(f"--secret={secret}" for secret in self.secrets), *proxies]

    def build(self, target: str, *arguments: str) -> set[str]:
        """Build one stage, and return the components that were compiled for it."""
        dockerfile = Path("images", self.cell.name, "Dockerfile")
        if self.vendor:
            shutil.copy(self.matrix.folder / f"{dockerfile}.dockerignore", self.private)
            (dockerfile := self.private / "Dockerfile").write_text(self._offline.text)
        platform = [] if self.builder.is_engines else [f"--platform={docker_platform(self.cell.target.cpu)}"]
        return self.run_buildx(
            *("build", f"--file={dockerfile}", f"--target={target}", *platform, *self.connection_arguments),
            *(f"--build-arg={argument}" for argument in self.build_arguments),
            *(*arguments, "."),
        )

    def export(self, target: str, *arguments: str) -> tuple[Path, set[str]]:
        """The files of a stage, in a folder that lasts as long as the job."""
        folder = self.staging / "exported" / target
        return folder, self.build(target, f"--output={folder.relative_to(self.matrix.folder)}", *arguments)

    def is_compiled(self, component: Component, *arguments: str) -> bool:
        """Whether a cache holds its finished wheel. BuildKit tells that only by starting, so it is then stopped."""
        on_step = self._on_step

        def stop_at_the_compile(step: Step) -> None:
            if step.kind is not Action.COMPILE:
                on_step(step)
            elif step.output:
                raise _CompileBegunError

        self._on_step = stop_at_the_compile
        try:
            self.build(f"{component.name}-compiled", "--output=type=cacheonly", *arguments)
        except _CompileBegunError:
            return False
        finally:
            self._on_step = on_step
        return True

    def run_buildx(self, verb: str, *arguments: str) -> set[str]:
        command = [*self.buildx, verb, f"--builder={self.builder.name}", "--progress=plain", *arguments]
        compiled: set[str] = set()
        for attempts_left in reversed(range(_ATTEMPTS)):
            progress = Progress(self._on_step, self.log)
            code = run_streaming(command, progress.feed, cwd=self.matrix.folder, env=_NO_PROVENANCE)
            compiled.update(map(component_of, progress.compiled_stages()))
            if progress.cache_fault:
                self.say(f"warning: the cache was not exported for other builders: {progress.cache_fault}")
            if code == 0:
                break
            if not (attempts_left and lost_its_connection(progress)):
                raise explain(progress, self.log_path, self.jobs)
            self.say("Docker lost its connection to the engine, so the build goes on from its finished stages")
        return compiled


def choose_prebuilt(cell: Cell, lock: Lock, asked: Sequence[str]) -> list[Component]:
    """The components to take as published wheels: those asked for, and those the matrix declares so."""
    components = cell.components
    names = [component.name for component in cell.release.components]
    wanted = {component_name(canonicalize_name(name.strip())) for text in asked for name in text.split(",")}
    if unknown := sorted(wanted.difference(names)):
        raise InputError(f"release {cell.release.name} has no component {unknown[0]!r}", choose_from(unknown[0], names))
    chosen = [component for component in components if component.prebuilt or component.name in wanted]
    for component in chosen:
        package = lock.environments[needs.RUNTIME].package(component.distribution)
        if component.recipe.host_only:
            message = f"the published wheel of {component.name} is built for CUDA, and this one has no device code"
            raise InputError(message, "build it without --prebuilt: nothing in it is compiled")
        if component.is_fork or not (package and package.sha256):
            raise InputError(f"the lock has no published wheel of {component.name}", "build it without --prebuilt")
        if component.early_patches:
            message = f"{component.early_patches[0].file} changes more than Python files, so {component.name} must be"
            raise InputError(f"{message} compiled", "build it without --prebuilt, or remove the patch")
    return chosen
