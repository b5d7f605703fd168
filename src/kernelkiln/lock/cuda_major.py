"""Keep one CUDA major in an environment, though its packages may ask for two."""

from __future__ import annotations

import re
from collections.abc import Iterable

from kernelkiln.components.kernels import known
from kernelkiln.records.lock import Package

_MAJOR_IN_NAME = re.compile(r"(?:(?<=-cu)|(?<=-cuda))\d\d(?=x?$)")


def of_another_major(packages: Iterable[Package], major: str) -> list[Package]:
    return [package for package in packages if (found := _MAJOR_IN_NAME.search(package.name)) and found[0] != major]


def replacements(packages: list[Package], major: str) -> dict[str, str]:
    """For each package that can give way to its build for `major`: the requirement that takes its place."""
    versions = {package.name: package.version for package in packages}
    found = {}
    for package in of_another_major(packages, major):
        twin = _MAJOR_IN_NAME.sub(major, package.name)
        if twin in versions or known("swappable_builds").fullmatch(package.name):
            found[package.name] = f"{twin}=={versions.get(twin, package.version)}"
    return found
