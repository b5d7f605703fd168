"""Which of a log's errors is the cause, and which are none."""

import re

import pytest

from kernelkiln.doctor.rulebook import context_phrases, rules
from kernelkiln.records import findings

NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
DEAD = "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.\n"
STARTED = "INFO:     Application startup complete.\n"
SERVED = 'INFO:     10.0.0.1:5000 - "POST /v1/completions HTTP/1.1" 200 OK\n'
IN_VLLM = 'Traceback (most recent call last):\n  File "/venv/site-packages/vllm/engine.py", line 1, in step\n'
NO_CUDART = "ImportError: libcudart.so.12: cannot open shared object file: No such file or directory\n"

BENIGN = [
    "WARNING 01-01 10:00:00 [import_utils.py:1] Module deep_ep failed to import: " + NO_CUDART,
    "WARNING [ops.py:1] ImportError: /venv/site-packages/flash_attn/_C.so: undefined symbol: _ZN3c105ErrorC2Ev\n",
    "node:1:1 [0] NCCL INFO NET/Plugin: libnccl-net.so: cannot open shared object file: No such file or directory\n",
    "WARNING services.py:1 -- WARNING: The object store is using /tmp because /dev/shm has only 67108864 bytes\n",
    "INFO [shm_broadcast.py:1] No available shared memory broadcast block found in 60 seconds.\n",
    "UserWarning: resource_tracker: There appear to be 1 leaked shared_memory objects to clean up at shutdown\n",
    "WARNING Failed to get device capability: SM 12.x requires CUDA >= 12.9.\n",
    "WARNING [topk_topp_sampler.py:1] FlashInfer is not available. Falling back to the PyTorch-native sampler.\n",
    "INFO Platform plugin ascend is activated\nWARNING Failed to import from vllm._C with " + NO_CUDART,
    f"INFO Received request 1: prompt: 'What does this mean?\\n{NO_KERNEL.strip()}', params: SamplingParams(n=1)\n",
    '{"level": "warning", "message": "ImportError: libcudart.so.12: cannot open shared object file"}\n',
    '"State": {"OOMKilled": false, "ExitCode": 0}\n',
    "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.\n",
]


@pytest.mark.parametrize("ending", ["", STARTED + SERVED, DEAD])
@pytest.mark.parametrize("line", BENIGN)
def test_a_benign_line_blames_nothing(read, line, ending):
    found = read("INFO vLLM API server version 0.16.0\n" + line + ending)
    assert found.kind == "unknown"
    assert found.fault == "unknown"
    assert found.cell is None


def test_benign_lines_do_not_hide_the_crash(read):
    found = read("".join(BENIGN) * 30 + STARTED + IN_VLLM + OOM + DEAD)
    assert found.rule == "device-memory"
    assert found.fault == "workload"
    assert "cuda-library-missing" in [seen.rule for seen in found.also_seen]


@pytest.mark.parametrize(
    "error",
    [
        "KeyError: 'user'",
        "ModuleNotFoundError: No module named 'yaml'",
        "ImportError: /venv/site-packages/lxml/etree.so: undefined symbol: xmlFree",
        "ImportError: libpq.so.5: cannot open shared object file: No such file or directory",
        "OSError: [Errno 98] Address already in use",
    ],
)
def test_a_traceback_of_another_program_is_unknown(read, error):
    found = read(f'Traceback (most recent call last):\n  File "/srv/shop/app.py", line 3, in main\n{error}\n')
    assert found.kind == "unknown"
    assert found.fault == "unknown"
    assert found.package is None
    assert found.evidence == [(3, error)]


