"""Two copies of cuBLAS or NCCL, where a process is meant to have one."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from kernelkiln.audit.inventory import Library, Package
from kernelkiln.audit.loader import Loader, Process
from kernelkiln.errors import Severity
from kernelkiln.records.findings import DUPLICATE_LIBRARY, Finding

# auditwheel adds a hash to the name of a library that it bundles.
_SINGLE = re.compile(r"(libcublas|libcublasLt|libnccl)(?:-[0-9a-f]{8})*\.so\.(\d+)(?:\.\d+)*")
_BUILD_FOR_A_MAJOR = re.compile(r"(nvidia-(?:nccl|cudnn|cusparselt|nvshmem))-cu\d+")


def in_a_process(package: Package, library: Library, process: Process, loader: Loader) -> Iterator[Finding]:
    """Only what this library's own load brought about, so that torch's faults are reported once, as torch's."""

    def finding(severity: Severity, message: str, remedy: str) -> Finding:
        return Finding(DUPLICATE_LIBRARY, severity, package.name, library.file, None, message, remedy)

    copies: dict[str, dict[str, str]] = defaultdict(dict)
    for name, loaded in process.loaded.items():
        if match := _SINGLE.fullmatch(name):
            copies[match[1]][loaded.tree.find(loaded.path) or loaded.path] = match[2]
    is_torchs = library.inner == "torch/lib/libtorch_global_deps.so"
    new = {each.tree.find(each.path) for each in (process.loaded.values() if is_torchs else process.added[1:])}
    for stem, paths in copies.items():
        if len(paths) > 1 and new & paths.keys() and stem != "libcublasLt":
            # Each NCCL has its own communicators and threads. Two cuBLAS of different majors only cost memory.
            severity: Severity = "error" if stem == "libnccl" else "warning"
            message = f"the process would hold {len(paths)} copies of {stem}: {' and '.join(map(_short, paths))}"
            yield finding(severity, message, f"use a build of {package.name} that links the one that torch loads")
    for path, major in copies["libcublas"].items():
        halves = [other for other, its in copies["libcublasLt"].items() if its == major]
        if halves and new & {path, *halves} and posixpath.dirname(path) not in map(posixpath.dirname, halves):
            message = f"cuBLAS would be put together from two copies, {_short(path)} and {_short(halves[0])}"
            yield finding("error", f"{message}, and its calls then fail", "take the second copy off LD_LIBRARY_PATH")
    for name, loaded in process.loaded.items() if is_torchs else ():
        installed = loader.nvidia_libraries.get(name)
        if _SINGLE.fullmatch(name) and installed and installed.tree.find(installed.path) not in new:
            message = f"{_short(loaded.path)} would be loaded in place of the one that was installed for torch"
            yield finding("warning", message, "unless you mean to replace it, take it off LD_LIBRARY_PATH")


def overwritten(packages: list[Package]) -> Iterator[Finding]:
    """NVIDIA's builds of these for CUDA 12 and 13 install the same files."""
    builds: dict[tuple[str | None, str], list[Package]] = defaultdict(list)
    for package in packages:
        if match := _BUILD_FOR_A_MAJOR.fullmatch(package.name):
            builds[package.site, match[1]].append(package)
    for first, *others in builds.values():
        for other in others:
            message = f"{first.title} and {other.title} install the same files, so one has overwritten the other"
            remedy = "remove both, and install the one that torch asks for"
            yield Finding(DUPLICATE_LIBRARY, "warning", first.name, None, None, message, remedy)


def _short(path: str) -> str:
    return posixpath.normpath(path).rpartition("-packages/")[2]
