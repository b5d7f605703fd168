"""Start a team's own factory."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from kernelkiln.errors import InputError
from kernelkiln.files import write_atomically
from kernelkiln.matrix.schema import json_schema_text
from kernelkiln.oci.reference import REPOSITORY
from kernelkiln.render.templates import BUILT_IN, Templates
from kernelkiln.scaffold.own_wheel import CARRIED, WHEEL, own_requirement, own_wheel
from kernelkiln.text import without_credentials

DEFAULT_IMAGE = "kernelkiln/vllm-runtime"

_FILES = {
    "matrix.yaml": "init/matrix.yaml.j2",
    "noxfile.py": "init/noxfile.py.j2",
}
_NOX = "pipx run nox"
_UNLESS_PRESENT = {
    ".gitignore": ".kiln/\n.nox/\n__pycache__/\n.*.tmp\n",
    # With CRLF, the entrypoint cannot start, and every hash of the inputs differs.
    ".gitattributes": "images/** -text linguist-generated\n",
}


def start_factory(folder: Path, image: str = DEFAULT_IMAGE, requirement: str | None = None) -> list[Path]:
    """Write a matrix, its schema, a noxfile and the workflows. Nothing is overwritten."""
    if not REPOSITORY.fullmatch(image):
        raise InputError(f"{image!r} is not an image repository", "write it in lower case, with no tag")
    if folder.exists() and not folder.is_dir():
        raise InputError("this is not a folder", "name an empty folder", str(folder))
    requirement = _checked(requirement) if requirement else own_requirement()
    templates = Templates(folder / "templates")
    context = {"image": image, "requirement": json.dumps(requirement)}
    texts = {name: templates.render(f"kiln/{template}", **context) for name, template in _FILES.items()}
    texts |= workflows() | {"matrix.schema.json": json_schema_text()}
    files = {folder / name: text.encode() for name, text in texts.items()}
    if requirement == CARRIED:
        files[folder / WHEEL] = own_wheel()
    missing = {path: content for path, content in files.items() if not path.exists()}
    # What an unfinished run wrote is not in the way.
    unfinished = [path for path in files if missing and path.is_file() and path.read_bytes() == files[path]]
    if taken := [str(path) for path in files if path not in missing and path not in unfinished]:
        raise InputError(f"there is already {', '.join(taken)}", "use an empty folder, or move these away", str(folder))
    absent = {folder / name: text.encode() for name, text in _UNLESS_PRESENT.items() if not (folder / name).exists()}
    for path, content in (absent | missing).items():
        write_atomically(path, content)
    return list(absent | missing)


def _checked(requirement: str) -> str:
    """A bare URL is taken too."""
    text = requirement.strip()
    with suppress(InvalidRequirement):
        parsed = Requirement(f"kernelkiln @ {text}" if re.match(r"[a-z+]+://", text) else text)
        if parsed.name == "kernelkiln" and text.isprintable():
            return str(parsed)
    remedy = "write kernelkiln==VERSION, or a URL such as git+https://example.com/kernelkiln@COMMIT"
    raise InputError(f"{without_credentials(text)[:80]!r} does not install kernelkiln", remedy)


def workflows(nox: str = _NOX) -> dict[str, str]:
    """By path. They name no cell, machine or registry, so every factory has the same."""
    paths = sorted((BUILT_IN / "init/workflows").glob("*.yml"))
    return {f".github/workflows/{path.name}": path.read_text().replace(_NOX, nox) for path in paths}


def outdated_workflows(folder: Path) -> dict[str, str]:
    """Today's text of each workflow that the factory lacks, or has in another form."""
    current = workflows("./nox" if (folder / "nox").is_file() else _NOX)
    return {
        name: text
        for name, text in current.items()
        if not (folder / name).is_file() or (folder / name).read_bytes().splitlines() != text.encode().splitlines()
    }


def update_workflows(folder: Path) -> list[Path]:
    if not (folder / "noxfile.py").is_file():
        raise InputError("there is no factory here", "name its folder, or leave out --workflows", str(folder))
    outdated = outdated_workflows(folder)
    for name, text in outdated.items():
        write_atomically(folder / name, text)
    return [folder / name for name in outdated]
