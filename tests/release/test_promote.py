"""Promotion, with a real registry and real cosign. The images are a manifest in one layer, and are never run."""

import base64
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from support.archives import write_files
from support.git_server import commit
from support.pipeline import BASE, NO_HOPPER, passing
from support.servers import running_registry
from support.signing import make_keys

from kernelkiln.hardware.arch import Arch
from kernelkiln.oci.registry import Registry
from kernelkiln.records.catalog import Entry
from kernelkiln.records.verification import ProbeResult
from kernelkiln.release import hardware
from kernelkiln.release.ledger import Ledger
from kernelkiln.release.signing import Signer


def test_each_bad_report_is_refused_and_moves_no_tag(pipeline):
    digest, work = pipeline.candidate()
    good, failed = passing(digest), ProbeResult("serve", "fail", "", 0)
    reports = {
        "its probes failed: serve": replace(good, verdict="fail", arches={"sm_120": "fail"}, probes=[failed]),
        "it was only rehearsed": replace(good, verdict="rehearsed", arches={"sm_120": "rehearsed"}),
        "its probes were not run: no GPU": replace(
            good, verdict="not-run", arches={"sm_120": "not-run"}, reason="no GPU"
        ),
        "its report is for another digest": passing(pipeline.push({})),
        "its report is for another arch, sm_90": passing(digest, "sm_90"),
        "only some of its probes were run": replace(good, partial=True),
        "its report says pass, and its probes do not": replace(good, probes=[*good.probes, failed]),
        "its report says pass, and": replace(good, probes=[]),
        "its driver was simulated": replace(good, simulated=True),
    }
    for reason, report in reports.items():
        work.save_report(Arch(120), report)
        outcome = pipeline.promote()
        assert outcome.code == 1, reason
        assert f"\n- sm_120: {reason}" in outcome.json["error"]["message"], reason
    (work.folder / "verify-sm_120.json").unlink()
    assert "sm_120: there is no hardware report" in pipeline.promote().json["error"]["message"]
    assert pipeline.ledger.registry.tags() == ["do-not-use"]


def test_a_tampered_report_candidate_or_sbom_is_refused(pipeline, monkeypatch):
    digest, work = pipeline.candidate()
    work.save_report(Arch(120), replace(passing(digest), simulated=True))
    for name, old, new in (
        ("verify-sm_120.json", '"simulated": true', '"simulated": false'),
        ("candidate.json", digest, pipeline.push({})),
        ("sbom.spdx.json", "{}", '{"packages": []}'),
    ):
        text = (work.folder / name).read_text()
        (work.folder / name).write_text(text.replace(old, new))
        outcome = pipeline.promote("r-one", "--allow-simulated")
        assert outcome.code == 1, name
        assert "was changed after it was written" in outcome.json["error"]["message"], name
        (work.folder / name).write_text(text)
    monkeypatch.setenv("KILN_REPORT_KEY", "")
    assert pipeline.promote().code == 2
    assert pipeline.tags() == {}


def test_an_image_that_is_not_this_cells_audited_one_is_refused(pipeline):
    for changes, reason in (
        ({"audit": {"verdict": "fail"}}, "its audit did not pass"),
        ({"audit": {"verdict": "pass", "arches": ["sm_90"]}}, "it was audited as r-one, for sm_90"),
        ({"lock": "another"}, "built from another lock"),
        ({"manifest": None}, "it was never audited"),
    ):
        pipeline.candidate(**changes)
        assert reason in pipeline.promote().json["error"]["message"]
    pipeline.edit(BASE, pipeline.repository + ":absent")
    assert pipeline.kiln("lock").code == 0
    assert pipeline.kiln("render").code == 0
    assert pipeline.plan() == (1, {"r-one": "blocked", "r-two": "blocked"})
    pipeline.candidate()
    assert "is unresolved in its lock" in pipeline.promote().json["error"]["message"]
    assert pipeline.tags() == {}


