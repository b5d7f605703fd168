"""Why a well-formed release cannot work. What rests on a nearby version's facts is only a warning."""

from __future__ import annotations

from typing import Any, ClassVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelkiln.components import component_name
from kernelkiln.hardware.arch import Arch
from kernelkiln.matrix.document import Document, Key
from kernelkiln.matrix.extend import MergedSettings
from kernelkiln.matrix.faults import faults_of, fixed_versions
from kernelkiln.matrix.model import Component, Release, Target
from kernelkiln.platforms import PLATFORMS, platform_of
from kernelkiln.platforms.bases import NEWER_BASE, lacks_apt
from kernelkiln.tables import Row, version_in

# kiln itself runs on the image's Python.
OLDEST_PYTHON = "3.10"
LATER_STEPS_DECIDE = "nothing to do: the lock and the audit will show any fault"


class ReleaseRules:
    """What holds on every platform."""

    # The variables that come from the target.
    derived_variables: ClassVar[tuple[str, ...]] = ()
    # The keys of a release that turn on something which only some platforms have.
    options: ClassVar[tuple[str, ...]] = ()
    # Whether a component's folder may be absent until the release is locked.
    tolerates_absent_paths: ClassVar[bool] = False

    def __init__(self, release: Release, settings: MergedSettings, document: Document) -> None:
        self.release = release
        self.settings = settings.values
        self.origin = settings.origin
        self.folder = document.path.parent
        self.report = document.report

    def _check_versions(self) -> None:
        """Report the release's versions that cannot work together on this platform."""

    def _check_hardware(self, target: Target, key: Key) -> None:
        """Report what keeps the release from running on the target."""

    @staticmethod
    def why_keep_the_toolkit(release: Release) -> str:
        """Begin the remedy for a release that names this platform's toolkit and another."""
        return ""

    def check_release(self) -> None:
        if len(self.release.toolkits) > 1:
            first, second = list(self.release.toolkits)[:2]
            keep = PLATFORMS[second].rules.why_keep_the_toolkit(self.release)
            self.report(
                self.origin(second), f"a release has `{first}` or `{second}`, never both", f"{keep}make it two releases"
            )
            return
        self._check_python(f">={OLDEST_PYTHON}", "kiln, which runs inside the image,")
        self._check_versions()
        self._check_packages()
        for option in sorted(self.release.options.difference(self.options)):
            self.report(self.origin(option), f"`{option}` is not for {self.release.platform.title}", "remove it")
        if self.release.layout.serves and not self.release.component("vllm"):
            message = f"the layout {self.release.layout.name} starts vLLM's server, and the release has no `vllm`"
            self.report(self.origin("layout"), message, "add `vllm`, unless your template installs it", warning=True)
        for component in self.release.components:
            self._check_component(component)

    def check_target(self, target: Target, key: Key) -> None:
        platform = self.release.platform
        if len(self.release.toolkits) != 1:
            return
        if platform_of(target.hardware[0]) is platform:
            self._check_hardware(target, key)
            for image in filter(lacks_apt, self._bases(target).values()):
                message = f"{image} has no apt-get, with which the Dockerfile installs system packages"
                self.report(
                    self.origin("base"), message, f"use Debian or Ubuntu: set `base: {NEWER_BASE}`", warning=True
                )
        else:
            has = "a `soc`" if target.soc else f"{platform_of(target.hardware[0]).title} `arches`"
            message = f"target `{target.name}` has {has}, but release `{self.release.name}` is for `{platform.name}`"
            self.report(key, message, "remove it from this release's targets")

    def _base_settings(self, target: Target) -> dict[str, Any]:
        given = self.settings.get("base", {})
        return dict(given | (given.get(target.cpu) or {}))

    def _bases(self, target: Target) -> dict[str, str]:
        """Those that the matrix names, by role."""
        base = self._base_settings(target)
        return {role: base[role] for role in ("build", "runtime") if base.get(role)}

    def _check_python(self, supported: str, who: str, *, exact: bool = True) -> None:
        python = self.release.python
        if python and not version_in(python, supported):
            message = f"{who} needs Python {supported}, not {python}"
            self.report(self.origin("python"), message, "choose a `python` in that range", warning=not exact)

    def _check_packages(self) -> None:
        fixed = fixed_versions(self.release)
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
        platform, platforms = self.release.platform.name, component.recipe.platforms
        if platforms and platform not in platforms and self.release.toolkit:
            self.report(key, f"{title} is for `{platforms[0]}`, and the release is for `{platform}`", "remove it")
        self._check_source(component, key)
        self._check_subdirectory(component, (*key, "subdirectory"))
        if foreign := [arch for arch in component.arches if platform_of(arch) is not self.release.platform]:
            self.report((*key, "arches"), f"{foreign[0]} is not for `{platform}`, as the release is", "remove it")
        for variable in self.derived_variables:
            if variable in component.env:
                self.report((*key, "env", variable), f"{variable} comes from the target", "remove it")

        for fault in faults_of(component, self.release):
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
            message, remedy = f"there is no folder `{component.path}`", "give it relative to the matrix"
            self.report((*key, "path"), message, remedy, warning=self.tolerates_absent_paths)
        elif component.prebuilt and component.recipe.host_only:
            self.report(
                key, f"the published wheel of {name} is built for CUDA", "remove `prebuilt`: this build is short"
            )
        revisions = [revision for revision in (component.commit, component.ref) if revision]
        if component.git and len(revisions) != 1:
            self.report((*key, "git"), f"{name} needs either a `commit` or a `ref` of its `git`", "give one of them")
        elif revisions and not component.git:
            self.report(key, f"{name} has a `commit` or `ref`, and no `git`", "add the repository's URL")
        if component.prebuilt and component.early_patches:
            message = f"{component.early_patches[0].file} changes more than Python files, and {name} is `prebuilt`"
            self.report((*key, "patches"), message, "remove `prebuilt`, so that the patch is compiled")
        if component.can_compile and component.recipe.published_files and not component.published_files:
            files = " and ".join(component.recipe.published_files)
            message = f"{name} is not the published source, so its image will lack {files}, which kiln cannot compile"
            remedy = "to have them, put finished ones in the source tree, or change the published source with `patches`"
            self.report(key, message, remedy, warning=True)
        if component.ahead_of_time is not None and not component.recipe.after_wheel:
            self.report((*key, "ahead_of_time"), "`ahead_of_time` is for FlashInfer alone", "remove it")

    def _check_subdirectory(self, component: Component, key: Key) -> None:
        if not component.subdirectory:
            return
        if not component.is_fork:
            self.report(key, "`subdirectory` is a folder of `git` or of `path`", "add one of those, or remove it")
        elif component.path and not (self.folder / component.path / component.subdirectory).is_dir():
            message = f"there is no folder `{component.subdirectory}` in `{component.path}`"
            self.report(key, message, "give it relative to `path`")

    def _report_fault(self, key: Key, component: Component, fault: Row, arch: Arch | None = None) -> None:
        message = f"{component.recipe.title} {component.version} {fault['message'].format(arch=arch)}"
        self.report(key, message, fault["remedy"].format(arch=arch), warning=fault.get("severity") == "warning")
