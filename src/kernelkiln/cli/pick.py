from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path

from kernelkiln.cli.output import print_json, say
from kernelkiln.errors import InputError
from kernelkiln.hardware import CPUS
from kernelkiln.pick import Host, Source, choose, named_host, read_catalog, read_matrix
from kernelkiln.pick.display import answer_text, cluster_text
from kernelkiln.pick.hosts import checked_driver

# Those of ClusterOptions that only --nodes has a use for.
_CLUSTER_OPTIONS = (
    "pool_label",
    "gpu_resource",
    "npu_resource",
    "count",
    "model",
    "namespace",
    "cache_claim",
    "runtime_class",
)
_DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With neither --gpu nor --nodes, it asks this machine. When no image fits, it exits 1."
    what = parser.add_mutually_exclusive_group().add_argument
    what("--gpu", "--npu", action="append", metavar="NAME", help="such as h100, sm_89 or 910B3; repeat it for a mix")
    what("--nodes", metavar="FILE", help="the output of `kubectl get nodes -o json`, or - for standard input")
    add = parser.add_argument
    add("--driver", metavar="VERSION", help="NVIDIA's, such as 575.57.08 or 580; with --nodes, for those with no label")
    add("--cpu", type=_cpu, metavar="CPU", help="x86_64 or aarch64; default: the usual one for the device")
    add("--release", action="append", default=[], help="default: the newest that fits; repeat it to allow several")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--catalog", metavar="FILE|URL", help="a published catalog; default: $KILN_CATALOG")
    source("--matrix", type=Path, metavar="FILE", help="default, with no catalog: ./matrix.yaml")

    add = parser.add_argument_group("with --nodes").add_argument
    name = _matching(_DNS_NAME, "a name in Kubernetes: use lower-case letters, digits and -")
    resource = _matching(rf"{_DNS_NAME}/[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", "a resource such as huawei.com/Ascend910")
    add("--only", choices=("pods", "jobs"), help="print these manifests alone")
    add("--model", type=_matching(r"[^\s-].*", "a model's name or path"), help="for the pods; default: vLLM's own")
    add("--count", type=_count, metavar="N", help="the devices for each pod; default: 1")
    add("--namespace", type=_matching(_DNS_LABEL, "a namespace: use lower-case letters, digits and -"), metavar="NAME")
    add("--cache-claim", type=name, metavar="NAME", help="a PersistentVolumeClaim for models and compiled kernels")
    add("--runtime-class", type=name, metavar="NAME", help="where the devices' runtime is not the default one")
    add("--pool-label", metavar="KEY", help="the label that names a node's pool; default: the provider's")
    add("--gpu-resource", type=resource, metavar="NAME", help="default: the one that the nodes offer")
    add("--npu-resource", type=resource, metavar="NAME", help="default: the one that the nodes offer")


def run(arguments: argparse.Namespace) -> int:
    if arguments.nodes is not None:
        return _for_cluster(arguments)
    for option in (*_CLUSTER_OPTIONS, "only"):
        if getattr(arguments, option) is not None:
            raise InputError(f"--{option.replace('_', '-')} is for a cluster", "add --nodes, or leave it out")
    host, source = _host(arguments), _source(arguments)
    answer = choose(host, source, arguments.release)
    if arguments.json:
        command = answer.offer and host.docker_run(answer.offer.image, answer.offer.layout)
        print_json(answer.to_json() | {"command": command, "source": source.to_json()})
    else:
        print(answer_text(answer, source))
    return 0 if answer.offer else 1


def _for_cluster(arguments: argparse.Namespace) -> int:
    from kernelkiln.pick.cluster import ClusterOptions, plan_cluster
    from kernelkiln.pick.nodes import read_nodes

    if arguments.cpu:
        raise InputError("each node says which CPU it has", "leave out --cpu")
    if arguments.nodes == arguments.catalog == "-":
        raise InputError("standard input cannot be both the nodes and the catalog", "name a file for one of them")
    given = {option: value for option in _CLUSTER_OPTIONS if (value := getattr(arguments, option)) is not None}
    options = ClusterOptions(arguments.release, checked_driver(arguments.driver), **given)
    source = _source(arguments)
    plan = plan_cluster(read_nodes(arguments.nodes), source, options)
    if arguments.json:
        print_json(plan.to_json() | {"source": source.to_json()})
    else:
        print(cluster_text(plan, source, arguments.only), end="")
        if not plan.is_complete:
            # The comments are not seen when kubectl takes the output.
            say(plan.reason)
    return 0 if plan.is_complete else 1


def _host(arguments: argparse.Namespace) -> Host:
    if arguments.gpu:
        return named_host(arguments.gpu, cpu=arguments.cpu, driver=arguments.driver)
    from kernelkiln.pick.hosts import this_host

    return this_host(cpu=arguments.cpu, driver=arguments.driver)


def _source(arguments: argparse.Namespace) -> Source:
    if arguments.catalog == "":
        raise InputError("--catalog is empty", "name a file or a URL")
    if arguments.matrix is None and (catalog := arguments.catalog or os.environ.get("KILN_CATALOG", "").strip()):
        return read_catalog(catalog)
    return read_matrix(arguments.matrix or Path("matrix.yaml"))


def _cpu(text: str) -> str:
    if cpu := CPUS.get(text.strip().lower().removeprefix("linux/").replace("-", "_")):
        return cpu
    raise argparse.ArgumentTypeError(f"{text[:40]!r} is not x86_64 or aarch64")


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,3}", text):
        raise argparse.ArgumentTypeError(f"{text[:40]!r} is not a number of devices")
    return int(text)


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise argparse.ArgumentTypeError(f"{text[:80]!r} is not {what}")
        return text

    return check
