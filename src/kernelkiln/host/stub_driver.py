"""Extensions that link the driver load against the toolkit's stub, which has its symbols and no more."""

from __future__ import annotations

import os
from pathlib import Path


def with_stub_driver(folder: Path) -> dict[str, str]:
    """The variables for a process that must import them. `folder` is a scratch one."""
    stub = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64/stubs/libcuda.so")
    if stub.exists():
        (folder / "libcuda.so.1").symlink_to(stub)
    search_path = ":".join(filter(None, (os.environ.get("LD_LIBRARY_PATH"), str(folder))))
    # Or else FlashInfer's tvm-ffi spends minutes compiling an optional helper, into a cache that is thrown away.
    no_helper = {"TVM_FFI_DISABLE_TORCH_C_DLPACK": "1"}
    return {"LD_LIBRARY_PATH": search_path, "FLASHINFER_WORKSPACE_BASE": str(folder), **no_helper}