def test_a_rebuild_gets_a_new_revision_and_withdrawing_it_moves_the_plain_tag_back(pipeline):
    first, _ = pipeline.candidate()
    status = pipeline.promote().json["arches"]["sm_120"]
    assert status["status"] == "verified"
    assert status["driver"] == "580.1"
    assert status["oldest_driver"] == "570"
    second, _ = pipeline.candidate()
    assert [pipeline.promote().json["revision"] for _ in range(2)] == [2, 2]
    assert pipeline.tags() == {"r-one": second, "r-one-r1": first, "r-one-r2": second}

    outcome = pipeline.kiln("release", "withdraw", f"{pipeline.repository}@{second}", "--reason", "it leaks")
    assert f"should take {pipeline.repository}@{first}" in outcome.out
    assert pipeline.tags()["r-one"] == first
    assert pipeline.tags()["r-one-r2"] == second
    assert [
        entry["withdrawn"] and entry["withdrawn"]["reason"]
        for entry in pipeline.kiln("release", "catalog", "--json").json["images"]
    ] == [None, "it leaks"]
    assert pipeline.check("r-one-r2").json["faults"]["standing"] == "it was withdrawn: it leaks"
    assert pipeline.check("r-one", "--arch", "sm_120").code == 0
    assert "this digest was withdrawn" in pipeline.promote().json["error"]["message"]
    assert pipeline.kiln("release", "withdraw", "r-one", "--reason", "not a revision").code == 2


def test_status_is_kept_for_each_arch_and_a_tag_says_when_none_is_verified(pipeline):
    _, work = pipeline.candidate("r-two", verified=["sm_120"])
    assert pipeline.promote("r-two").code == 1
    pipeline.edit(*NO_HOPPER)
    entry = pipeline.promote("r-two").json
    assert entry["tag"] == "r-two"
    assert {arch: each["status"] for arch, each in entry["arches"].items()} == {
        "sm_90": "unverified",
        "sm_120": "verified",
    }
    assert pipeline.check("r-two", "--arch", "sm_90").json["faults"]["hardware"] == "sm_90 is unverified"
    work.save_report(Arch(90), replace(passing(entry["digest"], "sm_90"), verdict="fail"))
    assert "sm_90: its probes failed" in pipeline.promote("r-two").json["error"]["message"]
    pipeline.edit("labels: [rtx]", "unverified: nor this")
    pipeline.candidate(verified=[])
    assert pipeline.promote().json["tag"] == "r-one-unverified"
    assert "r-one" not in pipeline.tags()


def test_the_check_fails_for_another_key_a_missing_signature_and_forged_evidence(pipeline, tmp_path, monkeypatch):
    digest, _ = pipeline.candidate()
    with monkeypatch.context() as patch:
        patch.setattr(Signer, "sign", lambda *_: None)
        pipeline.promote()
    assert [name for name, fault in pipeline.check("r-one").json["faults"].items() if fault] == ["signature"]

    registry, referrers = pipeline.ledger.registry, digest.replace(":", "-")
    index = json.loads(registry.manifest(referrers)[1])
    for entry in index["manifests"]:
        manifest = json.loads(registry.manifest(entry["digest"])[1])
        with registry.blob(manifest["layers"][0]["digest"]) as blob:
            bundle = json.load(blob)
        statement = base64.b64decode(bundle["dsseEnvelope"]["payload"])
        bundle["dsseEnvelope"]["payload"] = base64.b64encode(statement.replace(b"580.1", b"525.1")).decode()
        manifest["layers"][0] |= {
            "digest": registry.put_blob(forged := json.dumps(bundle).encode()),
            "size": len(forged),
        }
        registry.put_manifest("forged", body := json.dumps(manifest).encode())
        entry |= {"digest": registry.digest_of("forged"), "size": len(body)}
    registry.put_manifest(referrers, json.dumps(index).encode())
    assert [name for name, fault in pipeline.check("r-one").json["faults"].items() if fault] == [
        "signature",
        "hardware",
    ]
    pipeline.public = make_keys(tmp_path / "others")[1]
    outcome = pipeline.check("r-one")
    assert outcome.code == 1
    assert sum(map(bool, outcome.json["faults"].values())) == 5


