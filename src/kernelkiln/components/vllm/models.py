"""Read a model's configuration as vLLM would, as far as that decides which kernels it runs."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelkiln.errors import InputError
from kernelkiln.files import read_text

MAX_CONFIG_BYTES = 16 << 20

Config = Mapping[str, Any]

_REMEDY = "name the config.json of a model in Hugging Face's format, or the folder that holds it"
# Where a model with several parts keeps its language model's settings.
_NESTED = ("text_config", "llm_config", "language_config", "thinker_config", "ffn_config")
_EXPERT_COUNTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
# Older checkpoints keep their quantization in a file of its own, which implies the method.
_BESIDE = {"hf_quant_config.json": "modelopt", "quantize_config.json": "gptq", "quant_config.json": "awq"}
_METHODS = {
    **dict.fromkeys(("gptq", "gptq_marlin", "auto_gptq", "auto-round", "moe_wna16"), "integer-weights"),
    **dict.fromkeys(("awq", "awq_marlin", "auto_awq"), "marlin-weights"),
    **dict.fromkeys(("mxfp4", "gpt_oss_mxfp4"), "mxfp4"),
    "fbgemm_fp8": "fp8",
    "fp_quant": "fp-quant",
}
_MODELOPT = {
    **dict.fromkeys(("FP8", "FP8_PER_CHANNEL_PER_TOKEN"), "fp8"),
    "FP8_PB_WO": "block-fp8",
    "NVFP4": "nvfp4",
    "W4A16_NVFP4": "marlin-weights",
}


@dataclass(frozen=True)
class Model:
    """`traits` are the words that models.toml's rows ask for. `unknown` is a quantization that has none."""

    name: str
    architectures: tuple[str, ...]
    traits: frozenset[str]
    unknown: tuple[str, ...] = ()


def read_model(where: str | os.PathLike[str]) -> Model:
    path = Path(where).expanduser()
    file = path / "config.json" if path.is_dir() else path
    config = _read(file)
    if not config.keys() & {"architectures", "model_type"}:
        raise InputError(
            "this is not a model's configuration: it has no architectures or model_type", _REMEDY, str(file)
        )
    try:
        parts = [config, *(config[key] for key in _NESTED if config.get(key))]
        parts += [part["text_config"] for part in parts[1:] if part.get("text_config")]
        quantization = _quantization(parts, file.parent)
        formats = set(_formats(quantization))
        unknown = {text for text in formats if text.startswith("?")}
        traits = (formats - unknown).union(*map(_structure, parts))
        architectures = tuple(map(str, config.get("architectures") or ()))
    except (AttributeError, TypeError, KeyError) as error:
        raise InputError(f"this is not a model's configuration: {error!r}", _REMEDY, str(file)) from None
    return Model(str(where), architectures, frozenset(traits), tuple(sorted(text[1:200] for text in unknown)))


def _read(file: Path) -> Config:
    try:
        config = json.loads(read_text(file, MAX_CONFIG_BYTES, if_missing=_REMEDY))
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not JSON: {error}", _REMEDY, str(file)) from None
    if not isinstance(config, dict):
        raise InputError("this is not a JSON object", _REMEDY, str(file))
    return config


def _structure(part: Config) -> Iterator[str]:
    if any(part.get(key) not in (None, 0, 1) for key in _EXPERT_COUNTS):
        yield "moe"
    if part.get("kv_lora_rank") or part.get("index_topk"):
        yield "mla"
    if part.get("index_topk"):
        yield "sparse"


def _quantization(parts: list[Config], folder: Path) -> Config:
    for part in parts:
        if own := part.get("quantization_config") or part.get("compression_config"):
            return {**own.get("quantization", {}), **own}
    for name, method in _BESIDE.items():
        if (folder / name).is_file():
            own = _read(folder / name)
            return {"quant_method": method, **own.get("quantization", own)}
    return {}


def _formats(quantization: Config) -> Iterator[str]:
    """What kiln has no word for begins with a question mark."""
    method = str(
        quantization.get("quant_method") or ("modelopt" if "quant_algo" in quantization else "unnamed")
    ).lower()
    if not quantization:
        return
    if method == "fp8":
        yield "block-fp8" if quantization.get("weight_block_size") else "fp8"
    elif method.startswith("modelopt"):
        layers = quantization.get("quantized_layers") or {"": quantization}
        for algorithm in {str(layer.get("quant_algo")).upper() for layer in layers.values()}:
            yield _MODELOPT.get(algorithm, f"?ModelOpt's {algorithm}")
    elif method.replace("_", "-") == "compressed-tensors":
        yield "compressed-tensors"
        for group in (quantization.get("config_groups") or {}).values():
            yield _compressed_format(group["weights"], group.get("input_activations"))
    else:
        yield _METHODS.get(method, f"?{method}")


def _compressed_format(weights: Config, activations: Config | None) -> str:
    kind = weights.get("type", "int"), weights.get("num_bits", 8)
    inputs = activations and (activations.get("type", "int"), activations.get("num_bits", 8))
    if kind == ("float", 4) and weights.get("group_size") == 32:
        return "mxfp4"
    if not inputs:
        return "integer-weights" if kind[0] == "int" else "marlin-weights"
    if kind == inputs == ("float", 8) and weights.get("group_size") != 32:
        return "block-fp8" if weights.get("strategy") == "block" else "fp8"
    known = {(("int", 8),) * 2: "int8", (("float", 4),) * 2: "nvfp4", (("int", 4), ("float", 8)): "w4a8"}
    return known.get((kind, inputs), f"?{kind[0]}{kind[1]} weights with {inputs[0]}{inputs[1]} activations")
