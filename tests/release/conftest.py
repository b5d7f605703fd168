import uuid
from pathlib import Path

import pytest
from support.pipeline import BASE, MATRIX, Pipeline
from support.registry_proxy import proxied
from support.signing import REPORT_KEY, make_keys
from urllib3 import Retry

from kernelkiln.release.signing import Signer


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return make_keys(tmp_path_factory.mktemp("keys"))


@pytest.fixture
def start(kiln, packages, keys, monkeypatch):
    monkeypatch.setenv("KILN_REPORT_KEY", REPORT_KEY)
    monkeypatch.setenv("KILN_SIGNING_KEY", str(keys[0]))

    def on(address):
        repository = f"{address}/team/{uuid.uuid4().hex[:8]}"
        Path("matrix.yaml").write_text(MATRIX.format(repository=repository, base=BASE))
        assert kiln("lock").code == 0
        assert kiln("render").code == 0
        return Pipeline(kiln, repository, keys[1])

    return on


@pytest.fixture
def pipeline(start, registry):
    return start(registry)


@pytest.fixture
def proxy(registry, monkeypatch):
    monkeypatch.setattr(Retry, "_sleep_backoff", lambda _: None)
    with proxied(registry) as running:
        yield running


@pytest.fixture
def unsigned(monkeypatch):
    """For the tests of tags, where cosign would only take time."""
    monkeypatch.setattr(Signer, "_run", lambda *_: None)
