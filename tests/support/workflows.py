"""Run a workflow's own `run` steps in order, with as much of GitHub Actions around them as ours use."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

from support.archives import write_files
from support.servers import serving

_TOKEN = re.compile(r"'[^']*'|&&|\|\||[!=]=|!|[\w.-]+(?:\()?")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not ", "false": "False", "true": "True"}
_FUNCTIONS = {"fromJSON": json.loads, "toJSON": json.dumps, "cancelled": lambda: False}


def evaluate(expression, context):
    def look_up(path):
        value = context
        for key in path.split("."):
            value = value.get(key, "") if isinstance(value, dict) else ""
        return value

    def python(token):
        word = token[0]
        return _OPERATORS.get(word) or (word if word[0] in "'=!" or word[-1] == "(" else f"look_up({word!r})")

    return eval(_TOKEN.sub(python, expression).strip(), {"look_up": look_up, **_FUNCTIONS})


def expand(value, context):
    if isinstance(value, dict):
        return {key: expand(each, context) for key, each in value.items()}
    if isinstance(value, str) and (whole := re.fullmatch(r"\$\{\{([^}]*)\}\}", value)):
        return evaluate(whole[1], context)
    return (
        re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(evaluate(found[1], context)), value)
        if isinstance(value, str)
        else value
    )


def _is_wanted(item, context, all_went_well):
    condition = item.get("if", "true").removeprefix("${{").removesuffix("}}")
    return (all_went_well or "cancelled()" in condition) and evaluate(condition, context)


def succeeded(results):
    """The jobs that ran, in a run where none failed."""
    return "failure" not in results.values() and {job for job, result in results.items() if result == "success"}


@dataclass
class Actions:
    """`added` holds words for the end of a step of `kiln release`, by that step's name."""

    checkout: Path
    store: Path
    secrets: dict = field(default_factory=dict)
    added: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    ref_type: str = "branch"
    # Each step that ran: its runner, its command, its exit code and its output.
    steps: list = field(default_factory=list)

    def run(self, name, inputs=None, event="workflow_dispatch", secrets=None):
        """The result of each job."""
        workflow = yaml.safe_load((self.checkout / ".github/workflows" / name).read_text())
        github = {"event_name": event, "token": "of-github", "run_attempt": 1, "ref_type": self.ref_type}
        context = {
            "inputs": inputs or {},
            "secrets": self.secrets if secrets is None else secrets,
            "vars": self.variables,
            "github": github,
            "needs": {},
        }
        ancestors = {}
        for title, job in workflow["jobs"].items():
            needs = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
            outcome = context["needs"][title] = {"result": "skipped", "outputs": {}}
            # On GitHub, a job that was skipped or failed also stops those that need it at one remove.
            ancestors[title] = {*needs, *(further for each in needs for further in ancestors[each])}
            if _is_wanted(
                job, context, all(context["needs"][each]["result"] == "success" for each in ancestors[title])
            ):
                strategy = expand(job.get("strategy", {}), context)
                assert strategy.get("max-parallel", 1) >= 1
                [(key, values)] = strategy.get("matrix", {"include": [{}]}).items()
                rows = [
                    {"matrix": value if key == "include" else {key: value}, "strategy": {"job-index": index}}
                    for index, value in enumerate(values)
                ]
                results = [self._job(workflow, job, context | row, outcome["outputs"]) for row in rows]
                assert results, "GitHub refuses an empty matrix"
                outcome["result"] = "success" if all(results) else "failure"
        return {title: outcome["result"] for title, outcome in context["needs"].items()}

    def _job(self, workflow, job, context, outputs):
        if "uses" in job:
            given = expand({key: job.get(key, {}) for key in ("with", "secrets")}, context)
            return "failure" not in self.run(Path(job["uses"]).name, given["with"], secrets=given["secrets"]).values()
        with tempfile.TemporaryDirectory() as temporary, serving(self._pages) as pages:
            context = context | {"steps": {}, "runner": {"temp": temporary}}
            went_well = True
            for step in job["steps"]:
                if not _is_wanted(step, context, went_well):
                    continue
                if "uses" in step:
                    self._action(step["uses"].partition("@")[0], expand(step.get("with", {}), context))
                    context["steps"][step.get("id")] = {"outputs": {"page_url": f"http://{pages}/"}}
                else:
                    env = expand(workflow.get("env", {}) | step.get("env", {}), context)
                    went_well &= self._command(step, env, context, expand(job["runs-on"], context))
            # GitHub's runner drops an output that holds any line of a secret that the job was given.
            given = [value for name, value in context["secrets"].items() if f"secrets.{name}" in str(job)]
            masked = {line.strip() for value in given for line in value.splitlines()} - {""}
            for name, value in expand(job.get("outputs", {}), context).items():
                outputs[name] = "" if any(line in value for line in masked) else value
        return went_well

    def _pages(self, request):
        return 200, {}, (self.store / "catalog-1" / request.path[1:].partition("?")[0]).read_bytes()

    def _command(self, step, env, context, runner):
        temporary = Path(context["runner"]["temp"])
        # The kiln under test is installed already.
        write_files(
            temporary,
            {"bin/pipx": f'#!/bin/sh\nshift 2\nexec {sys.executable} -m nox --script-mode none "$@"\n', "output": ""},
        )
        write_files(temporary, {"bin/gh": '#!/bin/sh\necho gh "$@"\n'})
        for program in (temporary / "bin").iterdir():
            program.chmod(0o755)
        env = os.environ | env | {"RUNNER_TEMP": str(temporary), "GITHUB_OUTPUT": str(temporary / "output")}
        env |= {"GITHUB_STEP_SUMMARY": str(self.store / "summary.md"), "PATH": f"{temporary}/bin:{env['PATH']}"}
        env |= {"GITHUB_SERVER_URL": "https://github.example", "GITHUB_REPOSITORY": "team/factory"}
        name = step["run"].partition("release -- ")[2].partition(" ")[0] or step["run"].partition("-s ")[2]
        script = f"{step['run'].strip()} {self.added.get(name, '')}"
        result = subprocess.run(
            ["bash", "-e", "-c", script], cwd=self.checkout, env=env, capture_output=True, text=True
        )
        self.steps.append((runner, name, result.returncode, result.stdout + result.stderr))
        lines = (temporary / "output").read_text().splitlines()
        context["steps"][step.get("id")] = {"outputs": dict(line.partition("=")[::2] for line in lines)}
        return result.returncode == 0

    def _action(self, action, settings):
        if action in ("actions/upload-artifact", "actions/upload-pages-artifact"):
            root, star, pattern = settings["path"].partition("/*")
            shutil.rmtree(kept := self.store / settings["name"], ignore_errors=True)
            write_files(
                kept,
                {
                    path.relative_to(root): path
                    for path in Path(root).glob(f"*{pattern}" if star else "**/*")
                    if path.is_file()
                },
            )
        elif action == "actions/download-artifact":
            for artifact in self.store.iterdir():
                if fnmatchcase(artifact.name, settings.get("pattern") or settings["name"]):
                    shutil.copytree(artifact, settings["path"], dirs_exist_ok=True)
        else:
            assert action in ("actions/checkout", "actions/deploy-pages")
