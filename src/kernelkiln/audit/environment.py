"""What surrounds a package when it is imported: its interpreter, its neighbours and the system."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from kernelkiln.audit.import_path import SITE, python_home, sites_of, system_sites
from kernelkiln.audit.inventory import Inventory
from kernelkiln.audit.tree import Kind, Tree

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class PackageFolder:
    """One folder of Python packages (or none, for a system library) in the tree around it."""

    tree: Tree
    site: str | None
    env: Mapping[str, str]
    # False for a wheel, which has no system around it.
    has_system: bool

    @cached_property
    def prefix(self) -> str | None:
        match = SITE.fullmatch(self.site or "")
        return match[1] if match else None

    @cached_property
    def interpreter(self) -> str | None:
        """The real path of the Python that imports from this folder."""
        match = SITE.fullmatch(self.site or "")
        if not match:
            return None
        prefix, name = match.groups()
        folders = (prefix, match.string.partition("/lib")[0])
        candidates = [f"{folder}/bin/{program}" for program in (name, "python3") for folder in folders]
        found = next(filter(None, map(self.tree.find, candidates)), None)
        # A virtual environment made with copies names its parent in pyvenv.cfg.
        home = python_home(self.tree.read(f"{prefix}/pyvenv.cfg").decode(errors="replace"))
        parent = self.tree.find(f"{home}/{name}") if home else None
        return parent or found

    @cached_property
    def sites(self) -> list[str]:
        """This folder, and its interpreter's own when it is allowed to see that one."""
        if not self.site:
            return []
        others = system_sites(self.tree, self.site)
        if self.interpreter and "dist-packages" in self.site:
            others = sites_of(
                self.tree, posixpath.dirname(posixpath.dirname(self.interpreter)), posixpath.basename(self.interpreter)
            )
        return list(dict.fromkeys([self.site, *others]))

    def package_folder(self, inner: str) -> str | None:
        return next(filter(None, (self.tree.find(f"{site}/{inner}", Kind.FOLDER) for site in self.sites)), None)

    def which(self, program: str) -> str | None:
        """Where a program is on the PATH, with this environment's own bin/ in front."""
        if "/" in program:
            return program if self.tree.find(program) else None
        folders = [f"{self.prefix}/bin"] if self.prefix is not None else []
        folders += (self.env.get("PATH") or _DEFAULT_PATH).split(":")
        return next((path for folder in folders if self.tree.find(path := f"{folder}/{program}")), None)


def environments_of(inventory: Inventory) -> dict[str | None, PackageFolder]:
    """By site. A wheel, a lone library and a plain folder of files have none: theirs is yet to be chosen."""
    subject = inventory.subject
    found = {}
    for site in (*inventory.sites, None):
        environment = PackageFolder(subject.tree, site, subject.env, has_system=subject.kind != "wheel")
        is_installed = environment.interpreter or environment.package_folder("torch/lib")
        if subject.kind == "image" or (subject.kind == "folder" and is_installed):
            found[site] = environment
    return found


def main_environment(inventory: Inventory) -> PackageFolder | None:
    """The one to judge other things against: the one with torch, if any has it."""
    subject = inventory.subject
    candidates = [PackageFolder(subject.tree, site, subject.env, subject.kind != "wheel") for site in inventory.sites]
    with_torch = [environment for environment in candidates if environment.package_folder("torch/lib")]
    on_path = [e for e in with_torch if f"{e.prefix}/bin" in subject.env.get("PATH", "").split(":")]
    return (on_path or with_torch or candidates)[0] if candidates else environments_of(inventory).get(None)
