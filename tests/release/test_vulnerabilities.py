"""The gate on known vulnerabilities, with real syft and grype, and a database of made-up advisories."""

import json
import os
import re
import shlex
import sqlite3
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path

import pytest
from support.archives import write_files
from support.engine import run
from support.pipeline import BASE, MATRIX

from kernelkiln.release.tools import environment, program

# The name, its severity, the package, and the version that fixes it.
ADVISORIES = [
    ("GHSA-made-up01", "critical", "python", "urllib3", "2.2"),
    ("GHSA-made-up02", "high", "python", "kernels", "1.5"),
    ("GHSA-made-up03", "critical", "python", "urllib3", None),
    ("GHSA-made-up04", "critical", "python", "urllib3", "0.5"),
    ("GHSA-made-up05", "medium", "python", "bundled", "3.0"),
    ("CVE-0000-0006", "high", "deb", "hello", "2.10-4"),
]
INSTALLED = {
    "etc/os-release": 'ID=debian\nVERSION_ID="12"\n',
    "var/lib/dpkg/status": "Package: hello\nStatus: install ok installed\nArchitecture: amd64\nVersion: 2.10-3\n\n",
    **{
        f"site-packages/{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n"
        for name, version in {"urllib3": "2.1", "kernels": "1.0", "bundled": "1.0"}.items()
    },
}


def insert(database, table, **row):
    marks = ", ".join("?" * len(row))
    return database.execute(f"insert into {table} ({', '.join(row)}) values ({marks})", [*row.values()]).lastrowid


def add_advisory(database, number, name, severity, ecosystem, package, fixed):
    provider = "debian" if ecosystem == "deb" else "github"
    facts = {"id": name, "aliases": [f"CVE-0000-000{number}"], "severities": [{"scheme": "CHMLN", "value": severity}]}
    handle = {"name": name, "status": "active", "provider_id": provider}
    affected = {
        "version": {"type": "dpkg" if ecosystem == "deb" else "python", "constraint": f"<{fixed or 99}"},
        "fix": {"version": fixed, "state": "fixed"} if fixed else {"state": "not-fixed"},
    }
    database.execute("insert or ignore into providers (id) values (?)", [provider])
    database.execute("insert or ignore into packages (ecosystem, name) values (?, ?)", [ecosystem, package])
    blobs = [
        insert(database, "blobs", value=json.dumps(each))
        for each in (facts, {"cves": facts["aliases"], "ranges": [affected]})
    ]
    debian = {"name": "debian", "release_id": "debian", "major_version": "12", "minor_version": "", "channel": ""}
    insert(
        database,
        "affected_package_handles",
        vulnerability_id=insert(database, "vulnerability_handles", **handle, blob_id=blobs[0]),
        package_id=database.execute("select id from packages where name = ?", [package]).fetchone()[0],
        operating_system_id=insert(database, "operating_systems", **debian) if ecosystem == "deb" else None,
        blob_id=blobs[1],
    )


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """grype makes the tables of a database that it imports, so it imports an empty one, and then the full one."""
    folder = tmp_path_factory.mktemp("grype")

    def imported(path, into):
        env = environment(GRYPE_DB_CACHE_DIR=str(folder / into), GRYPE_CHECK_FOR_APP_UPDATE="false")
        run(program("grype", print), "db", "import", path, env=env)
        return folder / into / "6/vulnerability.db"

    with closing(sqlite3.connect(empty := folder / "vulnerability.db")) as made, made:
        made.execute("create table db_metadata (build_timestamp datetime, model, revision, addition)")
        made.execute("insert into db_metadata values (?, 6, 1, 0)", [str(datetime.now(timezone.utc))])
    with closing(sqlite3.connect(full := imported(empty, "empty"))) as made, made:
        for number, advisory in enumerate(ADVISORIES, 1):
            add_advisory(made, number, *advisory)
    return imported(full, "full").parents[1]


@pytest.fixture(scope="module")
def sbom(tmp_path_factory):
    root = write_files(tmp_path_factory.mktemp("image"), INSTALLED)
    env = os.environ | {"SYFT_CHECK_FOR_APP_UPDATE": "false"}
    return run(program("syft", print), "scan", f"dir:{root}", "--output=spdx-json", env=env).stdout


