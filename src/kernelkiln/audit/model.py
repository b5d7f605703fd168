"""Whether what was audited has the kernels that one model needs on each GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kernelkiln.audit.coverage import Coverage
from kernelkiln.audit.inventory import Inventory, Package
from kernelkiln.audit.report import ModelFit, ModelNeed, Report
from kernelkiln.components.kernels import offered_features
from kernelkiln.components.vllm.models import Model
from kernelkiln.errors import InputError
from kernelkiln.hardware.arch import Arch
from kernelkiln.records.findings import MISSING_ARCH, MODEL_UNKNOWN, MODEL_UNSUPPORTED, Finding
from kernelkiln.tables import Row, load_table, version_in

_TABLE = "components/vllm/models.toml"
_REGISTRY = "vllm/model_executor/models/registry.py"
_NOT_CHECKED = "whether the model fits in memory, its shapes suit each kernel, or transformers can read it"


def with_model(report: Report, inventory: Inventory, model: Model) -> Report:
    """The report with the model's needs. The loss of a feature that it does not use becomes a warning."""
    packages = [package for package in report.coverage if package.name == "vllm" and package.version]
    devices = [device for device in report.devices if isinstance(device, Arch)]
    if len(packages) != 1 or not devices:
        message = f"--model needs one CUDA build of vLLM, and this has {len(packages) if devices else 'none'}"
        raise InputError(message, "audit a vLLM wheel, or one environment that has it installed", report.subject)
    [vllm], table = packages, load_table(_TABLE)
    rows = [
        row
        for row in table["needs"]
        if model.traits >= set(row.get("when", ())) and model.traits.isdisjoint(row.get("unless", ()))
    ]
    needs = {
        str(device): [_need(row, vllm, device, report.coverage[vllm][device]) for row in rows] for device in devices
    }
    by_choice = {feature for row in table["needs"] for feature in row["by"]}

    def for_the_model(finding: Finding) -> Finding:
        if (finding.rule, finding.package) != (MISSING_ARCH, "vllm") or finding.feature not in by_choice:
            return finding
        if any(need.by == finding.feature for need in needs[str(finding.arch)]):
            return replace(finding, severity="error", message=f"{finding.message}. The model needs it")
        return replace(finding, severity="warning", message=f"{finding.message}. The model does not use it")

    findings = [*map(for_the_model, report.findings), *_unknown(model), *_unregistered(model, vllm, inventory)]
    for arch, own in needs.items():
        for need in filter(lambda need: need.by is None, own):
            message = f"{vllm.title} offers no kernel on {arch} for the model's {need.what}"
            findings.append(
                Finding(
                    MODEL_UNSUPPORTED,
                    "error",
                    "vllm",
                    None,
                    arch,
                    message,
                    "use a later vLLM, another GPU, or another quantization of the model",
                )
            )
    fit = ModelFit(model.name, sorted(model.traits), needs)
    return replace(report, findings=findings, model=fit, not_checked=[*report.not_checked, _NOT_CHECKED])


def _need(row: Row, vllm: Package, device: Arch, coverage: Coverage) -> ModelNeed:
    offered = offered_features("vllm", vllm.version, device)
    at_run_time = load_table(_TABLE)["at_run_time"]
    for choice in row["by"] if version_in(str(vllm.version), row.get("versions", "")) else ():
        if choice in offered:
            return ModelNeed(row["what"], choice, coverage.features.get(choice, "missing"))
        if choice in at_run_time and device.is_among([at_run_time[choice]]):
            return ModelNeed(row["what"], choice, "compiled at run time")
    return ModelNeed(row["what"], None, "missing")


def _unknown(model: Model) -> Iterator[Finding]:
    for name in model.unknown:
        message = f"kiln does not know which kernels the quantization `{name}` needs, so nothing was proved of it"
        yield Finding(
            MODEL_UNKNOWN, "error", "vllm", None, None, message, "audit without --model, and try the model on a GPU"
        )


def _unregistered(model: Model, vllm: Package, inventory: Inventory) -> Iterator[Finding]:
    folders = {library.path.rpartition("/vllm/")[0] for library in vllm.libraries}
    registry = b"".join(inventory.subject.tree.read(f"{folder}/{_REGISTRY}") for folder in folders)
    if registry and model.architectures and not any(f'"{name}"'.encode() in registry for name in model.architectures):
        message = f"{vllm.title} has no model {model.architectures[0][:100]} of its own"
        remedy = "use a later vLLM, unless a plugin or its Transformers back end serves this model"
        yield Finding(MODEL_UNSUPPORTED, "warning", "vllm", _REGISTRY, None, message, remedy)
