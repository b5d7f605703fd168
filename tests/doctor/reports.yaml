# Failures from public reports. The logs are model-composed: the error strings follow each thread, and the paths, times
# and frames around them are made up. `kind`, `fault` and `package` are model-labelled. Nothing was reproduced.

- url: https://github.com/ai-dynamo/dynamo/issues/7569
  kind: missing-arch
  fault: image
  package: lmcache
  log: |2
    GPU 0: NVIDIA RTX PRO 6000 Blackwell Server Edition
    Image: example.com/vllm-runtime:1.0.1
    INFO:     Application startup complete.
    ERROR WorkerProc hit an exception.
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/vllm/v1/worker/gpu_model_runner.py", line 10, in forward
      File "/opt/venv/lib/python3.12/site-packages/lmcache/v1/gpu_connector.py", line 10, in from_gpu
        lmc_ops.multi_layer_kv_transfer(
    RuntimeError: CUDA error: no kernel image is available for execution on the device
    vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.

- url: https://github.com/vllm-project/vllm/issues/48602
  kind: not-an-image-fault
  fault: workload
  package: vllm
  log: |2
    GPU 0: NVIDIA RTX PRO 6000 Blackwell Server Edition
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/vllm/v1/attention/ops/sparse.py", line 10, in compute_global_topk_indices_and_lens
    RuntimeError: CUDA error: an illegal memory access was encountered
    vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.

- url: https://github.com/vllm-project/vllm/issues/19605
  kind: missing-arch
  fault: image
  package: torch
  log: |2
    /opt/venv/lib/python3.12/site-packages/torch/cuda/__init__.py:287: UserWarning:
    NVIDIA GeForce RTX 5070 Ti with CUDA capability sm_120 is not compatible with the current PyTorch installation.
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/vllm/v1/worker/gpu_model_runner.py", line 10, in __init__
        buffer = torch.zeros(size, device=device)
    RuntimeError: CUDA error: no kernel image is available for execution on the device

- url: https://github.com/vllm-project/vllm/issues/18466
  kind: not-an-image-fault
  fault: workload
  log: |2
    GPU 0: NVIDIA L4
    torch.distributed.DistNetworkError: failed to listen, name: EADDRINUSE, message: address already in use
    ImportError: cannot import name '_shutdown_backend' from 'torch.distributed.distributed_c10d'
    [rank1]: Process group watchdog thread terminated with exception: CUDA error: an illegal memory access was encountered
    RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}

- url: https://github.com/vllm-project/vllm-ascend/issues/3009
  kind: not-an-image-fault
  fault: workload
  package: vllm-ascend
  log: |2
    | 0     910B3               | OK            |
    RuntimeError: The Inner error is reported as above. The current working operator name is aclnnInplaceUniform.
    [Error]: The vector core execution is abnormal.
    EZ9999: Kernel task happen error, retCode=0x31, [vector core exception].
    Aicore kernel execute failed, fault kernel_name=ApplyTopKTopPWithSorted_fp32, error code is 507035

- url: https://github.com/vllm-project/vllm/issues/9419
  kind: missing-arch
  fault: image
  package: vllm
  log: |2
    NotImplementedError: Error in calling custom op cutlass_scaled_mm: No compiled cutlass_scaled_mm for a compute capability less than CUDA device capability: 75

- url: https://github.com/vllm-project/vllm/issues/32109
  kind: missing-arch
  fault: image
  package: vllm
  log: |2
    (EngineCore_DP0 pid=7) ERROR 01-01 10:00:00 [core.py:9] NotImplementedError: No compiled cutlass_scaled_mm for CUDA device capability: 120. Required capability: 90 or 100
    RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}

- url: https://github.com/triton-lang/triton/issues/8539
  kind: toolkit-too-old
  fault: image
  package: triton
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/triton/backends/nvidia/compiler.py", line 10, in make_cubin
    triton.runtime.errors.PTXASError: PTXAS error: Internal Triton PTX codegen error
    `ptxas` stderr:
    ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'

- url: https://github.com/vllm-project/vllm/issues/5635
  kind: driver-mismatch
  fault: host
  log: |2
    docker: Error response from daemon: OCI runtime create failed: error running hook: exit status 1
    nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.4, please update your driver to a newer version, or use an earlier cuda container: unknown.

