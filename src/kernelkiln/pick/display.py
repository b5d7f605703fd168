"""Answers as text. Names and reasons come from other people's labels and catalogs, and stay text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kernelkiln.kubernetes import KubernetesObject
from kernelkiln.pick.choice import Answer
from kernelkiln.pick.offers import Source
from kernelkiln.text import printable

if TYPE_CHECKING:
    from kernelkiln.pick.cluster import ClusterPlan

_WIDTH = 110
_HEADING_WIDTH = 9
# Kubernetes' parser reads 08, 1e3 and y as other than text, and PyYAML would not quote those.
_PLAIN = re.compile(r"[A-Za-z/][A-Za-z0-9_./@:-]+")


def answer_text(answer: Answer, source: Source) -> str:
    lines = list(_answer_lines(answer, [("from", _source_text(source))]))
    if answer.host and answer.offer:
        lines += ["", answer.host.docker_run(answer.offer.image, answer.offer.layout, answer.variables)]
    return "\n".join(lines)


def cluster_text(plan: ClusterPlan, source: Source, only: str | None = None) -> str:
    """YAML that kubectl takes as it is, with the answers as comments."""
    skipped = f" Nodes with no accelerator: {len(plan.skipped)}." if plan.pools and plan.skipped else ""
    lines = [printable(f"From {_source_text(source)}. {plan.reason}{skipped}")]
    for each in plan.pools:
        size = len(each.pool.nodes)
        heading = ("pool", f"{each.pool.name}, {size} node{'s' if size > 1 else ''}")
        lines += ["", *_answer_lines(each.answer, [heading])]
    pods = [each.pod for each in plan.pools if each.pod and only != "jobs"]
    jobs = [each.job for each in plan.pools if each.job and only != "pods"]
    return "".join(f"# {line}".rstrip() + "\n" for line in lines) + _yaml([*jobs, *pods])


def _source_text(source: Source) -> str:
    return f"the {source.kind}, {source.place}"


def _answer_lines(answer: Answer, first: list[tuple[str, str]]) -> Iterator[str]:
    rows = [*first, *([("for", str(answer.host))] if answer.host else [])]
    rows += [("cell", answer.offer.cell), ("image", answer.offer.image)] if answer.offer else [("cell", "none fits")]
    rows += [("reason", answer.reason), *(("note", note) for note in answer.notes)]
    rows += [("or" if index else "remedy", remedy) for index, remedy in enumerate(answer.remedies)]
    for heading, text in rows:
        # A remedy has words to paste.
        pieces = [printable(text)]
        if heading == "reason":
            pieces = textwrap.wrap(pieces[0], _WIDTH, break_long_words=False, break_on_hyphens=False)
        for index, piece in enumerate(pieces):
            yield ("" if index else heading).ljust(_HEADING_WIDTH) + piece


def _yaml(manifests: Sequence[KubernetesObject]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.ScalarNode:
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, None if _PLAIN.fullmatch(value) else '"')

    Dumper.add_representer(str, text)
    return yaml.dump_all(manifests, Dumper=Dumper, sort_keys=False, explicit_start=True, width=1 << 16)
