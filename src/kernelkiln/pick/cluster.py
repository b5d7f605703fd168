"""An image, a pod and a Job for each node pool."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from kernelkiln.errors import InputError
from kernelkiln.hardware import DOCKER_NAMES
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.drivers import parse_driver
from kernelkiln.kubernetes import CPU_LABEL, KubernetesObject, serving_pod, verify_job
from kernelkiln.pick.choice import Answer, check_releases, choose
from kernelkiln.pick.hosts import Host, oldest_driver
from kernelkiln.pick.nodes import Node
from kernelkiln.pick.offers import Source
from kernelkiln.pick.pools import Pool, find_pools

# vLLM's own default, and small enough for any device.
DEFAULT_MODEL = "Qwen/Qwen3-0.6B"
MAX_POOLS = 500


@dataclass(frozen=True)
class ClusterOptions:
    releases: Sequence[str] = ()
    # For nodes whose labels give none.
    driver: str | None = None
    pool_label: str | None = None
    gpu_resource: str | None = None
    npu_resource: str | None = None
    count: int = 1
    model: str = DEFAULT_MODEL
    namespace: str | None = None
    cache_claim: str | None = None
    runtime_class: str | None = None


@dataclass(frozen=True)
class PoolPlan:
    pool: Pool
    answer: Answer
    pod: KubernetesObject | None = None
    job: KubernetesObject | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.pool.name,
            "nodes": [node.name for node in self.pool.nodes],
            **self.answer.to_json(),
            "node_selector": self.pool.selector,
            "pod": self.pod,
            "job": self.job,
        }


@dataclass(frozen=True)
class ClusterPlan:
    pools: list[PoolPlan]
    # The names of the nodes that have no accelerator.
    skipped: list[str]

    @property
    def is_complete(self) -> bool:
        return bool(self.pools) and all(plan.answer.offer for plan in self.pools)

    @property
    def reason(self) -> str:
        if not self.pools:
            return "No node has an NVIDIA GPU or an Ascend NPU, by its labels and resources."
        served = sum(plan.answer.offer is not None for plan in self.pools)
        return f"Node pools with an image: {served} of {len(self.pools)}."

    def to_json(self) -> dict[str, Any]:
        """`cell` and `image` are those of every pool, where they all have the same."""
        shared = {(offer.cell, offer.image) for plan in self.pools if (offer := plan.answer.offer)}
        cell, image = shared.pop() if self.is_complete and len(shared) == 1 else (None, None)
        pools = [plan.to_json() for plan in self.pools]
        return {"cell": cell, "image": image, "reason": self.reason, "pools": pools, "skipped_nodes": self.skipped}


def plan_cluster(nodes: Sequence[Node], source: Source, options: ClusterOptions) -> ClusterPlan:
    check_releases(source, options.releases)
    if options.pool_label and not any(options.pool_label in node.labels for node in nodes):
        raise InputError(f"no node has the label {options.pool_label!r}", "see `kubectl get nodes --show-labels`")
    pools = find_pools(
        nodes, pool_label=options.pool_label, gpu_resource=options.gpu_resource, npu_resource=options.npu_resource
    )
    if len(pools) > MAX_POOLS:
        message = f"the nodes fall into {len(pools):,} pools, and the limit is {MAX_POOLS}"
        raise InputError(message, "name a label that more of them share with --pool-label, or give fewer nodes")
    answer_for = cache(lambda host: choose(host, source, options.releases))
    plans = []
    for pool in pools:
        host = _host_of(pool, options.driver)
        plans.append(_plan(pool, answer_for(host), options) if host else PoolPlan(pool, _unknown(pool)))
    pooled = {node.name for pool in pools for node in pool.nodes}
    return ClusterPlan(plans, [node.name for node in nodes if node.name not in pooled])


def _host_of(pool: Pool, fallback_driver: str | None) -> Host | None:
    if pool.hardware.product is None or pool.cpu not in DOCKER_NAMES:
        return None
    is_nvidias = isinstance(pool.hardware.product.device, Arch)
    drivers = sorted(filter(None, (d or fallback_driver for d in pool.drivers))) if is_nvidias else []
    return Host((pool.hardware.product,), pool.cpu, oldest_driver(drivers) if drivers else None)


def _unknown(pool: Pool) -> Answer:
    hardware = pool.hardware
    if hardware.product:
        reason = f"Its CPU, {pool.cpu[:40]!r}, is none that images are built for."
        return Answer(None, None, reason, (f"see that its nodes have {CPU_LABEL} as amd64 or arm64",))
    said = ", ".join(f"{key}={value[:80]}" for key, value in hardware.evidence) or hardware.resource
    return Answer(
        None, None, f"Which device it has cannot be told from {said}.", (hardware.platform.cluster.how_to_label,)
    )


def _plan(pool: Pool, answer: Answer, options: ClusterOptions) -> PoolPlan:
    if not (answer.host and answer.offer):
        return PoolPlan(pool, answer)
    image, device = answer.offer.image, answer.host.devices[0]
    platform = pool.hardware.platform
    chosen = options.npu_resource if platform.unit == "NPU" else options.gpu_resource
    try:
        resource = chosen or pool.hardware.resource or platform.cluster.resource(device)
    except InputError as error:
        return PoolPlan(
            pool, Answer(answer.host, None, f"{error.message}.", (f"name it with --{platform.unit.lower()}-resource",))
        )
    shared: dict[str, Any] = {
        "cpu": pool.cpu,
        "node_selector": pool.selector,
        "resource": resource,
        "count": options.count,
        "namespace": options.namespace,
        "tolerations": pool.tolerations,
        "runtime_class": options.runtime_class,
        "layout": answer.offer.layout,
        "variables": answer.variables,
    }
    # A Job cannot be changed, so another image needs another name.
    version = (answer.offer.digest or "").removeprefix("sha256:")[:12] or answer.offer.cell
    pod = serving_pod(
        f"serve-{pool.name}", image, device, model=options.model, cache_claim=options.cache_claim, **shared
    )
    return PoolPlan(
        pool,
        replace(answer, notes=(*answer.notes, *_notes(pool, answer, resource, options))),
        pod if "vllm" in answer.offer.versions else None,
        verify_job(f"verify-{pool.name}-{version}", image, device, **shared),
    )


def _notes(pool: Pool, answer: Answer, resource: str, options: ClusterOptions) -> Iterator[str]:
    known = sorted(filter(None, pool.drivers))
    if len(known) > 1:
        yield f"the nodes that its selector admits have drivers {', '.join(known)}, and the oldest decides"
    if answer.variables and len({parse_driver(driver)[0] for driver in known}) > 1:
        yield "the forward-compatibility libraries fail on a newer driver than their own: give each branch a pool"
    if known and None in pool.drivers and not options.driver:
        yield "some of its nodes do not say which driver they have: give it with --driver"
    most = max(node.resources.get(resource, 0) for node in pool.nodes)
    if most < options.count:
        yield f"its pods will wait: they ask for {options.count} of {resource}, and no node has more than {most}"
    if answer.offer and "vllm" not in answer.offer.versions:
        yield "it gets no Pod, since the image has no vLLM to serve with"
    if answer.offer and not answer.offer.digest:
        yield "a matrix knows no digests, so the image is named by its tag"
