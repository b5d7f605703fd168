"""A sum across two devices. A rehearsal takes it over gloo."""

from __future__ import annotations

import os
from multiprocessing.connection import Connection

import torch
from torch import distributed

from kernelkiln.probes import Bench

NEEDS = ["torch"]
DEVICES = 2

# Big enough for NCCL to use shared memory as it does in serving.
SIZE = 1 << 20


def run(bench: Bench) -> str:
    bench.confirm(distributed.is_nccl_available(), "this torch has no NCCL")
    backend = "nccl" if bench.device == "cuda" else "gloo"
    os.environ.setdefault(f"{backend.upper()}_SOCKET_IFNAME", "lo")

    def add(rank: int, _: Connection) -> None:
        if backend == "nccl":
            torch.cuda.set_device(rank)
        distributed.init_process_group(backend, f"file://{bench.scratch}/meeting", world_size=2, rank=rank)
        share = torch.arange(SIZE, dtype=torch.float32)
        bench.launch(distributed.all_reduce, total := bench.put(share * (rank + 1)))
        bench.expect(f"the sum on rank {rank}", total, share * 3)
        distributed.destroy_process_group()

    bench.in_two_processes(add)
    return f"over {backend}"
