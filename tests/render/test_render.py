import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT
from support.archives import write_files
from support.matrices import write_matrix
from support.patches import patch

from kernelkiln.build.wheels import compile_key
from kernelkiln.lock.store import read_lock
from kernelkiln.matrix import load_matrix
from kernelkiln.render.dockerfile import Stages
from kernelkiln.render.tree import render_dockerfile

DOCKERFILE = Path("images/r-t/Dockerfile")


def rendered():
    return {str(path): path.read_bytes() for path in Path("images").rglob("*") if path.is_file()}


def instructions(path=DOCKERFILE):
    lines = [line for line in path.read_text().split("\n") if line.strip() and not line.lstrip().startswith("#")]
    return "\n".join(lines).replace("\\\n", " ").split("\n")


def test_the_shipped_files_are_current(kiln):
    assert kiln("render", "--check", "--matrix", ROOT / "matrix.yaml").code == 0


def test_rendering_depends_on_neither_the_folder_nor_the_process(kiln, locked, tmp_path_factory):
    kiln("render")
    for seed in ("1", "2"):
        copy = shutil.copytree(".", tmp_path_factory.mktemp("copy") / "factory")
        command = [sys.executable, "-m", "kernelkiln", "render", "--check", "--matrix", copy / "matrix.yaml"]
        assert subprocess.run(command, env={"PYTHONHASHSEED": seed}, cwd="/").returncode == 0


@pytest.mark.parametrize(
    ("drift", "state"),
    [
        (lambda: DOCKERFILE.write_text(DOCKERFILE.read_text() + "RUN true\n"), "r-t/Dockerfile: differs"),
        (lambda: Path("images/pins/r-x86_64/runtime.txt").unlink(), "runtime.txt: missing"),
        (lambda: shutil.copytree("images/r-t", "images/gone-t"), "gone-t/Dockerfile: left over"),
    ],
)
def test_check_fails_on_drift_and_writes_nothing(kiln, locked, drift, state):
    kiln("render")
    clean = rendered()
    drift()
    drifted = rendered()
    outcome = kiln("render", "--check")
    assert outcome.code == 1
    assert rendered() == drifted
    assert state in outcome.err
    kiln("render")
    assert rendered() == clean


def test_a_teams_own_files_are_left_alone(kiln, locked):
    Path("images/own").mkdir()
    Path("images/own/Dockerfile").write_text("FROM scratch\n")
    kiln("render")
    assert Path("images/own/Dockerfile").exists()
    assert kiln("render", "--check").code == 0


def test_with_no_lock_it_renders_and_warns(kiln, folder):
    write_matrix()
    outcome = kiln("render")
    assert outcome.code == 0
    assert DOCKERFILE.exists()
    assert "run `kiln lock`" in outcome.err


def shipped_lock_for(arches, **settings):
    """Release `r` with the versions of 1.0.1, and so with its lock."""
    packages = json.dumps(load_matrix(ROOT / "matrix.yaml").cell("1.0.1-sm120").release.packages)
    write_matrix(arches, packages=packages, as_of="2026-03-17", **settings)
    write_files(Path(), {"images/locks/r-x86_64.json": ROOT / "images/locks/1.0.1-x86_64.json"})


def test_the_arch_list_is_spelt_for_each_tool(kiln, folder):
    shipped_lock_for("sm_120f, 8.0, sm90a")
    kiln("render")
    lists = re.findall(r'(TORCH_CUDA_ARCH_LIST|FLASHINFER_CUDA_ARCH_LIST)="(.*)"', DOCKERFILE.read_text())
    # For vLLM, FlashInfer twice, and LMCache.
    assert [value for _, value in lists] == ["8.0 9.0 12.0", "8.0 9.0a 12.0", "8.0 9.0a 12.0a", "8.0 9.0a 12.0"]
    assert 'CUDAARCHS="80-real;90a-real;120-real"' in DOCKERFILE.read_text()


@pytest.mark.parametrize(
    ("arches", "has_hopper"), [("sm_120", False), ("sm_80, sm_100", False), ("sm_89, sm_90", True)]
)
def test_flash_attention_3_is_compiled_kept_and_demanded_for_hopper_alone(kiln, folder, arches, has_hopper):
    shipped_lock_for(arches)
    kiln("render")
    text = DOCKERFILE.read_text()
    assert ("--leave-out _vllm_fa3_C" in text, "_vllm_fa3_C.*so' -delete" in text) == (not has_hopper,) * 2
    assert ("_vllm_fa3_C" in DOCKERFILE.with_name("promise.json").read_text()) == has_hopper


def test_cells_of_a_release_share_their_big_layers():
    def before_the_components(cell):
        lines = instructions(ROOT / f"images/1.0.1-{cell}/Dockerfile")
        runtime = lines[lines.index("FROM ${RUNTIME_BASE} AS runtime") :]
        return runtime[: next(i for i, line in enumerate(runtime) if "runtime-flashinfer-cubin" in line)]

    shared = before_the_components("sm120")
    assert shared == before_the_components("sm80") == before_the_components("fleet")
    assert re.findall(r"(runtime[\w-]*)\.txt", "".join(shared)) == ["runtime-nvidia", "runtime-torch", "runtime"]


