"""What a project's own files declare: its requirements, and its CMake externals."""

from __future__ import annotations

import os
import posixpath
import re
import tarfile
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from email.parser import HeaderParser
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import tomli
from packaging.requirements import InvalidRequirement, Requirement

from kernelkiln.build_scripts.apply_patches import failure
from kernelkiln.components import Recipe
from kernelkiln.errors import InputError
from kernelkiln.files import decode
from kernelkiln.lock import cmake
from kernelkiln.matrix import Component
from kernelkiln.matrix.patches import Patch

MAX_BUILD_FILE_BYTES = 1 << 20

_BUILD_FILES = ("pyproject.toml", "PKG-INFO", "CMakeLists.txt", "*/CMakeLists.txt", "*.cmake")
_NOT_SOURCE = (".git", "__pycache__")
_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(?:-r\s*|--requirement[\s=]+)(.+)")

Files = dict[str, bytes]


@dataclass(frozen=True)
class Project:
    build_requires: tuple[str, ...]
    # None when only running its setup would tell.
    requires: tuple[str, ...] | None
    uses_cmake: bool
    externals: cmake.Externals


def is_build_file(path: str, extra: Sequence[str] = ()) -> bool:
    return any(fnmatchcase(path, glob) for glob in (*_BUILD_FILES, *extra))


def patches_to_build_files(component: Component) -> list[Patch]:
    below = _below(component, _BUILD_FILES)
    return [patch for patch in component.patches if any(is_build_file(path, below) for path in patch.touches)]


def _below(component: Component, globs: Sequence[str]) -> list[str]:
    return [f"{component.subdirectory}/{glob}" for glob in globs] if component.subdirectory else []


def source_files(folder: Path, *, keep_leftovers: bool = False) -> Iterable[Path]:
    """A local project's files, as its Dockerfile's ignore file leaves them."""
    for parent, folders, names in os.walk(folder):
        at_top = Path(parent) == folder
        folders[:] = sorted(
            name
            for name in folders
            if name not in _NOT_SOURCE
            and (keep_leftovers or not (name.endswith(".egg-info") or (at_top and name == "build")))
        )
        yield from (Path(parent, name) for name in sorted(names) if name not in _NOT_SOURCE)


def files_in_folder(folder: Path, extra: Sequence[str] = ()) -> Files:
    paths = {path.relative_to(folder).as_posix(): path for path in source_files(folder)}
    return {
        name: path.read_bytes()
        for name, path in paths.items()
        if is_build_file(name, extra) and path.is_file() and path.stat().st_size <= MAX_BUILD_FILE_BYTES
    }


def files_in_archive(archive: Path, extra: Sequence[str] = ()) -> Files:
    files = {}
    try:
        with tarfile.open(archive, "r|*") as members:
            for member in members:
                parts = PurePosixPath(member.name).parts[1:]
                is_wanted = member.isfile() and ".." not in parts and member.size <= MAX_BUILD_FILE_BYTES
                name = "/".join(parts)
                if is_wanted and is_build_file(name, extra) and (file := members.extractfile(member)):
                    files[name] = file.read()
    except (tarfile.TarError, EOFError) as error:
        raise InputError(
            f"{archive.name} is not a tar archive: {error}", "give its source as `git` or `path`"
        ) from None
    return files


def python_globs(package: str) -> list[str]:
    return [f"{package}/*.py", f"{package}/*.pyi"]


def only_python(files: Files) -> Files:
    return {name: data for name, data in files.items() if name.endswith((".py", ".pyi"))}


def write_files(folder: Path, files: Files) -> None:
    folder.mkdir()
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def also_read(component: Component) -> list[str]:
    """Globs of the files that may say what it needs at run time."""
    listed = ["requirements*.txt"] if component.is_fork or component.recipe.requirements_file else []
    return [*listed, *_below(component, [*_BUILD_FILES, *listed, "setup.py"])]


