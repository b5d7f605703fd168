"""A component's own arches, system packages and subdirectory, and a release's optional libraries, in real builds."""

import json
import shutil

import pytest
from support.archives import write_files
from support.engine import in_image, manifest_of, run
from support.fake_driver import L4, RTX, build_fake_driver

pytestmark = pytest.mark.docker

OWN_KEYS = """\
        path: repository
        subdirectory: python/tiny
        arches: [sm_100, sm_120]
        apt_packages: [libnuma-dev]
"""


def test_a_component_has_its_own_arches_system_packages_and_subdirectory(factory, tmp_path_factory):
    # Another component, so that the image has some code for each GPU.
    tiny = {path.relative_to(factory.folder): path for path in factory.folder.glob("tiny/**/*.*")}
    renamed = {
        str(name).replace("tiny", "other"): path.read_text().replace("tiny", "other") for name, path in tiny.items()
    }
    write_files(factory.folder, renamed)
    factory.edit("matrix.yaml", "    components:\n", '    components:\n      other: {version: "1.0", path: other}\n')
    shutil.move(factory.folder / "tiny", factory.folder / "repository/python/tiny")
    write_files(factory.folder, {"repository/include/shared.h": "#include <numa.h>\n"})
    factory.edit("repository/python/tiny/csrc/tiny.cu", "// kiln", '#include "../../../include/shared.h"\n// kiln')
    factory.edit("matrix.yaml", "        path: tiny\n", OWN_KEYS)
    factory.edit("matrix.yaml", "arches: [sm_120]}", "arches: [sm_89, sm_120]}")
    factory.kiln("lock")
    image = factory.build("tiny-sm120")["image"]
    listed = in_image(
        image, "test -e /usr/include/numa.h; cuobjdump -lelf $VIRTUAL_ENV/lib/*/site-packages/tiny/_C*.so"
    )
    assert {line.rsplit(".", 2)[1] for line in listed.splitlines()} == {"sm_120"}
    manifest = manifest_of(image)
    assert manifest["components"][1].items() >= {"arches": ["sm_120"], "subdirectory": "python/tiny"}.items()
    [finding] = (each for each in manifest["audit"]["findings"] if each["rule"] == "missing-arch")
    assert (finding["arch"], finding["waived"]) == ("sm_89", "the matrix builds it for sm_120 alone")

    (driver := tmp_path_factory.mktemp("driver")).chmod(0o755)
    start = ("docker", "run", "--rm", "--network=none", f"--volume={build_fake_driver(driver)}:/fake:ro")
    verify = ("--env=LD_LIBRARY_PATH=/fake", image, "kiln", "verify", "--json", "--only=load-all")
    for gpu, loaded in ((RTX, "2 files"), (L4, "1 file")):
        [probe] = json.loads(run(*start, f"--env=FAKE_GPUS={gpu}", *verify, check=False).stdout)["probes"]
        assert (probe["status"], probe["detail"].rpartition(" in ")[2]) == ("pass", loaded)


@pytest.mark.real
def test_nvidias_forward_compatibility_library_loads_only_when_it_is_switched_on(factory, audit):
    factory.edit("matrix.yaml", "    as_of:", "    cuda_compat: true\n    as_of:")
    assert "will recompile: nothing" in factory.kiln("lock").stdout
    image = factory.build("tiny-sm120")["image"]
    assert manifest_of(image)["versions"]["cuda-compat"] == "12.9"
    assert audit(image, "--arch", "sm_120").errors == []
    server = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(open('/proc/self/maps').read())"
    folder = write_files(factory.folder / "server", {"vllm": server})
    # As a chart starts it, with no entrypoint.
    start = ("docker", "run", "--rm", "--network=none", f"--volume={folder}:/server:ro", "--entrypoint=python3")
    assert "cannot open shared object" in run(*start, image, "/server/vllm", "serve", check=False).stderr
    loaded = run(*start, "--env=VLLM_ENABLE_CUDA_COMPATIBILITY=1", image, "/server/vllm", "serve").stdout
    assert "/opt/cuda-compat/cuda-compat/libcuda.so.575." in loaded
