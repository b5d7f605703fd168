import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT
from support.matrices import write_matrix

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
    assert (outcome.code, rendered()) == (1, drifted)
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
    assert (outcome.code, DOCKERFILE.exists()) == (0, True)
    assert "run `kiln lock`" in outcome.err


def test_the_arch_list_is_spelt_for_each_tool(kiln, folder):
    write_matrix("sm_120f, 8.0, sm90a")
    kiln("render")
    assert "TORCH_CUDA_ARCH_LIST='8.0 9.0a 12.0'" in DOCKERFILE.read_text()
    assert "CUDAARCHS='80-real;90a-real;120-real'" in DOCKERFILE.read_text()


def test_the_final_stage_alone_is_labelled_audited_and_needs_the_audit():
    stages = re.split(r"\n(?=FROM )", "\n".join(instructions(ROOT / "images/1.0.1-sm120/Dockerfile")))
    assert [stage for stage in stages if "audited" in stage] == stages[-1:]
    assert "COPY --from=audit " in stages[-1]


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
PLACES = [
    "labels: {{note: {}}}",
    "labels: {{{}: note}}",
    "waivers: [{{package: a, rule: missing-arch, reason: {}}}]",
    *(f"    {key}: {{}}" for key in ("packages", "overrides", "indexes", "apt_packages", "base", "extends")),
    *(f"    components: {{{{a: {{{{version: 1, {key}: {{}}}}}}}}}}" for key in ("path", "modules", "build_requires")),
    "    components: {{a: {{version: {}}}}}",
    "    components: {{{}: 1}}",
    "    components: {{a: {{version: 1, env: {{NOTE: {}}}}}}}",
    "    components: {{a: {{version: 1, env: {{{}: note}}}}}}",
    "  {}: {{extends: r}}",
]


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
        write_matrix(tail=place.format("plain") + "\n")
        kiln("render")
        assert [line.split()[0] for line in hostile] == [line.split()[0] for line in instructions()]
        for line in hostile:
            if exported := re.search(r"export NOTE=.*; +(?=/opt/python)", line):
                shell = subprocess.run(
                    ["bash", "-c", exported[0] + 'printf %s "$NOTE"'], capture_output=True, text=True
                )
                assert shell.stdout == text
        assert not Path("pwned").exists()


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
    assert (outcome.code, rendered()) == (2, before)
    assert "templates/Dockerfile.j2:2: error" in outcome.err
