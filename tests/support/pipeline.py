"""A factory whose candidates are a manifest in one layer. They go to a real registry, and are never run."""

import gzip
import hashlib
import json
import uuid
from pathlib import Path

from kernelkiln.files import sha256_of
from kernelkiln.hardware.arch import Arch
from kernelkiln.lock.store import current_lock
from kernelkiln.matrix import load_matrix
from kernelkiln.records.candidate import Candidate
from kernelkiln.records.verification import Device, ProbeResult, Verification
from kernelkiln.release.inputs import inputs_of
from kernelkiln.release.ledger import Ledger
from kernelkiln.release.workdir import ReleaseWorkdir
from support.archives import digest as digest_of
from support.archives import tarred, write_files

BASE = f"debian@sha256:{hashlib.sha256(b'a base').hexdigest()}"
MATRIX = """\
schema: 1
image: {repository}
targets: {{one: {{arches: [sm_120]}}, two: {{arches: [sm_90, sm_120]}}, arm: {{arches: [sm_90], cpu: aarch64}}}}
builders: {{big: {{labels: [builder]}}}}
runners:
  rtx: {{arches: [sm_120], labels: [rtx]}}
  hopper: {{arches: [sm_90], labels: [h100]}}
releases:
  r: {{python: "3.12", cuda: "12.9", torch: 2.9.1, components: {{kernels: "1.0"}}, as_of: 2026-03-17,
      base: "{base}", targets: [one, two]}}
"""
NO_HOPPER = ("labels: [h100]", "unverified: we have none")


class Pipeline:
    def __init__(self, kiln, repository, public):
        self.kiln, self.repository, self.public = kiln, repository, public
        self.ledger = Ledger(repository, writes=True)

    def edit(self, old, new):
        text = Path("matrix.yaml").read_text()
        assert old in text
        Path("matrix.yaml").write_text(text.replace(old, new))

    def push(self, manifest):
        files = tarred({"opt/kiln/manifest.json": json.dumps(manifest)} if manifest else {"a": ""})
        config = json.dumps({"author": uuid.uuid4().hex, "rootfs": {"diff_ids": [digest_of(files)]}}).encode()
        layer = gzip.compress(files)
        kinds = {
            "application/vnd.oci.image.config.v1+json": config,
            "application/vnd.oci.image.layer.v1.tar+gzip": layer,
        }
        config, layer = (
            {"mediaType": kind, "digest": self.ledger.registry.put_blob(blob), "size": len(blob)}
            for kind, blob in kinds.items()
        )
        body = json.dumps(
            {
                "schemaVersion": 2,
                "mediaType": "application/vnd.oci.image.manifest.v1+json",
                "config": config,
                "layers": [layer],
            }
        )
        self.ledger.registry.put_manifest("do-not-use", body.encode())
        return f"sha256:{hashlib.sha256(body.encode()).hexdigest()}"

    def candidate(self, cell="r-one", root=".kiln/release", verified=None, sbom="{}", **changes):
        """With a passing report on each arch, or on those in `verified`."""
        matrix, work = load_matrix(), ReleaseWorkdir(Path(root), cell)
        arches = list(map(str, matrix.cell(cell).target.hardware))
        audit = {"verdict": "pass", "arches": arches, "oldest_driver": dict.fromkeys(arches, "570")}
        manifest = {"kiln": "0", "cell": cell, "lock": current_lock(matrix, matrix.cell(cell)).digest(), "audit": audit}
        manifest |= {"versions": {"cuda": "12.9"}, "bases": {}, "components": []}
        digest = self.push(changes.pop("manifest", manifest | changes))
        write_files(work.folder, {work.sbom.name: sbom})
        work.save_candidate(
            Candidate(cell, self.repository, digest, inputs_of(Path(), cell).image, sha256_of(work.sbom), "", "")
        )
        for arch in arches if verified is None else verified:
            work.save_report(Arch.parse(arch), passing(digest, arch))
        return digest, work

    def promote(self, cell="r-one", *words):
        return self.kiln("release", "promote", cell, "--json", *words)

    def check(self, tag, *words):
        return self.kiln("release", "check", f"{self.repository}:{tag}", "--key", self.public, "--json", *words)

    def tags(self):
        return {tag: self.ledger.registry.digest_of(tag) for tag in self.ledger.registry.tags() if tag.startswith("r-")}

    def plan(self, *words):
        outcome = self.kiln("release", "plan", "--json", *words)
        return outcome.code, {each["cell"]: each["action"] for each in outcome.json["cells"]}


def passing(digest, arch="sm_120"):
    return Verification(
        "pass",
        {arch: "pass"},
        [Device(0, "A GPU", arch)],
        "580.1",
        probes=[ProbeResult("load-all", "pass", "", 0)],
        digest=digest,
    )
