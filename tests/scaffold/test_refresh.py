"""`kiln refresh`: the shipped tables are what it reads from vLLM's own source."""

import pytest
import tomli

from kernelkiln.components.kernels import sentinels
from kernelkiln.scaffold.refresh import TABLES
from kernelkiln.tables import replay

NAMES = ("cmake.toml", "offered.toml")


def tables_in(folder):
    return [replay(tomli.loads((folder / name).read_text())) for name in NAMES]


@pytest.mark.network
def test_the_shipped_tables_are_what_the_source_gives(kiln, folder):
    result = kiln("refresh", "0.16.0", "0.15.1", "--out", folder, "--json").json
    assert (result["read"], result["no_source_archive"]) == (["0.16.0"], ["0.15.1"])
    for fresh, shipped in zip(tables_in(folder), tables_in(TABLES), strict=True):
        assert fresh["0.16.0"] == {key: value for key, value in shipped["0.16.0"].items() if value}


def test_every_sentinel_with_an_id_is_compiled_by_some_version():
    compiled = {key for row in tables_in(TABLES)[1].values() for key, arches in row.items() if arches}
    assert {sentinel.id for sentinel in sentinels() if sentinel.id} == compiled


def test_a_version_that_the_index_lacks_changes_nothing(kiln, packages, folder):
    assert "the index has no vllm 9.9" in kiln("refresh", "9.9", "--out", folder / "tables").err
    assert not (folder / "tables").exists()
