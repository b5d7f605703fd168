"""Popular extensions that have arch lists of their own, and would rather download a wheel than compile."""

import re
import sys

import pytest
from support.engine import Factory, in_image, manifest_of, remove_tags

pytestmark = [pytest.mark.real, pytest.mark.docker]

REPOSITORY = "kiln-test/extensions"
# With the versions of release 1.0.1, whose toolchain and torch an engine may have cached.
MATRIX = f"""\
schema: 1
image: {REPOSITORY}
targets:
  sm120: {{arches: [sm_120]}}
releases:
  conv:
    python: "3.12"
    cuda: "12.9"
    torch: "2.9.1"
    components: {{causal-conv1d: "1.6.1"}}
    as_of: 2026-03-17
    targets: [sm120]
  all:
    extends: conv
    components: {{flash-attn: "2.8.3", mamba-ssm: "2.3.1"}}
"""
# These two take hours, so the real build is stopped at its first call of nvcc.
FIRST_CALL = """
nvcc=$(realpath /usr/local/cuda/bin/nvcc); mv "$nvcc" "$nvcc.real"
cat > "$nvcc" <<END
#!/bin/bash
case "\\$*" in *.cu\\ *) echo "\\$*" >> /tmp/calls; exit 1;; esac
exec "$nvcc.real" "\\$@"
END
chmod +x "$nvcc"
PYTHONPATH=/tmp python /tmp/compile_wheel.py wheel {name} --gpus sm_120 >&2 &
while [ ! -s /tmp/calls ]; do kill -0 $!; sleep 1; done
cat /tmp/calls
"""


@pytest.fixture(scope="module")
def factory(tmp_path_factory):
    factory = Factory(tmp_path_factory.mktemp("extensions"), [sys.executable, "-m", "kernelkiln"])
    (factory.folder / "matrix.yaml").write_text(MATRIX)
    factory.kiln("lock")
    yield factory
    remove_tags(REPOSITORY)


def test_causal_conv1d_compiles_for_sm_120_alone_and_passes_the_gate(factory):
    built = factory.build("conv-sm120")
    assert manifest_of(built["image"])["device_code"]["causal-conv1d"] == "compiled here"
    listing = in_image(built["image"], "cuobjdump -lelf -lptx $VIRTUAL_ENV/lib/*/site-packages/causal_conv1d_cuda*.so")
    assert re.findall(r"sm_\w+\.\w+", listing) == ["sm_120.cubin"] * 3


@pytest.mark.parametrize("name", ["flash-attn", "mamba-ssm"])
def test_nvcc_is_given_sm_120_alone(factory, name):
    calls = factory.output_of("all-sm120", f"{name}-build-env", FIRST_CALL.format(name=name), name)
    assert set(re.findall(r"arch=\S+", calls)) == {"arch=compute_120,code=sm_120"}
