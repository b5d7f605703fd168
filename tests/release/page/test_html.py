import os
import re
import subprocess
import sys
from dataclasses import replace

from release.page.catalogs import REPOSITORY, UNVERIFIED, entry, mixed, saying

from kernelkiln.records.catalog import ArchStatus, Catalog
from kernelkiln.records.manifest import Manifest
from kernelkiln.release.page import page_html


def test_another_process_makes_the_same_page_from_the_saved_catalog():
    program = (
        "import sys; from kernelkiln.release.page import page_html; from kernelkiln.records.catalog import Catalog;"
        "sys.stdout.buffer.write(page_html(Catalog.parse(sys.stdin.read(), 'stdin')).encode())"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1", "TZ": "Asia/Tokyo", "LC_ALL": "C"}
    made = subprocess.check_output([sys.executable, "-c", program], input=mixed().text().encode(), env=environment)
    assert made.decode() == page_html(mixed())


def test_it_refers_to_nothing_but_itself_and_the_catalog():
    targets = re.findall(r'\b(?:href|src|action)="([^"]*)"', page := page_html(mixed()))
    assert {target for target in targets if not target.startswith(("#", "data:"))} == {"catalog.json"}
    assert {target[1:] for target in targets if target.startswith("#")} <= set(re.findall(r' id="([^"]*)"', page))


def test_characters_that_cannot_be_saved_or_that_reorder_text_are_escaped():
    page = page_html(saying("a\ud800b\u202ec\x00 昇腾"))
    assert r"a\ud800b\u202ec\x00 昇腾".encode() in page.encode()


def test_a_rebuild_does_not_reorder_the_releases():
    entries = [entry(name, "sm90", {"sm_90": UNVERIFIED}, n) for name, n in [("old", 1), ("new", 1), ("old", 2)]]
    assert re.findall('data-release="(.*?)"', page_html(Catalog(REPOSITORY, entries))) == ["new", "old"]


def test_what_is_not_known_is_left_out():
    page = page_html(Catalog(REPOSITORY, [entry("r", "t", {}, bytes=0, published="", versions={})]))
    assert re.findall("<span>(.*?)</span>", page.split('class="facts"')[1].split("</p>")[0]) == ["revision 1", "x86_64"]


def test_the_features_that_an_images_audit_found_are_on_its_page():
    package = {"features": {"sm_120": {"FP8 GEMM": "native", "<i>": "missing"}}, "not_offered": {"sm_120": ["Machete"]}}
    features = Manifest("cell", audit={"packages": [package]}).features_on("sm_120")
    image = replace(mixed().current()[0], arches={"sm_120": ArchStatus("unverified", features=features)})
    page = page_html(Catalog.parse(Catalog(REPOSITORY, [image]).text(), "catalog.json"))
    rows = re.findall(r"<li>(.*) <b data-kernels=.*>(.*)</b>", page)
    assert rows == [("FP8 GEMM", "native"), ("&lt;i&gt;", "missing"), ("Machete", "not offered")]
