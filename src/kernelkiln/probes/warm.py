"""Serve a model, and ask it a few things, so that its kernels are compiled: `python warm.py MODEL [OPTION...]`.

`kiln warm` runs this file's text in an image's serving Python.
"""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from typing import Any

EXIT_NO_CACHE_FOLDER = 5

# Greedy decoding and each kind of sampling have kernels of their own, and so has a long prompt.
_REQUESTS: tuple[dict[str, Any], ...] = (
    {"prompt": "Hello", "temperature": 0},
    {"prompt": "Hello", "temperature": 0.8, "top_k": 20},
    {"prompt": "Hello", "temperature": 0.8, "top_p": 0.9},
    {"prompt": ["one two " * 20, "Hello"], "temperature": 0.8, "top_k": 20, "top_p": 0.9},
)
_SECONDS_TO_STOP = 60


def ask(port: int, path: str, body: object = None) -> Any:
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/{path}", data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def _served_model(server: subprocess.Popen[bytes], port: int) -> str:
    while server.poll() is None:
        try:
            return str(ask(port, "models")["data"][0]["id"])
        except urllib.error.HTTPError:
            raise
        except OSError:
            time.sleep(0.5)
    raise OSError(f"it ended with code {server.returncode}")


def main(arguments: list[str]) -> int:
    if not os.environ.get("TRITON_CACHE_DIR", "").startswith(os.environ.get("KILN_CACHE_DIR", "none")):
        return EXIT_NO_CACHE_FOLDER
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen(["vllm", "serve", *arguments, "--host", "127.0.0.1", "--port", str(port)])
    try:
        model = _served_model(server, port)
        for request in _REQUESTS:
            ask(port, "completions", {"model": model, "max_tokens": 8, **request})
    except OSError as error:
        print(f"kiln warm: the server did not answer: {error}", file=sys.stderr)
        return 1
    finally:
        # The driver writes some of its cache as a process ends.
        server.terminate()
        server.wait(_SECONDS_TO_STOP)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
