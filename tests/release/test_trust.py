"""Whose signatures count. Keyless ones have certificates like Fulcio's, from an authority that the test makes."""

import base64
import json
import platform
import shlex
from pathlib import Path

import pytest
from support.engine import run
from support.registry_proxy import Answer
from support.servers import free_port, serving
from support.signing import make_keys

from kernelkiln.build.programs import fetched_program
from kernelkiln.errors import CheckFailedError, HostError
from kernelkiln.host.network import NetworkSettings
from kernelkiln.release.bundles import Bundle
from kernelkiln.release.evidence import KINDS
from kernelkiln.release.signing import GITHUBS_ISSUER, SIGNING_WORKFLOW, WITHDRAWING_WORKFLOW, Trust
from kernelkiln.release.tools import VERSIONS, environment, program

pytestmark = pytest.mark.network

FACTORY, DIGEST, KIND = "Team/Factory", "ab" * 32, KINDS["signature"]
NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def openssl(words):
    run("openssl", *shlex.split(words))


def encoded(name):
    return base64.b64encode(Path(name).read_bytes()).decode()


@pytest.fixture
def signed_by(folder, monkeypatch):
    openssl(f"req -x509 {NEW_KEY} -keyout ca.key -outform DER -out ca.der -subj /CN=tests -addext keyUsage=keyCertSign")
    authority = {
        "certChain": {"certificates": [{"rawBytes": encoded("ca.der")}]},
        "validFor": {"start": "2020-01-01T00:00:00Z"},
    }
    root = {"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}
    Path("root.json").write_text(json.dumps(root | {"certificateAuthorities": [authority]}))
    # cosign takes each of its flags from a variable too. There is no log here, and the proxy keeps it on loopback.
    monkeypatch.setenv("COSIGN_TRUSTED_ROOT", str(folder / "root.json"))
    monkeypatch.setenv("COSIGN_INSECURE_IGNORE_TLOG", "true")
    monkeypatch.setenv("COSIGN_INSECURE_IGNORE_SCT", "true")
    program("cosign", print)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")

    def sign(caller, workflow=SIGNING_WORKFLOW, subject=DIGEST):
        # The numbers are from Fulcio's docs/oid-info.md: the issuer, and the repository that the run belongs to.
        Path("extensions").write_text(
            f"subjectAltName=critical,URI:https://github.com/{FACTORY}/{workflow}@refs/tags/v1\n"
            "keyUsage=digitalSignature\nextendedKeyUsage=codeSigning\n"
            f"1.3.6.1.4.1.57264.1.1=DER:{GITHUBS_ISSUER.encode().hex()}\n"
            f"1.3.6.1.4.1.57264.1.5=DER:{caller.encode().hex()}\n"
        )
        openssl(f"req -new {NEW_KEY} -keyout run.key -out run.csr -subj /CN=run")
        openssl("x509 -req -in run.csr -CA ca.der -CAkey ca.key -extfile extensions -outform DER -out run.der")
        statement = {"_type": "https://in-toto.io/Statement/v1", "predicateType": KIND, "predicate": {}}
        Path("payload").write_text(payload := json.dumps(statement | {"subject": [{"digest": {"sha256": subject}}]}))
        kind = "application/vnd.in-toto+json"
        Path("signed").write_text(f"DSSEv1 {len(kind)} {kind} {len(payload)} {payload}")
        openssl("dgst -sha256 -sign run.key -out signature signed")
        envelope = {"payload": encoded("payload"), "payloadType": kind, "signatures": [{"sig": encoded("signature")}]}
        bundle = {
            "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "verificationMaterial": {"certificate": {"rawBytes": encoded("run.der")}},
            "dsseEnvelope": envelope,
        }
        return [Bundle(KIND, {}, json.dumps(bundle))]

    return sign


def trusts(trust, bundles):
    try:
        return trust.statements(f"serve@sha256:{DIGEST}", KIND, print, bundles) == [{}]
    except CheckFailedError as error:
        print(error.message)
        return False


def test_the_factorys_workflow_counts_only_when_the_factory_called_it(signed_by):
    trust, from_elsewhere = Trust.of_github(FACTORY), signed_by("Stranger/Caller")
    assert trusts(trust, signed_by(FACTORY))
    assert trusts(Trust.of_github(FACTORY.lower()), signed_by(FACTORY))
    assert trusts(Trust(identity=trust.identity), from_elsewhere), "the identity alone cannot tell them apart"
    assert not trusts(trust, from_elsewhere)
    assert not trusts(trust, signed_by(FACTORY, subject="cd" * 32))


@pytest.mark.parametrize("caller", ["Stranger/tuf", "EOF/Caller", 'a" connection refused'])
def test_a_certificates_own_words_cannot_pass_for_a_fault_of_the_network(signed_by, caller):
    trust, foreign = Trust.of_github(FACTORY), signed_by(caller)
    assert not trusts(trust, foreign)
    assert trusts(trust, foreign + signed_by(FACTORY))


def test_the_workflow_that_withdraws_can_vouch_for_no_image(signed_by):
    bundles = signed_by(FACTORY, WITHDRAWING_WORKFLOW)
    assert trusts(Trust.of_github(FACTORY).for_withdrawals(), bundles)
    assert not trusts(Trust.of_github(FACTORY), bundles)


def test_sigstore_out_of_reach_is_no_verdict(signed_by, monkeypatch):
    monkeypatch.delenv("COSIGN_TRUSTED_ROOT")
    monkeypatch.setenv("TUF_ROOT", "tuf")
    monkeypatch.setenv("TUF_MIRROR", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(HostError, match="could not check"):
        trusts(Trust.of_github(FACTORY), signed_by(FACTORY))


def test_a_signed_withdrawal_outlasts_its_record_and_an_unsigned_one_counts_too(start, proxy, monkeypatch, tmp_path):
    pipeline = start(proxy.address)
    pipeline.candidate()
    pipeline.promote()

    def withdraw(*words):
        return pipeline.kiln("release", "withdraw", "r-one-r1", "--reason=it leaks", "--json", *words).json["signed"]

    def standing():
        return pipeline.check("r-one-r1").json["faults"]["standing"]

    with monkeypatch.context() as patch:
        patch.delenv("KILN_SIGNING_KEY")
        assert withdraw() is False
        assert withdraw("--key", make_keys(tmp_path / "strangers")[0]) is True
    assert standing() == "it was withdrawn: it leaks (the publisher has not signed this)"
    assert withdraw() is True
    proxy.answer = lambda request: Answer(404) if request.tag.startswith("kiln-withdrawn") else None
    assert standing() == "it was withdrawn: it leaks"


@pytest.mark.parametrize("name", VERSIONS)
def test_a_program_with_another_hash_is_never_kept(name, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    with serving(lambda _: (200, {}, b"something else")) as address, pytest.raises(HostError, match="have the hash"):
        fetched_program(name, VERSIONS[name], NetworkSettings(conda_channel=f"http://{address}/conda"), print)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_private_ca_reaches_the_programs(tmp_path, monkeypatch):
    (bundle := tmp_path / "ours.pem").write_text("")
    monkeypatch.setenv("KILN_CA_BUNDLE", str(bundle))
    assert environment()["SSL_CERT_FILE"] == str(bundle)