@pytest.mark.parametrize(
    ("log", "rule"),
    [
        (DEAD * 100 + NO_KERNEL, "no-kernel-image"),
        (OOM + NO_KERNEL, "device-memory"),
        (NO_KERNEL + OOM, "no-kernel-image"),
        ("RuntimeError: NCCL error: unhandled cuda error\n" + ILLEGAL + DEAD, "kernel-fault"),
        (ILLEGAL + "[9.1] NVRM: Xid (PCI:0000:01:00): 79, pid=1, GPU has fallen off the bus.\n", "gpu-hardware"),
        ("[9.1] NVRM: Xid (PCI:0000:01:00): 31, pid=1, name=python, MMU Fault\n", "kernel-fault"),
        ("[9.1] NVRM: Xid (PCI:0000:01:00): 48, pid=1, name=python\n", "gpu-hardware"),
        ("[9.1] NVRM: Xid (PCI:0000:01:00): 148, pid=1\n", "other-xid"),
        ("[9.1] Memory cgroup out of memory: Killed process 7 (python3)\n", "memory-limit"),
        ("[9.1] Out of memory: Killed process 7 (cicc)\n", "compiler-killed"),
        ("$ nvcc --version\nLoading safetensors checkpoint shards: 50%\nKilled\n", "killed"),
        ("ERROR plugin failed\n" + NO_CUDART + STARTED + OOM + DEAD, "device-memory"),
        (NO_CUDART + DEAD + STARTED, "cuda-library-missing"),
        (IN_VLLM + "ValueError: bad grammar\n" + SERVED + "." * 20_000 + "\n" + DEAD, "engine-died"),
        (IN_VLLM + "KeyError: 'choices'\n" + DEAD, "python-error"),
        ("Last week I fixed 'no kernel image is available'. Now:\n" + OOM, "device-memory"),
        ("On our node I get 'no kernel image is available'.\n" + DEAD, "no-kernel-image"),
        ("INFO supervisor: " + NO_CUDART, "cuda-library-missing"),
        ("OutOfResources: out of resource: shared memory, Required: 131072\n", "gpu-lacks-feature"),
        (
            BENIGN[0] + "AttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'\n",
            "cuda-library-missing",
        ),
        (BENIGN[3] + "RuntimeError: NCCL error: unhandled system error\n", "shared-memory"),
        ("GPU 0: Tesla V100\nRuntimeError: FlashInfer requires GPUs with sm75 or higher", "gpu-too-old-for-package"),
        ("GPU 0: Tesla T4\nRuntimeError: FlashAttention only supports Ampere GPUs or newer.", "gpu-lacks-feature"),
        ("GPU 0: NVIDIA H100\nRuntimeError: cutlass_gemm_caller, Error Internal", "library-call-failed"),
        ("GPU 0: NVIDIA GB10\nRuntimeError: cutlass_gemm_caller, Error Internal", "kernel-would-not-start"),
    ],
)
def test_the_first_cause(read, log, rule):
    assert read(log).rule == rule


def test_a_late_error_says_how_to_find_its_call(read):
    assert "CUDA_LAUNCH_BLOCKING=1" in read(ILLEGAL).notes[0]
    assert "ASCEND_LAUNCH_BLOCKING=1" in read("EZ9999: vector core exception\n").notes[0]


def test_a_death_alone_says_what_to_collect(read):
    found = read(DEAD)
    assert found.kind == "unknown"
    assert found.confidence is None
    assert "kubectl logs --previous" in found.remedy


WAITED = "  Warning  FailedScheduling  9m  default-scheduler  0/3 nodes are available: 3 Insufficient nvidia.com/gpu.\n"
RAN = "  Normal   Started  5m  kubelet  Started container vllm\n"


@pytest.mark.parametrize(
    ("description", "rule", "fault"),
    [
        ("    Last State: Terminated\n      Reason:    OOMKilled\n      Exit Code: 137\n", "memory-limit", "pod"),
        (WAITED, "not-scheduled", "pod"),
        (
            WAITED + RAN + "  Warning  BackOff  1m  kubelet  Back-off restarting failed container",
            "engine-died",
            "unknown",
        ),
        (RAN + "  Normal  Killing  1m  kubelet  Container vllm failed startup probe\n", "probe-killed-it", "pod"),
        ("  Warning  Failed  1m  kubelet  Error: ImagePullBackOff\n", "image-not-pulled", "pod"),
        ("  Warning  Failed  1m  kubelet  unsatisfied condition: cuda>=13.0\n", "container-needs-driver", "host"),
    ],
)
def test_a_described_pod(read, description, rule, fault):
    found = read("Name: server-0\nContainers:\n  vllm:\n" + description)
    assert found.rule == rule
    assert found.fault == fault


@pytest.mark.parametrize(
    ("gpu", "torch", "driver", "works", "kind"),
    [
        ("NVIDIA GeForce RTX 5090", "2.7.0+cu126", "580.65.06", True, "missing-arch"),
        ("Tesla V100-SXM2-16GB", "2.11.0+cu130", "580.65.06", True, "missing-arch"),
        ("NVIDIA H100 80GB HBM3", "2.11.0+cu130", "570.86.10", False, "driver-mismatch"),
        ("NVIDIA H100 80GB HBM3", "2.11.0+cu130", "570.86.10", True, "unknown"),
        ("NVIDIA H100 80GB HBM3", "2.9.1+cu129", "535.183.01", False, "unknown"),
        ("NVIDIA GB10", "2.9.1+cu128", "580.65.06", True, "unknown"),
    ],
)
def test_a_dump_of_the_environment_is_judged_by_its_versions(read, gpu, torch, driver, works, kind):
    found = read(
        f"PyTorch version              : {torch}\nIs CUDA available            : {works}\n"
        f"GPU models and configuration : GPU 0: {gpu}\nNvidia driver version        : {driver}\n"
    )
    assert found.kind == kind
    assert found.facts["driver"] == driver
    assert found.facts["torch"] == torch
    assert len(found.evidence) == (0 if kind == "unknown" else 2)


