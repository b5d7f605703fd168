"""Fill new memory: the first kernel that any program launches."""

from __future__ import annotations

import torch

from kernelkiln.probes import Bench

NEEDS = ["torch"]


def run(bench: Bench) -> None:
    shape = (1024, 1024)
    bench.expect("the new tensor", bench.launch(torch.full, shape, 7.0, device=bench.device), torch.full(shape, 7.0))