def test_a_registry_that_dies_at_any_step_loses_nothing_and_a_rerun_finishes(start, tmp_path, monkeypatch):
    (tmp_path / "registry").mkdir()
    with ExitStack() as running:
        address = running.enter_context(running_registry(tmp_path / "registry"))
        pipeline = start(address)
        digest, _ = pipeline.candidate()
        put, sign = Registry.put_manifest, Signer.sign
        for fatal in ("the signature", "kiln-record.*-asked", "kiln-record.*-[0-9a-f]{64}", "r-one-r1", "r-one"):

            def dying(act, name, fatal=fatal):
                return lambda *words: (running.close() if re.fullmatch(fatal, name(words)) else None) or act(*words)

            with monkeypatch.context() as patch:
                patch.setattr(Signer, "sign", dying(sign, lambda _: "the signature"))
                patch.setattr(Registry, "put_manifest", dying(put, lambda words: words[1]))
                assert pipeline.promote().code == 3
            running.enter_context(running_registry(tmp_path / "registry", address=address))
            assert (list(pipeline.tags()), len(pipeline.ledger.catalog().images)) == (
                (["r-one-r1"], 1) if fatal == "r-one" else ([], 0)
            )
        assert pipeline.promote().code == 0
        assert pipeline.tags() == {"r-one": digest, "r-one-r1": digest}
        assert pipeline.check("r-one").code == 0


def test_releases_that_all_claim_one_revision_each_get_their_own(pipeline, monkeypatch):
    digests, bid, first_bids, together = (
        [pipeline.push({}) for _ in range(4)],
        Ledger._wins,
        set(),
        threading.Barrier(4),
    )

    def in_step(ledger, tag, number, digest):
        if digest not in first_bids:
            first_bids.add(digest)
            together.wait(60)
        return bid(ledger, tag, number, digest)

    def publish(digest):
        ledger = Ledger(pipeline.repository, writes=True)
        entry = ledger.publish(Entry("r-one", "r", "one", "x86_64", "r-one", 0, digest, {}))
        ledger.follow("r-one")
        return entry

    monkeypatch.setattr(Ledger, "_wins", in_step)
    with ThreadPoolExecutor(4) as pool:
        entries = sorted(pool.map(publish, digests), key=lambda entry: entry.revision)
    assert pipeline.tags() == {"r-one": entries[-1].digest, **{entry.revision_tag: entry.digest for entry in entries}}
    assert pipeline.ledger.catalog().images == entries


def test_two_releases_racing_on_the_catalog_are_both_in_it(pipeline):
    cells = {"a": "r-one", "b": "r-one"}
    digests = {pipeline.candidate(cell, root)[0] for root, cell in cells.items()}
    kiln = f"{sys.executable} -m kernelkiln release"
    racing = [
        subprocess.Popen(f"{kiln} promote {cell} --work {root} && {kiln} catalog", shell=True)
        for root, cell in cells.items()
    ]
    assert [process.wait() for process in racing] == [0, 0]
    listed = json.loads(Path("site/catalog.json").read_text())["images"]
    assert {entry["digest"] for entry in listed} == digests
    assert all(digest in Path("site/index.html").read_text() for digest in digests)


