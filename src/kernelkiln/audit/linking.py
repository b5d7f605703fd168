"""Whether a package's libraries would load: each needed library, symbol version and symbol."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from kernelkiln.audit import duplicates
from kernelkiln.audit.inventory import Library, Package
from kernelkiln.audit.loader import Loaded, Loader, Process, located
from kernelkiln.audit.scan import NPU_LIBRARY, TORCH_LIBRARY
from kernelkiln.audit.tree import Tree
from kernelkiln.binary.blob import CorruptBinaryError
from kernelkiln.binary.demangle import demangle
from kernelkiln.binary.elf import cpu_of
from kernelkiln.components.kernels import pattern
from kernelkiln.errors import Severity
from kernelkiln.records.findings import (
    CUDA_RUNTIME_MISSING,
    LIBRARY_MISSING,
    LIBRARY_TOO_OLD,
    TORCH_ABI,
    UNDEFINED_SYMBOL,
    UNREADABLE,
    Finding,
)
from kernelkiln.text import version_numbers

_SYMBOLS_SHOWN = 5
_TORCH_SYMBOL = re.compile(
    rb"_Z(?:T[VIST]|Thn\d+_|GVZ?|Z)?N[KVRO]*(?:3c10|2at|5torch|6caffe2|8pybind116detail11type_casterIN(?:2at|3c10))"
    rb"|aoti_torch_|torch_[a-z]|THP[A-Z]|_Z\d+THP[A-Z]"
)
_NCCL_SYMBOL = re.compile(rb"p?nccl[A-Z]")
# The interpreter's, and those of NVIDIA's driver, which the container runtime mounts.
_FROM_THE_HOST = re.compile(rb"_?Py|cu[A-Z]|nvml|cuvid|NvEnc")
_ASCEND_DRIVER = re.compile(r"lib(ascend_hal|dcmi|drvdsmi_host)\.so")


def check_links(package: Package, tree: Tree, loader: Loader) -> list[Finding]:
    """NVIDIA's own packages are not the audit's business."""
    if package.is_nvidia:
        return []
    linked = (library for library in package.libraries if library.binary.linkage)
    loadable = {library: found for library in linked if (found := located(tree, library.path))}
    siblings = {found.linkage.soname or library.name: found for library, found in loadable.items()}
    findings: list[Finding] = []
    for library, found in loadable.items():
        if not (library.is_nvidia or pattern("cann_paths").search(library.path)):
            findings += _Check(package, library, found, loader, siblings).findings()
    return _settle_variants(package, findings)


def _version_order(version: str) -> tuple[tuple[int, ...], str]:
    """A symbol version's family may hold digits of its own, as in MLX5_1.25."""
    return version_numbers(version.rpartition("_")[2]), version


def _settle_variants(package: Package, findings: list[Finding]) -> list[Finding]:
    """Of several builds, those for other toolkits are expected not to load. Where none does, the last is reported."""
    families: dict[str, list[str]] = defaultdict(list)
    for library in package.libraries:
        if library.is_variant and not library.is_optional:
            families[library.family].append(library.file)
    faulty = {finding.file for finding in findings}
    variants = {file for files in families.values() for file in files}
    blamed = {files[-1] for files in families.values() if faulty.issuperset(files)}
    with_kernels = {library.file for library in package.libraries if library.binary.has_kernels}
    # An error, when it leaves the package with no kernels at all.
    fatal = blamed & with_kernels if with_kernels <= faulty else set()
    return [
        replace(finding, severity="error") if finding.file in fatal else finding
        for finding in findings
        if finding.file in blamed or finding.file not in variants
    ]


