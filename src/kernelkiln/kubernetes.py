"""Manifests that put an image on the nodes that it is for. No input or output."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kernelkiln.hardware import CPUS, DOCKER_NAMES, Accelerator
from kernelkiln.layouts import DEFAULT_LAYOUT, ENTRYPOINT, Layout
from kernelkiln.platforms import platform_of

KubernetesObject = dict[str, Any]
Toleration = Mapping[str, str]

CPU_LABEL = "kubernetes.io/arch"

_PORT = 8000
_MAX_NAME_LENGTH = 63
_SECONDS_TO_KEEP_A_JOB = 24 * 3600


def verify_job(
    name: str,
    image: str,
    device: Accelerator,
    *,
    cpu: str,
    node_selector: Mapping[str, str] | None = None,
    resource: str | None = None,
    count: int = 1,
    namespace: str | None = None,
    timeout_seconds: int = 3600,
    tolerations: Sequence[Toleration] = (),
    runtime_class: str | None = None,
    layout: Layout = DEFAULT_LAYOUT,
    variables: Mapping[str, str] = {},
) -> KubernetesObject:
    """Runs the probes once. Its log ends with the verification's JSON, and its name is `object_name(name)`."""
    wanted = [platform_of(device).device_option, str(device.device)]
    container: KubernetesObject = {"name": "verify", "image": image, "args": ["kiln", "verify", "--json", *wanted]}
    container |= {"env": _env(variables)} if variables else {}
    spec = _pod_spec(container, device, cpu, node_selector, resource, count, tolerations, runtime_class, "2Gi", layout)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": _metadata(name, namespace, "verify"),
        "spec": {
            # A second try could hide a failure.
            "backoffLimit": 0,
            "activeDeadlineSeconds": timeout_seconds,
            "ttlSecondsAfterFinished": _SECONDS_TO_KEEP_A_JOB,
            "template": {
                "metadata": {"labels": _labels("verify")},
                "spec": {"restartPolicy": "Never", "automountServiceAccountToken": False, **spec},
            },
        },
    }


def serving_pod(
    name: str,
    image: str,
    device: Accelerator,
    *,
    cpu: str,
    model: str,
    node_selector: Mapping[str, str] | None = None,
    resource: str | None = None,
    count: int = 1,
    namespace: str | None = None,
    tolerations: Sequence[Toleration] = (),
    runtime_class: str | None = None,
    cache_claim: str | None = None,
    layout: Layout = DEFAULT_LAYOUT,
    variables: Mapping[str, str] = {},
) -> KubernetesObject:
    """vLLM's server. Its caches last as long as the pod, or with `cache_claim`, as long as that volume."""
    # Kubernetes expands $(NAME) in arguments, and reads $$ as $.
    serve = ["vllm", "serve", model.replace("$", "$$"), "--port", str(_PORT)]
    cache = f"{layout.home}/.cache"
    container = {
        "name": "serve",
        "image": image,
        "args": serve + (["--tensor-parallel-size", str(count)] if count > 1 else []),
        # In an image from an earlier kiln, these two lie outside the cache.
        "env": _env({"TRITON_CACHE_DIR": f"{cache}/triton", "CUDA_CACHE_PATH": f"{cache}/cuda", **variables}),
        "ports": [{"name": "http", "containerPort": _PORT}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": "http"}},
    }
    spec = _pod_spec(container, device, cpu, node_selector, resource, count, tolerations, runtime_class, "8Gi", layout)
    storage = {"persistentVolumeClaim": {"claimName": cache_claim}} if cache_claim else {"emptyDir": {}}
    spec["volumes"].append({"name": "cache", **storage})
    # Images share their models, but kernels compiled by one toolkit must not be loaded by another.
    spec["containers"][0]["volumeMounts"] += [
        {"name": "cache", "mountPath": cache, "subPath": f"kernels/{object_name(image.rpartition('/')[2])}"},
        {"name": "cache", "mountPath": f"{cache}/huggingface", "subPath": "huggingface"},
    ]
    if cache_claim:
        spec["securityContext"] |= {"fsGroup": 0, "fsGroupChangePolicy": "OnRootMismatch"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": _metadata(name, namespace, "serve"), "spec": spec}


def object_name(text: str) -> str:
    """`text` if Kubernetes takes it as a name. Else the nearest that it does, with a hash to keep names apart."""
    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if name == text and 0 < len(name) <= _MAX_NAME_LENGTH:
        return name
    mark = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{name[: _MAX_NAME_LENGTH - len(mark) - 1].rstrip('-')}-{mark}".lstrip("-")


def _env(variables: Mapping[str, str]) -> list[KubernetesObject]:
    return [{"name": name, "value": value} for name, value in variables.items()]


def _pod_spec(
    container: KubernetesObject,
    device: Accelerator,
    cpu: str,
    node_selector: Mapping[str, str] | None,
    resource: str | None,
    count: int,
    tolerations: Sequence[Toleration],
    runtime_class: str | None,
    shared_memory: str,
    layout: Layout,
) -> KubernetesObject:
    platform = platform_of(device)
    resource, access = resource or platform.cluster.resource(device), platform.host.access()
    volumes: list[KubernetesObject] = [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": shared_memory}}]
    mounts: list[KubernetesObject] = [{"name": "shm", "mountPath": "/dev/shm"}]
    # The device plugin brings the devices, and not the driver's files.
    for index, path in enumerate(access.read_only_mounts):
        volumes.append({"name": f"driver-{index}", "hostPath": {"path": path}})
        mounts.append({"name": f"driver-{index}", "mountPath": path, "readOnly": True})
    taint = platform.cluster.taint(resource)
    capabilities = {"drop": ["ALL"], **({"add": list(access.capabilities)} if access.capabilities else {})}
    others = [dict(each) for each in tolerations if (each["key"], each.get("effect")) != (taint, "NoSchedule")]
    # Any user can write to the home of a layout that starts as root.
    user = {} if layout.uid else {"runAsUser": DEFAULT_LAYOUT.uid, "runAsGroup": 0}
    return {
        **({"nodeSelector": dict(node_selector)} if node_selector else _placement_for(device, cpu)),
        "tolerations": [{"key": taint, "operator": "Exists", "effect": "NoSchedule"}, *others],
        **({"runtimeClassName": runtime_class} if runtime_class else {}),
        # A Service named vllm would set VLLM_PORT, which vLLM reads as its own.
        "enableServiceLinks": False,
        "securityContext": {"runAsNonRoot": True, **user, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                **container,
                **({"command": [ENTRYPOINT]} if layout.serves else {}),
                "resources": {"limits": {resource: str(count)}},
                "securityContext": {"allowPrivilegeEscalation": False, "capabilities": capabilities},
                "volumeMounts": mounts,
            }
        ],
        "volumes": volumes,
    }


def _placement_for(device: Accelerator, cpu: str) -> KubernetesObject:
    labels = {CPU_LABEL: [DOCKER_NAMES[CPUS[cpu]]], **platform_of(device).cluster.labels(device)}
    selector = {key: values[0] for key, values in labels.items() if len(values) == 1}
    # A selector takes one value for a label.
    choices = [{"key": key, "operator": "In", "values": list(labels[key])} for key in labels if key not in selector]
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": choices}]}
    }
    return {"nodeSelector": selector, **({"affinity": {"nodeAffinity": required}} if choices else {})}


def _metadata(name: str, namespace: str | None, component: str) -> KubernetesObject:
    return {"name": object_name(name), **({"namespace": namespace} if namespace else {}), "labels": _labels(component)}


def _labels(component: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "kernelkiln", "app.kubernetes.io/component": component}
