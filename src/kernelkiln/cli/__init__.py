"""The `kiln` command: a module per subcommand, imported only when it runs."""

from __future__ import annotations

import argparse
import errno
import importlib
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from kernelkiln import __version__
from kernelkiln.cli.options import add_common_options
from kernelkiln.cli.output import print_json
from kernelkiln.errors import EXIT_BUG, EXIT_INTERRUPTED, HostError, InputError, KilnError, choose_from

COMMANDS = {
    "init": "start a factory of your own in an empty folder",
    "add": "write a new release into the matrix, from what upstream pins",
    "list": "list the matrix's cells",
    "check": "give every reason why the matrix cannot work",
    "lock": "pin every download by version and hash",
    "render": "write each cell's Dockerfile under images/",
    "build": "build, audit and tag a cell's image",
    "verify": "run kernel probes in an image or environment, on this machine's GPUs",
    "warm": "serve a model once on a GPU, and add what that compiled to a new image",
    "vendor": "gather what a cell's build downloads, for a build with no network",
    "size": "list an image's packages by size",
    "audit": "tell whether a library, wheel, environment or image has code for a GPU",
    "release": "the release pipeline's steps, from a plan to the catalog",
    "pick": "say which image to pull for a GPU, an NPU or a cluster",
    "doctor": "say why it crashed, from a log or a bug report",
    "gate": "check an environment against promise.json, as a Dockerfile's audit stage does",
    "plan-check": "check a configured component against promise.json, as a Dockerfile does before it compiles",
    "refresh": "read what each vLLM compiles and pins from its source archive, into kiln's tables",
    "schema": "print the matrix's JSON Schema",
}

# Once imported, a module named `list` would hide the built-in here.
_MODULES = {"list": "listing", "plan-check": "plan_check"}
_EXIT_BROKEN_PIPE = 128 + signal.SIGPIPE
_THE_MACHINES_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    """Run kiln, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        code = _run_and_report(words)
        sys.stdout.flush()
    except OSError as error:
        # Or Python would try again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _EXIT_BROKEN_PIPE
        print(HostError(f"the output cannot be written: {error.strerror}", "send it elsewhere"), file=sys.stderr)
        return HostError.exit_code
    return code


def _run_and_report(words: list[str]) -> int:
    try:
        with _stopping_as_for_ctrl_c():
            return _run(words)
    except KeyboardInterrupt:
        interrupted = KilnError("interrupted", "run it again: finished work is kept")
        return _report(interrupted, words, "interrupted", EXIT_INTERRUPTED)
    except BrokenPipeError:
        raise
    except KilnError as error:
        return _report(error, words, error.kind, error.exit_code)
    except ModuleNotFoundError as error:
        remedy = "use a full install of kernelkiln: the one inside an image only audits, verifies and diagnoses"
        return _report(HostError(f"this command needs {error.name}", remedy), words, HostError.kind, 3)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _THE_MACHINES_FAULTS:
            place = error.filename and os.fsdecode(error.filename)
            refused = HostError(os.strerror(error.errno), "check the permissions and the free space", place)
            return _report(refused, words, refused.kind, refused.exit_code)
        bug = KilnError(f"a bug in kiln: {error!r}", "run it again with --debug, and report the traceback")
        return _report(bug, words, bug.kind, EXIT_BUG)


def _run(words: list[str]) -> int:
    parser = _Parser(
        prog="kiln",
        description="Build LLM-serving images whose kernels are compiled, and audited, for your GPUs.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"kiln {__version__}")
    add_common_options(parser)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    chosen = next((word for word in words if not word.startswith("-")), None)
    if chosen is not None and chosen not in COMMANDS:
        early = [word for word in words[: words.index(chosen)] if word not in ("--json", "--debug")]
        if early and (command := next((word for word in words if word in COMMANDS), None)):
            raise InputError(
                f"{early[-1]} stands before the command", f"write `kiln {command}` first, then its options"
            )
        raise InputError(f"there is no command {chosen!r}", choose_from(chosen, list(COMMANDS)))
    for name in [chosen] if chosen else COMMANDS:
        subparser = subparsers.add_parser(name, help=COMMANDS[name], description=COMMANDS[name], allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"kernelkiln.cli.{_MODULES.get(name, name)}")
            module.configure(subparser)
            add_common_options(subparser)
            subparser.set_defaults(run=module.run)
    try:
        arguments = parser.parse_args(words, argparse.Namespace(json=False))
    except SystemExit:  # After --help or --version.
        return 0
    if chosen is None:
        raise InputError("no command was given", "use one of: " + ", ".join(COMMANDS))
    return int(arguments.run(arguments))


def _report(error: KilnError, words: list[str], kind: str, code: int) -> int:
    if "--debug" in words:
        import traceback

        traceback.print_exc()
    if "--json" in words:
        print_json({"error": error.to_json() | {"kind": kind}})
    else:
        print(error, file=sys.stderr)
    return code


@contextmanager
def _stopping_as_for_ctrl_c() -> Iterator[None]:
    """CI cancels with SIGTERM, and a closed terminal sends SIGHUP. Both must stop what kiln started."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    # Under nohup, SIGHUP is ignored, and stays so.
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if in_main_thread and signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
