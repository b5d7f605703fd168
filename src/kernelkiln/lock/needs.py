"""The environments that a release needs, and what each one asks its resolver for.

Build and run time are resolved apart, so that a new package in the image recompiles nothing.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from packaging.version import Version

from kernelkiln.matrix import Component, Release
from kernelkiln.matrix.extend import requirement_name
from kernelkiln.matrix.faults import implied_overrides
from kernelkiln.platforms.parts import Role
from kernelkiln.records.lock import Environment, Request, Source

INSTALLERS = "installers"
BUILD_PYTHON = "build-python"
BUILD_TOOLKIT = "build-toolkit"
BUILD_TORCH = "build-torch"
RUNTIME_PYTHON = "runtime-python"
RUNTIME_TOOLKIT = "runtime-toolkit"
RUNTIME = "runtime"
COMPILE_PREFIX = "compile-"
# Of the published kernels that go with a prebuilt component. A lock is current without them.
KERNELS_PREFIX = "kernels-"

# They run on the base's own Python, and are tools of the factory, so the release's date does not bind them.
_INSTALLERS = Request(manager="python", python="3.10", requirements=("py-rattler>=0.28,<0.29", "uv>=0.13", "wheel"))


def build_environment(component: Component) -> str:
    return COMPILE_PREFIX + component.name


def shared_requests(release: Release, sources: Mapping[str, Source]) -> dict[str, Request]:
    """All but the components' own build environments."""
    as_of = release.as_of.isoformat() if release.as_of else None

    def conda(*specs: str) -> Request:
        return Request(manager="conda", requirements=tuple(sorted(specs)), as_of=as_of)

    interpreter = f"python {release.python}.*"
    roles: dict[str, Role] = {} if release.base_has_toolkit else {BUILD_TOOLKIT: "build", RUNTIME_TOOLKIT: "runtime"}
    runtime = [text for c in release.components for text in _runtime_needs(release, c, sources.get(c.name))]
    optional = release.platform.build.optional_packages(release.stack)
    return {
        INSTALLERS: _INSTALLERS,
        BUILD_PYTHON: conda(interpreter, "pip"),
        BUILD_TORCH: _python(release, sources, "build", ()),
        RUNTIME_PYTHON: conda(interpreter),
        **{name: conda(*release.platform.build.toolkit_packages(release.stack, role)) for name, role in roles.items()},
        **{f"runtime-{name}": conda(*specs) for name, specs in optional.items()},
        RUNTIME: _python(release, sources, "runtime", (*release.packages, *runtime)),
    }


def compile_requests(release: Release, sources: Mapping[str, Source], runtime: Environment) -> dict[str, Request]:
    requests = {}
    for component in release.components:
        if source := sources.get(component.name):
            recipe = component.recipe
            needs = [*source.build_requires, *recipe.build_requires, *component.build_requires]
            needs += _runtime_needs(release, component, source) if recipe.imports_itself else ()
            needs += [f"{p.name}=={p.version}" for p in map(runtime.package, recipe.same_as_runtime) if p]
            # An extension must be built against the image's torch, whichever one its own files ask for.
            needs = [text for text in needs if requirement_name(text) != "torch"]
            requests[build_environment(component)] = _python(release, sources, "build", needs)
    return requests


def unneeded(release: Release) -> set[str]:
    """Return the declared dependencies that are left out on purpose, unless the matrix asks for them."""
    names = {name for component in release.components for name in component.recipe.unneeded}
    return names.difference(map(requirement_name, release.packages))


def _overrides(release: Release) -> dict[str, str]:
    """The matrix's, and the recipes' for other packages, each with its package's name."""
    given = {text: requirement_name(text) for text in release.overrides}
    own = {text: requirement_name(text) for component in release.components for text in component.recipe.overrides}
    own |= {name: name for name in implied_overrides(release)}
    return given | {text: name for text, name in own.items() if name not in given.values()}


def _runtime_needs(release: Release, component: Component, source: Source | None) -> list[str]:
    public = Version(component.version).public
    companions = [text.format(public_version=public) for text in component.recipe.companions]
    if source and source.requires is not None:
        # An override does not replace what is asked for directly.
        overridden = set(_overrides(release).values()) if component.recipe.host_only else set()
        requires = (name if (name := requirement_name(text)) in overridden else text for text in source.requires)
        return [*requires, *companions]
    return [f"{component.distribution}=={public if component.is_fork else component.version}", *companions]


def _python(release: Release, sources: Mapping[str, Source], role: Role, requirements: Sequence[str]) -> Request:
    torch = [f"torch=={release.platform.build.torch_to_resolve(release.torch)}"] if release.torch else []
    declared = [text for _, source in sorted(sources.items()) for text in source.build_requires]
    rules = release.platform.build.python_rules(release.stack, role, [*declared, *release.overrides])
    overrides = _overrides(release)
    return Request(
        manager="python",
        requirements=tuple(sorted({*torch, *requirements, *rules.requirements})),
        python=release.python,
        overrides=tuple(sorted(overrides)),
        constraints=tuple(text for text in rules.constraints if requirement_name(text) not in overrides.values()),
        as_of=release.as_of.isoformat() if release.as_of else None,
        indexes_sha256=hashlib.sha256(" ".join(release.indexes).encode()).hexdigest() if release.indexes else None,
        apart=rules.no_deps_pins,
    )
