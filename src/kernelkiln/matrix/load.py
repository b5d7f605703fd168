"""Turn matrix.yaml into a Matrix, or into the list of all that is wrong with it."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelkiln.components import implied_components, recipe_for
from kernelkiln.errors import MatrixError, choose_from
from kernelkiln.layouts import DEFAULT_LAYOUT, LAYOUTS
from kernelkiln.matrix import extend, form, machines, names, waivers
from kernelkiln.matrix.document import Document, Key
from kernelkiln.matrix.faults import with_cures
from kernelkiln.matrix.model import Cell, Component, Matrix, Release, Target
from kernelkiln.matrix.patches import read_patches
from kernelkiln.matrix.schema import MatrixSection, TargetSection
from kernelkiln.platforms import PLATFORMS, platform_named_in, platform_of

MAX_CELLS = 5000

_OPTIONS = ("cuda_compat", "efa", "prune")
_EXAMPLES = {
    "schema": "schema: 1",
    "image": "image: registry.example.com/team/vllm-runtime",
    "targets": "targets: {sm120: {arches: [sm_120]}}",
    "releases": "releases:` with a release under it, as in `kiln init",
}


def load_matrix(path: str | os.PathLike[str] = "matrix.yaml") -> Matrix:
    """Read and check a matrix. Raises InputError, which for most faults is a MatrixError with them all."""
    document = Document(Path(path))
    if not isinstance(document.data, dict):
        document.report((), "a matrix must be a mapping", "begin with `schema: 1`, as `kiln init` does")
        raise MatrixError(document.problems)
    matrix = _Loader(document).load()
    if any(problem.severity == "error" for problem in document.problems):
        raise MatrixError(document.problems)
    return matrix


class _Loader:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.section, self.faulty = form.validate(document)
        self.targets = {
            name: target for name, section in self.section.targets.items() if (target := self._target(name, section))
        }

    def load(self) -> Matrix:
        for name in MatrixSection.required:
            if not self.document.data.get(name) and (name,) not in self.faulty:
                self.document.report((name,), f"`{name}` is missing", f"add `{_EXAMPLES[name]}`")
        extended = {release.extends for release in self.section.releases.values()}
        cells: list[tuple[Cell, Key]] = []
        for name in self.section.releases:
            if names.check_name(("releases", name), self.document):
                cells += self._cells(name, is_extended=name in extended)
            if len(cells) > MAX_CELLS:
                message = f"the matrix has more than the limit of {MAX_CELLS:,} cells"
                self.document.report(("releases", name), message, "split it into several matrices")
                break
        names.check_cell_names(cells, self.document, zstd=self.section.zstd)
        with_waivers = waivers.assign([cell for cell, _ in cells], self.section, self.faulty, self.document)
        return Matrix(
            path=self.document.path,
            image=self.section.image or "",
            labels=self.section.labels,
            cells=with_waivers,
            builders=machines.builders(self.section, self.faulty, self.document),
            runners=machines.runners(self.section, self.faulty, self.document),
            vulnerabilities=waivers.vulnerability_policy(self.section, self.faulty, self.document),
            zstd=self.section.zstd,
            warnings=tuple(self.document.problems),
        )

    def _target(self, name: str, section: TargetSection) -> Target | None:
        key = ("targets", name)
        if not names.check_name(key, self.document):
            return None
        if len(set(map(platform_of, section.arches))) > 1:
            self.document.report(key, f"target `{name}` has devices of two platforms", "make it two targets")
        elif section.arches and section.soc:
            self.document.report(key, f"target `{name}` has both `arches` and `soc`", "make it two targets")
        elif section.arches or section.soc:
            return Target(name, tuple(sorted(set(section.arches))), section.cpu, section.soc)
        elif not {(*key, "arches"), (*key, "soc")} & self.faulty:
            self.document.report(key, f"target `{name}` names no hardware", "add `arches: [sm_120]`")
        return None

    def _cells(self, name: str, *, is_extended: bool) -> list[tuple[Cell, Key]]:
        settings = extend.resolve(name, self.section.releases, self.document)
        target_names = list(dict.fromkeys(settings.values.get("targets", [])))
        if not target_names and is_extended:
            return []  # Only a parent for others, so it may be incomplete.
        release = with_cures(self._release(name, settings))
        rules = release.platform.rules(release, settings, self.document)
        rules.check_release()
        cells = []
        for target_name in target_names:
            key = self._key_of_target(settings, target_name)
            if target := self.targets.get(target_name):
                rules.check_target(target, key)
                cells.append((Cell(_on_target(release, settings, target), target), key))
            elif isinstance(defined := self.document.data.get("targets"), dict) and target_name not in defined:
                remedy = choose_from(target_name, list(self.targets))
                self.document.report(key, f"target `{target_name}` is not defined under `targets`", remedy)
        return cells

    def _key_of_target(self, settings: extend.MergedSettings, target_name: str) -> Key:
        key = settings.origin("targets")
        written = self.document.data["releases"][key[1]]["targets"]
        return (*key, written.index(target_name)) if isinstance(written, list) else key

    def _release(self, name: str, settings: extend.MergedSettings) -> Release:
        values = settings.values
        components = self._components(settings)
        if "python" not in values:
            self._missing(settings, ("python",), 'add `python: "3.12"`')
        if not (toolkits := {platform: values[platform] for platform in PLATFORMS if platform in values}):
            self._missing(settings, tuple(PLATFORMS), 'add `cuda: "12.9"`')
        if not values.get("targets"):
            self._missing(settings, ("targets",), "list targets defined under the top-level `targets`")
        if "torch" not in values and (not settings.components or any(c.recipe.needs_torch for c in components)):
            self._missing(settings, ("torch",), "add `torch:` with the version that vLLM pins")
        return Release(
            name=name,
            python=values.get("python", ""),
            cuda=".".join(toolkits.pop("cuda", "").split(".")[:2]) or None,
            cann=toolkits.pop("cann", None),
            other_toolkits=toolkits,
            torch=values.get("torch"),
            components=components,
            packages=tuple(values.get("packages", ())),
            overrides=tuple(values.get("overrides", ())),
            indexes=tuple(values.get("indexes", ())),
            apt_packages=tuple(values.get("apt_packages", ())),
            build_base="",
            runtime_base="",
            as_of=values.get("as_of"),
            prebuilt_packages=tuple(values.get("prebuilt_packages", ())),
            layout=LAYOUTS[values.get("layout", DEFAULT_LAYOUT.name)],
            options=frozenset(name for name in _OPTIONS if values.get(name)),
        )

    def _components(self, settings: extend.MergedSettings) -> tuple[Component, ...]:
        components = []
        platform = platform_named_in(name for name in PLATFORMS if name in settings.values).name
        _add_implied(settings, platform)
        for name, given in sorted(settings.components.items()):
            key = settings.origin(f"components.{name}")
            if "version" in given:
                frozen: dict[str, Any] = {
                    k: tuple(value) if isinstance(value, list) else value for k, value in given.items()
                }
                frozen.setdefault("thin_headers", settings.values.get("thin_headers", True))
                recipe = recipe_for(name, given["version"], platform)
                if recipe.git and not frozen.keys() & {"git", "path"}:
                    frozen = {"git": recipe.git, "ref": None if "commit" in frozen else f"v{given['version']}"} | frozen
                files, subdirectory = given.get("patches", ()), given.get("subdirectory")
                frozen["patches"] = read_patches(files, recipe, (*key, "patches"), self.document, subdirectory)
                components.append(Component(name, platform=platform, **frozen))
            elif (*key, "version") not in self.faulty and settings.lineage:
                self.document.report(key, f"component `{name}` has no version", 'add `version: "1.0"`')
        return tuple(components)

    def _missing(self, settings: extend.MergedSettings, keys: tuple[str, ...], remedy: str) -> None:
        """Report a missing key, unless it is missing only because of a fault already reported."""
        if settings.lineage is None:
            return
        written = {("releases", ancestor, key) for ancestor in settings.lineage for key in (*keys, "extends")}
        if not written & self.faulty:
            self.document.report(settings.key, f"release `{settings.key[1]}` has no `{keys[0]}`", remedy)


def _add_implied(settings: extend.MergedSettings, platform: str) -> None:
    """vLLM brings the FlashInfer that it pins, unless the release overrides that package."""
    overridden = set(map(extend.requirement_name, settings.values.get("overrides", ())))
    for parent, given in list(settings.components.items()):
        for name, version in implied_components(parent, given["version"]).items() if "version" in given else ():
            recipe = recipe_for(name, version)
            is_dropped = name in settings.dropped and name not in settings.components
            if (
                recipe.distribution not in overridden
                and platform in (recipe.platforms or [platform])
                and not is_dropped
            ):
                settings.components[name] = {"version": version} | settings.components.get(name, {})
                settings.origins.setdefault(f"components.{name}", settings.origin(f"components.{parent}"))


def _on_target(release: Release, settings: extend.MergedSettings, target: Target) -> Release:
    release = replace(release, cpu=target.cpu, soc=target.soc)
    platform, stack, given = release.platform, release.stack, settings.values.get("base", {})
    base = given | (given.get(target.cpu) or {})
    return replace(
        release,
        build_base=base.get("build") or platform.build.default_base(stack),
        runtime_base=base.get("runtime") or platform.build.default_base(stack),
        base_has_toolkit=base.get("has_toolkit", False) or not platform.build.toolkit_packages(stack, "build"),
    )
