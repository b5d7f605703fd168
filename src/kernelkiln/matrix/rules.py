"""Why a well-formed release cannot work. What rests on a nearby version's facts is only a warning."""

from __future__ import annotations

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from kernelkiln.components import component_name, component_table, implied_components
from kernelkiln.components.torch import torch_build
from kernelkiln.components.vllm.cmake import compile_plan
from kernelkiln.hardware.arch import Arch, Code, Support, spell, support
from kernelkiln.hardware.toolkits import known_arches, known_toolkits, toolkits_for
from kernelkiln.matrix.document import Document, Key
from kernelkiln.matrix.extend import Settings, requirement_name
from kernelkiln.matrix.model import Component, Release, Target
from kernelkiln.tables import Row, rows_for, version_in

# kiln itself runs on the image's Python, and conda-forge's toolkit packages begin with CUDA 12.
OLDEST_PYTHON = "3.10"
OLDEST_CUDA = Version("12.0")

_DERIVED_VARIABLES = ("TORCH_CUDA_ARCH_LIST", "CUDAARCHS", "FLASHINFER_CUDA_ARCH_LIST")
_AUDIT_DECIDES = "nothing to do: the build's audit has the last word"


class ReleaseRules:
    def __init__(self, release: Release, settings: Settings, document: Document) -> None:
        self.release = release
        self.origin = settings.origin
        self.cuda_as_typed: str | None = settings.values.get("cuda")
        self.cuda = Version(release.cuda) if release.cuda else None
        self.folder = document.path.parent
        self.report = document.report

    def check_release(self) -> None:
        if self.release.cann and self.cuda:
            self.report(self.origin("cann"), "a release has `cuda` or `cann`, never both", "make it two releases")
        elif self.release.cann:
            message = "Ascend releases are listed, but this kiln does not check, lock or build them"
            self.report(self.origin("cann"), message, "nothing to do: CUDA cells are unaffected", warning=True)
        else:
            self._check_cuda()
            self._check_python(f">={OLDEST_PYTHON}", "kiln, which runs inside the image,")
            self._check_packages()
            for component in self.release.components:
                self._check_component(component)

    def check_target(self, target: Target, key: Key) -> None:
        if bool(self.cuda) != bool(self.release.cann) and bool(target.soc) != bool(self.release.cann):
            has, toolkit = ("a `soc`", "cuda") if target.soc else ("CUDA `arches`", "cann")
            message = f"target `{target.name}` has {has}, but release `{self.release.name}` is for `{toolkit}`"
            self.report(key, message, "remove it from this release's targets")
        if self.cuda is None or self.release.cann or target.soc:
            return
        arches = [arch for arch in target.arches if self._toolkit_compiles(self.cuda, arch, target, key)]
        self._check_torch(self.cuda, arches, target, key)
        for component in self.release.components:
            for fault in self._faults(component):
                for arch in arches:
                    if arch.number in fault.get("arches", ()):
                        self._report_fault(key, component, fault, arch)
        vllm = self.release.component("vllm")
        if vllm and not vllm.prebuilt:
            self._check_vllm_cmake(self.cuda, vllm, arches, key)

    def _check_cuda(self) -> None:
        if self.cuda is None:
            return
        key, known = self.origin("cuda"), known_toolkits()
        if self.cuda > known[-1]:
            message = f"CUDA {self.cuda} is newer than this kiln knows, so it is treated as {known[-1]}"
            self.report(key, message, _AUDIT_DECIDES, warning=True)
        elif self.cuda < OLDEST_CUDA or self.cuda not in known:
            usable = ", ".join(str(toolkit) for toolkit in known if toolkit >= OLDEST_CUDA)
            self.report(key, f"there is no CUDA {self.cuda} that kiln can install", f"use one of: {usable}")
        if self.cuda_as_typed != self.release.cuda:
            message = f"the lock takes the newest update of CUDA {self.cuda} as of the release's date"
            self.report(key, message, f'write `cuda: "{self.cuda}"`', warning=True)

    def _check_python(self, supported: str, who: str, *, exact: bool = True) -> None:
        python = self.release.python
        if python and not version_in(python, supported):
            message = f"{who} needs Python {supported}, not {python}"
            self.report(self.origin("python"), message, "choose a `python` in that range", warning=not exact)

    def _fixed_versions(self) -> dict[str, str]:
        torch = {"torch": self.release.torch} if self.release.torch else {}
        return torch | {component.distribution: component.version for component in self.release.components}

    def _check_packages(self) -> None:
        fixed = self._fixed_versions()
        for setting in ("packages", "overrides"):
            for requirement in map(Requirement, getattr(self.release, setting)):
                name = canonicalize_name(requirement.name)
                if name in fixed and not requirement.specifier.contains(fixed[name], prereleases=True):
                    message = f"`{requirement}` would replace the release's {name} {fixed[name]}"
                    self.report(
                        self.origin(setting), message, f"remove it, and set the version under `{component_name(name)}`"
                    )

    def _check_component(self, component: Component) -> None:
        key = self.origin(f"components.{component.name}")
        title = f"{component.recipe.title} {component.version}"
        if component.name == "torch":
            self.report(key, "torch is the vendor's, and is never compiled", "set the release's `torch`")
        self._check_source(component, key)
        self._check_implied(component)
        for variable in _DERIVED_VARIABLES:
            if variable in component.env:
                self.report((*key, "env", variable), f"{variable} comes from the target's `arches`", "remove it")

        table = component_table(component.name)
        pins = rows_for(component.version, table.get("pins", ()))
        if table and not pins:
            message = f"{title} is not in this kiln's data, so the nearest known recipe is used"
            self.report(key, message, "nothing to do: the lock and the audit will show any fault", warning=True)
        for pin in pins:
            self._check_python(pin["python"], title)
            torch = self.release.torch
            if torch and "torch" in pin and Version(Version(torch).public) != Version(pin["torch"]):
                self.report(
                    self.origin("torch"),
                    f"{title} pins torch {pin['torch']}, not {torch}",
                    f'set `torch: "{pin["torch"]}"`',
                    warning=self._overridden("torch"),
                )
        for fault in self._faults(component):
            if "arches" not in fault:
                self._report_fault(key, component, fault)

    def _check_source(self, component: Component, key: Key) -> None:
        name = f"`{component.name}`"
        if component.path and component.git:
            self.report(key, f"{name} has both a `path` and a `git` to compile", "keep one")
        elif component.is_fork and component.prebuilt:
            source = "path" if component.path else "git"
            self.report(key, f"{name} has a `{source}` to compile, yet is `prebuilt`", "keep one")
        elif component.path and not (self.folder / component.path).is_dir():
            self.report((*key, "path"), f"there is no folder `{component.path}`", "give it relative to the matrix")
        revisions = [revision for revision in (component.commit, component.ref) if revision]
        if component.git and len(revisions) != 1:
            self.report((*key, "git"), f"{name} needs either a `commit` or a `ref` of its `git`", "give one of them")
        elif revisions and not component.git:
            self.report(key, f"{name} has a `commit` or `ref`, and no `git`", "add the repository's URL")
        if component.prebuilt and component.early_patches:
            message = f"{component.early_patches[0].file} changes more than Python files, and {name} is `prebuilt`"
            self.report((*key, "patches"), message, "remove `prebuilt`, so that the patch is compiled")
        if component.ahead_of_time is not None and not component.recipe.after_wheel:
            self.report((*key, "ahead_of_time"), "`ahead_of_time` is for FlashInfer alone", "remove it")

    def _check_implied(self, component: Component) -> None:
        for name, version in implied_components(component.name, component.version).items():
            other = self.release.component(name)
            if other and Version(other.version).public != version and not self._overridden(other.distribution):
                self.report(
                    self.origin(f"components.{name}"),
                    f"{component.recipe.title} {component.version} pins {other.recipe.title} {version}, "
                    f"not {other.version}",
                    f'use that version, or add `overrides: ["{other.distribution}=={other.version}"]`',
                )

    def _overridden(self, package: str | None) -> bool:
        return any(requirement_name(text) == package for text in self.release.overrides)

    def _faults(self, component: Component) -> list[Row]:
        """The known faults of this version whose other conditions the release meets."""
        present = self._fixed_versions() | {"cuda": self.release.cuda}
        for requirement in map(Requirement, self.release.packages):
            exact = [s.version for s in requirement.specifier if s.operator == "==" and "*" not in s.version]
            if exact:
                present.setdefault(canonicalize_name(requirement.name), exact[0])
        return [
            fault
            for fault in rows_for(component.version, component_table(component.name).get("faults", ()))
            if (component.prebuilt or not fault.get("prebuilt"))
            and not self._overridden(fault.get("unless_overridden"))
            and all(
                (version := present.get(name)) and version_in(version, versions)
                for name, versions in fault.get("beside", {}).items()
            )
        ]

    def _report_fault(self, key: Key, component: Component, fault: Row, arch: Arch | None = None) -> None:
        message = f"{component.recipe.title} {component.version} {fault['message'].format(arch=arch)}"
        self.report(key, message, fault["remedy"].format(arch=arch), warning=fault.get("severity") == "warning")

    def _toolkit_compiles(self, cuda: Version, arch: Arch, target: Target, key: Key) -> bool:
        toolkits = toolkits_for(arch)
        if toolkits is None:
            written = ("targets", target.name, "arches")
            if toolkits_for(arch.device):
                self.report(written, f"{arch} does not exist", f"write {arch.device}")
            elif cuda > known_toolkits()[-1]:
                self.report(written, f"{arch} is newer than this kiln knows", _AUDIT_DECIDES, warning=True)
            else:
                self.report(written, f"CUDA {cuda} has no arch {arch}", f"use one of: {spell(known_arches())}")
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
                holds = f": it holds {spell(held)}" if build.arches else f": CUDA {build.cuda} predates it"
                remedy = f"use a release with another torch, {other_build}"
                self.report(key, f"{title} has no code for {arch.device}{holds}", remedy, warning=not build.exact)

    def _check_vllm_cmake(self, cuda: Version, vllm: Component, arches: list[Arch], key: Key) -> None:
        plan = compile_plan(vllm.version, cuda, tuple(arches))
        for arch in arches:
            lost = _lost_groups(vllm.version, cuda, arches, arch)
            if not lost:
                continue
            alone = compile_plan(vllm.version, cuda, (arch,)).groups_needed_by(arch)
            outcome = "; ".join(
                f"{group} become {spell(alone[group])}" if alone[group] else f"{group} are dropped" for group in lost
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
                # A fork or a patch may have mended the CMake files. The build's plan check reads the real ones.
                warning=not plan.exact or vllm.is_fork or bool(vllm.early_patches),
            )


def _lost_groups(vllm: str, cuda: Version, arches: list[Arch], arch: Arch) -> list[str]:
    groups = compile_plan(vllm, cuda, tuple(arches)).groups_needed_by(arch)
    return [name for name, codes in groups.items() if support(codes, arch.device) is Support.MISSING]
