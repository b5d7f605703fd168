"""Two releases at once, behind a registry that lags, pages, refuses and cuts. A seed decides all that happens.

The proxy holds each request until the other release is waiting too, and then lets one of them through.
"""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import requests
from support.pipeline import passing
from support.registry_proxy import HTML, refused

from kernelkiln.errors import CheckFailedError, HostError
from kernelkiln.hardware.arch import Arch
from kernelkiln.matrix import load_matrix
from kernelkiln.oci.registry import digest_of
from kernelkiln.release import ledger
from kernelkiln.release.ledger import REVISION_TAG, Ledger
from kernelkiln.release.promote import promote
from kernelkiln.release.site import write_site
from kernelkiln.release.withdraw import withdraw
from kernelkiln.release.workdir import ReleaseWorkdir

TAG = "r-one"
FAULTS = ("busy", "denied", "cut before", "cut after", "cut within", "html")


class Schedule:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.fault_rate = self.random.choice([0, 0.01, 0.03])
        self.switch_rate = self.random.choice([0.05, 0.2, 0.5])
        # Each write of a tag that reached the registry: who made it, the tag and the digest.
        self.writes = []
        # The registry's answers, each until its tag is next written. Most requests are repeats.
        self.answers = {}
        self.changed = threading.Condition()
        self.running, self.waiting = None, []

    @property
    def tags(self):
        return {tag: digest for _, tag, digest in self.writes}

    def revisions(self):
        return {tag: digest for tag, digest in self.tags.items() if REVISION_TAG.fullmatch(tag)}

    def is_withdrawn(self, digest):
        return f"kiln-withdrawn-{str(digest)[7:]}" in self.tags

    def run_together(self, *releases):
        def run(name, release):
            with self.changed:
                self.changed.wait_for(lambda: self.running == name)
            try:
                release(name)
            finally:
                with self.changed:
                    self.waiting.remove(name)
                    self.running = next(iter(self.waiting), None)
                    self.changed.notify_all()

        self.waiting, self.running = list(range(len(releases))), 0
        with ThreadPoolExecutor(len(releases)) as pool:
            list(pool.map(run, range(len(releases)), releases))

    def answer(self, request):
        with self.changed:
            name = self.running
            # Releases race over tags, so that is where a switch is likeliest.
            is_racing = request.tag.endswith(("-asked", "-taken")) or request.tag.startswith(TAG)
            if self.waiting and self.random.random() < (0.7 if is_racing else self.switch_rate):
                self.running = self.random.choice(self.waiting)
                self.changed.notify_all()
                assert self.changed.wait_for(lambda: self.running == name, timeout=50)
        fault = self.random.choice(FAULTS) if self.random.random() < self.fault_rate else None
        if request.is_listing and self.random.random() < 2 * self.fault_rate:
            return refused(404, "NAME_UNKNOWN", "no such repository")
        if fault in ("busy", "denied"):
            return refused(self.random.choice([429, 500, 503]) if fault == "busy" else 403, "FAULT", fault)
        if fault in ("cut before", "html"):
            return fault == "html" and HTML
        if request.is_listing:
            listed = {tag for _, tag, _ in self.writes[: self.random.randint(0, len(self.writes))]}
            return request.page_of(listed, self.random.choice([3, 1000]))
        answer = self.answers.get((request.method, request.path)) or request.forward()
        if request.method in ("GET", "HEAD"):
            self.answers[request.method, request.path] = answer
        elif request.tag and answer.status == 201:
            self.writes.append((name, request.tag, digest_of(request.body)))
            self.answers = {key: each for key, each in self.answers.items() if key[1] != request.path}
        return fault != "cut after" and replace(answer, is_cut=fault == "cut within")


