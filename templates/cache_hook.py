"""Keep all that is compiled at run time in one folder: KILN_CACHE_DIR, or else ~/.cache.

A .pth file imports this at every start of the serving Python. The image's own variables could not do it, since a chart
may move HOME and make the rest read-only.
"""

import os
import sys

# These are elsewhere by default. vLLM keeps DeepGEMM's cache, and its own from torch.compile, in VLLM_CACHE_ROOT.
SCATTERED = {
    "CUDA_CACHE_PATH": "cuda",
    "CUPY_CACHE_DIR": "cupy",
    "TILELANG_CACHE_DIR": "tilelang",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
}
# These are in ~/.cache already. FlashInfer adds .cache/flashinfer to its own.
IN_HOME_CACHE = {"FLASHINFER_WORKSPACE_BASE": "flashinfer", "TVM_FFI_CACHE_DIR": "tvm-ffi", "VLLM_CACHE_ROOT": "vllm"}


def is_writable(folder: str) -> bool:
    """Whether it is, or could be made."""
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return os.access(folder, os.W_OK)


def cache_variables() -> dict[str, str]:
    if chosen := os.environ.get("KILN_CACHE_DIR"):
        if is_writable(folder := os.path.abspath(chosen)):
            return {name: f"{folder}/{below}" for name, below in (SCATTERED | IN_HOME_CACHE).items()}
        # Once, and not in each worker.
        del os.environ["KILN_CACHE_DIR"]
        print(f"kiln: warning: {chosen} is read-only, so its compiled kernels are not used", file=sys.stderr)
    folder = os.path.abspath(os.path.expanduser("~/.cache"))
    return {name: f"{folder}/{below}" for name, below in SCATTERED.items()} if is_writable(folder) else {}


for variable, value in cache_variables().items():
    os.environ.setdefault(variable, value)
