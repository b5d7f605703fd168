"""Run these with `./nox`, which installs what they need. `./nox -l` lists them."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent


def python(session: nox.Session, *arguments: str) -> None:
    session.run(sys.executable, *arguments)


def register_factory() -> None:
    try:
        from kernelkiln import sessions
    except ModuleNotFoundError:
        if Path(sys.prefix) == ROOT / ".venv":
            raise
        # Some other nox was started. Hand over to the one that has kiln beside it.
        os.execv(ROOT / "nox", ["nox", *sys.argv[1:]])
    sessions.register(ROOT / "matrix.yaml")


register_factory()


@nox.session(python=False)
def lint(session: nox.Session) -> None:
    """Run ruff on all code, mypy on the source, and the import rules."""
    python(session, "-m", "ruff", "check")
    python(session, "-m", "ruff", "format", "--check")
    python(session, "-m", "mypy")
    session.run(str(Path(sys.executable).with_name("lint-imports")), "--no-cache", silent=True)


@nox.session(python=False)
def tests(session: nox.Session) -> None:
    """Run the tests, with real nvcc and a real Docker engine."""
    python(session, "-m", "pytest", "--numprocesses=2", "--dist=loadgroup", *session.posargs)


@nox.session(python=False, default=False)
def unit(session: nox.Session) -> None:
    """Run the quick tests, which need no Docker, root, compiler or network."""
    quick = "not (compiler or docker or network or real or slow)"
    python(session, "-m", "pytest", "--numprocesses=2", "-m", quick, *session.posargs)


def real_tests(session: nox.Session, file: str) -> None:
    python(session, "-m", "pytest", "-m", "real", f"tests/real/{file}", "-v", "-s", *session.posargs)


@nox.session(python=False, default=False, name="real-build")
def real_build(session: nox.Session) -> None:
    """Build the README's sm120 image and check it."""
    real_tests(session, "test_image.py")
    real_small(session)


@nox.session(python=False, default=False, name="real-pruned")
def real_pruned(session: nox.Session) -> None:
    """Build the README's image with `prune: true`, check it, and measure its download."""
    real_tests(session, "test_pruned_image.py")


@nox.session(python=False, default=False, name="real-small")
def real_small(session: nox.Session) -> None:
    """Run the slower builds of the small test projects."""
    folders = ("tests/end_to_end", "tests/release/test_setup_checks.py")
    python(session, "-m", "pytest", "--numprocesses=2", "--dist=loadgroup", "-m", "real", *folders)


@nox.session(python=False, default=False, name="real-newer-docker")
def real_newer_docker(session: nox.Session) -> None:
    """Run the tests that need Docker on Debian 13's engine, with the containerd image store."""
    chosen = ("-m", "docker", "--ignore=tests/real", "--numprocesses=2", "--dist=loadgroup", *session.posargs)
    command = (sys.executable, "-m", "support.newer_engine", sys.executable, "-m", "pytest", *chosen)
    session.run(*command, env={"PYTHONPATH": "tests", "KILN_TESTS_REQUIRE_DOCKER": "1"})


@nox.session(python=False, default=False, name="real-schedules")
def real_schedules(session: nox.Session) -> None:
    """Run two releases at once, in 1,000 schedules, behind a registry that lags, pages, refuses and cuts."""
    chosen = ("-m", "real", "-rP", "--show-capture=stdout", "tests/release/test_schedules.py", *session.posargs)
    python(session, "-m", "pytest", "--numprocesses=2", *chosen)


@nox.session(python=False, default=False, name="real-vllm")
def real_vllm(session: nox.Session) -> None:
    """Configure real vLLM, and compile part of it. Its externals are stand-ins."""
    real_tests(session, "test_vllm.py")
    real_tests(session, "test_vllm_0_31.py")


@nox.session(python=False, default=False, name="real-vllm-modules")
def real_vllm_modules(session: nox.Session) -> None:
    """Compile all of vLLM's _C and _moe_C for sm_120, and try them in an image. This takes hours."""
    real_tests(session, "test_vllm_modules.py")