def read_project(component: Component, files: Files, cuda_major: str = "") -> Project:
    root = f"{component.subdirectory}/" if component.subdirectory else ""
    patched = _patched(files, patches_to_build_files(component), _below(component, _BUILD_FILES))
    texts = {
        name.removeprefix(root): decode(data, f"{name} of {component.name}")
        for name, data in patched.items()
        if name.startswith(root)
    }
    try:
        pyproject = tomli.loads(texts.get("pyproject.toml", ""))
        build_requires = _normalised(pyproject.get("build-system", {}).get("requires", ()))
        requires = _runtime_requirements(pyproject.get("project"), texts.get("PKG-INFO"))
        if listed := [name for name in _requirement_files(component, pyproject, cuda_major) if name in texts]:
            lines = [line for name in listed for line in listed_requirements(texts, name)]
            requires = _as_its_setup_would(_normalised(lines), component.recipe, cuda_major)
    except (tomli.TOMLDecodeError, InvalidRequirement, AttributeError, TypeError) as error:
        place = f"{component.path}/{root}pyproject.toml" if component.path else None
        raise InputError(
            f"the pyproject.toml or requirements of {component.name} cannot be read: {error}", "fix it", place
        ) from None
    externals = cmake.read_externals(texts, component.recipe.cmake_variables)
    return Project(build_requires, requires, cmake.ROOT in texts, externals)


def listed_requirements(texts: Mapping[str, str], name: str, _above: tuple[str, ...] = ()) -> list[str]:
    """The lines of a requirements file and of those that it includes, without pip's other options."""
    found = []
    for line in texts[name].replace("\\\n", "").splitlines():
        line = _COMMENT.sub("", line).strip()
        if included := _INCLUDE.fullmatch(line):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(name), included[1]))
            if path not in texts or path in (name, *_above):
                raise InvalidRequirement(f"{name} includes {path}, which is not there or includes it in turn")
            found += listed_requirements(texts, path, (name, *_above))
        elif line and not line.startswith("-"):
            found.append(line)
    return found


def _requirement_files(component: Component, pyproject: Mapping[str, Any], cuda_major: str) -> list[str]:
    if component.recipe.requirements_file:
        return [component.recipe.requirements_file]
    dynamic = pyproject.get("tool", {}).get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
    by_recipe = [name.format(cuda_major=cuda_major) for name in component.recipe.fork_requirements]
    return ([dynamic] if isinstance(dynamic, str) else dynamic) or by_recipe if component.is_fork else []


def _as_its_setup_would(requirements: Sequence[str], recipe: Recipe, cuda_major: str) -> tuple[str, ...]:
    kept = (text for text in requirements if Requirement(text).name not in recipe.dropped_requirements)
    return tuple(text.replace("[cu13]", f"[cu{cuda_major}]") if cuda_major else text for text in kept)


def _patched(files: Files, patches: Sequence[Patch], extra: Sequence[str] = ()) -> Files:
    if not patches:
        return files
    with tempfile.TemporaryDirectory(prefix="kiln-lock-") as temporary:
        tree, file = Path(temporary, "tree"), Path(temporary, "patch")
        write_files(tree, files)
        for patch in patches:
            file.write_bytes(patch.content)
            if reason := failure(tree, file, [f"--include={glob}" for glob in (*_BUILD_FILES, *extra)]):
                raise InputError(f"the patch {patch.file} does not apply:\n{reason}", "rebase it, or remove it")
        return files_in_folder(tree, [*files, *extra])


def _runtime_requirements(project: Mapping[str, Sequence[str]] | None, metadata: str | None) -> tuple[str, ...] | None:
    if project is not None and "dependencies" not in project.get("dynamic", ()):
        return _normalised(project.get("dependencies", ()))
    return metadata_requirements(metadata)


def metadata_requirements(metadata: str | None) -> tuple[str, ...] | None:
    listed = HeaderParser().parsestr(metadata or "").get_all("Requires-Dist")
    return _normalised(text for text in listed if "extra ==" not in text) if listed else None


def _normalised(requirements: Iterable[str]) -> tuple[str, ...]:
    parsed = [Requirement(text) for text in requirements]
    if direct := next((requirement for requirement in parsed if requirement.url), None):
        raise InvalidRequirement(f"`{direct.name}` is required by URL, which a lock cannot hold")
    return tuple(map(str, parsed))
