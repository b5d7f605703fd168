"""The tags that follow a cell's own: its copy with zstd, and the index for two CPUs."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest
import zstandard
from support.archives import digest as digest_of
from support.package_fixtures import BEFORE

from kernelkiln.errors import CheckFailedError
from kernelkiln.oci.recompress import push_with_zstd
from kernelkiln.release.bundles import bundles_of
from kernelkiln.release.evidence import KINDS
from kernelkiln.release.pushed import read_pushed

JOINT = "r-hopper-multiarch"


def with_zstd(pipeline, cell="r-one", **settings):
    digest, work = pipeline.candidate(cell, **settings)
    copy = push_with_zstd(pipeline.ledger.registry, digest, "do-not-use-zstd")
    work.save_candidate(replace(work.candidate(), zstd=copy))
    return digest, copy


def document(pipeline, version):
    return json.loads(pipeline.ledger.registry.manifest(version)[1])


def images_in(pipeline, tag):
    return {each["platform"]["architecture"]: each["digest"] for each in document(pipeline, tag)["manifests"]}


def withdraw(pipeline, what):
    outcome = pipeline.kiln("release", "withdraw", what, "--reason", "bad")
    assert outcome.code == 0, outcome.err


@pytest.fixture
def two_cpus(pipeline, packages):
    packages.add_python("torch", "2.11.0", BEFORE)
    packages.add_conda("cuda-version", "13.0", BEFORE)
    pipeline.edit('cuda: "12.9", torch: 2.9.1', 'cuda: "13.0", torch: 2.11.0')
    pipeline.edit("arm: {arches", "hopper: {arches: [sm_90]}, arm: {arches")
    pipeline.edit("targets: [one, two]", "targets: [one, hopper, arm]")
    pipeline.edit("runners:\n", "runners:\n  gh200: {arches: [sm_90], cpu: aarch64, labels: [gh200]}\n")
    assert pipeline.kiln("lock").code == pipeline.kiln("render").code == 0
    return pipeline


def test_the_copy_is_the_same_image_with_the_same_evidence_and_is_withdrawn_with_it(pipeline):
    digest, copy = with_zstd(pipeline)
    promoted = pipeline.promote().json
    assert pipeline.tags() == {"r-one": digest, "r-one-r1": digest, "r-one-zstd": copy, "r-one-r1-zstd": copy}
    ours, theirs = document(pipeline, copy), document(pipeline, digest)
    assert ours["config"] == theirs["config"]
    packed, original = (pipeline.ledger.registry.read_blob(m["layers"][0]["digest"], 1 << 20) for m in (ours, theirs))
    assert zstandard.ZstdDecompressor().decompressobj().decompress(packed) == gzip.decompress(original)
    assert promoted["zstd"] == {"digest": copy, "bytes": len(packed)}
    assert read_pushed(f"{pipeline.repository}@{copy}").manifest.cell == "r-one"
    assert pipeline.check("r-one-zstd", "--arch", "sm_120").json["verdict"] == "pass"
    assert pipeline.kiln("release", "catalog").code == 0
    assert "as r-one-r1-zstd" in Path("site/index.html").read_text()
    withdraw(pipeline, "r-one-r1-zstd")
    assert pipeline.check("r-one-r1-zstd").json["faults"]["standing"] == "it was withdrawn: bad"
    assert pipeline.tags()["r-one-zstd"] == pipeline.tags()["r-one"] != digest


def test_its_tag_follows_the_plain_one_even_to_a_revision_with_no_copy(pipeline, unsigned):
    _, first = with_zstd(pipeline)
    pipeline.promote()
    second, _ = pipeline.candidate()
    pipeline.promote()
    assert pipeline.tags()["r-one-zstd"] == second
    withdraw(pipeline, second)
    assert pipeline.tags()["r-one-zstd"] == first


def test_a_copy_of_another_image_is_refused(pipeline, unsigned):
    _, other = with_zstd(pipeline)
    _, work = pipeline.candidate()
    work.save_candidate(replace(work.candidate(), zstd=other))
    assert "its copy with zstd is another image" in pipeline.promote().json["error"]["message"]
    assert pipeline.tags() == {}


def test_a_layer_that_is_not_the_configs_is_not_copied(pipeline):
    manifest = document(pipeline, pipeline.push({"cell": "a"}))
    manifest["layers"] = document(pipeline, pipeline.push({"cell": "b"}))["layers"]
    pipeline.ledger.registry.put_manifest("mixed", body := json.dumps(manifest).encode())
    with pytest.raises(CheckFailedError, match="not the layer that the image's config names"):
        push_with_zstd(pipeline.ledger.registry, digest_of(body), "mixed-zstd")


def test_one_tag_serves_both_cpus_and_the_check_is_of_each_image(two_cpus):
    intel, _ = two_cpus.candidate("r-hopper")
    two_cpus.promote("r-hopper")
    assert JOINT not in two_cpus.tags()
    arm, _ = two_cpus.candidate("r-arm")
    assert two_cpus.promote("r-arm").json["multiarch"] == {"tag": JOINT, "members": ["r-hopper", "r-arm"]}
    assert images_in(two_cpus, JOINT) == {"amd64": intel, "arm64": arm}
    assert two_cpus.check(JOINT, "--arch", "sm_90").json["verdict"] == "pass"
    # Anyone who can push could make such an index.
    forged = document(two_cpus, JOINT)
    stranger = two_cpus.push({})
    forged["manifests"][1] |= {"digest": stranger, "size": len(two_cpus.ledger.registry.manifest(stranger)[1])}
    two_cpus.ledger.registry.put_manifest(JOINT, json.dumps(forged).encode())
    faults = two_cpus.check(JOINT).json["faults"]
    assert faults["signature (arm64)"]
    assert not faults["signature (amd64)"]
    assert f"{JOINT} lists the wrong images" in two_cpus.kiln("release", "catalog").err


def test_an_index_is_signed_only_if_each_image_in_it_is_ours(two_cpus):
    def is_signed():
        index = f"{two_cpus.repository}@{two_cpus.tags()[JOINT]}"
        return [bundle.kind for bundle in bundles_of(index)] == [KINDS["signature"]]

    for cell in ("r-hopper", "r-arm"):
        two_cpus.candidate(cell)
        two_cpus.promote(cell)
    assert is_signed()
    # Anyone who can push could record a revision.
    two_cpus.ledger.publish(replace(two_cpus.ledger.newest("r-arm"), digest=two_cpus.push({})))
    assert "is left unsigned. signature (arm64): none is signed" in two_cpus.promote("r-hopper").err
    assert not is_signed()


def test_an_index_within_an_index_is_not_opened(two_cpus):
    for cell in ("r-hopper", "r-arm"):
        two_cpus.candidate(cell)
        two_cpus.promote(cell)
    inner = two_cpus.ledger.registry.manifest(JOINT)[1]
    outer = json.loads(inner)
    outer["manifests"][0] |= {"mediaType": outer["mediaType"], "digest": digest_of(inner), "size": len(inner)}
    two_cpus.ledger.registry.put_manifest("nested", json.dumps(outer).encode())
    assert two_cpus.check("nested").json["faults"]["audit (amd64)"] == "none is signed for this digest"


def test_the_index_follows_each_promotion_and_withdrawal_down_to_nothing(two_cpus, unsigned):
    images = {}
    for name, cell in (("old", "r-hopper"), ("arm", "r-arm"), ("new", "r-hopper")):
        images[name] = with_zstd(two_cpus, cell)
        assert two_cpus.promote(cell).code == 0
    # A withdrawal must work for rows that have left the matrix.
    two_cpus.edit("[one, hopper, arm]", "[one]")
    for gone, left in (
        (None, {"amd64": "new", "arm64": "arm"}),
        ("new", {"amd64": "old", "arm64": "arm"}),
        ("arm", {"amd64": "old"}),
        ("old", {}),
    ):
        if gone:
            withdraw(two_cpus, images[gone][0])
        for kind, tag in enumerate((JOINT, f"{JOINT}-zstd")):
            assert images_in(two_cpus, tag) == {cpu: images[name][kind] for cpu, name in left.items()}
    assert "it holds no image" in two_cpus.check(JOINT).json["faults"]["standing"]


def test_an_unverified_image_is_only_under_a_tag_that_says_so(two_cpus, unsigned):
    two_cpus.edit("labels: [gh200]", "unverified: we have none")
    for cell, verified in (("r-hopper", None), ("r-arm", [])):
        two_cpus.candidate(cell, verified=verified)
        assert two_cpus.promote(cell).code == 0
    assert [tag for tag in two_cpus.tags() if "multiarch" in tag] == [f"{JOINT}-unverified"]