class Trial:
    """A repository of its own, with three candidates of one cell."""

    def __init__(self, seed, pipeline, proxy, matrix, template):
        self.schedule, self.folder = Schedule(seed), Path(f"trials/{seed}")
        self.matrix = replace(matrix, image=f"{pipeline.repository}/{seed}")
        proxy.answer = lambda _: None
        registry = Ledger(self.matrix.image, writes=True).registry
        candidate, manifest, blobs = template
        for blob in blobs:
            registry.put_blob(blob)
        self.works = {}
        for number in range(3):
            registry.put_manifest(
                "do-not-use", body := json.dumps(manifest | {"annotations": {"n": str(number)}}).encode()
            )
            work = self.works[digest_of(body)] = ReleaseWorkdir(self.folder / str(number), TAG)
            work.save_candidate(replace(candidate, repository=self.matrix.image, digest=digest_of(body)))
            work.save_report(Arch(120), passing(digest_of(body)))
            work.sbom.write_text("{}")
        proxy.answer = self.schedule.answer
        self.unfinished = []

    def promote(self, digest):
        try:
            promote(self.matrix, self.works[digest])
        except CheckFailedError:
            assert self.schedule.is_withdrawn(digest)
        else:
            assert digest in self.schedule.revisions().values()

    def withdraw(self, digest):
        if digest in self.schedule.revisions().values():
            withdraw(self.matrix.image, digest, "it leaks", expected=[TAG])
            assert self.schedule.is_withdrawn(digest)

    def catalog(self, folder):
        path, published = self.folder / folder / "catalog.json", self.schedule.revisions()
        withdrawn = set(filter(self.schedule.is_withdrawn, published.values()))
        before = path.exists() and path.read_text()
        try:
            entries = write_site(self.matrix.image, path.parent, [TAG]).images
        except HostError:
            assert before == (path.exists() and path.read_text())
            raise
        assert published.items() <= {entry.revision_tag: entry.digest for entry in entries}.items()
        assert withdrawn <= {entry.digest for entry in entries if entry.withdrawn}

    def release(self, steps, name):
        for step in steps:
            begun = len(self.schedule.writes)
            try:
                step()
            except HostError:
                self.unfinished.append(step)
                continue
            # The other release may have just done it, and not yet have had its turn to mend it.
            if step.func != self.catalog and len(self.schedule.writes) > begun:
                plain, since = self.schedule.tags.get(TAG), self.schedule.writes[begun:]
                blamed = [who for who, tag, _ in since if tag in (TAG, f"kiln-withdrawn-{str(plain)[7:]}")]
                assert not self.schedule.is_withdrawn(plain) or blamed[-1:] == [1 - name]

    def run(self):
        schedule, (old, *new) = self.schedule, self.works
        choose, rate, schedule.fault_rate = schedule.random.choice, schedule.fault_rate, 0
        if choose([True, False]):
            self.promote(old)
        schedule.fault_rate, releases = rate, []
        for name, own in enumerate(new):
            steps = [partial(self.promote, own), partial(self.withdraw, choose([old, *new]))]
            steps.insert(
                choose([0, 1, 2]), choose([partial(self.catalog, f"site-{name}"), partial(self.withdraw, old)])
            )
            releases.append(partial(self.release, steps))
        schedule.run_together(*releases)
        schedule.fault_rate = 0
        for step in self.unfinished:
            step()
        self.judge()

    def judge(self):
        schedule = self.schedule
        revisions = schedule.revisions()
        assert {(tag, digest) for _, tag, digest in schedule.writes if tag in revisions} == set(revisions.items())
        assert set(list(self.works)[1:]) <= set(revisions.values())
        assert len(set(revisions.values())) == len(revisions)
        newest_first = sorted(revisions, key=lambda tag: -int(REVISION_TAG.fullmatch(tag)[2]))
        good = [revisions[tag] for tag in newest_first if not schedule.is_withdrawn(revisions[tag])]
        assert schedule.tags[TAG] == good[0] if good else schedule.tags[TAG] not in self.works
        self.catalog("site-0")


@pytest.fixture
def run_schedules(start, proxy, unsigned, monkeypatch):
    # One request at a time from each release, so that the seed alone decides their order.
    monkeypatch.setattr(ledger, "_CONNECTIONS", 1)
    # To search the environment for a proxy and a login is half of what a request costs.
    monkeypatch.setattr(requests.sessions, "get_environ_proxies", lambda *_, **__: {})
    monkeypatch.setattr(requests.sessions, "get_netrc_auth", lambda *_: None)
    pipeline = start(proxy.address)
    digest, work = pipeline.candidate()
    manifest = json.loads(pipeline.ledger.registry.manifest(digest)[1])
    blobs = [
        pipeline.ledger.registry.read_blob(each["digest"], 1 << 20)
        for each in (manifest["config"], *manifest["layers"])
    ]
    matrix = load_matrix()

    def run(seeds):
        failed_steps = contested = 0
        for seed in seeds:
            trial = Trial(seed, pipeline, proxy, matrix, (work.candidate(), manifest, blobs))
            try:
                trial.run()
            except Exception as error:
                raise AssertionError(f"seed {seed}, after {trial.schedule.writes}") from error
            bids = {(who, tag) for who, tag, _ in trial.schedule.writes if tag.endswith("-asked")}
            failed_steps += len(trial.unfinished)
            contested += len(bids) > len({tag for _, tag in bids})
        print(
            f"\n{len(proxy.requests)} requests; {failed_steps} steps failed; {contested} schedules raced for a number"
        )
        return failed_steps, contested

    return run


def test_a_few_schedules(run_schedules):
    failed_steps, _ = run_schedules(range(5))
    assert failed_steps


@pytest.mark.real
@pytest.mark.parametrize("first", range(0, 1000, 100))
def test_a_thousand_schedules(run_schedules, first):
    assert all(run_schedules(range(first, first + 100)))


def test_the_schedules_catch_a_ledger_that_takes_a_number_without_bidding(run_schedules, monkeypatch):
    monkeypatch.setattr(Ledger, "_wins", lambda *_: True)
    with pytest.raises(AssertionError, match="seed"):
        run_schedules(range(100))