@pytest.fixture
def scanned(pipeline, database, sbom, monkeypatch):
    """A candidate that holds those packages, under a policy."""
    monkeypatch.setenv("GRYPE_DB_CACHE_DIR", str(database))
    plain = Path("matrix.yaml").read_text()
    pipeline.candidate(sbom=sbom)

    def under(policy):
        Path("matrix.yaml").write_text(f"{plain}vulnerabilities: {policy}\n")
        return pipeline

    return under


def verdicts(outcome):
    return {each["id"][-1]: each["verdict"] for each in outcome.json["found"]}


def test_the_policy_decides_and_nothing_is_left_out(scanned):
    write_files(Path(), {".grype.yaml": "ignore: [{vulnerability: GHSA-made-up01}]"})
    outcome = scanned("{}").kiln("release", "scan", "r-one", "--json")
    assert outcome.code == 1
    assert verdicts(outcome) == {"1": "fails", "3": "no fix"} | dict.fromkeys("256", "below the threshold")
    outcome = scanned("{fail_on: Medium, only_fixed: no}").kiln("release", "scan", "r-one", "--json")
    assert verdicts(outcome) == dict.fromkeys("12356", "fails")
    cures = {each["id"][-1]: each["cure"] for each in outcome.json["found"]}
    assert "raise its version in release r" in cures["2"]
    assert "no fixed version" in cures["3"]
    assert "a copy inside another package" in cures["5"]
    assert "system updates" in cures["6"]


def test_promotion_is_refused_with_a_cure_that_works(scanned):
    pipeline = scanned("{fail_on: critical}")
    outcome = pipeline.promote()
    assert outcome.code == 1
    assert pipeline.tags() == {}
    [cure] = re.findall(r"GHSA-made-up01 \(critical\) in urllib3 2.1, .*`kiln (.*)`", outcome.json["error"]["message"])
    assert pipeline.kiln(*shlex.split(cure)).code == 0
    assert '"name": "urllib3", "version": "2.2"' in Path("images/locks/r-x86_64.json").read_text()


def test_a_waiver_holds_for_its_package_until_its_day_and_is_signed_with_the_scan(scanned):
    for terms in ("until: 2020-01-01", "package: kernels"):
        outcome = scanned(f"{{waivers: [{{id: GHSA-made-up01, reason: x, {terms}}}]}}").kiln("release", "scan", "r-one")
        assert outcome.code == 1
        assert re.search("the waiver of GHSA-made-up01 (ended on 2020|matches nothing)", outcome.out)
    pipeline = scanned("{waivers: [{id: cve-0000-0001, package: URLLib3, reason: never called, until: 2999-01-01}]}")
    assert (
        "waived: GHSA-made-up01 (critical) in urllib3 2.1, fixed in 2.2: never called"
        in pipeline.kiln("release", "promote", "r-one").out
    )
    signed = pipeline.check("r-one").json["vulnerabilities"]
    assert signed["verdict"] == "pass"
    assert signed["found"][0]["waived"] == "never called"


@pytest.mark.usefixtures("unsigned")
def test_with_no_database_or_no_policy_it_is_not_scanned(scanned, monkeypatch, tmp_path):
    monkeypatch.setenv("GRYPE_DB_CACHE_DIR", str(tmp_path / "absent"))
    assert "the matrix says `must_scan`" in scanned("{must_scan: true}").promote().json["error"]["message"]
    for policy, why in (("{}", "grype has no usable database"), ("", "the matrix has no `vulnerabilities`")):
        outcome = scanned(policy).kiln("release", "promote", "r-one")
        assert outcome.code == 0
        assert f"not scanned for vulnerabilities: {why}" in outcome.out


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("{fail_on: severe}", "is not a severity"),
        ("{failon: high}", "did you mean `fail_on`"),
        ("{waivers: [{id: CVE-0000-0001}]}", "the waiver has no `reason`"),
        ("{waivers: [{id: CVE-0000-0001, reason: x, untill: 2030-01-01}]}", "did you mean `until`"),
        ("{waivers: [CVE-0000-0001]}", "must be a mapping"),
        ("true", "must be a mapping"),
    ],
)
def test_a_faulty_policy_is_named(kiln, folder, policy, message):
    Path("matrix.yaml").write_text(f"{MATRIX.format(repository='serve', base=BASE)}vulnerabilities: {policy}\n")
    outcome = kiln("check")
    assert outcome.code == 2
    assert message in outcome.err