- url: https://github.com/vllm-project/vllm/issues/13091
  kind: jit-toolchain-missing
  fault: image
  log: |2
    /usr/bin/ld: cannot find -lcuda: No such file or directory
    collect2: error: ld returned 1 exit status
    ERROR 01-01 10:00:00 async_llm_engine.py:68] Engine background task failed

- url: https://github.com/vllm-project/vllm-ascend/issues/5056
  kind: ascend-mismatch
  fault: image
  log: |2
    RuntimeError: aclnnLightningIndexer or aclnnLightningIndexerGetWorkspaceSize not in libopapi.so, or libopapi.sonot found.

- url: https://github.com/vllm-project/vllm-ascend/issues/6676
  kind: ascend-mismatch
  fault: image
  package: vllm-ascend
  log: |2
    the socversion Ascend910B1 of bin package does not match the current device socverison Ascend310P3.

- url: https://github.com/vllm-project/vllm-ascend/issues/6796
  kind: ascend-mismatch
  fault: image
  package: vllm-ascend
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/vllm_ascend/utils.py", line 10, in check_ascend_device_type
    RuntimeError: Can not support soc_version: 104.
    ERROR EngineCore failed to start.

- url: https://github.com/gpustack/gpustack/issues/1226
  kind: ascend-mismatch
  fault: image
  log: |2
    EZ1001: Get regInfo failed, The binary_info_config.json of socVersion [ascend310p] does not support opType [RotaryPositionEmbedding].

- url: https://github.com/NVIDIA/NVSentinel/issues/155
  kind: not-an-image-fault
  fault: host
  log: |2
    [  10.000001] NVRM: (PCI ID: 10de:26b5) installed in this system has
                   NVRM: fallen off the bus and is not responding to commands.

- url: https://github.com/Anbeeld/beellama.cpp/issues/80
  kind: build-oom
  fault: host
  log: |2
    [ 30%] Building CUDA object kernels.cu.o
    c++: fatal error: Killed signal terminated program cc1plus

- url: https://github.com/pytorch/pytorch/issues/131312
  kind: cuda-runtime-missing
  fault: image
  package: cusparse
  log: |2
    ImportError: /opt/venv/lib/python3.12/site-packages/torch/lib/../../nvidia/cusparse/lib/libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4, version libnvJitLink.so.12

- url: https://github.com/gpustack/gpustack/issues/5014
  kind: shared-memory
  fault: pod
  log: |2
    [2026-01-01 10:00:00,000 W 9 9] (raylet) store_runner.cc:83: System memory request exceeds memory available in /dev/shm.

- url: https://github.com/NVIDIA/nccl/issues/525
  kind: shared-memory
  fault: pod
  log: |2
    [3] include/shm.h:28 NCCL WARN Call to posix_fallocate failed : No space left on device

- url: https://github.com/vllm-project/vllm/issues/9051
  kind: not-an-image-fault
  fault: pod
  log: |2
    WARNING 01-01 10:00:00 _custom_ops.py:18] Failed to import from vllm._C with ImportError('libcuda.so.1: cannot open shared object file: No such file or directory')
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/vllm/config.py", line 10, in __init__
    RuntimeError: Failed to infer device type

- url: https://github.com/huggingface/huggingface_hub/issues/4134
  kind: not-an-image-fault
  fault: host
  log: |2
    GPU 0: NVIDIA H200
    RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized

- url: https://github.com/vllm-project/vllm/issues/7940
  kind: torch-abi
  fault: image
  package: torchvision
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/torchvision/_meta_registrations.py", line 10, in <module>
      File "/opt/venv/lib/python3.12/site-packages/torch/_library/abstract_impl.py", line 10, in register
    RuntimeError: operator torchvision::nms does not exist

- url: https://github.com/dusty-nv/jetson-containers/issues/1360
  kind: missing-arch
  fault: image
  log: |2
    FATAL: kernel `fmha_cutlassF_f32_aligned_64x64_rf_sm80` is for sm80-sm100, but was built for sm121

- url: https://github.com/sgl-project/sglang/issues/24302
  kind: missing-arch
  fault: image
  log: |2
    GPU 0: NVIDIA GeForce RTX 2080
    RuntimeError: GemmaRMSNorm failed with error code no kernel image is available for execution on the device

