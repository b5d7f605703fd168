"""An image holds a part of kiln that works by itself, and its inputs depend on no more than that."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from docker.utils.build import exclude_paths
from support import ROOT

from kernelkiln.release.inputs import inputs_of
from kernelkiln.render.runtime_part import runtime_files

PACKAGE = ROOT / "src/kernelkiln"
CELL = "1.0.1-sm120"
NOT_IN_IMAGES = ["docker", "filelock", "jinja2", "rattler", "requests", "rich", "uv", "yaml"]


@pytest.fixture
def checkout(folder):
    for name in ("src", "images"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "matrix.yaml", folder)


def test_every_module_of_it_imports_with_only_an_images_libraries(folder):
    modules = []
    for path in runtime_files(PACKAGE):
        (copy := folder / path.relative_to(PACKAGE.parent)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
        # Probes and build scripts run in other Pythons.
        if path.suffix == ".py" and not {"probes", "build_scripts"} & set(path.parts):
            modules.append(".".join(copy.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"))
    script = (
        f"import importlib, sys; sys.path += [{str(folder)!r}, {sysconfig.get_path('platlib')!r}];"
        f"sys.modules.update(dict.fromkeys({NOT_IN_IMAGES})); list(map(importlib.import_module, {modules}));"
        "from kernelkiln.cli import main; sys.exit(main(['build', 'a-cell']))"
    )
    result = subprocess.run([sys.executable, "-I", "-S", "-c", script], capture_output=True, text=True)
    assert "use a full install of kernelkiln" in result.stderr
    assert result.returncode == 3


@pytest.mark.usefixtures("checkout")
def test_docker_copies_just_those_files_from_a_checkout(folder):
    lines = Path("images", CELL, "Dockerfile.dockerignore").read_text().splitlines()
    sent = {folder / name for name in exclude_paths(str(folder), lines) if name.startswith("src/")}
    assert sorted(filter(Path.is_file, sent)) == runtime_files(folder / "src/kernelkiln")


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize(("file", "is_an_input"), [("release/page/page.py", False), ("audit/run.py", True)])
def test_only_a_change_to_that_part_changes_an_image(folder, file, is_an_input):
    before = inputs_of(folder, CELL)
    with Path("src/kernelkiln", file).open("a") as source:
        source.write("# A comment.\n")
    assert (inputs_of(folder, CELL).image != before.image) is is_an_input
    assert inputs_of(folder, CELL).compiles == before.compiles


@pytest.mark.usefixtures("checkout")
def test_a_new_target_changes_no_other_cell(kiln, folder):
    before, text = inputs_of(folder, CELL), Path("matrix.yaml").read_text()
    text = text.replace("\ntargets:\n", "\ntargets:\n  sm75: {arches: [sm_75]}\n")
    Path("matrix.yaml").write_text(text.replace("targets: [sm80,", "targets: [sm75, sm80,", 1))
    changed = kiln("render", "--json").json["changed"]
    assert {Path(name).parts[1] for name in changed if "sm75" not in name} == {
        "alternatives.json",
        "docker-bake.json",
        "docker-bake.host-network.json",
    }
    assert inputs_of(folder, CELL) == before
