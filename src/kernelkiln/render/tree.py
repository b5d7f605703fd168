"""The whole of images/ as it should be, and how the folder differs from that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kernelkiln.errors import Problem
from kernelkiln.files import write_atomically
from kernelkiln.lock.store import lock_path, one_cell_per_lock, read_lock, why_stale
from kernelkiln.matrix import Cell, Matrix
from kernelkiln.records.lock import Lock
from kernelkiln.render import pins
from kernelkiln.render.alternatives import ALTERNATIVES_FILE, alternatives_text
from kernelkiln.render.bake import BAKE_FILE, HOST_NETWORK_FILE, bake_file, host_network_file
from kernelkiln.render.cell import GENERATED, promise_of, staging_folder, template_context
from kernelkiln.render.component import patch_view
from kernelkiln.render.runtime_part import SOURCE_IN_CHECKOUT, code_files, ignore_patterns, runtime_files
from kernelkiln.render.templates import BUILT_IN, PACKAGE, Templates

_SCRIPTS = (
    BUILT_IN / "cache_hook.py",
    BUILT_IN / "entrypoint.sh",
    BUILT_IN / "kiln-requirements.txt",
    BUILT_IN / "nss_self.c",
    BUILT_IN / "preflight_hook.py",
    *sorted((PACKAGE / "build_scripts").glob("[a-z]*.py")),
)
# What compile_wheel.py imports. It is mounted beside that script, apart from the rest of kiln, whose changes would
# otherwise recompile every component.
_COMPILE_MODULES = (PACKAGE / "hardware/arch.py", *sorted((PACKAGE / "build_scripts/compiling").glob("*.py")))
_COMPILE_COPY = "scripts/kernelkiln"
_PATCH_COPY = "patches/*." + "[0-9a-f]" * 8 + ".patch"
_CELL_FILES = ("Dockerfile", "Dockerfile.dockerignore", "promise.json")
_SOURCE_COPY = "kiln/kernelkiln"


class DownloadStep(NamedTuple):
    """`mount` is its folder below the staging folder, and begins with its kind."""

    mount: str
    apt_packages: tuple[str, ...]
    pins: Path


class OfflineDockerfile(NamedTuple):
    text: str
    # By the path in the build's context that each one mounts.
    steps: dict[str, DownloadStep]


@dataclass(frozen=True)
class Drift:
    path: Path
    state: Literal["missing", "differs", "left over"]


@dataclass
class Rendering:
    folder: Path
    files: dict[Path, bytes] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)
    # The pins of a stale lock are neither rewritten nor removed.
    untouched: set[Path] = field(default_factory=set)

    def add(self, name: str, content: str | bytes) -> None:
        self.files[self.folder / name] = content.encode() if isinstance(content, str) else content

    def drift(self) -> list[Drift]:
        found = [
            Drift(path, "differs" if path.is_file() else "missing")
            for path, content in self.files.items()
            if not path.is_file() or path.read_bytes() != content
        ]
        left_over = (p for p in self._generated() if p not in self.files and p.parent not in self.untouched)
        return found + [Drift(path, "left over") for path in sorted(left_over)]

    def write(self) -> list[Drift]:
        """Make the folder match, and say what that took."""
        drift = self.drift()
        for item in drift:
            if item.state == "left over":
                item.path.unlink()
                with suppress(OSError):
                    item.path.parent.rmdir()
            else:
                write_atomically(item.path, self.files[item.path])
        return drift

    def _generated(self) -> Iterator[Path]:
        """The files that an earlier render wrote. Anything else in the folder is the team's."""
        for dockerfile in self.folder.glob("*/Dockerfile"):
            if _begins_with(dockerfile, f"# {GENERATED}"):
                yield from filter(Path.is_file, map(dockerfile.with_name, _CELL_FILES))
        yield from (path for path in self.folder.glob("pins/*/*.txt") if _begins_with(path, pins.HEADER.strip()))
        yield from self.folder.glob(_PATCH_COPY)
        yield from code_files(self.folder / _SOURCE_COPY)
        yield from code_files(self.folder / _COMPILE_COPY)


