"""`kiln add`, from an index whose history the tests choose."""

from pathlib import Path

import pytest
from support.connectors import vllm_source

from kernelkiln.matrix import load_matrix

MATRIX = Path("matrix.yaml")
BEFORE = """\
schema: 1   # café
image: example.com/serve
targets:
    sm70: {arches: [sm_70]}
    sm120: {arches: [sm_120]}
    gh200: {arches: [sm_90], cpu: aarch64}
releases:
    old:
        python: "3.12"
        cuda: "12.9"
        torch: "2.9.1"
        targets: [sm120]  # The last line of the releases.
"""
AFTER = "\n# About the labels.\nlabels: {team: inference}\n"


@pytest.fixture(autouse=True)
def upstream(packages):
    day = "2026-07-11"
    packages.add_python("nvidia-cuda-runtime", "13.0.96", day)
    packages.add_python("torch", "2.11.0", day, ["nvidia-cuda-runtime==13.0.96"])
    packages.add_python("flashinfer-python", "0.6.13", day)
    packages.add_python("vllm", "0.25.0", day, ["torch==2.11.0", "flashinfer-python==0.6.13"])
    packages.add_python("ai-dynamo", "1.4.0", "2026-07-20", ["vllm==0.25.0; extra == 'vllm'"])
    for version, published in {"0.5.1": day, "0.5.2": "2026-07-19"}.items():
        packages.add_python("lmcache", version, published, ["torch"])
    MATRIX.write_text(BEFORE + AFTER)
    return packages


@pytest.mark.parametrize(
    ("wanted", "cell", "lmcache", "packages_"),
    [
        ("vllm-0.25.0", "vllm-0.25.0-sm120", "0.5.1", ()),
        ("dynamo-v1.4.0", "1.4.0-sm120", "0.5.2", ("ai-dynamo[vllm]==1.4.0",)),
    ],
)
def test_the_row_holds_what_upstream_pinned_on_its_day(kiln, wanted, cell, lmcache, packages_):
    assert "target sm70 is left out: CUDA 13.0" in kiln("add", wanted).out
    _, added = load_matrix().cells
    release = added.release
    assert added.name == cell
    assert release.cuda == "13.0"
    assert release.torch == "2.11.0"
    assert release.packages == packages_
    assert [component.version for component in release.components] == ["0.6.13", lmcache, "0.25.0"]


@pytest.mark.parametrize("after", [AFTER, ""])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n")])
def test_every_other_byte_of_the_matrix_is_kept(kiln, encoding, newline, after):
    MATRIX.write_text((BEFORE + after).rstrip("\n"), encoding, newline=newline)
    assert kiln("add", "vllm-0.25.0", "--targets", "sm120").code == 0
    text = MATRIX.read_bytes().decode(encoding)
    assert text.startswith(f'{BEFORE}\n    "vllm-0.25.0":\n        python'.replace("\n", newline))
    assert text.endswith(f'["sm120"]\n{after.rstrip()}'.replace("\n", newline))


def test_an_lmcache_that_does_not_fit_is_left_out_and_said_so(kiln, upstream):
    del upstream.projects["lmcache"]
    result = kiln("add", "vllm-0.25.0", "--json").json
    assert "lmcache" not in result["settings"]
    assert "no LMCache" in result["notes"][0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["latest"], "names no release"),
        (["vllm-9.9"], "the index has no vllm 9.9"),
        (["vllm-0.25.0", "--name", "old"], "already a release old"),
        (["vllm-0.25.0", "--name", "a b"], "a b"),
        (["vllm-0.25.0", "--targets", "sm70"], "sm_70"),
        (["vllm-0.25.0", "--as-of", "2026-01-01"], "a later --as-of"),
    ],
)
def test_a_refusal_changes_nothing(kiln, folder, words, message):
    outcome = kiln("add", *words)
    assert outcome.code == 2, outcome.err
    assert message in outcome.err, outcome.err
    assert MATRIX.read_text() == BEFORE + AFTER
    assert [path.name for path in folder.iterdir()] == [MATRIX.name]


