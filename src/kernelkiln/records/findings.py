"""What an audit finds, and the exceptions that a team makes to it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from kernelkiln.errors import Severity

MISSING_ARCH = "missing-arch"
DRIVER_MISMATCH = "driver-mismatch"
TORCH_ABI = "torch-abi"
CUDA_RUNTIME_MISSING = "cuda-runtime-missing"
LIBRARY_MISSING = "library-missing"
LIBRARY_TOO_OLD = "library-too-old"
TOOLKIT_TOO_OLD = "toolkit-too-old"
JIT_TOOLCHAIN_MISSING = "jit-toolchain-missing"
PTX_ONLY = "ptx-only"
UNREADABLE = "unreadable"
NO_DEVICE_CODE = "no-device-code"
UNUSED_WAIVER = "unused-waiver"
COMPONENT_MISSING = "component-missing"
IMPORT_FAILED = "import-failed"
UNDECLARED_DEVICE_CODE = "undeclared-device-code"
ASCEND_MISMATCH = "ascend-mismatch"
CANN_MISSING = "cann-missing"
FOREIGN_PACKAGE = "foreign-package"
UNDEFINED_SYMBOL = "undefined-symbol"
DUPLICATE_LIBRARY = "duplicate-library"
MODEL_UNSUPPORTED = "model-unsupported"
MODEL_UNKNOWN = "model-unknown"

# The rest say that nothing was proved, which no reason can make up for.
WAIVABLE = (
    MISSING_ARCH,
    TORCH_ABI,
    CUDA_RUNTIME_MISSING,
    LIBRARY_MISSING,
    LIBRARY_TOO_OLD,
    TOOLKIT_TOO_OLD,
    JIT_TOOLCHAIN_MISSING,
    ASCEND_MISMATCH,
    PTX_ONLY,
    UNDEFINED_SYMBOL,
    DUPLICATE_LIBRARY,
)


@dataclass(frozen=True)
class Finding:
    """`feature` is what stops working. `waived` is the reason why an error counts only as a warning."""

    rule: str
    severity: Severity
    package: str | None
    file: str | None
    arch: str | None
    message: str
    remedy: str
    feature: str | None = None
    waived: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Waiver:
    """`file` is a glob for the end of a path. What is None matches anything."""

    package: str
    rule: str
    reason: str
    arch: str | None = None
    file: str | None = None
    feature: str | None = None
