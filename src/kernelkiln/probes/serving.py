"""Start the servers as a team does, on loopback: Dynamo's frontend and worker, or else vLLM's own."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

from kernelkiln.probes.tiny_model import ANSWER_TOKENS
from kernelkiln.probes.warm import ask

_ADAPTER = "lmcache.integration.vllm.vllm_v1_adapter"
_VLLM_SERVER = "vllm.entrypoints.openai.api_server"
_SHORT_BATCHES = ("--max-num-batched-tokens", "512")
# With a cache of a fixed size vLLM does not measure the free memory, which fails when a neighbour's use changes.
_LITTLE_MEMORY = {
    "cuda": ("--gpu-memory-utilization", "0.02", "--kv-cache-memory-bytes", str(64 << 20)),
    "npu": ("--gpu-memory-utilization", "0.3"),
}
_ERROR_LINE = re.compile(r"(?:\w+Error|Exception|CUDA error): .+")


class ServerProcesses:
    def __init__(
        self,
        model: str,
        versions: Mapping[str, str],
        scratch: Path,
        *,
        is_tiny: bool,
        is_real: bool = True,
        options: Sequence[str] = (),
    ) -> None:
        self.has_dynamo, self.has_lmcache = "ai-dynamo" in versions, "lmcache" in versions
        self.accelerator = "npu" if "vllm-ascend" in versions else "cuda"
        if self.accelerator == "npu":
            self.has_lmcache = "lmcache-ascend" in versions
        self.name = "Dynamo" if self.has_dynamo else "vLLM's server"
        if self.has_dynamo and is_real and not re.search(r"\n\S+\t00000000\t", Path("/proc/net/route").read_text()):
            self.has_dynamo, self.name = False, "vLLM's server, since Dynamo needs a default route"
        # Under any other name, Dynamo's frontend looks for the model on the Hugging Face hub.
        self.model = model
        self._shown = 0
        self.log = scratch / "servers.log"
        self.processes: list[subprocess.Popen[bytes]] = []
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = str(free.getsockname()[1])
        self.engine_options = [
            *("--model", model, "--max-model-len", "2048", "--max-num-seqs", "2"),
            # With vLLM's own cache off, only LMCache can know the second request.
            *("--no-enable-prefix-caching", "--compilation-config", json.dumps({"cudagraph_capture_sizes": [1, 2]})),
            *((*_SHORT_BATCHES, *_LITTLE_MEMORY[self.accelerator]) if is_tiny else ()),
            *options,
            *(("--kv-transfer-config", json.dumps(_connector(versions))) if self.has_lmcache else ()),
        ]
        os.environ.update(
            HF_HUB_OFFLINE="1",
            VLLM_NO_USAGE_STATS="1",
            VLLM_HOST_IP="127.0.0.1",
            VLLM_LOGGING_LEVEL="INFO",
            GLOO_SOCKET_IFNAME="lo",
            NCCL_SOCKET_IFNAME="lo",
            LMCACHE_TRACK_USAGE="false",
            LMCACHE_LOG_LEVEL="INFO",
            LMCACHE_MAX_LOCAL_CPU_SIZE="1",
            DYN_FILE_KV=str(scratch / "discovery"),
            DYN_TCP_RPC_HOST="127.0.0.1",
            DYN_EVENT_PLANE="zmq",
            PYTHONHASHSEED="0",
        )
        # A deployment's own may name a remote store, which must not get this model's pages.
        for name in ("LMCACHE_CONFIG_FILE", "LMCACHE_REMOTE_URL"):
            os.environ.pop(name, None)

    def commands(self) -> list[list[str]]:
        """Each is a module and its arguments. The engine is the last."""
        if not self.has_dynamo:
            return [[_VLLM_SERVER, "--host", "127.0.0.1", "--port", self.port, *self.engine_options]]
        return [
            ["dynamo.frontend", "--discovery-backend", "file", "--http-host", "127.0.0.1", "--http-port", self.port],
            ["dynamo.vllm", "--discovery-backend", "file", *self.engine_options],
        ]

    @contextmanager
    def running(self, commands: Sequence[Sequence[str]] | None = None) -> Iterator[None]:
        """Until the model is listed; or with other `commands`, until the port answers."""
        try:
            with self.log.open("ab") as log:
                for command in commands or self.commands():
                    self.processes.append(subprocess.Popen([sys.executable, "-m", *command], stdout=log, stderr=log))
            while not self._is_ready(wants_model=not commands):
                if ended := next((process for process in self.processes if process.poll() is not None), None):
                    raise RuntimeError(f"a server ended with code {ended.returncode}: {self._first_cause()}")
                self._show_log()
                time.sleep(0.5)
            yield
        finally:
            for process in self.processes:
                process.kill()
                process.wait()
            self._show_log()

    def _show_log(self) -> None:
        """As it grows, since a probe that runs out of time gets no last word."""
        new = self.log.read_bytes()[self._shown :]
        self._shown += len(new)
        print(new.decode(errors="replace"), end="")

    def complete(self, prompt: str, length: int = ANSWER_TOKENS) -> str:
        request = {"model": self.model, "prompt": prompt, "max_tokens": length, "temperature": 0}
        try:
            return str(ask(int(self.port), "completions", request)["choices"][0]["text"])
        except (OSError, LookupError) as error:
            raise RuntimeError(f"the request failed ({error}): {self._first_cause()}") from None

    def _is_ready(self, *, wants_model: bool) -> bool:
        with suppress(OSError):
            return bool(ask(int(self.port), "models")["data"]) or not wants_model
        return False

    def _first_cause(self) -> str:
        """What follows it is only each layer saying that the engine died."""
        log = self.log.read_text(errors="replace")
        errors = _ERROR_LINE.findall(log.partition("Traceback")[2] or log)
        return str(next((line for line in errors if "CUDA" in line), errors[0] if errors else log[-300:].strip()))

    def rehearse(self) -> str:
        """The engine's arguments go through its real parser, and Dynamo's frontend is really started."""
        # vLLM's parser asks the platform for its defaults.
        importlib.import_module("vllm.platforms").current_platform.device_type = self.accelerator
        *others, engine = self.commands()
        if self.has_dynamo:
            with mock.patch.object(sys, "argv", engine):
                parsed = importlib.import_module("dynamo.vllm.args").parse_args().engine_args
            with self.running(others):
                pass
        else:
            home = "launchers" if importlib.util.find_spec("vllm.entrypoints.launchers") else "openai"
            parser = importlib.import_module("vllm.utils.argparse_utils").FlexibleArgumentParser()
            importlib.import_module(f"vllm.entrypoints.{home}.cli_args").make_arg_parser(parser)
            parsed = parser.parse_args(engine[1:])
        importlib.import_module("vllm.config").ModelConfig(parsed.model, max_model_len=parsed.max_model_len)
        if self.has_lmcache:
            factory = importlib.import_module("vllm.distributed.kv_transfer.kv_connector.factory").KVConnectorFactory
            factory.get_connector_class(parsed.kv_transfer_config)
            if not parsed.kv_transfer_config.kv_connector_module_path:
                importlib.import_module(_ADAPTER)
        return f"vLLM read the model and its arguments{'; the frontend answered' * self.has_dynamo}"


def _connector(versions: Mapping[str, str]) -> dict[str, str]:
    if "lmcache-ascend" in versions:
        name, module = "LMCacheAscendConnectorV1Dynamic", "lmcache_ascend.integration.vllm.lmcache_ascend_connector_v1"
        return {"kv_role": "kv_both", "kv_connector": name, "kv_connector_module_path": module}
    # vLLM's own connector imports a module that LMCache 0.5.7 has moved. LMCache has a connector too.
    adapter = importlib.metadata.distribution("lmcache").locate_file(f"{_ADAPTER.replace('.', '/')}.py")
    if Path(str(adapter)).exists():
        return {"kv_role": "kv_both", "kv_connector": "LMCacheConnectorV1"}
    module = "lmcache.integration.vllm.lmcache_connector_v1"
    return {"kv_role": "kv_both", "kv_connector": "LMCacheConnectorV1Dynamic", "kv_connector_module_path": module}
