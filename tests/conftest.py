import json
import os
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings
from support import toolkits
from support.ascend import FAKE_ACL
from support.fake_driver import build_fake_driver
from support.servers import running_registry

from kernelkiln.cli import main
from kernelkiln.errors import HostError
from kernelkiln.host.docker import find_engine

pytest_plugins = ["support.package_fixtures"]

# The marker that a test gets for using each fixture. `nox -s unit` runs the tests that have none of them.
MARKERS = {
    "cuda12": "compiler",
    "cuda13": "compiler",
    "toolkit": "compiler",
    "fake_driver": "compiler",
    "fake_acl": "compiler",
    "browser": "network",
    "keys": "network",
    "lint": "network",
    "packages": "slow",
    "registry": "network",
    "small": "network",
}

# No test may fetch grype's real database, or read one that this machine has.
os.environ.update(GRYPE_DB_AUTO_UPDATE="false", GRYPE_DB_CACHE_DIR="/nonexistent")

# Seeded, so that a failure here is a failure everywhere.
settings.register_profile(
    "kiln", derandomize=True, deadline=None, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("kiln")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in MARKERS.keys() & set(item.fixturenames):
            item.add_marker(MARKERS[fixture])
        # Tests that share a first build go to one worker. Those of the `mini` project have their own.
        if item.get_closest_marker("docker"):
            is_minis = item.path.name in ("test_fork.py", "test_units.py")
            item.add_marker(pytest.mark.xdist_group("mini" if is_minis else "docker"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker"):
        try:
            find_engine()
        except HostError as error:
            if os.environ.get("KILN_TESTS_REQUIRE_DOCKER"):
                pytest.fail(f"this run requires Docker: {error.message}")
            pytest.skip(f"skipped for want of a Docker engine: {error.message}")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def findings(self, severity):
        return [finding for finding in self.json["findings"] if finding["severity"] == severity]

    @property
    def errors(self):
        return self.findings("error")

    @property
    def rules(self):
        return sorted({finding["rule"] for finding in self.errors})


@pytest.fixture
def kiln(capsys):
    """Run the command line in this process."""

    def run(*words):
        code = main(list(map(str, words)))
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def audit(kiln):
    return lambda *words: kiln("audit", "--json", *words)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def cuda12(tmp_path_factory):
    return toolkits.Toolkit.install("12.9", tmp_path_factory.mktemp("cuda12"))


@pytest.fixture(scope="session")
def cuda13(tmp_path_factory):
    return toolkits.Toolkit.install("13.0", tmp_path_factory.mktemp("cuda13"))


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as address:
        yield address


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    return build_fake_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="session")
def fake_acl(tmp_path_factory):
    return toolkits.host_library(tmp_path_factory.mktemp("acl") / "libascendcl.so", FAKE_ACL).parent