def test_a_layout_that_cannot_be_added_to_gets_the_row_to_paste(kiln):
    text = (
        BEFORE.partition("releases:")[0]
        + "releases: {\n  old: {python: 3.12, cuda: 12.9, torch: 2.9.1, targets: [sm120]}}\n"
    )
    MATRIX.write_text(text)
    outcome = kiln("add", "vllm-0.25.0")
    assert outcome.code == 2
    assert MATRIX.read_text() == text
    assert 'torch: "2.11.0"' in outcome.err


def test_upstreams_own_pin_is_taken_with_the_overrides_that_it_needs(kiln, upstream):
    day = "2026-07-12"
    for name, version in (("otel", "1.0"), ("otel", "2.0"), ("numpy", "2.0")):
        upstream.add_python(name, version, day)
    pin = {"requirements/kv_connectors.txt": "lmcache == 0.5.3  # Its connector needs it.\nnixl\n", "PKG-INFO": ""}
    upstream.add_python("vllm", "0.26.0", day, ["torch==2.11.0", "otel>=2", "numpy"], sdist=pin)
    needs = ["otel<=1.0", "numpy<3"]
    upstream.add_python("lmcache", "0.5.3", day, needs, {"PKG-INFO": "".join(f"Requires-Dist: {n}\n" for n in needs)})
    settings = kiln("add", "vllm-0.26.0", "--json").json["settings"]
    assert (settings["lmcache"], settings["overrides"]) == ("0.5.3", ["otel==2.0"])


def test_a_pin_that_the_index_lacks_and_a_newest_that_does_not_fit_are_said(kiln, upstream):
    upstream.add_python(
        "vllm", "0.26.0", "2026-07-20", ["torch==2.11.0"], {"requirements/kv_connectors.txt": "lmcache==9"}
    )
    assert "asks for LMCache==9, and as of 2026-07-20 the index has none such" in kiln("add", "vllm-0.26.0").out
    upstream.add_python("lmcache", "0.5.1.post1", "2026-07-11", ["torch<2"])
    assert "LMCache 0.5.1.post1 does not resolve beside it, so the release has 0.5.1" in kiln("add", "vllm-0.25.0").out


def test_an_lmcache_that_no_connector_can_load_is_left_out(kiln, upstream):
    source = vllm_source("from lmcache.utils import gone")
    upstream.add_python("vllm", "0.26.0", "2026-07-12", ["torch==2.11.0"], source)
    upstream.add_python("lmcache", "0.5.3", "2026-07-12", sdist={"lmcache/utils.py": ""})
    result = kiln("add", "vllm-0.26.0", "--json").json
    assert "lmcache" not in result["settings"]
    assert "imports gone from lmcache.utils" in result["notes"][0]


def test_a_plugin_gets_a_row_for_its_platforms_targets(kiln, upstream):
    upstream.add_python("vllm-ascend", "0.23.0", "2026-08-17")
    assert "has no CANN target" in kiln("add", "vllm-ascend-0.23.0").err
    MATRIX.write_text(BEFORE.replace("releases:", "    a2: {soc: ascend910b1, cpu: aarch64}\nreleases:"))
    assert kiln("add", "vllm-ascend-0.23.0").code == 0
    assert load_matrix().cell("ascend-0.23.0-a2").release.cann == "9.1.0"


@pytest.mark.parametrize(("vllm", "cuda"), [("0.14.1", "12.8"), ("0.16.0", "12.9")])
def test_cuda_is_torchs_unless_vllm_would_leave_a_feature_out(kiln, upstream, vllm, cuda):
    upstream.add_python("nvidia-cuda-runtime-cu12", "12.8.90", "2026-01-01")
    upstream.projects.pop("torch")
    upstream.add_python("torch", "2.9.1", "2026-01-01", ["nvidia-cuda-runtime-cu12"])
    upstream.add_python("vllm", vllm, "2026-02-01", ["torch==2.9.1"])
    assert kiln("add", f"vllm-{vllm}", "--json").json["settings"]["cuda"] == cuda
