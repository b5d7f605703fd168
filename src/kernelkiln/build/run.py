"""One cell's build: as far as its plan, its wheels, or its tagged image."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from kernelkiln.build.builder import cache_destination, cache_sources
from kernelkiln.build.ccache import never_cached, sharing_units
from kernelkiln.build.job import BuildOptions, Job, open_job
from kernelkiln.build.progress import Step
from kernelkiln.build.wheels import WheelFolder, compile_key
from kernelkiln.components.costs import cost_of_units, cost_without_plan
from kernelkiln.errors import BuildFailedError, InputError
from kernelkiln.files import read_text
from kernelkiln.gate import check_wheel
from kernelkiln.gate.plan import MAX_PLAN_BYTES, Plan, check_plan
from kernelkiln.host.docker import inspect_image
from kernelkiln.matrix import Component, Matrix
from kernelkiln.page import Page
from kernelkiln.records.promise import Promise
from kernelkiln.render.cell import promise_of
from kernelkiln.render.dockerfile import Stages
from kernelkiln.render.tree import render_dockerfile


class Shard(NamedTuple):
    """One of the builders among which a cell's units are dealt out, numbered from 1."""

    number: int
    builders: int

    def __str__(self) -> str:
        return f"{self.number}/{self.builders}"


@dataclass(frozen=True)
class BuildResult:
    cell: str
    # None when only the wheels were built.
    image: str | None
    id: str | None
    prebuilt: list[str]
    # The components whose compile stage ran this time. The cache or an exported wheel supplied the others.
    compiled: list[str]
    seconds: float
    log: Path
    reused: list[str] = field(default_factory=list)
    wheels: list[Path] = field(default_factory=list)


def build_cell(
    matrix: Matrix,
    name: str,
    options: BuildOptions | None = None,
    *,
    say: Callable[[str], None] = lambda _: None,
    on_step: Callable[[Step], None] = lambda _: None,
) -> BuildResult:
    """Build, audit and tag the cell's image. Raises a KilnError, and tags nothing, when any of it fails."""
    begun = time.monotonic()
    with open_job(matrix, name, options or BuildOptions(), say, on_step) as job:
        wheels = _Wheels(job)
        job.prepare(["final"])
        image, id_file, metadata = f"{matrix.image}:{job.tag}", job.private / "image-id", job.private / "metadata"
        saving = [cache_destination(wheels.cache, job.cell)] if wheels.cache else []
        with sharing_units(job):
            loading = ("--load", f"--tag={image}", f"--iidfile={id_file}", f"--metadata-file={metadata}")
            labels = (f"--label={name}={value}" for name, value in job.options.labels)
            compiled = job.build("final", *loading, *labels, *wheels.from_cache, *saving)
        finished = wheels.export()
        kept = wheels.folder.keep_finished(job.tag, list(finished.values())) if wheels.folder else []
        image_id = id_file.read_text().strip()
        # buildx may give the config's digest, and the containerd store knows an image by its manifest's.
        if job.engine.has_containerd_store and not inspect_image(image_id):
            image_id = json.loads(metadata.read_text()).get("containerimage.digest", image_id)
        return _result(job, image, image_id, compiled | wheels.compiled, begun, kept)


def build_wheels(
    matrix: Matrix,
    name: str,
    options: BuildOptions,
    *,
    say: Callable[[str], None] = lambda _: None,
    on_step: Callable[[Step], None] = lambda _: None,
) -> BuildResult:
    """Compile the cell's components into `options.wheels`, audit each wheel by itself, and make no image."""
    begun = time.monotonic()
    if options.wheels is None:
        raise InputError("there is no folder to put the wheels in", "add --wheels DIR")
    with open_job(matrix, name, options, say, on_step) as job:
        wheels = _Wheels(job)
        job.prepare([f"wheel-{component.name}" for component in job.from_source])
        with sharing_units(job):
            finished, promise = wheels.export(), _promise(job)
        errors = [
            e for c in promise.components if c.name in finished for e in check_wheel(promise, c, finished[c.name])
        ]
        if errors:
            raise BuildFailedError(
                f"the wheels failed their audit, so they are kept under compiled/ only:\n{Page([], errors, '').text()}",
                "act on the findings above, and build again",
                str(job.log_path),
            )
        kept = WheelFolder(options.wheels).keep_finished(job.tag, list(finished.values()))
        return _result(job, None, None, wheels.compiled, begun, kept)