def render(matrix: Matrix) -> Rendering:
    """Render every cell in memory. Nothing is written until `write` is called."""
    rendering = Rendering(matrix.images_folder)
    for script in _SCRIPTS:
        rendering.add(f"scripts/{script.name}", script.read_bytes())
    for module in _COMPILE_MODULES:
        rendering.add(f"{_COMPILE_COPY}/{module.relative_to(PACKAGE)}", module.read_bytes())
    rendering.add(BAKE_FILE, bake_file(matrix))
    rendering.add(HOST_NETWORK_FILE, host_network_file(matrix))
    rendering.add(ALTERNATIVES_FILE, alternatives_text(matrix))
    kiln_source = _add_kiln(matrix, rendering)
    ignored = ignore_patterns() if kiln_source == SOURCE_IN_CHECKOUT else []
    locks = {cell.lock_name: _add_pins(matrix, cell, rendering) for cell in one_cell_per_lock(matrix.cells)}
    digests = {name: lock.digest() for name, lock in locks.items() if lock}
    templates = Templates(matrix.folder / "templates")
    for cell in matrix.cells:
        lock = locks[cell.lock_name]
        promise = promise_of(cell, lock, digests.get(cell.lock_name))
        context = template_context(matrix, cell, lock, promise) | {"kiln_source": kiln_source, "not_in_images": ignored}
        rendering.add(f"{cell.name}/Dockerfile", templates.render("Dockerfile.j2", **context))
        rendering.add(f"{cell.name}/Dockerfile.dockerignore", templates.render("dockerignore.j2", **context))
        rendering.add(f"{cell.name}/promise.json", promise.text())
        for patch in (patch for component in cell.components for patch in component.patches):
            rendering.add(f"patches/{patch_view(patch).name}", patch.content)
    return rendering


def render_dockerfile(matrix: Matrix, cell: Cell, lock: Lock, **changes: Any) -> str:
    context = template_context(matrix, cell, lock, promise_of(cell, lock, lock.digest()))
    context |= {"kiln_source": _kiln_source(matrix), **changes}
    return Templates(matrix.folder / "templates").render("Dockerfile.j2", **context)


def render_offline(matrix: Matrix, cell: Cell, lock: Lock) -> OfflineDockerfile:
    """Render the Dockerfile in which each step that would download reads from the cell's staging folder."""
    steps: dict[str, DownloadStep] = {}

    def record(mount: str, packages: Sequence[str], pins_file: str) -> str:
        steps[f"{staging_folder(cell)}/{mount}"] = DownloadStep(mount, tuple(packages), matrix.folder / pins_file)
        return ""

    return OfflineDockerfile(render_dockerfile(matrix, cell, lock, vendored=True, record_download=record), steps)


def _add_pins(matrix: Matrix, cell: Cell, rendering: Rendering) -> Lock | None:
    lock = read_lock(matrix, cell)
    if (reason := why_stale(matrix, cell, lock)) or lock is None:
        remedy = "run `kiln lock`: until then its Dockerfiles cannot be built"
        rendering.warnings.append(Problem(str(reason), remedy, str(lock_path(matrix, cell)), "warning"))
        rendering.untouched.add(rendering.folder / "pins" / cell.lock_name)
        return None
    for name, text in pins.pin_files(cell.release, lock).items():
        rendering.add(f"pins/{cell.lock_name}/{name}.txt", text)
    return lock


def _kiln_source(matrix: Matrix) -> str:
    """Where `docker build` can reach kiln, with no kiln installed."""
    in_checkout = (matrix.folder / SOURCE_IN_CHECKOUT / "__init__.py").is_file()
    return SOURCE_IN_CHECKOUT if in_checkout else f"images/{_SOURCE_COPY}"


def _add_kiln(matrix: Matrix, rendering: Rendering) -> str:
    if (source := _kiln_source(matrix)) != SOURCE_IN_CHECKOUT:
        for path in runtime_files(PACKAGE):
            rendering.add(f"{_SOURCE_COPY}/{path.relative_to(PACKAGE)}", path.read_bytes())
    return source


def _begins_with(path: Path, text: str) -> bool:
    with path.open("rb") as file:
        return file.read(len(text)) == text.encode()
