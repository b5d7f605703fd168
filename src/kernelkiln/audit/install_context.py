"""The rules that depend on where a package is installed: linking, and compiling at run time."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from kernelkiln.audit import duplicates, linking
from kernelkiln.audit.environment import PackageFolder, environments_of, main_environment
from kernelkiln.audit.inventory import Inventory
from kernelkiln.audit.loader import Loader
from kernelkiln.audit.report import LINKING_NOT_CHECKED
from kernelkiln.errors import InputError
from kernelkiln.records.findings import Finding


class InstallContext:
    """`host` is what the subject would be installed in. Without one, it is judged where it stands."""

    def __init__(self, inventory: Inventory, host: Inventory | None) -> None:
        self._inventory = inventory
        self.installed = (host or inventory).packages
        self.is_whole_system = (host or inventory).subject.kind == "image"
        self._host = main_environment(host) if host else None
        if host and self._host is None:
            remedy = "give --against a virtual environment or an image"
            raise InputError("there is no Python environment here", remedy, host.subject.name)
        self.environments = {} if host else environments_of(inventory)
        self.not_checked: list[str] = []
        self.has_checked_links = False
        self.has_host = host is not None

    @property
    def main(self) -> PackageFolder | None:
        return self._host or (main_environment(self._inventory) if self.environments else None)

    def check_links(self) -> Iterator[Finding]:
        tree = self._inventory.subject.tree
        loaders: dict[str | None, Loader] = {}
        # What no distribution owns, such as an editable install, is imported by the main environment's Python.
        main = main_environment(self._inventory) if self.environments else None
        own = [each for each in self._inventory.packages if any(f.binary.calls_gpu_code for f in each.libraries)]
        for package in own or (self._inventory.packages if self._host else ()):
            linkages = [library.binary.linkage for library in package.libraries if library.binary.linkage]
            if not linkages:
                continue
            if self._host:
                site = package.site or posixpath.dirname(posixpath.dirname(package.libraries[0].path))
                loader = Loader(self._host, self.installed, (tree, site))
            elif environment := self.environments.get(package.site) if package.site else main:
                loader = loaders.setdefault(environment.site, Loader(environment, self.installed))
            else:
                self.skip(LINKING_NOT_CHECKED)
                continue
            self.has_checked_links = True
            yield from linking.check_links(package, tree, loader)
            if any(".egg/" in each.path and not tree.find(each.path) for each in package.libraries):
                self.skip(f"the linking of {package.name}, which is a zipped egg")
            if not all(loader.has_system_for(linkage.machine) for linkage in linkages):
                self.skip("the system's libraries and their symbols: none for this CPU were found")
            for name, library in sorted(loader.assumed):
                self.skip(f"that {library} is loaded before {name}, which takes symbols from it and does not link it")
        yield from duplicates.overwritten(self._inventory.packages)

    def skip(self, what: str) -> None:
        if what not in self.not_checked:
            self.not_checked.append(what)
