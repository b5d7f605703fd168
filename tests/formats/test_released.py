"""Files as each released format stored them. Every later kiln must open them whole."""

import shutil
from pathlib import Path

from kernelkiln.matrix import load_matrix
from kernelkiln.records.lock import Lock
from kernelkiln.records.promise import Promise

FIRST = Path(__file__).parent / "1"


def test_a_matrix():
    small, ascend = load_matrix(FIRST / "matrix.yaml").cells
    assert (small.name, ascend.name) == ("small-ada", "ascend-a2")
    assert (small.release.runtime_base, small.release.component("lz4").env) == ("debian:bookworm", {"NOTE": "text"})
    assert [waiver.reason for waiver in small.waivers] == ["never called"]


def test_a_lock_and_a_promise():
    for name, record in (("lock.json", Lock), ("promise.json", Promise)):
        text = (FIRST / name).read_text()
        assert record.parse(text, name).text() == text


def test_the_lock_still_answers_its_matrix(kiln, folder):
    shutil.copy(FIRST / "matrix.yaml", folder)
    (folder / "images/locks").mkdir(parents=True)
    shutil.copy(FIRST / "lock.json", folder / "images/locks/small-x86_64.json")
    assert (kiln("lock", "--check").code, kiln("render").code) == (0, 0)
