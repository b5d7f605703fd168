"""The part of kiln that goes into an image. A change to the rest is no input of any image."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import Path

SOURCE_IN_CHECKOUT = "src/kernelkiln"

_SUFFIXES = (".py", ".toml")
# Files and folders below the package. They lock, render, build or release, or need a library that images lack.
_FACTORY = (
    *("build", "lock", "matrix", "release", "render", "scaffold", "templates", "py.typed", "sessions.py"),
    *(f"cli/{name}.py" for name in ("add", "build", "check", "init", "listing", "lock", "release", "render")),
    *(f"cli/{name}.py" for name in ("refresh", "schema", "shards", "size", "steps", "vendor", "warm")),
    *(f"host/{name}.py" for name in ("apt", "download", "git", "http", "network")),
    *(f"verify/{name}.py" for name in ("image", "inject", "loopback_route")),
    *("components/*/cmake.*", "components/*/costs.toml", "components/*/patches", "records/lock.py"),
    *("oci/recompress.py", "oci/refusals.py", "oci/registry.py"),
    *("platforms/*/build.py", "platforms/*/rules.py", "platforms/*/macros.j2"),
)


def code_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in _SUFFIXES)


def runtime_files(package: Path) -> list[Path]:
    def is_runtime(name: str) -> bool:
        return not any(fnmatchcase(f"{name}/", f"{glob}/*") for glob in _FACTORY)

    return [path for path in code_files(package) if is_runtime(path.relative_to(package).as_posix())]


def ignore_patterns() -> list[str]:
    """Return the lines of a .dockerignore that leave a checkout with just those files."""
    return [f"{SOURCE_IN_CHECKOUT}/{glob}" for glob in _FACTORY]
