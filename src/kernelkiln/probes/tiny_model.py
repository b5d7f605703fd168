"""A Llama of two layers with random weights, and what transformers makes of it on the CPU."""

from __future__ import annotations

import re
from pathlib import Path

import tokenizers
import torch
import transformers

ANSWER_TOKENS = 8

_WORDS, _PROMPT_TOKENS = 512, 600
_SPECIAL = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
# Logits spread by about 1.6, and float16 moves one by far less than this.
_NEAR_TIE = 0.1


class TinyModel:
    def __init__(self, folder: Path) -> None:
        words = [*_SPECIAL.values(), *(f"w{number}" for number in range(len(_SPECIAL), _WORDS))]
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(words)}, "<unk>"))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        # Dynamo registers no model without a chat template.
        template = "{% for message in messages %}{{ message.content }} {% endfor %}"
        saved = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **_SPECIAL)
        saved.save_pretrained(folder)

        config = transformers.LlamaConfig(
            vocab_size=_WORDS,
            hidden_size=256,
            intermediate_size=512,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            max_position_embeddings=2048,
            # Wide enough that attention picks out a few tokens, so the answer depends on the cached ones.
            initializer_range=0.1,
        )
        self.model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
        self.model.lm_head.weight[: len(_SPECIAL)] = 0
        self.model.half().save_pretrained(folder)
        self.model.float()
        self.tokens = torch.randint(len(_SPECIAL), _WORDS, (_PROMPT_TOKENS,)).tolist()
        self.prompt = _text(self.tokens)

    def _logits(self, answer: list[int]) -> torch.Tensor:
        return self.model(torch.tensor([self.tokens + answer])).logits[0, _PROMPT_TOKENS - 1 :]

    def answer(self) -> str:
        tokens: list[int] = []
        for _ in range(ANSWER_TOKENS):
            tokens.append(int(self._logits(tokens)[-1].argmax()))
        return _text(tokens)

    def could_answer(self, text: str) -> bool:
        """Whether each token is the likeliest after those before it, or next to it."""
        tokens = list(map(int, re.findall(r"w(\d+)", text)))
        if len(tokens) != ANSWER_TOKENS or max(tokens) >= _WORDS:
            return False
        logits = self._logits(tokens[:-1])
        return bool((logits.amax(1) - logits[range(ANSWER_TOKENS), tokens]).max() < _NEAR_TIE)


def _text(tokens: list[int]) -> str:
    return " ".join(f"w{token}" for token in tokens)
