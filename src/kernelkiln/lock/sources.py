"""Pin what each component is compiled from: its archive or commit, and the externals that its CMake names."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from packaging.version import Version

from kernelkiln.build_scripts.fetch_git import Fetcher, FetchError
from kernelkiln.errors import HostError, InputError, Problem
from kernelkiln.host import git
from kernelkiln.host.download import cached_download, sha256_at
from kernelkiln.host.network import NetworkSettings
from kernelkiln.lock import project
from kernelkiln.lock.cmake import git_pin
from kernelkiln.lock.python import PythonResolver
from kernelkiln.matrix import Component, Release
from kernelkiln.records.lock import FilePin, GitPin, Source
from kernelkiln.text import without_credentials


def fingerprint(component: Component, release: Release, folder: Path) -> str:
    """Changes when the component's files would have to be read again. Needs no network."""
    return fingerprints(component, release, folder)[0]


def fingerprints(component: Component, release: Release, folder: Path) -> list[str]:
    """Today's, and then the one from before a fork's requirement files were read, whose locks are still current."""
    major = _cuda_major(release)
    reads_more = component.git and not component.recipe.git and component.recipe.fork_requirements
    listed = [file] if (file := component.recipe.requirements_file) else []
    current = _fingerprint(component, folder, project.also_read(component), major, *([major] if reads_more else []))
    return [current] if component.subdirectory else [current, _fingerprint(component, folder, listed, major)]


def _fingerprint(component: Component, folder: Path, extra: Sequence[str], cuda_major: str, *more: str) -> str:
    patches = [patch.sha256 for patch in project.patches_to_build_files(component)]
    # Not the files of a local folder themselves, so that only an edit to what they declare makes the lock stale.
    files = project.files_in_folder(folder / component.path, extra) if component.path else None
    local = None if files is None else project.read_project(component, files, cuda_major)
    declared = local and (local.build_requires, local.requires, local.uses_cmake)
    externals = (
        [(pin.name, pin.url, pin.revision, pin.submodules) for pin in local.externals.found.values()] if local else ()
    )
    inputs = (component.version, component.git, component.commit, component.ref, patches, declared, externals, *more)
    inputs += (component.subdirectory,) if component.subdirectory else ()
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def _cuda_major(release: Release) -> str:
    return (release.cuda or "").partition(".")[0]


