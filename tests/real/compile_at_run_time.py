"""Runs inside the image, with no GPU: make Triton and FlashInfer compile, as they would on a first request."""

import re
from pathlib import Path

import triton
import triton.language as tl
from flashinfer.jit.quantization import gen_quantization_module
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaUtils


@triton.jit
def twice(values):
    tl.store(values, tl.load(values) * 2)


# Triton's launcher is C, which it compiles against Python.h.
CudaUtils()
kernel = triton.compile(triton.compiler.ASTSource(twice, {"values": "*fp32"}), GPUTarget("cuda", 120, 32))
assert kernel.asm["cubin"]

module = gen_quantization_module()
module.build(verbose=False)
assert Path(module.jit_library_path).stat().st_size

print("triton:", re.search(r"\.target (\w+)", kernel.asm["ptx"])[1])
print("flashinfer: built")
