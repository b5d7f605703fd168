"""Public reports, as they are and as collectors, terminals and editors hand them over."""

import gzip
import html
import json
from pathlib import Path

import pytest
import yaml
import zstandard

REPORTS = yaml.safe_load(Path(__file__).with_name("reports.yaml").read_text())


def each_line(change):
    return lambda log: "".join(change(line) + "\n" for line in log.splitlines())


def as_docker_json(line):
    return json.dumps({"log": line + "\n", "stream": "stderr", "time": "2026-01-01T10:00:00Z"}).replace(">", "\\u003e")


def coloured(line):
    return "\x1b[1;36m(Worker pid=7)\x1b[0;0m " + line.replace(": ", ":\x1b[0m \x1b[31m") + "\x1b[K"


# These keep each line where it was, so the quotes and their numbers must be the same too.
SAME_LINES = {
    "colour": each_line(coloured),
    "timestamps": each_line(lambda line: f"2026-01-01T10:00:00.123456789Z {line}"),
    "ray": each_line(lambda line: f"\x1b[36m(RayWorkerWrapper pid=12, ip=10.0.0.1)\x1b[0m {line}"),
    "kubectl": each_line(lambda line: f"[pod/server-0/vllm] {line}"),
    "cri": each_line(lambda line: f"2026-01-01T10:00:00.1+01:00 stderr F {line}"),
    "compose": each_line(lambda line: f"server-1  | {line}"),
    "quoted": each_line(lambda line: f"> {line}"),
    "docker-json": each_line(as_docker_json),
    "coloured-json": each_line(lambda line: as_docker_json(coloured(line))),
    "json": each_line(lambda line: json.dumps({"level": "info", "message": line})),
    "html": lambda log: html.escape(log),
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "utf-8-bom": lambda log: log.encode("utf-8-sig"),
    "utf-16": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda log: log.encode("utf-16-be"),
    "utf-32": lambda log: log.encode("utf-32"),
    "gzip": lambda log: gzip.compress(log.encode("utf-16")),
    "zstd": lambda log: zstandard.compress(log.encode()),
}
OTHER_LINES = {
    "markdown": lambda log: f"### Describe the bug\n\nMy server stops.\n\n<details>\n\n```text\n{log}```\n</details>\n",
    "one-json-string": lambda log: json.dumps({"body": log}),
    "json-in-json": each_line(lambda line: as_docker_json(json.dumps({"msg": line}))),
    "carriage-returns": lambda log: log.replace("\n", "\r"),
    "one-line": lambda log: "x" * 20_000 + " " + log.replace("\n", " ") + "y" * 20_000,
}


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report["url"].removeprefix("https://github.com/"))
def test_a_report_gets_its_kind_and_quotes_its_log(read, report):
    found = read(report["log"])
    assert found.kind == report["kind"]
    assert found.fault == report["fault"]
    if "package" in report:
        assert found.package == report["package"]
    assert found.evidence or found.kind == "unknown"
    assert report.get("leads_to", "") in found.remedy
    assert "{" not in found.summary + found.remedy
    lines = report["log"].splitlines()
    for quote in found.evidence:
        assert quote.text in " ".join(line.strip() for line in lines[quote.line - 1 : quote.line + 1])


@pytest.fixture(scope="module")
def plain(read):
    return [read(report["log"]) for report in REPORTS]


@pytest.mark.parametrize("form", SAME_LINES)
def test_a_form_that_keeps_the_lines_changes_nothing(read, plain, form):
    for report, expected in zip(REPORTS, plain, strict=True):
        found = read(SAME_LINES[form](report["log"]))
        # A prefix stands between the halves of a message that was wrapped, so only one is quoted.
        if "undefined symbol:\n" in report["log"]:
            assert found.kind == expected.kind
        else:
            assert found == expected, report["url"]


@pytest.mark.parametrize("form", OTHER_LINES)
def test_a_form_that_moves_the_lines_keeps_the_verdict(read, form):
    for report in REPORTS:
        found = read(OTHER_LINES[form](report["log"]))
        assert found.kind == report["kind"], report["url"]
        assert found.fault == report["fault"], report["url"]
