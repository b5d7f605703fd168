"""Why a CUDA release cannot work."""

from __future__ import annotations

from packaging.version import Version

from kernelkiln.components import component_table, implied_components
from kernelkiln.components.torch import torch_build
from kernelkiln.components.vllm.cmake import compile_plan, facts_of, lost_features
from kernelkiln.hardware.arch import Arch, Code, Support, format_arches, support
from kernelkiln.hardware.compat import compat_for
from kernelkiln.hardware.toolkits import OLDEST_CUDA, known_arches, known_toolkits, toolkits_for
from kernelkiln.matrix.document import Key
from kernelkiln.matrix.faults import faults_of, is_overridden
from kernelkiln.matrix.model import Component, Target
from kernelkiln.matrix.rules import LATER_STEPS_DECIDE, ReleaseRules
from kernelkiln.platforms.bases import DEFAULT_BASE, NEWER_BASE, cuda_of, gcc_of
from kernelkiln.tables import load_table, rows_for, version_in

_AUDIT_DECIDES = "nothing to do: the build's audit has the last word"
_REFRESH = "if it is a release, `kiln refresh VERSION` reads it. Otherwise the lock and the audit will show any fault"


class Rules(ReleaseRules):
    derived_variables = ("TORCH_CUDA_ARCH_LIST", "CUDAARCHS", "FLASHINFER_CUDA_ARCH_LIST")
    options = ("cuda_compat", "efa", "prune")

    def _check_versions(self) -> None:
        if self.release.cuda:
            self._check_cuda(Version(self.release.cuda))
            if "cuda_compat" in self.release.options and not compat_for(self.release.cuda):
                message = f"kiln knows no forward-compatibility package for CUDA {self.release.cuda}"
                self.report(self.origin("cuda_compat"), message, "remove `cuda_compat`")
        for component in self.release.components:
            self._check_implied(component)
            if self.release.platform.name in (component.recipe.platforms or ["cuda"]):
                self._check_pins(component)

    def _check_hardware(self, target: Target, key: Key) -> None:
        cuda = Version(self.release.toolkit)
        arches = [
            arch for arch in target.arches if isinstance(arch, Arch) and self._toolkit_compiles(cuda, arch, target, key)
        ]
        self._check_torch(cuda, arches, target, key)
        for component in self.release.components:
            own = self._arches_of(component, arches)
            for fault in faults_of(component, self.release):
                for arch in own:
                    is_spared = any(each.number in fault.get("unless_arches", ()) for each in own)
                    if arch.number in fault.get("arches", ()) and not is_spared:
                        self._report_fault(key, component, fault, arch)
        vllm = self.release.component("vllm")
        if vllm and not vllm.prebuilt:
            self._check_vllm_cmake(cuda, vllm, arches, key)
        self._check_gcc(target)
        self._check_base_toolkit(cuda, target)
        self._check_triton(arches, key)

    def _arches_of(self, component: Component, arches: list[Arch]) -> list[Arch]:
        if not component.arches:
            return arches
        key = (*self.origin(f"components.{component.name}"), "arches")
        for arch in component.arches:
            if (
                isinstance(arch, Arch)
                and not toolkits_for(arch)
                and Version(self.release.toolkit) <= known_toolkits()[-1]
            ):
                self.report(key, f"{arch} does not exist", f"use one of: {format_arches(known_arches())}")
        return [arch for arch in arches if arch.device in {each.device for each in component.arches}]

    def _check_base_toolkit(self, cuda: Version, target: Target) -> None:
        for image in self._bases(target).values() if self._base_settings(target).get("has_toolkit") else ():
            if (named := cuda_of(image)) and Version(named) != cuda:
                message = f"{image} holds CUDA {named}, and the release is for CUDA {cuda}"
                remedy = f"name a base with CUDA {cuda}, or remove `has_toolkit`, so that kiln installs it"
                self.report(self.origin("base"), message, remedy, warning=True)

    def _check_triton(self, arches: list[Arch], key: Key) -> None:
        for row in (
            rows_for(self.release.torch, load_table("components/torch/builds.toml")["triton"])
            if self.release.torch
            else ()
        ):
            for arch in arches:
                if (span := toolkits_for(arch.device)) and span.first > Version(row["ptxas"]):
                    message = (
                        f"torch {self.release.torch} brings Triton {row['triton']}, whose ptxas is from CUDA "
                        f"{row['ptxas']} and does not know {arch.device}, so the audit fails"
                    )
                    self.report(key, message, f"use a release with a later torch, or drop {arch.device}", warning=True)

    def _check_gcc(self, target: Target) -> None:
        """A warning, since `--prebuilt` needs no compiler. The build tries the headers themselves, on any base."""
        image = self._bases(target).get("build", DEFAULT_BASE)
        for component in filter(lambda component: component.can_compile, self.release.components):
            needed = max((module.gcc for module in self.release.modules_of(component, target.devices)), default=0)
            if (has := gcc_of(image)) and has < needed:
                message = f"compiling {component.recipe.title} {component.version} needs GCC {needed}"
                key, remedy = self.origin(f"components.{component.name}"), f"set `base: {NEWER_BASE}`"
                self.report(key, f"{message}, and {image} has GCC {has}", remedy, warning=True)

    def _check_cuda(self, cuda: Version) -> None:
        key, known = self.origin("cuda"), known_toolkits()
        if cuda > known[-1]:
            message = f"CUDA {cuda} is newer than this kiln knows, so it is treated as {known[-1]}"
            self.report(key, message, _AUDIT_DECIDES, warning=True)
        elif cuda < OLDEST_CUDA or cuda not in known:
            usable = ", ".join(str(toolkit) for toolkit in known if toolkit >= OLDEST_CUDA)
            self.report(key, f"there is no CUDA {cuda} that kiln can install", f"use one of: {usable}")
        if self.settings["cuda"] != self.release.cuda:
            message = f"the lock takes the newest update of CUDA {cuda} as of the release's date"
            self.report(key, message, f'write `cuda: "{cuda}"`', warning=True)

    def _check_pins(self, component: Component) -> None:
        key, title = self.origin(f"components.{component.name}"), f"{component.recipe.title} {component.version}"
        table, is_sure = component_table(component.name), True
        pins = rows_for(component.version, table.get("pins", ()))
        if component.name == "vllm":
            facts = facts_of(component.version)
            pins, is_sure = [facts.values] if facts.exact else [], _is_strict(component, "pins")
            if not facts.exact:
                message = f"{title} is not in this kiln's data, so it is judged as {facts.version}"
                self.report(key, message, _REFRESH, warning=True)
        elif table and not pins:
            message = f"{title} is not in this kiln's data, so the nearest known recipe is used"
            self.report(key, message, LATER_STEPS_DECIDE, warning=True)
        for pin in pins:
            self._check_python(pin["python"], title, exact=is_sure)
            torch = self.release.torch
            if torch and "torch" in pin and Version(Version(torch).public) != Version(pin["torch"]):
                self.report(
                    self.origin("torch"),
                    f"{title} pins torch {pin['torch']}, not {torch}",
                    f'set `torch: "{pin["torch"]}"`',
                    warning=is_overridden(self.release, "torch") or not is_sure,
                )

    def _check_implied(self, component: Component) -> None:
        for name, version in implied_components(component.name, component.version).items():
            other = self.release.component(name)
            if (
                other
                and Version(other.version).public != version
                and not is_overridden(self.release, other.distribution)
            ):
                self.report(
                    self.origin(f"components.{name}"),
                    f"{component.recipe.title} {component.version} pins {other.recipe.title} {version}, "
                    f"not {other.version}",
                    f'use that version, or add `overrides: ["{other.distribution}=={other.version}"]`',
                )

    def _toolkit_compiles(self, cuda: Version, arch: Arch, target: Target, key: Key) -> bool:
        toolkits = toolkits_for(arch)
        if toolkits is None:
            written = ("targets", target.name, "arches")
            if toolkits_for(arch.device):
                self.report(written, f"{arch} does not exist", f"write {arch.device}")
            elif cuda > known_toolkits()[-1]:
                self.report(written, f"{arch} is newer than this kiln knows", _AUDIT_DECIDES, warning=True)
            else:
                self.report(written, f"CUDA {cuda} has no arch {arch}", f"use one of: {format_arches(known_arches())}")
            return False
        if cuda < toolkits.first:
            remedy = f"use CUDA {toolkits.first} or later"
        elif toolkits.last and cuda > toolkits.last:
            remedy = f"use CUDA {toolkits.last} or earlier"
        else:
            return True
        self.report(key, f"CUDA {cuda} cannot compile {arch}", f"{remedy}, or drop target `{target.name}`")
        return False

    def _check_torch(self, cuda: Version, arches: list[Arch], target: Target, key: Key) -> None:
        version = self.release.torch
        if version is None:
            return
        build = torch_build(version, target.cpu)
        title = f"torch {version}" if Version(version).local else f"torch {version} from PyPI"
        other_build = "or a CUDA build from PyTorch's index (a version such as 2.7.0+cu128, and `indexes`)"
        if not build.exact:
            message = f"torch {version} is not in this kiln's data, so it is judged as {build.version}"
            self.report(self.origin("torch"), message, _AUDIT_DECIDES, warning=True)
        self._check_python(build.python, f"torch {build.version}", exact=build.exact)
        if build.cuda is None:
            remedy = f"use torch 2.11.0 or later, {other_build}"
            self.report(key, f"{title} has no CUDA on {target.cpu}", remedy, warning=not build.exact)
            return
        if build.cuda.major != cuda.major:
            message = f"{title} is built for CUDA {build.cuda}, and extensions need that major, not {cuda}"
            remedy = f"set `cuda` to a {build.cuda.major}.x version, {other_build}"
            self.report(self.origin("cuda"), message, remedy, warning=not build.exact)
        # With no confirmed list, a build still cannot hold more than its own toolkit compiles.
        held = build.arches or [
            arch for arch in known_arches() if (span := toolkits_for(arch)) and span.first <= build.cuda
        ]
        for arch in arches:
            if not support(map(Code, held), arch.device):
                holds = f": it holds {format_arches(held)}" if build.arches else f": CUDA {build.cuda} predates it"
                remedy = f"use a release with another torch, {other_build}"
                self.report(key, f"{title} has no code for {arch.device}{holds}", remedy, warning=not build.exact)

    def _check_vllm_cmake(self, cuda: Version, vllm: Component, arches: list[Arch], key: Key) -> None:
        plan = compile_plan(vllm.version, cuda, tuple(arches))
        # A fork or a patch may have mended the CMake files. The build's plan check reads the real ones.
        is_sure = plan.exact and _is_strict(vllm, "arches") and not (vllm.is_fork or vllm.early_patches)
        for arch in arches:
            lost = _lost_groups(vllm.version, cuda, arches, arch)
            if not lost:
                self._check_vllm_features(cuda, vllm, arches, arch, key)
                continue
            alone = compile_plan(vllm.version, cuda, (arch,)).groups_needed_by(arch)
            outcome = "; ".join(
                f"{group} become {format_arches(alone[group])}" if alone[group] else f"{group} are dropped"
                for group in lost
            )
            working = [
                toolkit
                for toolkit in known_toolkits()
                if toolkit > cuda and not _lost_groups(vllm.version, toolkit, arches, arch)
            ]
            remedy = f"use CUDA {working[0]} (with a torch of that major) or" if working else "use"
            oldest_of_major = Arch(arch.major * 10)
            if oldest_of_major != arch.device and not _lost_groups(
                vllm.version, cuda, [oldest_of_major, *arches], arch
            ):
                remedy = f"add {oldest_of_major} to the target, or {remedy}"
            self.report(
                key,
                f"with CUDA {cuda}, vLLM {plan.version}'s CMake silently leaves {arch.device} "
                f"without code that it can run: {outcome}",
                f"{remedy} a later vLLM, or drop {arch.device}",
                warning=not is_sure
                or arch.number in component_table("vllm")["strict"]["except_for"].get(plan.version, ()),
            )

    def _check_vllm_features(self, cuda: Version, vllm: Component, arches: list[Arch], arch: Arch, key: Key) -> None:
        """A warning, since the matrix may waive them."""
        if lost := lost_features(vllm.version, cuda, arches, arch.device):
            later = (each for each in known_toolkits() if each > cuda)
            working = next((each for each in later if not lost_features(vllm.version, each, arches, arch.device)), None)
            message = f"with CUDA {cuda}, vLLM {facts_of(vllm.version).version}'s build leaves out {', '.join(lost)}"
            use = f"use CUDA {working} (with a torch of that major), or " if working else ""
            remedy = f"{use}waive `missing-arch` for each `feature` that you can do without"
            self.report(key, f"{message} on {arch.device}, which stops the build", remedy, warning=True)


def _is_strict(vllm: Component, rule: str) -> bool:
    return any(version_in(vllm.version, versions) for versions in component_table("vllm")["strict"][rule])


def _lost_groups(vllm: str, cuda: Version, arches: list[Arch], arch: Arch) -> list[str]:
    groups = compile_plan(vllm, cuda, tuple(arches)).groups_needed_by(arch)
    return [name for name, codes in groups.items() if support(codes, arch.device) is Support.MISSING]
