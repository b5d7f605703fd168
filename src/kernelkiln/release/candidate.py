"""Build a cell, push it under a tag that nobody would pull, and list what it holds."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from kernelkiln.build import BuildOptions, BuildResult, Shard, build_cell, build_shard
from kernelkiln.build.progress import Step
from kernelkiln.errors import BuildFailedError, CheckFailedError, HostError
from kernelkiln.files import sha256_of
from kernelkiln.host.config import variable
from kernelkiln.host.docker import docker, inspect_image
from kernelkiln.host.process import run, run_streaming
from kernelkiln.matrix import Cell, Matrix
from kernelkiln.matrix.names import MAX_TAG_LENGTH
from kernelkiln.oci.recompress import push_with_zstd
from kernelkiln.oci.reference import Reference
from kernelkiln.oci.refusals import remedy_for
from kernelkiln.oci.registry import Registry
from kernelkiln.records.candidate import Candidate
from kernelkiln.records.catalog import ZSTD
from kernelkiln.release.inputs import inputs_of, require_rendered
from kernelkiln.release.tools import write_sbom
from kernelkiln.release.workdir import ReleaseWorkdir
from kernelkiln.render.steps import Action

_SOURCE = "org.opencontainers.image.source"


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def cache_repository(matrix: Matrix, cell: Cell) -> str:
    builder = matrix.builder_for(cell)
    return (builder and builder.cache) or f"{matrix.image}-cache"


def _options(matrix: Matrix, cell: Cell, prebuilt: Sequence[str], ccache: Path | None) -> BuildOptions:
    """The builder's own folder of compiled units comes before the one that a workflow carries between its jobs."""
    builder = matrix.builder_for(cell)
    ccache = matrix.folder / builder.ccache if builder and builder.ccache else ccache
    return BuildOptions(
        prebuilt,
        builder=builder.buildx if builder else None,
        cache=cache_repository(matrix, cell),
        ccache=ccache if cell.release.cuda else None,
    )


def compile_shard(
    matrix: Matrix,
    name: str,
    shard: Shard,
    ccache: Path,
    prebuilt: Sequence[str] = (),
    *,
    minutes: int | None = None,
    say: Callable[[str], None] = lambda _: None,
    on_step: Callable[[Step], None] = lambda _: None,
) -> BuildResult:
    """After `minutes` it stops by itself, since a job that its runner kills has no time to export its units."""
    require_rendered(matrix)
    begun = time.monotonic()

    def watch(step: Step) -> None:
        if minutes is not None and step.kind is Action.COMPILE and time.monotonic() - begun > 60 * minutes:
            raise BuildFailedError(
                f"shard {shard} had not finished after {minutes} minutes",
                "run it again, and it goes on from its last unit. Or raise the builder's `shards`",
            )
        on_step(step)

    options = _options(matrix, matrix.cell(name), prebuilt, ccache)
    return build_shard(matrix, name, options, shard, say=say, on_step=watch)


def make_candidate(
    matrix: Matrix,
    work: ReleaseWorkdir,
    prebuilt: Sequence[str] = (),
    *,
    may_compile: bool = True,
    ccache: Path | None = None,
    say: Callable[[str], None] = lambda _: None,
    on_step: Callable[[Step], None] = lambda _: None,
) -> Candidate:
    require_rendered(matrix)
    cell, started, registry = matrix.cell(work.cell), now(), Registry(Reference.parse(matrix.image), writes=True)
    # Now, and not after hours of compiling.
    registry.put_blob(b"{}")
    try:
        Registry(Reference.parse(cache_repository(matrix, cell)), writes=True).put_blob(b"{}")
    except HostError as error:
        say(f"warning: {error.place} cannot take the cache: {error.message}. To mend that, {error.remedy}")

    def watch(step: Step) -> None:
        if not may_compile and step.kind is Action.COMPILE and step.output:
            raise BuildFailedError(
                f"stage {step.stage} is in no cache, and nothing may be compiled", "release the cell as usual"
            )
        on_step(step)

    inputs, day = inputs_of(matrix.folder, cell.name).image, started[:10]
    server, factory = variable("GITHUB_SERVER_URL"), variable("GITHUB_REPOSITORY")
    # GHCR links a package to the repository that this label names.
    labels = [(_SOURCE, f"{server}/{factory}")] if server and factory and _SOURCE not in matrix.labels else []
    options = replace(_options(matrix, cell, prebuilt, ccache), os_updates=day, labels=labels)
    built = build_cell(matrix, cell.name, options, say=say, on_step=watch)
    assert built.image and built.id
    tag = f"do-not-use-{inputs[:12]}-{cell.name}"[:MAX_TAG_LENGTH]
    digest = _push(built.id, built.image, f"{matrix.image}:{tag}", say)
    if built.id not in (digest, json.loads(registry.manifest(digest)[1]).get("config", {}).get("digest")):
        raise CheckFailedError(f"the registry's {digest} is not the image that was built", "make the candidate again")
    zstd = None
    if matrix.zstd:
        say("compressing it with zstd")
        zstd = push_with_zstd(registry, digest, tag[: MAX_TAG_LENGTH - len(ZSTD)] + ZSTD, say)
    say("listing its packages")
    write_sbom(f"{matrix.image}@{digest}", work.sbom, say, cell.target.cpu)
    candidate = Candidate(
        cell=cell.name,
        repository=matrix.image,
        digest=digest,
        inputs=inputs,
        sbom_sha256=sha256_of(work.sbom),
        started=started,
        finished=now(),
        prebuilt=sorted(built.prebuilt),
        os_updates=day,
        commit=_commit(matrix.folder),
        builder=server and f"{server}/{variable('GITHUB_WORKFLOW_REF')}",
        run=server and f"{server}/{factory}/actions/runs/{variable('GITHUB_RUN_ID')}",
        zstd=zstd,
    )
    work.save_candidate(candidate)
    return candidate


def _push(image_id: str, built_as: str, name: str, say: Callable[[str], None]) -> str:
    say(f"pushing {name}")
    docker("tag", image_id if inspect_image(image_id) else built_as, name)
    lines: list[str] = []
    code = run_streaming(["docker", "push", name], lines.append)
    if code or not (found := re.search(r"digest: (sha256:[0-9a-f]{64})", "\n".join(lines))):
        reason = " ".join(lines[-2:])
        raise HostError(f"the push failed: {reason}", remedy_for(reason, Reference.parse(name).host))
    return found[1]


def _commit(folder: Path) -> str | None:
    """Return the factory's commit, or None when its files are not those of one commit."""
    try:
        head = run(["git", "rev-parse", "HEAD"], cwd=folder, check=True)
        status = run(["git", "status", "--porcelain", "."], cwd=folder)
    except HostError:
        return None
    return None if status.stdout else head.stdout.strip()