@nox.session(python=False, default=False, name="real-extensions")
def real_extensions(session: nox.Session) -> None:
    """Build an image with causal-conv1d, and start the compiles of flash-attn and mamba-ssm."""
    real_tests(session, "test_extensions.py")


@nox.session(python=False, default=False, name="real-cuda13")
def real_cuda13(session: nox.Session) -> None:
    """Build an image of each CUDA 13 release, and check it."""
    real_tests(session, "test_cuda13.py")


@nox.session(python=False, default=False, name="real-openai")
def real_openai(session: nox.Session) -> None:
    """Build the shipped release that takes the place of vllm/vllm-openai, and start it as the charts do."""
    real_tests(session, "test_openai_image.py")


@nox.session(python=False, default=False, name="real-ascend")
def real_ascend(session: nox.Session) -> None:
    """Build an Ascend cell as far as is possible without CANN, and try its probes."""
    real_tests(session, "test_ascend.py")


@nox.session(python=False, default=False, name="real-everything")
def real_everything(session: nox.Session) -> None:
    """Build 1.0.1-sm120 with nothing prebuilt, and check it. This needs GitHub and a big builder."""
    real_tests(session, "test_everything.py")


@nox.session(python=False, default=False, name="real-wheels")
def real_wheels(session: nox.Session) -> None:
    """Download published wheels, audit them, and compare with cuobjdump."""
    real_tests(session, "test_wheels.py")


@nox.session(python=False, default=False, name="real-answers")
def real_answers(session: nox.Session) -> None:
    """Reproduce LMCache's wrong answers on a CPU, cure them, and try the reference of `serve`."""
    real_tests(session, "test_wrong_answers.py")


@nox.session(python=False, default=False, name="real-kit")
def real_kit(session: nox.Session) -> None:
    """Pack the hardware kit, and rehearse it on a bare host with no network."""
    real_tests(session, "test_kit.py")


@nox.session(python=False, default=False, name="hardware-kit")
def hardware_kit(session: nox.Session) -> None:
    """Pack the probes and release vllm-0.25.0 for a host with a GPU, and no Docker or network."""
    python(session, "-m", "hardware_kit.pack", *session.posargs)


@nox.session(python=False, default=False)
def benchmark(session: nox.Session) -> None:
    """Measure `matrix` and `audit`, or any of: doctor, preflight, thin_headers, units, wheels --prune."""
    options = [word for word in session.posargs if word.startswith("-")]
    for name in [word for word in session.posargs if word not in options] or ("matrix", "audit"):
        python(session, "-m", f"benchmarks.{name}", *options)


@nox.session(default=False, reuse_venv=True)
def fuzz(session: nox.Session) -> None:
    """Fuzz the binary parsers with atheris, for ten minutes unless told otherwise."""
    session.install("atheris", "--editable", ".")
    # The debug allocator turns a write past a buffer, in a decompressor, into a crash.
    options = session.posargs or ["-max_total_time=600"]
    session.run("python", "tests/fuzz_binaries.py", *options, env={"PYTHONMALLOC": "debug"})


@nox.session(python=False, default=False)
def pins(session: nox.Session) -> None:
    """Pin kiln's own dependencies again, and write the JSON Schema and the workflows."""
    from kernelkiln.matrix.schema import json_schema_text
    from kernelkiln.scaffold import workflows

    compile_pins = ("-m", "uv", "pip", "compile", "--quiet", "--system-certs", "--universal", "--generate-hashes")
    options = ("--python-version", "3.10", "--no-header", "--no-annotate", *session.posargs)
    python(session, *compile_pins, *options, "--group", "image", "-o", "templates/kiln-requirements.txt")
    python(session, *compile_pins, *options, "pyproject.toml", "--group", "dev", "-o", "requirements-dev.txt")
    (ROOT / "matrix.schema.json").write_text(json_schema_text())
    for name, text in workflows("./nox").items():
        (ROOT / name).write_text(text)
