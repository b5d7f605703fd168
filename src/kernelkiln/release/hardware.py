"""Run a candidate's probes on a runner: its own Docker, or a Job on its cluster."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelkiln.errors import HostError, InputError, choose_from
from kernelkiln.hardware import Accelerator
from kernelkiln.host.process import run
from kernelkiln.kubernetes import verify_job
from kernelkiln.matrix import Cell, Matrix
from kernelkiln.matrix.schema import KubernetesSection
from kernelkiln.records.verification import Verification
from kernelkiln.release.workdir import ReleaseWorkdir
from kernelkiln.verify import VerifyOptions
from kernelkiln.verify.image import read_report, verify_image

# For a node to come free and pull the image, and for the probes.
JOB_SECONDS = 2 * 3600

# For an autoscaler to add a node of a kind that the cluster has none of.
NO_NODE_SECONDS = 15 * 60

_POLL_SECONDS = 5
_CANNOT_START = ("ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError")


def verify_candidate(
    matrix: Matrix,
    work: ReleaseWorkdir,
    device: Accelerator,
    *,
    simulate: Path | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Verification:
    cell, candidate = matrix.cell(work.cell), work.candidate()
    if device not in cell.target.hardware:
        raise InputError(
            f"{cell.name} is not for {device}", choose_from(str(device), list(map(str, cell.target.hardware)))
        )
    runner = matrix.runner_for(cell, device)
    if runner and runner.kubernetes and not simulate:
        report = _as_a_job(candidate.reference, device, cell, runner.kubernetes, say)
    else:
        report = verify_image(candidate.reference, VerifyOptions(arches=[device]), say=say, simulate=simulate)
    work.save_report(device, report)
    return report


def _as_a_job(
    reference: str, device: Accelerator, cell: Cell, cluster: KubernetesSection, say: Callable[[str], None]
) -> Verification:
    settings = cluster.model_dump(include={"node_selector", "resource", "count", "runtime_class"})
    settings |= {"cpu": cell.target.cpu, "layout": cell.release.layout}
    job = verify_job(f"kiln-verify-{secrets.token_hex(6)}", reference, device, timeout_seconds=JOB_SECONDS, **settings)
    if cluster.pull_secret:
        job["spec"]["template"]["spec"]["imagePullSecrets"] = [{"name": cluster.pull_secret}]
    kubectl, name = _Kubectl(cluster), job["metadata"]["name"]
    kubectl("create", "--filename=-", stdin=json.dumps(job))
    try:
        say(f"waiting for the Job {name}")
        pod, container = _finished(kubectl, name)
        # The digest is the one that the node says it ran, and not the one that was asked for.
        image_id = container["imageID"]
        report = read_report(
            container["state"]["terminated"]["exitCode"], _report_line(kubectl("logs", pod, "--container=verify"))
        )
        return replace(report, image=reference, image_id=image_id, digest=image_id.rpartition("@")[2])
    finally:
        kubectl("delete", "job", name, "--wait=false", check=False)


def _finished(kubectl: _Kubectl, job: str) -> tuple[str, dict[str, Any]]:
    begun, state = time.monotonic(), "it has no pod"
    while time.monotonic() < begun + JOB_SECONDS:
        for pod in json.loads(kubectl("get", "pods", f"--selector=job-name={job}", "--output=json"))["items"]:
            status = pod.get("status", {})
            container: dict[str, Any] = next(
                (each for each in status.get("containerStatuses", ()) if each["name"] == "verify"), {"state": {}}
            )
            if "terminated" in container["state"]:
                return pod["metadata"]["name"], container
            waiting = container["state"].get("waiting", {})
            notes = [waiting, status, *status.get("conditions", ())]
            state = next((note["message"] for note in notes if note.get("message")), status.get("phase", state))
            if waiting.get("reason") in _CANNOT_START or status.get("phase") == "Failed":
                raise HostError(f"the Job's pod cannot start: {state}", "check the runner's `kubernetes` settings")
            # The scheduler calls a node that fits, and is only busy, "Insufficient".
            is_homeless = any(note.get("reason") == "Unschedulable" for note in notes) and "Insufficient" not in state
            if is_homeless and time.monotonic() >= begun + NO_NODE_SECONDS:
                remedy = "install NVIDIA's GPU feature discovery, or give the runner's `kubernetes` a `node_selector`"
                raise HostError(f"no node of the cluster fits the Job: {state}", remedy)
        time.sleep(_POLL_SECONDS)
    raise HostError(f"the Job had not finished after {JOB_SECONDS} s: {state}", "check that such a node is free")


def _report_line(log: str) -> str:
    """A pod's log has stderr mixed in, in no certain order."""
    return next((line for line in reversed(log.splitlines()) if line.startswith('{"schema"')), "")


class _Kubectl:
    def __init__(self, cluster: KubernetesSection) -> None:
        given = {"context": cluster.context, "namespace": cluster.namespace}
        self._command = [
            "kubectl",
            "--request-timeout=60s",
            *(f"--{name}={value}" for name, value in given.items() if value),
        ]

    def __call__(self, *words: str, stdin: str = "", check: bool = True) -> str:
        remedy = "the runner needs kubectl, with the right to create and delete Jobs, and to read pods and their logs"
        return run([*self._command, *words], stdin=stdin, remedy=remedy, check=check).stdout
