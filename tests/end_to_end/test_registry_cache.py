"""What only an engine with the containerd image store can do. `nox -s real-newer-docker` runs these on one."""

import json
import uuid

import pytest
from support.engine import run
from support.newer_engine import newer_engine
from support.registry_proxy import proxied, refused

from kernelkiln.host.docker import find_engine
from kernelkiln.oci.reference import Reference
from kernelkiln.oci.registry import Registry

pytestmark = [pytest.mark.docker, pytest.mark.real]

CELL = "tiny-sm120"


@pytest.fixture(autouse=True)
def _with_the_containerd_store():
    if not find_engine().has_containerd_store:
        pytest.skip("this engine cannot export a cache")


@pytest.fixture
def second_builder():
    name = f"kiln-test-{uuid.uuid4().hex[:8]}"
    with newer_engine() as host:
        run("docker", "context", "create", name, f"--docker=host={host}")
        yield name
        run("docker", "context", "rm", "--force", name)


def test_an_empty_builder_takes_the_compile_from_the_registrys_cache(factory, registry, second_builder):
    base, cache = f"{registry}/shared/debian:bookworm-slim", f"{registry}/team/cache"
    run("docker", "tag", "kernelkiln-debootstrap:bookworm", base)
    run("docker", "push", base)
    factory.edit("matrix.yaml", "/absent/", "/shared/")
    factory.kiln("lock")
    factory.build(CELL, "--cache", cache)
    exported = json.loads(Registry(Reference.parse(cache)).manifest(CELL)[1])
    assert exported["mediaType"] == "application/vnd.oci.image.manifest.v1+json", "ECR refuses an index"
    result = factory.build(CELL, "--cache", cache, "--builder", second_builder)
    assert (result["compiled"], result["reused"]) == ([], [])
    assert run("docker", f"--context={second_builder}", "images", "--quiet", result["image"]).stdout


def test_a_cache_that_is_refused_is_said_and_fails_no_build(factory, registry):
    with proxied(registry) as proxy:
        proxy.answer = lambda _: refused(404, "NAME_UNKNOWN", "no such repository")
        result = factory.kiln("build", CELL, "--cache", f"{proxy.address}/team/absent")
    assert "the cache was not exported" in result.stderr
