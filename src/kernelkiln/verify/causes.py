"""Say why a process failed, and what to do about it."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

from kernelkiln.tables import load_table
from kernelkiln.verify.process import Outcome

_LONGEST_DETAIL = 600


class Cause(NamedTuple):
    detail: str
    kind: str
    code: int | None
    remedy: str


def cause_of(outcome: Outcome) -> Cause | None:
    """None when it answered, and with no error."""
    if outcome.answer is not None:
        return classify(outcome.answer["error"], outcome.answer["code"]) if "error" in outcome.answer else None
    if outcome.exit_code is None:
        return classify(f"TimeoutError: it had not finished after {outcome.seconds:.0f} s")
    names = {-number.value: f"was killed by {number.name}" for number in signal.Signals}
    return classify(f"ChildProcessError: it {names.get(outcome.exit_code, f'ended with code {outcome.exit_code}')}")


def classify(message: str, code: int | None = None) -> Cause:
    rows = load_table("verify/causes.toml")["causes"]
    codes = {int(number): (text, row) for row in rows for number, text in row.get("codes", {}).items()}
    if code not in codes:
        code = next((number for number, (text, _) in codes.items() if text in message), code)
    row = codes[code][1] if code in codes else next(r for r in rows if "words" in r and re.search(r["words"], message))
    detail = (
        re.sub(r"^(WrongValues|ChildProcess|Timeout|Runtime|Driver)Error: ", "", message).strip().partition("\n")[0]
    )
    return Cause(detail[:_LONGEST_DETAIL], row["kind"], code, row["remedy"])