@pytest.mark.parametrize(
    ("kind", "fault"), [("missing-arch", "image"), ("driver-mismatch", "host"), ("ascend-mismatch", "image")]
)
def test_the_preflights_refusal_keeps_its_remedy(read, kind, fault):
    found = read(f"kiln preflight: error [{kind}] it cannot run here\n  remedy: pull 1.0.1-sm89\n")
    assert found.kind == kind
    assert found.fault == fault
    assert found.remedy == "pull 1.0.1-sm89"


def test_the_preflights_warning_counts_only_until_the_server_starts(read):
    warning = "kiln preflight: warning [shared-memory] /dev/shm is 64 MiB\n"
    assert read(warning + "RuntimeError: NCCL error: unhandled system error\n" + DEAD).kind == "shared-memory"
    assert read(warning + STARTED).kind == "unknown"
    assert read(warning + OOM).rule == "device-memory"


def test_every_rule_is_well_formed():
    kinds = {value for value in vars(findings).values() if isinstance(value, str)}
    kinds |= {"ascend-mismatch", "build-oom", "shared-memory", "not-an-image-fault", "unknown"}
    assert len({rule.name for rule in rules()}) == len(rules())
    for rule in rules():
        assert {rule.kind, *rule.explained_by} <= kinds, rule.name
        assert rule.fault in ("image", "host", "pod", "workload", "unknown")
        assert (rule.fault == "unknown") == (rule.kind == "unknown")
        assert (rule.kind, rule.fault) != ("not-an-image-fault", "image")
        assert rule.confidence in ("certain", "probable", "possible")
        assert {rule.when, rule.never_when} <= {None, *context_phrases("signs")}
        assert rule.source
        for phrase in (*rule.says, *rule.near, *rule.unless):
            assert phrase.words or phrase not in rule.says, phrase
            assert not phrase.pattern.search(b""), phrase
            assert not {"<", "|"} & set(phrase.text), phrase
            assert phrase.text.count("*") <= 2, phrase


@pytest.mark.parametrize(
    ("log", "confidence"),
    [
        ("RuntimeError: The NVIDIA driver on your system is too old (found version 12020).", "certain"),
        ("RuntimeError: CUDA driver version is insufficient for CUDA runtime version", "probable"),
        ("ImportError: /x/site-packages/vllm/_C.abi3.so: undefined symbol: _ZN3c105checkEi", "certain"),
        ("ImportError: /x/site-packages/vllm/_C.abi3.so: undefined symbol: _Z7my_gemmRN2at6TensorE", "possible"),
        ("ImportError: /x/site-packages/vllm/_C.abi3.so: undefined symbol: my_gemm(at::Tensor&)", "possible"),
    ],
)
def test_a_wording_that_has_other_causes_is_never_certain(read, log, confidence):
    assert read(log).confidence == confidence


def test_a_rule_that_hedges_its_cause_is_not_certain():
    hedged = [rule for rule in rules() if re.search(r"most (likely|often)|as it may|as happens", rule.summary)]
    assert hedged
    assert [rule.name for rule in hedged if rule.confidence == "certain" and rule.kind != "unknown"] == []


def test_an_error_that_no_rule_knows_does_not_clear_the_image_and_its_own_advice_comes_first(read):
    found = read("FrobError: the frobnicator is cold. Please set FROB_WARM=1 in v1.2 and retry. Goodbye.")
    assert "cannot tell whether the image is at fault" in found.summary
    assert found.remedy.startswith('The log itself says: "Please set FROB_WARM=1 in v1.2 and retry". Otherwise')


@pytest.mark.parametrize(
    "after", ["Please open an issue about it.", "Traceback (most recent call last):\nTry another thing entirely."]
)
def test_boilerplate_and_another_messages_advice_are_not_quoted(read, after):
    assert "itself says" not in read(f"FrobError: the frobnicator is cold\n{after}").remedy