- url: https://github.com/sgl-project/sglang/issues/8373
  kind: torch-abi
  fault: image
  package: sgl-kernel
  log: |2
    ImportError: /opt/venv/lib/python3.12/site-packages/sgl_kernel/common_ops.abi3.so: undefined symbol: _ZN3c104cuda9SetDeviceEa
    GPU 0: NVIDIA GeForce RTX 5080

- url: https://github.com/Dao-AILab/flash-attention/issues/1763
  kind: missing-arch
  fault: image
  log: |2
    GPU: NVIDIA RTX 5090
    CUDA error (/build/xformers/third_party/flash-attention/hopper/flash_fwd_launch_template.h:188): invalid argument
    RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}

- url: https://github.com/Dao-AILab/flash-attention/issues/2168
  kind: missing-arch
  fault: image
  log: |2
    CUDA error (/build/xformers/third_party/flash-attention/hopper/flash_fwd_launch_template.h:167): no kernel image is available for execution on the device

- url: https://github.com/nvidia-cosmos/cosmos-predict2.5/issues/29
  kind: missing-arch
  fault: image
  log: |2
    GPU: NVIDIA GeForce RTX 5090
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/flash_attn/flash_attn_interface.py", line 10, in forward
    RuntimeError: FlashAttention only supports Ampere GPUs or newer.

- url: https://github.com/vllm-project/vllm/issues/13306
  kind: missing-arch
  fault: image
  package: torch
  log: |2
    NVIDIA GeForce RTX 5090 with CUDA capability sm_120 is not compatible with the current PyTorch installation.
    RuntimeError: CUDA error: no kernel image is available for execution on the device

- url: https://github.com/flashinfer-ai/flashinfer/issues/3493
  kind: jit-toolchain-missing
  fault: image
  package: flashinfer
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/flashinfer/jit/cpp_ext.py", line 10, in run_ninja
    RuntimeError: Ninja build failed. Ninja output:
    cuda_toolkit.h:41:8: error: #error "CUDA compiler and CUDA toolkit headers are incompatible"

- url: https://github.com/Ascend/pytorch/issues/99
  kind: ascend-mismatch
  fault: image
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/torch_npu/op_plugin/atb/_atb_ops.py", line 10, in <module>
    OSError: /opt/Ascend/nnal/atb/lib/libtbe_adapter.so: undefined symbol: _ZN3Mki2DlC1ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEb

- url: https://github.com/hiyouga/LlamaFactory/issues/7986
  kind: ascend-mismatch
  fault: image
  log: |2
    torch==2.2.0 torch-npu==2.2.0
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/torch/cuda/__init__.py", line 10, in _lazy_init
    AssertionError: Torch not compiled with CUDA enabled

- url: https://github.com/vllm-project/vllm-ascend/issues/2210
  kind: ascend-mismatch
  fault: image
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/torch_npu/npu/utils.py", line 10, in set_device
    RuntimeError: SetPrecisionMode: NPU function error: at_npu::native::AclSetCompileopt(aclCompileOpt::ACL_PRECISION_MODE, precision_mode), error code is 500001

- url: https://github.com/vllm-project/vllm-ascend/issues/340
  kind: ascend-mismatch
  fault: image
  log: |2
    AttributeError: module 'torch_npu' has no attribute '_npu_flash_attention'

- url: https://github.com/vllm-project/vllm/issues/8878
  kind: build-oom
  fault: host
  log: |2
          /usr/local/cuda/bin/nvcc -O3 -c flash_fwd.cu -o flash_fwd.cu.o
          Killed
          subprocess.CalledProcessError: Command '['cmake', '--build', '.', '-j=64']' returned non-zero exit status 1.
      ERROR: Failed building editable for vllm

- url: https://github.com/Dao-AILab/flash-attention/issues/1581
  kind: torch-abi
  fault: image
  package: flash-attn-2-cuda
  log: |2
    ImportError: /opt/venv/lib/python3.12/site-packages/flash_attn_2_cuda.cpython-310-aarch64-linux-gnu.so: undefined symbol: _ZN3c104cuda9SetDeviceEab

