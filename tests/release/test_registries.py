"""What each step does behind a registry that lags, fails, or has rules of its own."""

import hashlib
import json
import re
import time
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from support.registry_proxy import HTML, Answer, refused

from kernelkiln.errors import HostError
from kernelkiln.records.catalog import Entry
from kernelkiln.release.ledger import Ledger

NO_REPOSITORY = refused(404, "NAME_UNKNOWN", "repository name not known to registry")


@pytest.fixture
def pipeline(start, proxy):
    return start(proxy.address)


def publish(pipeline):
    digest, _ = pipeline.candidate()
    assert pipeline.promote().code == 0
    return digest


def tags_written(proxy):
    return [path.rpartition("/")[2] for method, path in proxy.requests if method == "PUT" and "/manifests/" in path]


@pytest.mark.usefixtures("unsigned")
@pytest.mark.parametrize("releases_listed", [0, 1])
def test_a_list_that_lags_changes_no_result(pipeline, proxy, releases_listed):
    digests = [publish(pipeline) for _ in range(releases_listed)]
    stale = pipeline.ledger.registry.tags()
    proxy.answer = lambda request: request.page_of(stale, size=2) if request.is_listing else None
    digests += [publish(pipeline) for _ in range(3 - releases_listed)]
    assert pipeline.kiln("release", "withdraw", digests[2], "--reason=it leaks").code == 0
    listed = pipeline.kiln("release", "catalog", "--json").json["images"]
    assert [entry["digest"] for entry in listed] == digests
    proxy.answer = lambda _: None
    assert pipeline.tags() == {"r-one": digests[1]} | {f"r-one-r{n}": each for n, each in enumerate(digests, 1)}


@pytest.mark.usefixtures("unsigned")
def test_a_registry_that_answers_wrongly_is_exit_3_and_nothing_is_written(pipeline, proxy):
    publish(pipeline)
    pipeline.kiln("release", "catalog")
    before, tags = Path("site/catalog.json").read_text(), pipeline.ledger.registry.tags()
    pipeline.candidate()

    def no_second_page(request):
        return (NO_REPOSITORY if "last=" in request.path else request.page_of(tags, 2)) if request.is_listing else None

    def cut_record(request):
        return replace(request.forward(), is_cut=True) if "/blobs/sha256" in request.path else None

    faults = {
        "has no list of tags": lambda request: NO_REPOSITORY if request.is_listing else None,
        "has no page 2": no_second_page,
        "something that is no list": lambda request: HTML if request.is_listing else None,
        "in a circle": lambda r: Answer(200, b'{"tags": []}', {"Link": '<?a>; rel="next"'}) if r.is_listing else None,
        "answered text/html": lambda request: HTML if request.tag else None,
        "lists r-one-r1, and does not serve it": lambda request: Answer(404) if request.tag == "r-one-r1" else None,
        "cannot be reached": cut_record,
    }
    steps = (["promote", "r-one"], ["catalog"], ["catalog", "fresh"], ["plan"], ["withdraw", "r-one-r1", "--reason=x"])
    for message, proxy.answer in faults.items():
        proxy.requests.clear()
        for step in steps:
            outcome = pipeline.kiln("release", *step)
            assert outcome.code == 3, (message, step, outcome.err)
            assert message in outcome.err, (message, step)
        assert tags_written(proxy) == []
    assert Path("site/catalog.json").read_text() == before
    assert not Path("fresh/catalog.json").exists()
    proxy.answer = lambda _: NO_REPOSITORY
    assert "so it is kept" in pipeline.kiln("release", "catalog").err
    assert Path("site/catalog.json").read_text() == before


@pytest.mark.usefixtures("unsigned")
def test_a_proxys_page_in_place_of_a_blob_is_a_passing_fault_and_no_damaged_image(pipeline, proxy):
    digest, _ = pipeline.candidate()
    manifest = json.loads(pipeline.ledger.registry.manifest(digest)[1])
    for blob in (manifest["config"], manifest["layers"][-1]):
        proxy.answer = lambda request, blob=blob: HTML if request.path.endswith(blob["digest"]) else None
        outcome = pipeline.kiln("release", "promote", "r-one")
        assert outcome.code == 3
        assert "answered text/html" in outcome.err


@pytest.mark.usefixtures("unsigned")
def test_a_cell_whose_plain_tag_was_left_behind_is_due(pipeline, proxy):
    publish(pipeline)
    pipeline.candidate()
    proxy.answer = lambda request: Answer(201) if (request.method, request.tag) == ("PUT", "r-one") else None
    assert "accepts a move of r-one, and does not show it" in pipeline.promote().json["error"]["message"]
    proxy.answer = lambda _: None
    assert pipeline.plan()[1]["r-one"] == "build"
    assert "r-one should point at r-one-r2" in pipeline.kiln("release", "catalog").err
    pipeline.promote()
    assert pipeline.plan()[1]["r-one"] == "skip"


def test_a_passing_fault_never_fails_a_good_image(pipeline, proxy):
    publish(pipeline)
    for part in ("/referrers/", "/manifests/sha256-", "/manifests/sha256:", "/blobs/"):
        busy = refused(429, "TOOMANYREQUESTS", "slow down")
        proxy.answer = lambda request, part=part, busy=busy: busy if part in request.path else None
        outcome = pipeline.check("r-one")
        assert outcome.code == 3, part
        assert "slow down" in outcome.json["error"]["message"]
    proxy.answer = lambda request: Answer(406) if "/referrers/" in request.path else None
    assert pipeline.check("r-one").code == 0


