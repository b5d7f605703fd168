"""The rules for Ascend's NPUs. A SoC is read from what the compiler wrote, and a declaration is only held to that."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kernelkiln.audit.coverage import Coverage
from kernelkiln.audit.inventory import Inventory, Package
from kernelkiln.audit.report import Policy, Report
from kernelkiln.audit.tree import Tree
from kernelkiln.components import component_table
from kernelkiln.components.kernels import pattern
from kernelkiln.hardware import Accelerator
from kernelkiln.hardware.soc import Soc, known_socs
from kernelkiln.platforms.ascend.reader import Reader
from kernelkiln.platforms.audit_part import AuditPart
from kernelkiln.records.findings import ASCEND_MISMATCH, NO_DEVICE_CODE, Finding
from kernelkiln.tables import rows_for

if TYPE_CHECKING:
    from kernelkiln.audit.install_context import InstallContext

_DECLARATION = re.compile(rb"""^__(?:device_type|soc_version)__\s*=\s*['"]([\w.-]+)""", re.MULTILINE)
_COMPILER = re.compile(rb"custom_opp_compiler_version=([\w.+-]+)")
_KINDS = {"kernels": "its kernels", "operators": "its ACLNN operators"}


class Audit(AuditPart):
    reader = Reader

    def judge(
        self, inventory: Inventory, context: InstallContext | None, wanted: Sequence[Accelerator], policy: Policy
    ) -> Report:
        # Imported here, because every audit loads this module for its reader.
        from kernelkiln.platforms.ascend import installation

        tree, targets = inventory.subject.tree, tuple(target for target in wanted if isinstance(target, Soc))
        devices = targets or known_socs()
        findings: list[Finding] = []
        coverage: dict[Package, dict[Accelerator, Coverage]] = {}
        for package in inventory.packages:
            is_whole = package.site in inventory.whole_sites
            declared = _declared(package, tree) if is_whole or package.socs else None
            if any(
                library.binary.socs and not pattern("cann_paths").search(library.path) for library in package.libraries
            ):
                by_device = coverage[package] = {
                    soc: _cover(package, soc, declared, is_whole=is_whole) for soc in devices
                }
                findings += [finding for target in targets for finding in by_device[target].findings]
            elif declared:
                message = f"it declares {declared}, and holds no compiled kernels"
                findings.append(_error(NO_DEVICE_CODE, package, None, message, "compile it where CANN is installed"))
        if not coverage:
            has_cuda = any(package.has_kernels for package in inventory.packages)
            remedy = "pass --arch: its kernels are CUDA's" if has_cuda else "check that this is an Ascend build"
            message = "no Ascend kernels were found in it, so nothing was proved"
            findings.append(Finding(NO_DEVICE_CODE, "error", None, None, None, message, remedy))
        built_with = {package.name: version for package in coverage if (version := _compiler(package, tree))}
        found, not_checked = installation.check(context, built_with, targets, policy.toolkit)
        return Report(
            subject=inventory.subject.name,
            has_target=bool(targets),
            devices=devices,
            packages=inventory.packages,
            coverage=coverage,
            drivers={},
            findings=findings + found,
            compiled_at_run_time=[package.name for package in inventory.packages if package.name == "triton-ascend"],
            not_checked=not_checked,
            built_with=built_with,
        )


def _cover(package: Package, soc: Soc, declared: str | None, *, is_whole: bool) -> Coverage:
    """Each library must have code for the family. The operators are one set, with a folder for each family."""
    operators = [library for library in package.libraries if library.binary.is_operator]
    parts = [
        ("kernels", each.file, set(each.binary.socs))
        for each in package.libraries
        if each.binary.socs and not each.binary.is_operator
    ]
    if operators:
        folder = operators[0].file.rpartition("/tbe/kernel/")[0] + "/tbe/kernel"
        parts.append(("operators", folder, {name for library in operators for name in library.binary.socs}))
    remedy = f"compile {package.name} from source with SOC_VERSION={soc.to_compile_for}"
    findings = [
        _error(
            ASCEND_MISMATCH,
            package,
            soc,
            f"{_KINDS[kind]} were compiled for {_titles(socs)}, not {soc.title}",
            remedy,
            file,
        )
        for kind, file, socs in parts
        if soc.family not in map(_family, socs)
    ]
    if not findings and declared and _family(declared) != soc.family:
        message = f"its kernels are for {soc.title}, and its _build_info.py says {declared}, so it refuses to start"
        findings.append(_error(ASCEND_MISMATCH, package, soc, message, remedy))
    expected = (
        rows_for(package.version, component_table(package.name).get("holds", ()))
        if is_whole and package.version
        else ()
    )
    for row in () if findings else expected:
        if soc.family in row["families"] and row["kind"] not in (kind for kind, _, _ in parts):
            message = f"{_KINDS[row['kind']]} were never compiled, though this version has them on {soc.title}"
            findings.append(_error(NO_DEVICE_CODE, package, soc, message, remedy))
    return Coverage("missing" if findings else "native", findings)


def _error(rule: str, package: Package, soc: Soc | None, message: str, remedy: str, file: str | None = None) -> Finding:
    return Finding(rule, "error", package.name, file, str(soc) if soc else None, message, remedy)


def _family(name: str) -> str | None:
    try:
        return Soc.parse(name).family
    except ValueError:
        return None


def _titles(names: set[str]) -> str:
    return ", ".join(f"{name} ({Soc(family).title})" if (family := _family(name)) else name for name in sorted(names))


def _declared(package: Package, tree: Tree) -> str | None:
    if not package.name.endswith("-ascend"):
        return None
    module = package.name.replace("-", "_")
    beside = [
        library.path.rpartition(f"/{module}/")[0] for library in package.libraries if f"/{module}/" in library.path
    ]
    notes = (tree.read(f"{site}/{module}/_build_info.py") for site in dict.fromkeys([package.site, *beside]) if site)
    return next((found[1].decode() for note in notes if (found := _DECLARATION.search(note))), None)


def _compiler(package: Package, tree: Tree) -> str | None:
    operator = next((library for library in package.libraries if library.binary.is_operator), None)
    note = tree.read(posixpath.join(operator.path.rpartition("/op_impl/")[0], "version.info")) if operator else b""
    return found[1].decode() if (found := _COMPILER.search(note)) else None