- url: https://github.com/vllm-project/vllm/issues/1772
  kind: driver-mismatch
  fault: host
  log: |2
    RuntimeError: The NVIDIA driver on your system is too old

- url: https://github.com/vllm-project/vllm/issues/4940
  kind: driver-mismatch
  fault: host
  log: |2
    RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 804: forward compatibility was attempted on non supported HW

- url: https://github.com/verl-project/verl-omni/issues/133
  kind: driver-mismatch
  fault: host
  log: |2
    /opt/venv/lib/python3.12/site-packages/torch/cuda/__init__.py:180: UserWarning: CUDA initialization: The NVIDIA driver on your system is too old (found version 12080).
    WARNING 01-01 10:00:00 [nixl_utils.py:34] NIXL is not available

- url: https://github.com/flashinfer-ai/flashinfer/issues/1207
  kind: torch-abi
  fault: image
  package: vllm
  log: |2
    ImportError: /src/vllm/vllm/_C.abi3.so: undefined symbol: _ZN5torch3jit17parseSchemaOrNameERKSsb

- url: https://github.com/ToTheBeginning/PuLID/issues/119
  kind: torch-abi
  fault: image
  log: |2
    WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions. xFormers was built for:
        PyTorch 2.3.1+cu121 with CUDA 1201 (you have 2.4.1+cu121)

- url: https://github.com/mudler/LocalAI/pull/9557
  kind: torch-abi
  fault: image
  log: |2
      ImportError: flash_attn_2_cuda.so: undefined symbol:
      _ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_ib

- url: https://github.com/ai-dynamo/dynamo/issues/1101
  kind: driver-mismatch
  fault: host
  log: |2
    RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 803: system has unsupported display driver / cuda driver combination

# The thread blames a CUDA 12 CuPy. The server goes on without it, so the line is left unjudged.
- url: https://github.com/ai-dynamo/dynamo/issues/9312
  kind: unknown
  fault: unknown
  log: |2
    dynamo.nixl_connect: Failed to load CuPy for GPU acceleration, utilizing numpy to provide CPU based operations.
    Container image: example.com/vllm-runtime:1.1.0-cuda13
    cupy-cuda12x                             14.0.1

- url: https://github.com/MiniMax-AI/MiniMax-01/issues/42
  kind: shared-memory
  fault: pod
  log: |2
    torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:268, unhandled system error
    NCCL WARN Error while creating shared memory segment /dev/shm/nccl-xxxxx (size 7340384)

- url: https://github.com/vllm-project/vllm/issues/19613
  kind: not-an-image-fault
  fault: pod
  log: |2
    cupy_backends.cuda.libs.nccl.NcclError: NCCL_ERROR_SYSTEM_ERROR: unhandled system error
    node:1:2 [5] misc/ibvwrap.cc:183 NCCL WARN Call to ibv_reg_dmabuf_mr failed with error Cannot allocate memory

- url: https://github.com/vllm-project/vllm/issues/8286
  kind: unknown
  fault: unknown
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/vllm/distributed/device_communicators/pynccl_wrapper.py", line 10, in NCCL_CHECK
    RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)

- url: https://github.com/vllm-project/vllm/issues/10812
  kind: unknown
  fault: unknown
  log: |2
    ERROR 01-01 10:00:00 client.py:282] RuntimeError('Engine process (pid 76) died.')
    CRITICAL 01-01 10:00:00 launcher.py:99] MQLLMEngine is already dead, terminating server process

- url: https://github.com/vllm-project/vllm/issues/43473
  kind: unknown
  fault: unknown
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/flashinfer/decode.py", line 10, in __init__
    torch.AcceleratorError: CUDA error: OS call failed or operation not supported on this OS

- url: https://github.com/vllm-project/vllm/issues/19185
  kind: missing-arch
  fault: image
  log: |2
    GPU 0: Tesla V100
    RuntimeError: CUDA error: no kernel image is available for execution on the device

- url: https://github.com/deepseek-ai/DeepGEMM/issues/140
  kind: not-an-image-fault
  fault: workload
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/vllm/utils/deep_gemm.py", line 10, in fp8_gemm_nt
    RuntimeError: Failed: Assertion error csrc/jit_kernels/impls/smxx_layout.hpp:136 'mn % 4 == 0 and num_groups == 1'

