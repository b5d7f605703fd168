"""Whether a package's kernels can run on a device, fat binary by fat binary. Each that cannot gets its reason."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from kernelkiln.audit.coverage import Coverage, Excuse, PtxReliance
from kernelkiln.audit.inventory import Library, Package
from kernelkiln.audit.scan import FatBinary
from kernelkiln.binary.demangle import demangle
from kernelkiln.components import component_name, known_components, recipe_for
from kernelkiln.components.kernels import called_only_on, ends_in, features_of, pattern
from kernelkiln.errors import Severity
from kernelkiln.hardware.arch import Arch, Code, Support, support
from kernelkiln.platforms.cuda.features import judge_features
from kernelkiln.platforms.cuda.units import held, plain_arches, rebuild, widest, with_kernels
from kernelkiln.records.findings import MISSING_ARCH, PTX_ONLY, Finding

_FOR_PARTICULAR_CHIPS = "it was compiled for particular chips alone, with the suffix a or f"
_NVIDIAS = "it is NVIDIA's library, which chooses among its kernels in ways that their headers do not show"


def judge(package: Package, device: Arch, *, is_whole: bool, must_run: bool) -> Coverage:
    """`is_whole` is false for some files of a package. `must_run` is for one that is asked about by name."""
    return _Judge(package, device, is_whole=is_whole, must_run=must_run).coverage


@cache
def _support(codes: tuple[Code, ...], device: Arch) -> Support:
    """Thousands of fat binaries have the same few arch lists."""
    return support(codes, device)


class _Judge:
    def __init__(self, package: Package, device: Arch, *, is_whole: bool, must_run: bool) -> None:
        self.package = package
        self.device = device
        self.remedy = rebuild(package.name, device)
        self.coverage = Coverage()
        self.libraries = [library for library in package.libraries if library.binary.has_kernels]
        # What a matrix compiles is never advisory, even in NVIDIA's own folder.
        advisory = [] if package.is_nvidia and must_run else [each for each in self.libraries if each.is_nvidia]
        own = [library for library in self.libraries if not (advisory and library.is_nvidia)]
        self.running = [library for library in own or advisory if any(map(self._runs, with_kernels(library)))]

        for library in advisory:
            self._judge_advisory(library)
            self._judge_pruned(library)
        for library in own:
            if not library.binary.is_cubin:
                self._judge_fatbins(library)
                self._judge_pruned(library)
                self._note_ptx(library)
        self._judge_cubins([library for library in own if library.binary.is_cubin])
        judge_features(package, device, self.coverage, is_whole=is_whole)
        self._judge_modules()
        if own and not self.running and not self._has_errors():
            self.coverage.findings.clear()
            message = f"no kernel runs on {device}: all are for {held(u for each in own for u in with_kernels(each))}"
            self._report("error" if must_run else "warning", own[0], message, self.remedy)

        if self._has_errors():
            self.coverage.status = "missing"
        elif self.running:
            self.coverage.status = "ptx" if self.coverage.ptx else "native"

    def _has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self.coverage.findings)

    def _runs(self, unit: FatBinary) -> bool:
        return _support(unit.codes, self.device) is not Support.MISSING

    def _report(self, severity: Severity, library: Library, message: str, remedy: str) -> None:
        finding = Finding(MISSING_ARCH, severity, self.package.name, library.file, str(self.device), message, remedy)
        self.coverage.findings.append(finding)

    def _excuse(self, library: Library, places: Sequence[int], reason: str) -> None:
        holds = held(library.binary.units[index] for index in places)
        excuse = Excuse(self.package.name, library.file, str(self.device), len(places), holds, reason, tuple(places))
        self.coverage.excused.append(excuse)

    def _lacking(self, library: Library) -> list[int]:
        return [index for index, unit in enumerate(library.binary.units) if unit.codes and not self._runs(unit)]

    def _judge_advisory(self, library: Library) -> None:
        if lacking := self._lacking(library):
            self._excuse(library, lacking, _NVIDIAS)
        if not any(map(self._runs, library.binary.units)) and not pattern("opaque_libraries").match(library.name):
            message = f"NVIDIA's library shows no code for {self.device}: it holds {held(library.binary.units)}"
            self._report("warning", library, message, "if this library is used, take a newer release of it")

    def _judge_pruned(self, library: Library) -> None:
        """No excuse covers code that this GPU had, and that was taken away."""
        lost = [u for u in library.binary.units if u.removed and _support(u.removed, self.device) and not self._runs(u)]
        if lost:
            message = f"it was pruned, and {len(lost)} of its fat binaries lost their code for {self.device}"
            self._report("error", library, message, f"use an image that was built for {self.device}")

    def _judge_fatbins(self, library: Library) -> None:
        units, most = library.binary.units, widest(library)
        by_design: dict[str | None, list[int]] = defaultdict(list)
        for index in self._lacking(library):
            by_design[self._by_design(library, units[index], most)].append(index)
        places = by_design.pop(None, [])
        for reason, excused in by_design.items():
            self._excuse(library, excused, str(reason))
        lacking = [units[index] for index in places]
        if not lacking:
            # Device linking drops, with only a warning, the kernels of an object that lacks the arch.
            # One with no cubins may have been pruned after linking, as TensorFlow's are, and proves nothing.
            units = library.binary.relocatable_units
            objects = [unit for unit in units if not self._runs(unit) and not all(c.is_ptx for c in unit.codes)]
            lacking = [unit for unit in objects if not self._by_design(library, unit, most)]
        if not lacking:
            return
        is_general = any(len(plain_arches(unit)) >= most for unit in lacking)
        one = len(lacking) == 1
        message = (
            f"{len(lacking)} of {len(units)} fat binaries {'has' if one else 'have'} no code for {self.device}: "
            f"{'it holds' if one else 'they hold'} {held(lacking)}"
        )
        if not is_general:
            message += f". The library's other fat binaries have it. One kernel there: {_example(lacking)}"
        if not (doubt := self._likely_unused(library, lacking, is_general=is_general)):
            self._report("error", library, message, self.remedy)
            return
        self._report("warning", library, f"{message}. {doubt}", f"if it is needed there, {self.remedy}")
        if places:
            self._excuse(library, places, doubt[0].lower() + doubt[1:])

    def _by_design(self, library: Library, unit: FatBinary, most: int) -> str | None:
        """Why this GPU is known to have no use for the fat binary."""
        if unit.is_empty:
            return "it holds no kernel"
        if arches := called_only_on(library.path):
            if not self.device.is_among([arches]):
                return f"its package does not call this library on {self.device}"
            if any(self._runs(other) and not plain_arches(other) for other in with_kernels(library)):
                return f"the library has other kernels that were written for {self.device}"
        if not plain_arches(unit):
            return _FOR_PARTICULAR_CHIPS
        is_specialised = len(plain_arches(unit)) < most and unit.kernels and unit.kernels.specialised
        if is_specialised and features_of(self.package.name):
            return "upstream compiles these kernels for some GPUs only, and the features show what this one has"
        return None

    def _likely_unused(self, library: Library, lacking: list[FatBinary], *, is_general: bool) -> str | None:
        """Why it probably has none. A name counts only together with what the binaries show."""
        if library.is_optional:
            return "It is an optional part of the package, which nothing else in it links"
        if library.marks and any(each is not library and each.family == library.family for each in self.running):
            return "It is one of several builds, and another has code for this GPU"
        if library.is_named_for_its_gpu and self.running:
            return "It is named for the GPU that it was compiled for, and the package has other code for this one"
        kernels = [unit.kernels for unit in lacking]
        if not is_general and all(each and (each.names_an_arch or each.specialised) for each in kernels):
            return "Their kernels are named for particular GPUs, and were compiled for those alone"
        return None

    def _note_ptx(self, library: Library) -> None:
        units = [unit for unit in with_kernels(library) if _support(unit.codes, self.device) is Support.PTX]
        if not units or library.is_optional:
            return
        # The driver compiles the newest PTX that fits.
        isa = max(max(pair for pair in unit.ptx_isa if pair[0].runs_on(self.device))[1] for unit in units)
        self.coverage.ptx.append(PtxReliance(library, isa))
        self.coverage.findings.append(
            Finding(
                PTX_ONLY,
                "warning",
                self.package.name,
                library.file,
                str(self.device),
                f"{len(units)} of {len(library.binary.units)} fat binaries run on {self.device} only through "
                f"PTX (ISA {isa[0]}.{isa[1]}), which the driver compiles on first use",
                "keep the driver at least as new as the report says, and its cache (CUDA_CACHE_PATH) on a volume",
            )
        )

    def _judge_cubins(self, cubins: list[Library]) -> None:
        """A cubin is for one arch by nature. Those that differ only in the arch in their names are one kernel."""
        families: dict[object, list[Library]] = defaultdict(list)
        # Where all are for one generation, so is each family, and thousands of long names need not be compared.
        has_families = _generations(unit for cubin in cubins for unit in cubin.binary.units) > 1
        for cubin in cubins:
            families[cubin.family if has_families else cubin.binary.units].append(cubin)
        excused: dict[str, list[Library]] = defaultdict(list)
        for family in families.values():
            units = [unit for cubin in family for unit in cubin.binary.units]
            lacking = [cubin for cubin in family if not self._runs(cubin.binary.units[0])]
            if len(lacking) < len(family):
                excused["another cubin of the same name runs on this GPU"] += lacking
            elif _generations(units) <= 1:
                excused["these cubins were compiled for one generation of GPU, or for particular chips"] += lacking
            else:
                message = f"the {len(family)} cubins of this name are for {held(units)}, and none runs on {self.device}"
                self._report("warning" if family[0].is_optional else "error", family[0], message, self.remedy)
        for reason, files in excused.items():
            if files:
                folder = posixpath.commonpath([min(each.file for each in files), max(each.file for each in files)])
                holds = held(unit for cubin in files for unit in cubin.binary.units)
                self.coverage.excused.append(
                    Excuse(self.package.name, folder, str(self.device), len(files), holds, reason)
                )

    def _judge_modules(self) -> None:
        """A module whose code is all for particular chips passes the other rules, whichever chips those are."""
        idle = [each for each in self.libraries if not (each.binary.is_cubin or each in self.running)]
        if not (idle and self.running):
            return
        name, version = component_name(self.package.name), self.package.version
        modules = recipe_for(name, version).modules if version and name in known_components() else ()
        meant = {f"{each.name.replace('.', '/')}.*": each.name for each in modules if each.serves([self.device])}
        for library in idle:
            module = next((module for glob, module in meant.items() if ends_in(library.path, glob)), None)
            is_called = (arches := called_only_on(library.path)) and self.device.is_among([arches])
            if (module or is_called) and not any(each.file == library.file for each in self.coverage.findings):
                message = (
                    f"{module or 'it'} is meant for {self.device} too, and holds only {held(with_kernels(library))}"
                )
                self._report("warning", library, message, f"if it is needed there, {self.remedy}")


def _generations(units: Iterable[FatBinary]) -> int:
    return len({arch.major for unit in set(units) for arch in plain_arches(unit)})


def _example(units: Sequence[FatBinary]) -> str:
    symbol = next((unit.kernels.example for unit in units if unit.kernels and unit.kernels.example), "unnamed")
    return demangle([symbol])[0][:120]
