"""Resolve `extends` and the short forms, remembering where each setting was written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelkiln.components import component_name
from kernelkiln.errors import choose_from
from kernelkiln.matrix.document import Document, Key
from kernelkiln.matrix.schema import ComponentSection, ReleaseSection
from kernelkiln.platforms import PLATFORMS

MAX_EXTENDS = 32

_SHORT_FORMS = ("vllm", "lmcache", "flashinfer", "vllm_ascend", "lmcache_ascend")
# No release can do without these, so for them `null` is the same as leaving the key out.
_NEVER_DROPPED = {"python", "torch", "targets", "version", *PLATFORMS}
_MERGED_BY_PACKAGE = ("packages", "overrides")
# A release that gives one of these drops the other, which it would have inherited.
_ALTERNATIVES = ({"git", "path"}, {"commit", "ref"})


@dataclass
class MergedSettings:
    """A release's settings over those it extends. `origins` says where each was written."""

    key: Key
    values: dict[str, Any] = field(default_factory=dict)
    components: dict[str, dict[str, Any]] = field(default_factory=dict)
    origins: dict[str, Key] = field(default_factory=dict)
    # The components that were set to null, which nothing may imply.
    dropped: set[str] = field(default_factory=set)
    # The releases that it is made of, or None when the chain is broken.
    lineage: list[str] | None = None

    def origin(self, name: str) -> Key:
        return self.origins.get(name, self.key)


def resolve(name: str, releases: Mapping[str, ReleaseSection], document: Document) -> MergedSettings:
    settings = MergedSettings(("releases", name), lineage=_lineage(name, releases, document))
    for ancestor in reversed(settings.lineage or [name]):
        _apply(settings, releases[ancestor], ("releases", ancestor), document)
    return settings


def _lineage(name: str, releases: Mapping[str, ReleaseSection], document: Document) -> list[str] | None:
    chain = [name]
    while (parent := releases[chain[-1]].extends) is not None:
        key = ("releases", chain[-1], "extends")
        if parent not in releases:
            if parent not in document.data["releases"]:
                others = [other for other in releases if other != chain[-1]]
                document.report(key, f"there is no release `{parent}` to extend", choose_from(parent, others))
            return None
        if parent in chain:
            cycle = chain[chain.index(parent) :]
            if name == min(cycle):
                route = " -> ".join([*cycle, parent])
                document.report(key, f"releases extend each other in a cycle: {route}", "remove one `extends`")
            return None
        if len(chain) > MAX_EXTENDS:
            message = f"`extends` goes deeper than the limit of {MAX_EXTENDS}"
            document.report(("releases", name, "extends"), message, "extend a release nearer the root")
            return None
        chain.append(parent)
    return chain


def _apply(settings: MergedSettings, section: ReleaseSection, key: Key, document: Document) -> None:
    _drop_nulls(settings, key, document)
    for name in section.model_fields_set - {"extends", "components", *_SHORT_FORMS}:
        value = getattr(section, name)
        if name in _MERGED_BY_PACKAGE:
            replaced = set(map(requirement_name, value))
            inherited = settings.values.get(name, [])
            value = [text for text in inherited if requirement_name(text) not in replaced] + value
        elif name == "prebuilt_packages":
            value = list(dict.fromkeys([*settings.values.get(name, []), *value]))
        elif name == "base":
            value = settings.values.get(name, {}) | value.model_dump(exclude_unset=True)
        settings.values[name], settings.origins[name] = value, (*key, name)

    for name, component in section.components.items():
        _apply_component(settings, component_name(name), component, (*key, "components", name))
    for short in _SHORT_FORMS:
        if (short_form := getattr(section, short)) is None:
            continue
        name = canonicalize_name(short)
        long_form = section.components.get(name)
        if long_form and long_form.model_fields_set & short_form.model_fields_set:
            message = f"`{short}` is given both here and under `components`"
            document.report((*key, short), message, "keep one of the two")
        _apply_component(settings, name, short_form, (*key, short))


def _drop_nulls(settings: MergedSettings, key: Key, document: Document) -> None:
    """`null` takes back what the release would have inherited."""
    own = document.nulls_in(key)
    named = [*(name for name in own if name in _SHORT_FORMS), *document.nulls_in((*key, "components"))]
    for name in (component_name(canonicalize_name(each)) for each in named):
        settings.components.pop(name, None)
        settings.dropped.add(name)
    for name in set(own) - _NEVER_DROPPED:
        settings.values.pop(name, None)
    for written, component in [
        *(((*key, short), short) for short in _SHORT_FORMS),
        *(((*key, "components", n), n) for n in settings.components),
    ]:
        for setting in set(document.nulls_in(written)) - _NEVER_DROPPED:
            settings.components.get(canonicalize_name(component), {}).pop(setting, None)


def _apply_component(settings: MergedSettings, name: str, section: ComponentSection, key: Key) -> None:
    given = {setting: getattr(section, setting) for setting in section.model_fields_set}
    inherited = settings.components.get(name, {})
    for alternatives in _ALTERNATIVES:
        if given.keys() & alternatives:
            inherited = {setting: value for setting, value in inherited.items() if setting not in alternatives}
    if "path" in given:
        inherited = {setting: value for setting, value in inherited.items() if setting not in ("commit", "ref")}
    settings.components[name] = inherited | given
    settings.origins[f"components.{name}"] = key


def requirement_name(text: str) -> str:
    return canonicalize_name(Requirement(text).name)
