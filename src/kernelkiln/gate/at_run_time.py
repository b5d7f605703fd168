"""What an image still compiles or downloads when a server starts in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from kernelkiln.audit import Report
from kernelkiln.components import component_name, recipe_for
from kernelkiln.components.kernels import files_unused_by
from kernelkiln.hardware.arch import Arch
from kernelkiln.records.findings import PTX_ONLY
from kernelkiln.records.promise import Promise
from kernelkiln.tables import load_table
from kernelkiln.text import count


def at_run_time(promise: Promise, report: Report, records: Mapping[str, Mapping[str, Any]]) -> list[dict[str, str]]:
    """`records` are those of the components that were compiled."""
    found = sorted(set(_work(promise, report, records)))
    return [{"package": package, "what": what} for package, what in found]


def _work(promise: Promise, report: Report, records: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    installed = {package.name: package.version for package in report.packages if package.version}
    known = load_table("components/others.toml")["at_run_time"]
    # By each package of cubins, those that none of these GPUs uses.
    unused = files_unused_by([device for device in report.devices if isinstance(device, Arch)])
    if "vllm" in installed:
        yield "torch", "compiles each model's graph, with torch.compile"
    for package in {*report.compiled_at_run_time, *(each.package for each in promise.components if each.jit)}:
        recipe = recipe_for(name := component_name(package), installed.get(package, "0"))
        if left := records.get(name, {}).get("at_run_time"):
            yield package, f"compiles {count(len(left), 'module')} that `ahead_of_time` left out, on first use"
        elif any(cache in installed for cache in recipe.published_kernels if cache not in unused):
            yield package, "compiles those modules that its published cache lacks, on first use"
        else:
            yield package, known.get(package, "compiles its kernels on first use")
        for kernels, (otherwise, _) in recipe.published_kernels.items():
            if unused.get(kernels) == [] and kernels not in installed:
                yield package, otherwise
    for finding in report.findings:
        if finding.rule == PTX_ONLY:
            yield str(finding.package), f"has PTX in {finding.file}, which the driver compiles on {finding.arch}"