@pytest.mark.parametrize(
    ("change", "recompiled"),
    [
        ({"base": "{runtime: 'debian:13'}"}, []),
        ({"apt_packages": "[curl]"}, []),
        ({"vllm": "{version: 0.16.0, patches: [python.patch]}"}, []),
        ({"vllm": "{version: 0.16.0, patches: [cuda.patch]}"}, ["vllm"]),
        ({"lmcache": "{version: 0.3.14, env: {A: b}}"}, ["lmcache"]),
        ({"flashinfer": "{ahead_of_time: [sampling]}"}, ["flashinfer"]),
        ({"arches": "sm_90"}, ["flashinfer", "lmcache", "vllm"]),
    ],
)
def test_an_exported_wheel_is_reused_until_an_input_of_its_compile_changes(kiln, folder, change, recompiled):
    def keys(arches="sm_120", **settings):
        shipped_lock_for(arches, **settings)
        kiln("render")
        matrix = load_matrix()
        [cell] = matrix.cells
        lock = read_lock(matrix, cell)
        stages = Stages(render_dockerfile(matrix, cell, lock), {})
        return {c.name: compile_key(c, stages, lock, folder) for c in cell.release.components}

    files = {"python.patch": "vllm/a.py", "cuda.patch": "csrc/a.cu"}
    write_files(folder, {name: patch(file, "a\n", "a", "b") for name, file in files.items()})
    before, after = keys(), keys(**change)
    assert [name for name in before if before[name] != after[name]] == recompiled


def test_the_final_stage_alone_is_labelled_audited_and_needs_the_audit():
    stages = re.split(r"\n(?=FROM )", "\n".join(instructions(ROOT / "images/1.0.1-sm120/Dockerfile")))
    assert [stage for stage in stages if "audited" in stage] == stages[-1:]
    assert "COPY --from=audit " in stages[-2]
    assert "COPY --from=verify " in stages[-1]
    assert 'kiln verify --rehearse\nCMD ["kiln", "verify"]' in stages[-2]


HOSTILE = [
    "a\nRUN touch /pwned",
    "$(touch pwned)",
    "`touch pwned`",
    "'; touch pwned; '",
    '" x="y',
    "a\\",
    "<<EOF",
    "{{7*7}}",
]
COMPONENT_KEYS = ("path", "modules", "build_requires", "git", "commit", "ref", "patches", "ahead_of_time")
PLACES = [
    "labels: {{note: {}}}",
    "labels: {{{}: note}}",
    "waivers: [{{package: a, rule: missing-arch, reason: {}}}]",
    *(f"    {key}: {{}}" for key in ("packages", "overrides", "indexes", "apt_packages", "base", "extends")),
    *(f"    components: {{{{a: {{{{version: 1, {key}: {{}}}}}}}}}}" for key in COMPONENT_KEYS),
    "    components: {{a: {{version: {}}}}}",
    "    components: {{{}: 1}}",
    "    components: {{a: {{version: 1, env: {{NOTE: {}}}}}}}",
    "    components: {{a: {{version: 1, env: {{{}: note}}}}}}",
    "  {}: {{extends: r}}",
]


def outside_single_quotes(command):
    """The part of an instruction that Docker or a shell may expand."""
    return re.sub(r"""(\\.|"(?:\\.|[^"\\])*")|'[^']*'""", lambda found: found[1] or "", command)


@pytest.mark.parametrize("place", PLACES)
def test_text_from_the_matrix_is_refused_or_stays_text(kiln, folder, place):
    for text in HOSTILE:
        quoted = '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
        write_matrix(tail=place.format(quoted) + "\n")
        code = kiln("render").code
        assert code in (0, 2)
        if code == 2:
            continue
        hostile = instructions()
        assert not [line for line in hostile if re.search(r"(?<!\\)\$\(touch", outside_single_quotes(line))]
        write_matrix(tail=place.format("plain") + "\n")
        kiln("render")
        assert [line.split()[0] for line in hostile] == [line.split()[0] for line in instructions()]


def test_a_team_overrides_one_block(kiln, folder):
    write_matrix()
    kiln("render")
    before = instructions()
    Path("templates").mkdir()
    override = (
        '{% extends "kiln/Dockerfile.j2" %}\r\n{% block runtime_extras %}\r\nENV CELL={{ cell.name }}\r\n{% endblock %}'
    )
    Path("templates/Dockerfile.j2").write_text(override, encoding="utf-8-sig", newline="")
    assert kiln("render").code == 0
    assert [line for line in instructions() if line not in before] == ["ENV CELL=r-t"]


@pytest.mark.parametrize("mistake", ["{{ cel.name }}", "{% if %}", "{{ 1 / 0 }}", "{{ cell.name + 1 }}"])
def test_a_broken_override_is_bad_input_and_changes_no_file(kiln, folder, mistake):
    write_matrix()
    kiln("render")
    before = rendered()
    Path("templates").mkdir()
    Path("templates/Dockerfile.j2").write_text(f"FROM scratch\n{mistake}\n")
    outcome = kiln("render")
    assert outcome.code == 2
    assert rendered() == before
    assert "templates/Dockerfile.j2:2: error" in outcome.err
