from __future__ import annotations

import argparse
from pathlib import Path

from kernelkiln.audit.display import Page
from kernelkiln.cli.output import count, print_json
from kernelkiln.files import read_text
from kernelkiln.gate.plan import MAX_PLAN_BYTES, Plan, check_plan
from kernelkiln.records.promise import MAX_PROMISE_BYTES, Promise


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`kiln build CELL --plan` configures the cell's components, and runs this on each."
    parser.add_argument("promise", type=Path, help="images/CELL/promise.json")
    parser.add_argument("component")
    parser.add_argument("plan", type=Path, help="the plan.json of the component's configure stage")


def run(arguments: argparse.Namespace) -> int:
    promise = Promise.parse(read_text(arguments.promise, MAX_PROMISE_BYTES), str(arguments.promise))
    plan = check_plan(promise, arguments.component, read_text(arguments.plan, MAX_PLAN_BYTES), str(arguments.plan))
    if arguments.json:
        print_json(plan.to_json())
    else:
        print(plan_text(plan))
    return int(plan.has_errors)


def plan_text(plan: Plan) -> str:
    if plan.units is None:
        return f"{plan.component} is not built by CMake, so it has no plan to read. The audit judges its wheel."
    table = [["module", "compiled for", "units"], *([target, arches, str(n)] for target, arches, n in plan.rows())]
    notes = [f"Left out: {target}, {count(number, 'unit')}." for target, number in plan.left_out.items()]
    outcome = "fails" if plan.has_errors else "passes"
    conclusion = f"{plan.component} {outcome} the plan check, with {count(len(plan.units), 'compile unit')}"
    return Page(table, plan.findings, conclusion, notes).text()
