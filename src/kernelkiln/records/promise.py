"""What a cell's image is meant to hold. Render writes it, and the gate holds the image to it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from kernelkiln.errors import InputError
from kernelkiln.layouts import DEFAULT_LAYOUT
from kernelkiln.records import drop_defaults, from_json
from kernelkiln.records.findings import MISSING_ARCH, Waiver
from kernelkiln.records.manifest import Alternative

SCHEMA = 1
MAX_PROMISE_BYTES = 1 << 20


@dataclass(frozen=True)
class PromisedComponent:
    """The hashes are those of the published files; `path` or `git` is compiled in their place."""

    name: str
    version: str
    modules: list[str]
    path: str | None = None
    sdist_sha256: str | None = None
    wheel_sha256: list[str] = field(default_factory=list)
    # Its name on the index, where that differs.
    distribution: str | None = None
    git: str | None = None
    # The sha256 of each, by its file.
    patches: dict[str, str] = field(default_factory=dict)
    # They must import, and hold no kernels.
    host_modules: list[str] = field(default_factory=list)
    # It compiles kernels at run time, so it need hold none.
    jit: bool = False
    # It is built with no device code, which another component brings.
    host_only: bool = False
    # Globs of the files with no device code that are taken from the published wheel, even when it is compiled.
    published_files: list[str] = field(default_factory=list)
    # Those that it is for, where they are not all of the cell's.
    arches: list[str] = field(default_factory=list)
    subdirectory: str | None = None

    @property
    def package(self) -> str:
        return self.distribution or self.name


@dataclass(frozen=True)
class Promise:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    cell: str
    release: str
    target: str
    cpu: str
    arches: list[str]
    versions: dict[str, str]
    lock: str | None
    components: list[PromisedComponent]
    waivers: list[Waiver] = field(default_factory=list)
    # Other packages whose published device code is accepted.
    prebuilt_packages: list[str] = field(default_factory=list)
    # Only an earlier kiln wrote these here, which made each cell's inputs depend on the other cells.
    alternatives: list[Alternative] = field(default_factory=list)
    layout: str = DEFAULT_LAYOUT.name

    @property
    def exemptions(self) -> list[Waiver]:
        """Waivers for the arches that a component's own list leaves out."""
        return [
            Waiver(each.package, MISSING_ARCH, f"the matrix builds it for {' '.join(each.arches)} alone", arch)
            for each in self.components
            for arch in self.arches
            if each.arches and arch not in each.arches
        ]

    def text(self) -> str:
        data = drop_defaults(asdict(self), Promise, "alternatives", "layout")
        for alternative in data.get("alternatives", ()):
            del alternative["oldest_driver"]
        for component in data["components"]:
            drop_defaults(component, PromisedComponent, "host_only", "published_files", "arches", "subdirectory")
        return json.dumps({"schema": SCHEMA, **data}, indent=2) + "\n"

    @classmethod
    def parse(cls, text: str, place: str) -> Promise:
        try:
            data: dict[str, Any] = json.loads(text)
            if data.pop("schema") != SCHEMA:
                raise ValueError("its schema is not one that this kiln reads")
            promise = from_json(cls, data)
            if not promise.arches:
                raise ValueError("it names no arch")
            return promise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"this is not a cell's promise: {error}", "run `kiln render`", place) from None