- url: https://github.com/deepseek-ai/DeepGEMM/pull/173
  kind: toolkit-too-old
  fault: image
  log: |2
    Warning: please use at least NVCC 12.9 for the best DeepGEMM performanceNVCC compilation failed: nvcc fatal   : Unsupported gpu architecture 'sm_100f'
    Traceback (most recent call last):
    RuntimeError: Assertion error (csrc/jit/compiler.hpp:176): false and "NVCC compilation failed"

- url: https://github.com/LMCache/LMCache/issues/3353
  kind: component-missing
  fault: image
  package: lmcache
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/lmcache/cli/main.py", line 10, in <module>
    ModuleNotFoundError: No module named 'openai'

- url: https://github.com/LMCache/LMCache/issues/681
  kind: torch-abi
  fault: image
  package: lmcache
  log: |2
    ImportError: /opt/venv/lib/python3.12/site-packages/lmcache/c_ops.cpython-312-x86_64-linux-gnu.so: undefined symbol: _ZN3c106detail23torchInternalAssertFailEPKcS2_jS2_RKSs

- url: https://github.com/LMCache/LMCache-Ascend/issues/5
  kind: not-an-image-fault
  fault: pod
  log: |2
    RuntimeError: Unable to pin host memory with error code: -1

- url: https://github.com/vllm-project/vllm/issues/30163
  kind: toolkit-too-old
  fault: image
  log: |2
    2x DGX Spark
    - **Error:** `ptxas fatal: Value 'sm_121a' is not defined for option 'gpu-name'`
    - **Error:** `RuntimeError: [FP4 gemm Runner] Failed to run cutlass FP4 gemm on sm120. Error: Error Internal`

- url: https://github.com/vllm-project/vllm/issues/41477
  kind: not-an-image-fault
  fault: workload
  log: |2
    GPU: NVIDIA GB10
    ptxas error: Feature '.tile::scatter4' not supported on .target 'sm_121a'

- url: https://github.com/flashinfer-ai/flashinfer/issues/5238
  kind: missing-arch
  fault: image
  log: |2
    GPU 0: NVIDIA GB10
    RuntimeError: moe_sort: no kernel image is available

- url: https://github.com/vllm-project/vllm/issues/19656
  kind: jit-toolchain-missing
  fault: image
  log: |2
    fatal error: stddef.h: No such file or directory
    RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}

- url: https://github.com/allenai/OLMo-core/pull/804
  kind: jit-toolchain-missing
  fault: image
  log: |2
    InductorError: RuntimeError: Failed to find C compiler. Please specify via CC
    environment variable or set triton.knobs.build.impl.

- url: https://github.com/vllm-project/vllm-ascend/issues/1383
  kind: ascend-mismatch
  fault: image
  log: |2
    INFO 01-01 10:00:00 [__init__.py:235] Platform plugin ascend is activated
    WARNING 01-01 10:00:00 [_custom_ops.py:22] Failed to import from vllm._C with ModuleNotFoundError("No module named 'vllm._C'")
    EZ3002: Optype [TransData] of Ops kernel [AIcoreEngine] is unsupported. Reason: [tbe-custom]:op type TransData is not found in this op store.

- url: https://github.com/vllm-project/vllm-ascend/issues/1249
  kind: ascend-mismatch
  fault: image
  log: |2
    WARNING:root:Failed to import 'vllm_ascend.vllm_ascend_C': /src/vllm_ascend/vllm_ascend_C.cpython-310-aarch64-linux-gnu.so: undefined symbol: _ZN5torch7LibraryC1ENS0_4KindESsSt8optionalIN3c1011DispatchKeyEEPKcj. All custom ops will be disabled.

- url: https://github.com/vllm-project/vllm-ascend/issues/8186
  kind: ascend-mismatch
  fault: image
  log: |2
    ERROR WorkerProc hit an exception.
    Cannot find option named 'Ascend310P3'!

- url: https://github.com/vllm-project/vllm/issues/28030
  kind: driver-mismatch
  fault: host
  package: vllm
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/vllm/vllm_flash_attn/flash_attn_interface.py", line 10, in forward
      File "/opt/venv/lib/python3.12/site-packages/torch/_ops.py", line 10, in __call__
    torch.AcceleratorError: CUDA error: the provided PTX was compiled with an unsupported toolchain.

