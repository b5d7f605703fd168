"""A server's part in the `serve` probes, on the CPU: the tiny models, written afresh from their papers.

It reads the weights by the names that vLLM loads, computes in their own type, and keeps pages and an LMCache.
"""

import json
import re
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file
from torch.nn.functional import linear, silu

from kernelkiln.probes.serving import ServerProcesses

CHUNK = 256
NO_IMAGE = "CUDA error: no kernel image is available for execution on the device"


class Model:
    def __init__(self, folder, has_fp8_cache=False):
        self.config = json.loads(Path(folder, "config.json").read_text())
        self.weights = load_file(Path(folder, "model.safetensors"))
        self.dtype, self.has_fp8_cache = self.weights["lm_head.weight"].dtype, has_fp8_cache

    def times(self, name, rows):
        """Tensor cores add in float32, and round once."""
        return linear(rows.float(), self.weights[f"{name}.weight"].float()).to(self.dtype)

    def norm(self, name, rows):
        scale = (rows.float().square().mean(-1, keepdim=True) + self.config["rms_norm_eps"]).rsqrt()
        return (rows.float() * scale).to(self.dtype) * self.weights[f"{name}.weight"]

    def rotate(self, rows, start, *, in_pairs=False):
        half = rows.shape[-1] // 2
        theta = self.config.get("rope_parameters", self.config)["rope_theta"]
        angles = torch.outer(torch.arange(start, start + len(rows)), theta ** -(torch.arange(half) / half))[:, None]
        cos, sin = angles.cos().to(self.dtype), angles.sin().to(self.dtype)
        a, b = (rows[..., ::2], rows[..., 1::2]) if in_pairs else rows.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    def heads(self, name, rows, start):
        """The queries, keys and values, each [tokens, heads, size]."""
        count = self.config["num_attention_heads"]
        if "kv_lora_rank" not in self.config:
            q, k, v = (self.times(f"{name}.{x}_proj", rows).unflatten(1, (-1, rows.shape[1] // count)) for x in "qkv")
            k, v = (each.repeat_interleave(count // each.shape[1], 1) for each in (k, v))
            return self.rotate(q, start), self.rotate(k, start), v
        q = self.times(f"{name}.q_b_proj", self.norm(f"{name}.q_a_layernorm", self.times(f"{name}.q_a_proj", rows)))
        q, q_rotary = q.unflatten(1, (count, -1)).split([128, 64], -1)
        latent, k_rotary = self.times(f"{name}.kv_a_proj_with_mqa", rows).split([512, 64], -1)
        both = self.times(f"{name}.kv_b_proj", self.norm(f"{name}.kv_a_layernorm", latent))
        k, v = both.unflatten(1, (count, -1)).chunk(2, -1)
        q_rotary, k_rotary = (self.rotate(each, start, in_pairs=True) for each in (q_rotary, k_rotary[:, None]))
        return torch.cat([q, q_rotary], -1), torch.cat([k, k_rotary.expand(-1, count, -1)], -1), v

    def feed_forward(self, layer, rows):
        def expert(gate, up, down):
            return self.times(down, silu(self.times(gate, rows)) * self.times(up, rows))

        if "num_local_experts" not in self.config:
            return expert(*(f"{layer}.mlp.{x}_proj" for x in ("gate", "up", "down")))
        name = f"{layer}.block_sparse_moe"
        scores, chosen = self.times(f"{name}.gate", rows).float().topk(2)
        outputs = torch.stack([expert(*(f"{name}.experts.{n}.w{x}" for x in (1, 3, 2))) for n in range(8)], 1)
        return (outputs[torch.arange(len(rows))[:, None], chosen] * scores.softmax(1)[..., None]).sum(1).to(self.dtype)

    def stored(self, values):
        return (values.to(torch.float8_e4m3fn) if self.has_fp8_cache else values).float()

    def logits(self, tokens, start, pages):
        """Of the last token. `pages` is [layers, positions, heads, a key and a value]."""
        rows, end = self.weights["model.embed_tokens.weight"][tokens], start + len(tokens)
        for number in range(self.config["num_hidden_layers"]):
            layer = f"model.layers.{number}"
            q, k, v = self.heads(f"{layer}.self_attn", self.norm(f"{layer}.input_layernorm", rows), start)
            cache = pages[number, :end, : k.shape[1], : k.shape[2] + v.shape[2]]
            cache[start:] = self.stored(torch.cat([k, v], -1))
            k, v = cache.split([k.shape[2], v.shape[2]], -1)
            scores = torch.einsum("qhd,khd->hqk", self.stored(q), k) / q.shape[2] ** 0.5
            scores += torch.full(scores.shape[1:], -torch.inf).triu(start + 1)
            mixed = torch.einsum("hqk,khd->qhd", scores.softmax(-1).to(self.dtype).float(), v).to(self.dtype)
            rows = rows + self.times(f"{layer}.self_attn.o_proj", mixed.flatten(1))
            rows = rows + self.feed_forward(layer, self.norm(f"{layer}.post_attention_layernorm", rows))
        return self.times("lm_head", self.norm("model.norm", rows[-1])).float()


class Engine:
    """Each request gets the pages that the last one freed, as from vLLM 0.25."""

    def __init__(self, model, fault=None):
        self.model, self.fault, self.store, self.hits = model, fault, {}, []
        self.pages = torch.zeros(2, 640, model.config["num_attention_heads"], 320)

    def complete(self, prompt, length):
        tokens = list(map(int, re.findall(r"\d+", prompt)))
        start, whole = 0, (len(tokens) - 1) // CHUNK * CHUNK
        if prompt in self.store and self.fault != "misses the cache":
            start = whole
            if self.fault != "skips a whole-prompt load" or len(tokens) - start > 1:
                heads = self.pages.shape[2] // (2 if self.fault == "restores half" else 1)
                self.pages[:, :start, :heads] = self.store[prompt][:, :, :heads]
                self.hits.append(start)
        if self.fault == "is wrong":
            tokens, start = tokens[-8:], 0
        answer, fed = [], tokens[start:]
        for _ in range(length):
            answer.append(int(self.model.logits(fed, start, self.pages).argmax()))
            start, fed = start + len(fed), answer[-1:]
        self.store[prompt] = self.pages[:, :whole].clone()
        return "" if self.fault == "does nothing" else "".join(f" w{token}" for token in answer)


@contextmanager
def in_place_of_servers(fault):
    @contextmanager
    def running(stack):
        stack.engine = Engine(Model(stack.model, "fp8" in stack.engine_options), fault)
        with mock.patch("kernelkiln.probes.serving.ask", lambda _port, _path, body: answer(stack, body)):
            yield

    def answer(stack, body):
        text = stack.engine.complete(body["prompt"], body["max_tokens"])
        lines = ["Using FLASH_ATTN attention backend out of", "Graph capturing finished"]
        stack.log.write_text("\n".join([*lines, *(f"Retrieved {n} out of {n}" for n in stack.engine.hits)]))
        return {"choices": [{"text": text}]}

    dying = {"commands": lambda _: [["timeit", f"raise RuntimeError({NO_IMAGE!r})"]]}
    with mock.patch.multiple(ServerProcesses, **(dying if fault == "raises" else {"running": running})):
        yield
