"""Which published image an image of ours stands in for: its user, its folders and what it starts."""

from __future__ import annotations

from typing import NamedTuple

from kernelkiln.tables import version_in

ENTRYPOINT = "/usr/local/bin/kiln-entrypoint"


class Layout(NamedTuple):
    name: str
    # The image whose place it takes.
    replaces: str
    user: str
    uid: int
    home: str
    workdir: str
    # Whether a container's arguments are those of vLLM's server. Otherwise they are a command.
    serves: bool = False

    def server(self, vllm: str | None) -> tuple[str, ...]:
        """What its entrypoint puts before the arguments, as upstream's image of this version does."""
        if not self.serves:
            return ()
        is_old = vllm is not None and version_in(vllm, "<0.11.1.dev0")
        return ("python3", "-m", "vllm.entrypoints.openai.api_server") if is_old else ("vllm", "serve")


DEFAULT_LAYOUT = Layout("dynamo", "NVIDIA Dynamo's vllm-runtime", "dynamo", 1000, "/home/dynamo", "/workspace")
# The other two are from the stages of the same names in docker/Dockerfile of vLLM 0.31.0.
LAYOUTS = {
    layout.name: layout
    for layout in (
        DEFAULT_LAYOUT,
        Layout("vllm-openai", "vllm/vllm-openai", "root", 0, "/root", "/vllm-workspace", serves=True),
        Layout("vllm-openai-nonroot", "vLLM's non-root image", "vllm", 2000, "/home/vllm", "/home/vllm", serves=True),
    )
}
