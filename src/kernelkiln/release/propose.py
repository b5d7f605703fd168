"""Rows for what upstream has released since the matrix's newest, and a pull request that adds them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from kernelkiln.errors import InputError
from kernelkiln.files import replacing, write_atomically
from kernelkiln.host.network import NetworkSettings
from kernelkiln.host.process import run
from kernelkiln.lock.python import PythonResolver
from kernelkiln.lock.store import lock_path, one_cell_per_lock
from kernelkiln.lock.update import update_lock
from kernelkiln.matrix import Matrix, Release, load_matrix
from kernelkiln.render import render
from kernelkiln.scaffold.add import add_release, row_text
from kernelkiln.scaffold.upstream import Row, row_for

BRANCH = "kiln/new-versions"

_TITLE = "Add releases for new upstream versions"
_APPROVE = "A workflow opened this pull request, so GitHub holds its checks until someone approves them."
_PATCH, _BODY = "proposal.patch", "proposal.md"


@dataclass
class Proposal:
    added: list[Row] = field(default_factory=list)
    # Why a new version got no row.
    passed_over: list[str] = field(default_factory=list)

    def markdown(self) -> str:
        blocks = [
            f"```yaml\n{row_text(row, '')}\n```" + "".join(f"\n- {note}" for note in row.notes) for row in self.added
        ]
        blocks += [f"~~~~~~text\n{reason}\n~~~~~~" for reason in self.passed_over]
        return "\n\n".join(blocks) or "Upstream has nothing newer than the matrix."


def propose(matrix: Matrix, network: NetworkSettings, folder: Path) -> Proposal:
    """Add, lock and render each row in the working tree, and keep the change as a patch in `folder`."""
    proposal = Proposal()
    for package, release in _newest_followed(matrix).items():
        version = PythonResolver(network, (), "x86_64").newest(package, release.python)
        if Version(version) <= dict(_followed(release))[package]:
            continue
        before = matrix.path.read_bytes()
        try:
            proposal.added.append(_add(load_matrix(matrix.path), package, version, release, network))
        except InputError as error:
            write_atomically(matrix.path.resolve(), before)
            proposal.passed_over.append(f"{package} {version} is out, and needs a row by hand: {error.message}")
    if proposal.added:
        render(load_matrix(matrix.path)).write()
        paths = [matrix.path.name, matrix.images_folder.name]
        _run(matrix.folder, "git", "add", "--intent-to-add", "--", *paths)
        with replacing(folder.absolute() / _PATCH) as patch:
            _run(matrix.folder, "git", "diff", "--binary", f"--output={patch}", "--", *paths)
        write_atomically(folder / _BODY, f"{proposal.markdown()}\n\n{_APPROVE}\n")
    return proposal


def _followed(release: Release) -> Iterator[tuple[str, Version]]:
    """The one package that a release is named for: vllm-ascend, Dynamo or vLLM."""
    dynamo = [
        each.version
        for r in map(Requirement, release.packages)
        if r.name == "ai-dynamo"
        for each in r.specifier
        if each.operator == "=="
    ]
    versions = {**release.stack.versions} | ({"ai-dynamo": dynamo[0]} if dynamo and "*" not in dynamo[0] else {})
    if package := next(
        (name for name in (release.platform.build.plugin, "ai-dynamo", "vllm") if name in versions), None
    ):
        yield package, Version(versions[package])


def _newest_followed(matrix: Matrix) -> dict[str, Release]:
    found = [(version, package, cell.release) for cell in matrix.cells for package, version in _followed(cell.release)]
    return {package: release for _, package, release in sorted(found, key=lambda item: item[0])}


def _add(matrix: Matrix, package: str, version: str, like: Release, network: NetworkSettings) -> Row:
    row = row_for(f"{package}-{version}", like.python, None, None, network)
    same = [cell.target.name for cell in matrix.cells if cell.release.name == like.name]
    row = add_release(matrix, row, same if package == like.platform.build.plugin else [])
    matrix = load_matrix(matrix.path)
    cells = one_cell_per_lock(cell for cell in matrix.cells if cell.release.name == row.name)
    for cell, update in [(cell, update_lock(matrix, cell, None, network)) for cell in cells]:
        write_atomically(lock_path(matrix, cell), update.lock.text())
        row.notes += [each.message for each in update.warnings if each.message not in row.notes]
    return row


def open_pull_request(matrix: Matrix, folder: Path) -> str:
    """Apart from `propose`, since locking runs other people's code, and this has the right to push."""
    if not (patch := (folder / _PATCH).absolute()).is_file():
        raise InputError("there is no proposal", "run `kiln release propose`", str(patch))
    git = [
        "git",
        "-c",
        "user.name=kiln",
        "-c",
        "user.email=kiln@localhost",
        "-c",
        "credential.helper=!gh auth git-credential",
    ]
    inside = _run(matrix.folder, "git", "rev-parse", "--show-prefix")
    only = [f"--include={inside}{path}" for path in (matrix.path.name, f"{matrix.images_folder.name}/*")]
    _run(matrix.folder, *git, "apply", "--index", *only, str(patch))
    _run(matrix.folder, *git, "commit", "--message", _TITLE)
    _run(matrix.folder, *git, "push", "--force", "origin", f"HEAD:refs/heads/{BRANCH}")
    body = f"--body-file={patch.with_name(_BODY)}"
    if waiting := json.loads(_run(matrix.folder, "gh", "pr", "list", f"--head={BRANCH}", "--json=url")):
        _run(matrix.folder, "gh", "pr", "edit", waiting[0]["url"], body)
        return str(waiting[0]["url"])
    return _run(matrix.folder, "gh", "pr", "create", f"--head={BRANCH}", f"--title={_TITLE}", body)


def _run(folder: Path, *command: str) -> str:
    return run(command, cwd=folder, remedy="fix that, then run it again", check=True).stdout.strip()
