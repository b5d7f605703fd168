"""The CPUs that images are built for, as the kernel and as Docker name them."""

from __future__ import annotations

DOCKER_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}
# By either name.
CPUS = {name: cpu for cpu, docker_name in DOCKER_NAMES.items() for name in (cpu, docker_name)}


def docker_platform(cpu: str) -> str:
    return f"linux/{DOCKER_NAMES[cpu]}"