- url: https://github.com/vllm-project/vllm/issues/11374
  kind: not-an-image-fault
  fault: workload
  log: |2
    OSError: Can't load tokenizer for '/models/small'.

- url: https://github.com/vllm-project/vllm/issues/13150
  kind: not-an-image-fault
  fault: workload
  log: |2
    vllm serve: error: the following arguments are required: model_tag

- url: https://github.com/sgl-project/sglang/issues/10951
  kind: cuda-runtime-missing
  fault: image
  log: |2
    ImportError: libnvrtc.so.12: cannot open shared object file: No such file or directory

- url: https://github.com/odysseus-dev/odysseus/pull/6257
  kind: library-missing
  fault: image
  log: |2
    ImportError: libnuma.so.1: cannot open shared object file
    [sgl_kernel] CRITICAL: Could not load any common_ops library!

- url: https://github.com/numba/numba/issues/9216
  kind: cuda-runtime-missing
  fault: image
  package: numba
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/numba/cuda/cudadrv/libs.py", line 10, in open_cudalib
    OSError: libnvvm.so: cannot open shared object file: No such file or directory

- url: https://github.com/opendatalab/MinerU/issues/1907
  kind: cuda-runtime-missing
  fault: image
  log: |2
    ImportError: libnvJitLink.so.12: cannot open shared object file: No such file or directory

- url: https://github.com/llm-d/llm-d/issues/663
  kind: component-missing
  fault: image
  package: lmcache
  leads_to: kiln add
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/lmcache/integration/vllm/vllm_v1_adapter.py", line 10, in <module>
    ImportError: cannot import name 'cdiv' from 'vllm.utils'
    RuntimeError: Engine core initialization failed.

- url: https://github.com/LMCache/LMCache/issues/1840
  kind: component-missing
  fault: image
  package: lmcache
  leads_to: versions that go together
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/lmcache/integration/vllm/vllm_v1_adapter.py", line 10, in <module>
        from vllm.utils.torch_utils import get_kv_cache_torch_dtype
    ModuleNotFoundError: No module named 'vllm.utils.torch_utils'

- url: https://github.com/vllm-project/vllm/issues/29030
  kind: missing-arch
  fault: image
  package: vllm
  leads_to: 10.0 for sm100
  log: |2
    GPU 0: NVIDIA GeForce RTX 5090
    ImportError: /opt/venv/lib/python3.12/site-packages/vllm/_C.abi3.so: undefined symbol: _Z20cutlass_moe_mm_sm100RN2at6TensorERKS0_

- url: https://github.com/vllm-project/vllm/issues/34199
  kind: not-an-image-fault
  fault: pod
  leads_to: enableServiceLinks
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/vllm/envs.py", line 10, in get_vllm_port
    ValueError: VLLM_PORT 'tcp://192.0.2.7:8000' appears to be a URI.

- url: https://github.com/pytorch/pytorch/pull/177472
  kind: not-an-image-fault
  fault: host
  leads_to: 'The log itself says: "Disable NVLS (NCCL_NVLS_ENABLE=0)'
  log: |2
    ncclUnhandledCudaError: Call to CUDA function failed.
    Failed to bind NVLink SHARP (NVLS) Multicast memory of size 4194304 : CUDA error 401
    Disable NVLS (NCCL_NVLS_ENABLE=0) if you wish to avoid this error in the future.

- url: https://github.com/vllm-project/vllm-ascend/issues/9691
  kind: not-an-image-fault
  fault: workload
  leads_to: fewer graph sizes
  log: |2
    RuntimeError: NPU function error: AclmdlRICaptureBegin, error code is 207008
    [Error]: Stream resources are insufficient.

- url: https://github.com/llm-d/llm-d/issues/1269
  kind: jit-toolchain-missing
  fault: image
  leads_to: cuobjdump
  log: |2
    Traceback (most recent call last):
      File "/opt/venv/lib/python3.12/site-packages/vllm/utils/deep_gemm.py", line 10, in fp8_gemm_nt
    RuntimeError: Assertion error (csrc/jit/kernel_runtime.hpp:45): exit_code == 0
