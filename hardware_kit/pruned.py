"""Give the real driver libraries that kiln has pruned: the host's torch and NCCL, and the kit's LMCache."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from pathlib import Path

from hardware_kit.checks import Job
from kernelkiln.components.kernels import prunable_files
from kernelkiln.hardware.arch import Arch
from kernelkiln.platforms.cuda.prune import prune_library

_GLOBS = prunable_files(["torch", "nvidia-nccl-cu13", "lmcache"])
_LIST_LOADED = "import torch, lmcache.c_ops; print(open('/proc/self/maps').read())"


def pruned_copies(sites: Iterable[Path], target: Path, arch: Arch) -> list[Path]:
    """Fill a folder of packages with links to these, but for the libraries that are pruned. Return those."""
    for site in sites:
        for package in {path.relative_to(site).parts[0] for glob in _GLOBS for path in site.glob(glob)}:
            if not (target / package).exists():
                shutil.copytree(
                    site / package, target / package, copy_function=lambda old, new: Path(new).symlink_to(old)
                )
    return [path for glob in _GLOBS for path in sorted(target.glob(glob)) if prune_library(path, [arch])]


def run_probes(job: Job) -> None:
    site = job.folder / "pruned-packages"
    try:
        pruned = pruned_copies([*job.sites, *map(Path, job.host.python_path)], site, job.host.arch)
        environment = job.environment(site)
        loaded = job.host.output_of([environment / "bin/python", "-c", _LIST_LOADED], job.host.driver())
        used = [path.name for path in pruned if str(path.resolve()) in loaded]
        job.result.require("libtorch_cuda.so" in used, "torch did not load the pruned copy, so nothing was tried")
        job.result.note(f"pruned and loaded: {', '.join(used)}")
        job.judge(job.host.verify(environment, job.check.probes))
    finally:
        shutil.rmtree(site, ignore_errors=True)
