"""Run the preflight as a server starts, since a chart's `command` replaces the image's entrypoint.

A .pth file imports this at every start of the serving Python, so it does as little as it can.
"""

import os
import sys

ENTRYPOINT = "/usr/local/bin/kiln-entrypoint"


def starts_a_server(command: list[str]) -> bool:
    """`command` is what follows the interpreter's name."""
    words = iter(command)
    for word in words:
        if word in ("-X", "-W"):
            next(words, None)
        elif not word.startswith("-"):
            rest = list(words)
            if any(each in ("-h", "--version") or each.startswith("--help") for each in rest):
                return False
            if word.rpartition("/")[2] in ("vllm", "vllm.entrypoints.cli.main"):
                return rest[:1] == ["serve"]
            return word == "dynamo.vllm" or (word.startswith("vllm.entrypoints.") and word.endswith("_server"))
    return False


if "KILN_PREFLIGHT_DONE" not in os.environ and starts_a_server(sys.orig_argv[1:]):
    # The same process starts again, since the entrypoint may change LD_LIBRARY_PATH. It sets KILN_PREFLIGHT_DONE.
    os.execv(ENTRYPOINT, [ENTRYPOINT, sys.executable, *sys.orig_argv[1:]])