class SourceResolver:
    def __init__(self, python: PythonResolver, release: Release, network: NetworkSettings, folder: Path) -> None:
        self.python = python
        self.release = release
        self.network = network
        self.folder = folder
        self.warnings: list[Problem] = []

    def refresh(self, component: Component, old: Source | None, *, moving: bool) -> Source:
        current = fingerprint(component, self.release, self.folder)
        is_current = old and old.fingerprint == current and not moving and not (old.git and old.git.unresolved)
        source = old if old and is_current else self._read(component, current, old, moving)
        with ThreadPoolExecutor() as pool:
            externals, files = (
                pool.map(self._try_to_resolve, source.externals),
                pool.map(self._try_to_hash, source.files),
            )
            return source.model_copy(update={"externals": tuple(externals), "files": tuple(files)})

    def _read(self, component: Component, current: str, old: Source | None, moving: bool) -> Source:
        version = Version(component.version).public if component.is_fork else component.version
        published = self.python.published(component.distribution, version, self.release.python)
        sdist_sha256, pin, recipe = None, None, component.recipe
        extra = project.also_read(component)
        if component.path:
            files = project.files_in_folder(self.folder / component.path, extra)
        elif component.git:
            wanted = git_pin(component.name, component.git, component.commit or str(component.ref))
            try:
                pin, files = self._check_out(_as_before(wanted, old if not moving else None), extra)
            except HostError:
                # The recipe says what its own repository needs. Of any other, only the files can tell.
                if component.git != recipe.git:
                    raise
                pin, files = wanted.model_copy(update={"unresolved": self._command("its repository answers")}), {}
        elif published and published.sdist:
            sdist_sha256, url = published.sdist
            archive = cached_download(url, sdist_sha256, self.network)
            files = project.files_in_archive(archive, extra)
        else:
            remedy = "check the version, give its source as `git` or `path`, or set `prebuilt: true`"
            raise InputError(f"the index has no source archive of {component.distribution} {version}", remedy)

        if (folder := component.subdirectory) and not {f"{folder}/pyproject.toml", f"{folder}/setup.py"} & files.keys():
            message = f"the source of {component.name} has no pyproject.toml or setup.py in `{folder}`"
            raise InputError(message, "correct its `subdirectory`")
        declared = project.read_project(component, files, _cuda_major(self.release))
        for name, address in () if recipe.host_only else declared.externals.unreadable.items():
            message = f"{component.name} downloads `{name}` from {without_credentials(address)}, which cannot be pinned"
            remedy = "the compile has no network, so if it needs that, patch it to a GIT_REPOSITORY and a GIT_TAG"
            self.warnings.append(Problem(message, remedy, None, "warning"))
        by_the_wheel = published and published.wheels and (declared.requires is None or component.is_as_published)
        if component.is_fork and declared.requires is None and files:
            taken = f"those of the published {version} are taken" if by_the_wheel else "none are locked"
            message = f"only running its setup would tell which packages {component.name} needs, so {taken}"
            remedy = "declare its `dependencies` in its pyproject.toml, or list them under the release's `packages`"
            self.warnings.append(Problem(message, remedy, None, "warning"))
        lacking = recipe.submodules if sdist_sha256 else {}
        externals = [git_pin(PurePosixPath(path).name, url, revision) for path, (url, revision) in lacking.items()]
        externals += [] if recipe.host_only else declared.externals.found.values()
        hashes = {file.address: file.sha256 for file in old.files} if old else {}
        return Source(
            fingerprint=current,
            sdist_sha256=sdist_sha256,
            git=pin,
            build_requires=declared.build_requires,
            requires=None if by_the_wheel else declared.requires or (),
            uses_cmake=declared.uses_cmake and self.release.platform.has_plan,
            externals=tuple(_as_before(pin, old if not moving else None) for pin in externals),
            files=tuple(FilePin.model_validate({"sha256": hashes.get(row["address"]), **row}) for row in recipe.files),
        )

    def python_files(self, component: Component, source: Source | None) -> project.Files | None:
        """Its package's sources and stubs, before any patch. None where there is nothing to read them from."""
        globs = project.python_globs(component.recipe.package)
        if component.path:
            files = project.files_in_folder(self.folder / component.path, globs)
        elif source and source.git:
            files = self._check_out(source.git, globs)[1] if source.git.commit else {}
        else:
            published = self.python.published(component.distribution, component.version, self.release.python)
            sha256, url = (published and published.sdist) or ("", "")
            files = project.files_in_archive(cached_download(url, sha256, self.network), globs) if url else {}
        return project.only_python(files) or None

    def _check_out(self, pin: GitPin, extra: Sequence[str] = ()) -> tuple[GitPin, project.Files]:
        git.list_refs(pin.url, ["HEAD"], self.network)
        with tempfile.TemporaryDirectory(prefix="kiln-lock-") as folder:
            try:
                fetcher = Fetcher(env=git.host_environment(self.network))
                commit = fetcher.check_out(pin.url, pin.revision, Path(folder), only=())
            except FetchError as error:
                raise InputError(without_credentials(str(error)), "check its `commit` or `ref`") from None
            return pin.model_copy(update={"commit": commit}), project.files_in_folder(Path(folder), extra)

    def _try_to_resolve(self, pin: GitPin) -> GitPin:
        if pin.commit:
            return pin
        names = [f"refs/tags/{pin.ref}^{{}}", f"refs/tags/{pin.ref}", f"refs/heads/{pin.ref}", str(pin.ref)]
        try:
            refs = git.list_refs(pin.url, names, self.network)
        except HostError:
            return pin.model_copy(update={"unresolved": "run `kiln lock` where its repository answers"})
        commit = next((refs[name] for name in names if name in refs), None)
        return pin.model_copy(update={"commit": commit or self._check_out(pin)[0].commit, "unresolved": None})

    def _try_to_hash(self, pin: FilePin) -> FilePin:
        try:
            sha256 = pin.sha256 or sha256_at(git.mirrored(pin.url), self.network)
        except HostError:
            host = pin.address.partition("/")[0]
            return pin.model_copy(
                update={"unresolved": self._command(f"{host} answers, or {git.MIRROR_VARIABLE} names a mirror")}
            )
        return pin.model_copy(update={"sha256": sha256, "unresolved": None})

    def _command(self, condition: str) -> str:
        return f"run `kiln lock {self.release.name}` where {condition}"


def _as_before(pin: GitPin, old: Source | None) -> GitPin:
    """A tag that has moved since it was locked stays at the commit that it named then."""
    for known in old.repositories if old and pin.ref else ():
        if (known.url, known.ref) == (pin.url, pin.ref):
            return pin.model_copy(update={"commit": known.commit})
    return pin