def build_shard(
    matrix: Matrix,
    name: str,
    options: BuildOptions,
    shard: Shard,
    *,
    say: Callable[[str], None] = lambda _: None,
    on_step: Callable[[Step], None] = lambda _: None,
) -> BuildResult:
    """Compile one builder's part of the cell's units into `options.ccache`, and make no wheel or image."""
    begun = time.monotonic()
    if options.ccache is None:
        raise InputError("there is no folder to put the shard's units in", "add --ccache DIR")
    with open_job(matrix, name, options, say, on_step) as job:
        wheels, compiled = _Wheels(job), set[str]()
        job.prepare([f"{component.name}-compiled" for component in job.compiling])
        due = [c for c in job.compiling if not job.is_compiled(c, *wheels.from_cache)]
        with sharing_units(job):
            for component in due:
                arguments = (f"--build-arg=SHARD={shard}", never_cached(), "--output=type=cacheonly")
                compiled |= job.build(f"{component.name}-shard", *arguments, *wheels.from_cache)
        return _result(job, None, None, compiled, begun, [])


def plan_cell(
    matrix: Matrix,
    name: str,
    options: BuildOptions | None = None,
    *,
    say: Callable[[str], None] = lambda _: None,
    on_step: Callable[[Step], None] = lambda _: None,
) -> list[Plan]:
    """Configure each component that would be compiled, and judge what it would compile."""
    with open_job(matrix, name, options or BuildOptions(), say, on_step) as job:
        plans = {component.name: Plan(component.name, None, Counter(), []) for component in job.from_source}
        if with_cmake := [name for name in plans if job.lock.sources[name].uses_cmake]:
            job.prepare([f"plan-{name}" for name in with_cmake])
        for component in with_cmake:
            path = job.export(f"plan-{component}")[0] / "plan.json"
            plans[component] = check_plan(_promise(job), component, read_text(path, MAX_PLAN_BYTES), str(path))
        return [_with_cost(plans[component.name], component, job) for component in job.from_source]


def _with_cost(plan: Plan, component: Component, job: Job) -> Plan:
    if not job.cell.release.cuda:
        return plan
    gpus, thin = job.cell.target_of(component).devices, component.thin_headers
    if plan.units is None:
        cost = cost_without_plan(component.name, len(gpus), thin_headers=thin)
    else:
        cost = cost_of_units(component.name, ((unit.file, len(unit.codes)) for unit in plan.units), thin_headers=thin)
    return replace(plan, cost=cost, jobs=job.jobs_for(component))


class _Wheels:
    """Where a job's compiles come from and go to, beside the builder's own cache."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.compiled: set[str] = set()
        self.cache, root = job.options.cache, job.options.wheels
        if self.cache and not job.builder.exports_cache(job.engine):
            self.cache, root = None, root or job.matrix.folder / ".kiln" / "wheels"
            job.say(f"Docker {job.engine.version} cannot export a cache, so wheels are exported to {root} and reused")
        self.from_cache = cache_sources(self.cache, job.matrix, job.cell) if self.cache else []
        self.folder = WheelFolder(root) if root else None
        self.keys = {}
        if self.folder:
            stages = Stages(render_dockerfile(job.matrix, job.cell, job.lock), {})
            for component in job.from_source:
                key = self.keys[component.name] = compile_key(component, stages, job.lock, job.matrix.folder)
                if files := self.folder.find(component.name, key):
                    job.say(f"{component.name} is reused from {files[0].parent}")
                    job.reuse(component, files)

    def export(self) -> dict[str, Path]:
        """Keep each compile, and return the finished wheels."""
        finished = {}
        for component in self.job.from_source if self.folder else ():
            assert self.folder
            name, key = component.name, self.keys[component.name]
            if component not in self.job.reused:
                exported, compiled = self.job.export(f"compiled-{name}", *self.from_cache)
                self.compiled |= compiled
                self.folder.keep_compiled(name, key, exported)
            patched = self.job.export(f"wheel-{name}", *self.from_cache)[0] if component.late_patches else None
            finished[name] = next((patched or self.folder.compiled(name, key)).glob("*.whl"))
        return finished


def _promise(job: Job) -> Promise:
    return promise_of(job.cell, job.lock, job.lock.digest())


def _result(
    job: Job, image: str | None, image_id: str | None, compiled: set[str], begun: float, wheels: list[Path]
) -> BuildResult:
    return BuildResult(
        cell=job.cell.name,
        image=image,
        id=image_id,
        prebuilt=[component.name for component in job.prebuilt],
        compiled=sorted(compiled),
        seconds=round(time.monotonic() - begun, 1),
        log=job.log_path,
        reused=[component.name for component in job.reused],
        wheels=wheels,
    )