def test_the_plan_takes_what_changed_and_one_blocked_cell_holds_back_no_other(pipeline):
    assert pipeline.plan() == (0, {"r-one": "build", "r-two": "build"})
    assert pipeline.plan("--os-updates")[1] == {"r-one": "skip", "r-two": "skip"}
    pipeline.edit(*NO_HOPPER)
    pipeline.candidate("r-two", verified=["sm_120"])
    pipeline.promote("r-two")
    assert pipeline.plan()[1] == {"r-one": "build", "r-two": "skip"}
    assert pipeline.plan("--os-updates")[1] == {"r-one": "skip", "r-two": "build"}
    assert pipeline.plan("r-two") == (0, {"r-two": "build"})
    pipeline.edit(*reversed(NO_HOPPER))
    assert pipeline.plan()[1]["r-two"] == "build"
    pipeline.edit("  hopper: {arches: [sm_90], labels: [h100]}\n", "")
    assert pipeline.plan() == (0, {"r-one": "build", "r-two": "skip"})
    assert pipeline.plan("r-one,r-two") == (1, {"r-one": "build", "r-two": "blocked"})
    pipeline.edit("base:", "apt_packages: [jq], base:")
    assert pipeline.kiln("release", "plan").code == 1
    pipeline.kiln("render")
    assert "no entry of `runners` has sm_90" in pipeline.kiln("release", "plan").out


def test_changes_tell_a_new_layer_from_a_new_compile(pipeline):
    commit(Path.cwd(), {})
    pipeline.edit("base:", "apt_packages: [jq], base:")
    pipeline.edit("sm_90, sm_120]}, arm", "sm_89, sm_120]}, arm")
    pipeline.kiln("render")
    changes = pipeline.kiln("release", "changes", "HEAD", "--json").json["cells"]
    assert [(each["cell"], each["recompiles"]) for each in changes] == [("r-one", []), ("r-two", ["kernels"])]
    assert pipeline.kiln("release", "changes", "nowhere").code == 2


KUBECTL = """#!{python}
import json, pathlib, sys
verb, folder = next(word for word in sys.argv[1:] if word[0] != "-"), pathlib.Path(__file__).parent
print(*sys.argv[1:], file=(folder / "calls").open("a"))
(folder / "job.json").write_text(sys.stdin.read()) if verb == "create" else print((folder / verb).read_text())
"""


def test_a_jobs_report_is_bound_to_the_digest_that_its_pod_ran(pipeline, tmp_path, monkeypatch):
    pipeline.edit("labels: [rtx]", "labels: [rtx], kubernetes: {namespace: probes, pull_secret: login}")
    digest, _ = pipeline.candidate(verified=[])
    log = f"load-all: pass\n{json.dumps(passing(None).to_json())}\nserve: pass"
    cluster = write_files(
        tmp_path / "cluster", {"kubectl": KUBECTL.format(python=sys.executable), "logs": log, "delete": ""}
    )
    (cluster / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(cluster), prepend=":")

    def verify(**container):
        pod = {"metadata": {"name": "pod"}, "status": {"containerStatuses": [{"name": "verify", **container}]}}
        write_files(cluster, {"get": json.dumps({"items": [pod]})})
        return pipeline.kiln("release", "verify", "r-one", "--arch", "sm_120")

    ended = {"terminated": {"exitCode": 0}}
    verify(state=ended, imageID=f"{pipeline.repository}@{pipeline.push({})}")
    assert "for another digest" in pipeline.promote().json["error"]["message"]
    assert verify(state=ended, imageID=f"docker-pullable://{pipeline.repository}@{digest}").code == 0
    assert pipeline.promote().code == 0
    stuck = verify(state={"waiting": {"reason": "ImagePullBackOff", "message": "denied"}})
    assert stuck.code == 3
    assert "cannot start: denied" in stuck.err
    monkeypatch.setattr(hardware, "NO_NODE_SECONDS", 0)
    unfit = {"reason": "Unschedulable", "message": "0/3 nodes are available: 3 node(s) didn't match Pod's selector"}
    write_files(cluster, {"get": json.dumps({"items": [{"status": {"phase": "Pending", "conditions": [unfit]}}]})})
    assert "no node of the cluster fits" in pipeline.kiln("release", "verify", "r-one", "--arch", "sm_120").err
    assert (cluster / "calls").read_text().count("--namespace=probes delete job") == 4
    pod = json.loads((cluster / "job.json").read_text())["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"] == f"{pipeline.repository}@{digest}"
    assert pod["imagePullSecrets"] == [{"name": "login"}]
