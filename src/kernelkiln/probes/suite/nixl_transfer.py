"""One process reads another's buffer, as Dynamo's workers pass KV pages. A rehearsal uses host memory."""

from __future__ import annotations

import ctypes
import importlib
import os
import re
import time
from multiprocessing.connection import Connection
from typing import Any

import torch

from kernelkiln.probes import Bench, NotApplicableError

PLATFORMS = ["cuda"]
NEEDS = ["nixl", "torch"]

SIZE = 1 << 20
# The last column of the last row of a table that UCX prints, which is for the biggest messages.
_TRANSPORT = re.compile(r"remote memory read.*?\.\.inf \|[^|]+\| *([^|]+?) *\|", re.DOTALL)


def run(bench: Bench) -> str:
    if bench.settings.get("exclusive"):
        raise NotApplicableError("this GPU takes one process at a time")
    log = bench.scratch / "ucx-1.log"
    # UCX's TCP finds no route in a container that has only loopback.
    os.environ.setdefault("UCX_TLS", "^tcp")

    def take_part(rank: int, line: Connection) -> str | None:
        os.environ.update(UCX_PROTO_INFO="y", UCX_LOG_FILE=str(bench.scratch / f"ucx-{rank}.log"))
        content = torch.arange(SIZE, dtype=torch.float32)
        buffer = bench.put(-content if rank else content)
        api = importlib.import_module("nixl._api")
        agent = api.nixl_agent(f"probe-{rank}", api.nixl_agent_config(backends=[]))
        # Shared memory cannot report a peer's failure, so it is used only when nobody asks for that.
        agent.create_backend("UCX", {"ucx_error_handling_mode": "none"})
        agent.register_memory([buffer])
        if rank == 0:
            line.send((agent.get_agent_metadata(), agent.get_serialized_descs(agent.get_xfer_descs([buffer]))))
            line.recv()
            return None
        backend = bench.launch(read, agent, buffer, *line.recv())
        line.send("done")
        ctypes.CDLL(None).fflush(None)
        bench.expect("the buffer", buffer, content)
        return str(backend)

    try:
        backend = bench.in_two_processes(take_part)[1]
    finally:
        print(said := log.read_text(errors="replace") if log.exists() else "")
    transports = _TRANSPORT.findall(said)
    return f"through {backend}, over {transports[-1] if transports else 'a transport that it did not name'}"


def read(agent: Any, buffer: torch.Tensor, metadata: bytes, source: bytes) -> Any:
    peer = agent.add_remote_agent(metadata)
    handle = agent.initialize_xfer("READ", agent.get_xfer_descs([buffer]), agent.deserialize_descs(source), peer)
    state = agent.transfer(handle)
    while state == "PROC":
        time.sleep(0.01)
        state = agent.check_xfer_state(handle)
    if state != "DONE":
        raise RuntimeError(f"the transfer ended as {state}")
    return agent.query_xfer_backend(handle)