def test_evidence_is_found_through_the_referrers_api_too(pipeline, proxy):
    digest = publish(pipeline)
    index = json.loads(pipeline.ledger.registry.manifest(digest.replace(":", "-"))[1])

    def paged(request):
        if "/referrers/" not in request.path:
            return Answer(404) if request.tag.startswith("sha256-") else None
        is_first = "?" not in request.path
        page = index | {"manifests": index["manifests"][:2] if is_first else index["manifests"][2:]}
        return Answer(200, json.dumps(page).encode(), {"Link": '<?next=2>; rel="next"'} if is_first else {})

    proxy.answer = paged
    assert pipeline.check("r-one").code == 0


# The wordings are paraphrased from each registry's source or documents.
@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        (refused(400, "TAG_INVALID", "The tag already exists and cannot be overwritten"), "let every tag move"),
        (refused(412, "PRECONDITION", "the tag is configured as immutable"), "let every tag move"),
        (refused(403, "DENIED", "Your authorization token has expired"), "credential helper"),
        (refused(404, "NAME_UNKNOWN", "The repository does not exist in the registry"), "create the repository"),
        (refused(401, "UNAUTHORIZED", "project team not found"), "create the repository"),
        (refused(401, "UNAUTHORIZED", "access to the requested resource is not authorized"), "does not exist yet"),
        (refused(403, "DENIED", "adding 2 MiB would exceed the quota"), "quota"),
        (refused(429, "TOOMANYREQUESTS", "You have reached your pull rate limit"), "rate limit"),
        (refused(503, "UNAVAILABLE", "read-only for maintenance \x1b[2J"), "run it again"),
    ],
)
def test_a_refusal_gives_the_registrys_own_reason(proxy, answer, remedy):
    proxy.answer = lambda _: answer
    with pytest.raises(HostError) as raised:
        Ledger(f"{proxy.address}/team/serve").registry.put_manifest("tag", b"{}")
    assert json.loads(answer.body)["errors"][0]["message"][:20] in raised.value.message
    assert raised.value.message.isprintable()
    assert remedy in raised.value.remedy


def test_a_short_retry_after_is_waited_for_and_a_long_one_is_reported(proxy, monkeypatch):
    registry, slept = Ledger(f"{proxy.address}/team/absent").registry, []
    monkeypatch.setattr(time, "sleep", slept.append)
    answers = iter([refused(429, "TOOMANYREQUESTS", "wait", **{"Retry-After": "7"}), None])
    proxy.answer = lambda _: next(answers)
    assert registry.digest_of("tag") is None
    proxy.answer = lambda _: refused(429, "TOOMANYREQUESTS", "wait", **{"Retry-After": "21600"})
    with pytest.raises(HostError, match=r"TOOMANYREQUESTS: wait \(retry after 21600 s\)"):
        registry.digest_of("tag")
    assert slept == [7]


@pytest.mark.usefixtures("unsigned")
def test_a_catalog_costs_one_pull_for_each_entry(pipeline, proxy):
    for _ in range(3):
        publish(pipeline)
    proxy.requests.clear()
    pipeline.kiln("release", "catalog")
    assert sum(method == "GET" and "/manifests/" in path for method, path in proxy.requests) == 3


@pytest.mark.usefixtures("unsigned")
def test_tokens_that_soon_expire_are_renewed_and_no_cookie_goes_back(pipeline, proxy):
    uses = {}

    def with_tokens(request):
        if request.path.startswith("/token"):
            uses[f"Bearer {len(uses)}"] = 0
            return Answer(200, json.dumps({"token": len(uses) - 1 or "0"}).encode(), {"Set-Cookie": "sid=1; Path=/"})
        if "Cookie" in request.headers:
            return refused(403, "FORBIDDEN", "CSRF token invalid")
        if uses.get(token := request.headers.get("Authorization"), 5) >= 5:
            return Answer(401, b"", {"WWW-Authenticate": f'Bearer realm="http://{proxy.address}/token"'})
        uses[token] += 1
        return None

    proxy.answer = with_tokens
    publish(pipeline)
    assert len(uses) > 5


@pytest.mark.usefixtures("unsigned")
def test_with_immutable_tags_only_the_plain_one_must_be_exempt(pipeline, proxy):
    exempt = "do-not-use|r-one"

    def immutable(request):
        is_moved = request.method == "PUT" and request.tag and tags_written(proxy).count(request.tag) > 1
        return (
            refused(409, "TAG_IMMUTABLE", "it is immutable")
            if is_moved and not re.fullmatch(exempt, request.tag)
            else None
        )

    proxy.answer = immutable
    first, _ = publish(pipeline), publish(pipeline)
    assert pipeline.promote().code == 0
    exempt = "do-not-use"
    outcome = pipeline.kiln("release", "withdraw", "r-one-r2", "--reason=it leaks")
    assert outcome.code == 3
    assert "let every tag move" in outcome.err
    exempt = "r-one"
    assert pipeline.kiln("release", "withdraw", "r-one-r2", "--reason=it leaks").code == 0
    assert pipeline.tags()["r-one"] == first


@pytest.mark.usefixtures("unsigned")
def test_revisions_that_an_earlier_kiln_numbered_are_gone_on_from(pipeline):
    """It wrote no bids, and two of its releases that met left a number unused."""
    for number in (1, 3):
        digest = pipeline.push({})
        entry = Entry("r-one", "r", "one", "x86_64", "r-one", number, digest, {}, published=f"2026-01-0{number}")
        short = hashlib.sha256(b"r-one").hexdigest()[:16]
        pipeline.ledger._write(f"kiln-record-{short}-{number}-{digest[7:]}", asdict(entry))
        pipeline.ledger.registry.put_manifest(entry.revision_tag, pipeline.ledger.registry.manifest(digest)[1])
    assert publish(pipeline) == pipeline.tags()["r-one-r4"]
    assert [entry.revision for entry in pipeline.ledger.catalog().images] == [1, 3, 4]
