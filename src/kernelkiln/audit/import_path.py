"""Where else an environment's Python imports from, as far as files tell without being run."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kernelkiln.audit.tree import Kind, Tree

SITE = re.compile(r"(.*?)/(?:local/)?lib(?:64)?/(python3(?:\.\d+t?)?)/(?:site|dist)-packages")

_FINDER = re.compile(r"import (__editable___\w+_finder)\b")
_MAPPING = re.compile(r"^MAPPING\b.*", re.MULTILINE)
_QUOTED_PATH = re.compile(r"""(['"])(/.*?)\1""")
# Python could import from them, and nobody does.
_BUILD_LEFTOVERS = ("build", "dist")


@dataclass(frozen=True)
class Addition:
    """`paths` are importable from `root`, because of the file `cause` in a site."""

    cause: str
    root: str
    paths: list[str]


def additions_to(tree: Tree, site: str) -> Iterator[Addition]:
    """What the site's .pth files and editable installs put on sys.path."""
    for name in tree.names_in(site):
        if not name.endswith((".pth", ".egg-link")) or name.startswith("."):
            continue
        lines = _text(tree, f"{site}/{name}").splitlines()
        for line in lines[:1] if name.endswith(".egg-link") else lines:
            if finder := _FINDER.match(line):
                mapping = _MAPPING.search(_text(tree, f"{site}/{finder[1]}.py"))
                for _, path in _QUOTED_PATH.findall(mapping[0] if mapping else ""):
                    folder, module = posixpath.split(posixpath.normpath(path))
                    own = (each for each in tree.names_in(folder) if each.partition(".")[0] == module)
                    yield Addition(name, folder, [f"{folder}/{each}" for each in own])
            elif line.strip() and not line.startswith(("#", "import ", "import\t")):
                root = posixpath.normpath(posixpath.join(site, line.rstrip()))
                yield Addition(name, root, [root] if tree.find(root) else importable_from(tree, root))


def importable_from(tree: Tree, root: str) -> list[str]:
    """The packages and extension modules of a folder on sys.path, with the libraries and metadata beside them."""
    return [
        path
        for name in tree.names_in(root)
        if name.partition(".")[0].partition("-")[0].isidentifier()
        and name not in _BUILD_LEFTOVERS
        and not tree.find(f"{(path := posixpath.join(root, name))}/pyvenv.cfg")
    ]


def named_by(tree: Tree, env: Mapping[str, str]) -> list[str]:
    """The environments and folders that an image's variables name."""
    prefixes = [env.get("VIRTUAL_ENV", ""), env.get("CONDA_PREFIX", "")]
    prefixes += map(posixpath.dirname, map(posixpath.normpath, env.get("PATH", "").split(":")))
    sites = [site for prefix in filter(posixpath.isabs, prefixes) for site in sites_in(tree, prefix)]
    named = [*sites, *filter(posixpath.isabs, env.get("PYTHONPATH", "").split(":"))]
    return [posixpath.normpath(path) for path in named if tree.find(path, Kind.FOLDER)]


def sites_in(tree: Tree, prefix: str) -> list[str]:
    """Those of every Python that is installed there."""
    pythons = (name for name in tree.names_in(f"{prefix}/lib") if name.startswith("python3"))
    return [site for python in pythons for site in sites_of(tree, prefix, python)]


def system_sites(tree: Tree, site: str) -> list[str]:
    """Those of the Python that a virtual environment was made from, if it is allowed to see them."""
    match = SITE.fullmatch(site)
    settings = _text(tree, f"{match[1]}/pyvenv.cfg") if match else ""
    home = python_home(settings)
    if not (match and home and re.search(r"(?i)include-system-site-packages\s*=\s*true", settings)):
        return []
    return sites_of(tree, posixpath.dirname(home.rstrip("/")), match[2])


def sites_of(tree: Tree, prefix: str, python: str) -> list[str]:
    """With Debian's folders beside Python's own."""
    inner = (f"lib/{python}/site-packages", f"local/lib/{python}/dist-packages", "lib/python3/dist-packages")
    return [site for each in inner if tree.find(site := posixpath.join(prefix, each), Kind.FOLDER)]


def python_home(pyvenv: str) -> str | None:
    home = re.search(r"^home\s*=\s*(\S.*?)\s*$", pyvenv, re.MULTILINE)
    return home[1] if home else None


def _text(tree: Tree, path: str) -> str:
    return tree.read(path).decode("utf-8-sig", errors="replace")