class _Check:
    def __init__(
        self, package: Package, library: Library, found: Loaded, loader: Loader, siblings: dict[str, Loaded]
    ) -> None:
        self.package = package
        self.library = library
        self.found = found
        self.loader = loader
        self.siblings = siblings
        self.uses_torch = library.binary.links_torch or package.name == "torch"
        # A package that has nothing to do with GPUs is checked only when it is asked about by itself.
        self.is_asked_about = not any(each.binary.calls_gpu_code for each in package.libraries)
        is_needed = (self.is_asked_about or library.binary.is_about_gpus) and not (
            library.is_optional or library.is_variant
        )
        self.severity: Severity = "error" if is_needed else "warning"

    def findings(self) -> Iterator[Finding]:
        torch = next(iter(self.loader.torch_libraries.values()), None)
        machine = self.found.linkage.machine
        if self.uses_torch and torch and torch.linkage.machine != machine:
            cpus = [cpu_of(number) for number in (machine, torch.linkage.machine)]
            yield self._finding(TORCH_ABI, f"it is for {cpus[0]}, and torch for {cpus[1]}", f"install it for {cpus[1]}")
            return
        # An extension of torch gets what torch loaded. Other packages look for NVIDIA's wheels themselves.
        is_guided = self.uses_torch and self.package.name != "torch"
        fallback = self.siblings if is_guided else self.loader.nvidia_libraries | self.siblings
        process = self.loader.load(self.found, after_torch=self.uses_torch, fallback=fallback)
        yield from self._missing_libraries(process)
        yield from (too_old := list(self._missing_versions(process)))
        if self.is_asked_about or self.library.binary.calls_gpu_code:
            # Too old a library lacks that version's symbols, which says nothing more.
            yield from (each for each in self._missing_symbols(process) if not too_old or each.rule != UNDEFINED_SYMBOL)
        if self.library.binary.calls_gpu_code and not (self.library.is_optional or self.library.is_variant):
            yield from duplicates.in_a_process(self.package, self.library, process, self.loader)

    def _finding(self, rule: str, message: str, remedy: str) -> Finding:
        # A binding whose library is absent is done without. One whose library is there is meant to work.
        is_meant_to_work = rule == UNDEFINED_SYMBOL and not (self.library.is_variant or self.library.is_optional)
        severity: Severity = "error" if is_meant_to_work else self.severity
        if self.library.is_variant and not self.library.is_optional:
            message += ". No other build of it loads either"
        elif severity == "warning":
            message += ". It is loaded only on request"
        return Finding(rule, severity, self.package.name, self.library.file, None, message, remedy)

    def _missing_libraries(self, process: Process) -> Iterator[Finding]:
        has_system = self.loader.has_system_for(self.found.linkage.machine)
        missing: dict[str, list[str]] = {}
        for name, needer in process.missing.items():
            if pattern("cann_paths").search(needer.path):
                continue
            is_cuda = pattern("cuda_libraries").fullmatch(name) and not name.startswith("libcurl")
            rule = TORCH_ABI if TORCH_LIBRARY.fullmatch(name) else CUDA_RUNTIME_MISSING if is_cuda else LIBRARY_MISSING
            # With the system out of sight, only what the Python environment itself rules out can be told.
            is_ruled_out = self._other_major(name) or (rule == TORCH_ABI and self.loader.torch_libraries)
            if has_system or is_ruled_out:
                through = "" if needer is self.found else f" (through {posixpath.basename(needer.path)})"
                missing.setdefault(rule, []).append(name + through)
        for rule, names in missing.items():
            message = f"it needs {', '.join(names)}, which the loader would not find"
            remedy = "install the package that provides it, or add its folder to the loader's path"
            if rule == TORCH_ABI:
                remedy = f"install {'torch-npu' if NPU_LIBRARY in names else 'a CUDA build of torch'} beside it"
            elif other := next(filter(None, (self._other_major(name.split()[0]) for name in names)), None):
                message += f"; this environment has {other}"
                remedy = f"use a build of {self.package.name} for this environment's CUDA major, or compile it here"
            yield self._finding(rule, message, remedy)

    def _other_major(self, name: str) -> str | None:
        stem = name.partition(".so")[0] + ".so."
        at_hand = [other for other in self.loader.nvidia_libraries if other.startswith(stem)]
        return next((other for other in at_hand if other != name), None)

    def _missing_versions(self, process: Process) -> Iterator[Finding]:
        newest: dict[str, str] = {}
        for library in process.added:
            for name, version in library.linkage.versions_needed:
                provider = process.loaded.get(name)
                # A library that versions none of its symbols satisfies any version.
                if provider and provider.linkage.versions_defined and version not in provider.linkage.versions_defined:
                    newest[name] = max(version, newest.get(name, version), key=_version_order)
        for name, version in newest.items():
            provider = process.loaded[name]
            family = [v for v in provider.linkage.versions_defined if v.startswith(version.rpartition("_")[0] + "_")]
            has = f"stops at {max(family, key=_version_order)}" if family else "does not have it"
            yield self._finding(
                LIBRARY_TOO_OLD,
                f"it needs {version}, and {posixpath.normpath(provider.path)} {has}",
                f"use a newer base, or compile {self.package.name} on this one",
            )

    def _missing_symbols(self, process: Process) -> Iterator[Finding]:
        try:
            missing = self._unresolved(process)
        except CorruptBinaryError as error:
            yield Finding(
                UNREADABLE,
                "error",
                self.package.name,
                self.library.file,
                None,
                f"its symbols, or those of a library that it needs, cannot be read: {error}",
                "install it again",
            )
            return
        torchs = [name for name in missing if self.loader.torch_libraries and _TORCH_SYMBOL.match(name)]
        if torchs:
            yield self._finding(
                TORCH_ABI,
                f"it was built against another torch. This one does not export: {_listed(torchs)}",
                f"compile {self.package.name} against this torch (pip's --no-build-isolation), or change torch",
            )
        if others := [name for name in missing if not _TORCH_SYMBOL.match(name)]:
            remedy = f"compile {self.package.name} here. If the symbol is its own, its build left a source file out"
            if _NCCL_SYMBOL.match(others[0]) and (nccl := process.loaded.get("libnccl.so.2")):
                remedy = f"install the NCCL that {self.package.name} asks for, not {posixpath.normpath(nccl.path)}"
            yield self._finding(UNDEFINED_SYMBOL, f"nothing that is loaded with it defines: {_listed(others)}", remedy)

    def _unresolved(self, process: Process) -> list[bytes]:
        missing = (self.found.symbols.needed if self.found.symbols else b"").splitlines()
        # What a library that was not found would have defined cannot be told.
        if process.missing or any(map(_ASCEND_DRIVER.fullmatch, self.found.linkage.needed)):
            known = [] if any(map(TORCH_LIBRARY.fullmatch, process.missing)) else [_TORCH_SYMBOL]
            known += [_NCCL_SYMBOL] if "libnccl.so.2" in process.loaded else []
            missing = [name for name in missing if any(kind.match(name) for kind in known)]
        missing = [name for name in missing if not _FROM_THE_HOST.match(name)]
        direct = (process.loaded.get(name) for name in self.found.linkage.needed)
        torch = self.loader.torch_libraries.values() if self.uses_torch else ()
        for library in dict.fromkeys([*filter(None, direct), *process.loaded.values(), *torch]):
            if missing and library.symbols:
                missing = library.symbols.lacking(missing)
        return self._less_unlinked(missing, process) if missing else []

    def _less_unlinked(self, missing: list[bytes], process: Process) -> list[bytes]:
        """Python code may load another library first, for all to see. Never a second copy of one that is loaded."""
        for library in (*self.siblings.values(), *self.loader.neighbours):
            is_sibling = library in self.siblings.values()
            if (library.linkage.soname or posixpath.basename(library.path)) in process.loaded or not (
                is_sibling or library.linkage.soname
            ):
                continue
            sought = [name for name in missing if is_sibling or not _TORCH_SYMBOL.match(name)]
            if sought and library.symbols and (defined := set(sought).difference(library.symbols.lacking(sought))):
                self.loader.assumed.add((self.package.name, posixpath.basename(library.path)))
                missing = [name for name in missing if name not in defined]
        return missing


def _listed(symbols: list[bytes]) -> str:
    first = [symbol.decode(errors="replace") for symbol in symbols[:_SYMBOLS_SHOWN]]
    shown = (
        name if name == symbol else f"{name} [{symbol}]" for name, symbol in zip(demangle(first), first, strict=True)
    )
    return "; ".join(shown) + (f"; and {len(symbols) - len(first)} more" if len(symbols) > len(first) else "")
