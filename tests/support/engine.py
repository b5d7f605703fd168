"""Running kiln as its users do, and looking at what it made in the Docker engine."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from kernelkiln.build.job import BuildOptions, open_job
from kernelkiln.matrix import load_matrix
from support import ROOT
from support.archives import write_files


def run(*command, check=True, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not (check and result.returncode), f"{command}:\n{result.stdout}\n{result.stderr}"
    return result


def in_image(image, script, *options):
    """The output of a shell script, in a container with no network."""
    return run("docker", "run", "--rm", "--network", "none", *options, image, "bash", "-ec", script).stdout.strip()


def inspect(image):
    return json.loads(run("docker", "image", "inspect", image).stdout)[0]


def manifest_of(image):
    return json.loads(run("docker", "run", "--rm", "--entrypoint=cat", image, "/opt/kiln/manifest.json").stdout)


def tags_of(repository):
    return set(run("docker", "images", "--format", "{{.Tag}}", repository).stdout.split())


def remove_tags(repository):
    for tag in tags_of(repository):
        run("docker", "rmi", f"{repository}:{tag}")


@dataclass
class Factory:
    """A folder with a matrix, and the command that starts kiln there."""

    folder: Path
    command: list
    env: dict = field(default_factory=dict)

    @classmethod
    def copy_of_ours(cls, folder, repository="kiln-test/real"):
        """The checkout's factory, to change. It tags into a repository of its own."""
        for name in ("images", "src"):
            shutil.copytree(ROOT / name, folder / name)
        shutil.copy(ROOT / "matrix.yaml", folder)
        factory = cls(folder, [sys.executable, "-m", "kernelkiln"])
        factory.edit("matrix.yaml", "kernelkiln/vllm-runtime", repository)
        return factory

    def kiln(self, *words, check=True):
        return run(*self.command, *words, cwd=self.folder, env=os.environ | self.env, check=check)

    def build(self, *words):
        return json.loads(self.kiln("build", "--json", *words).stdout)

    def output_of(self, cell, stage, script, name=None, before=""):
        """What a script prints, in a stage of the cell's own Dockerfile, with that component's sources mounted."""
        name = name or stage.partition("-")[0]
        has_externals = f"AS {name}-externals" in (self.folder / "images" / cell / "Dockerfile").read_text()
        externals = f"--mount=type=bind,from={name}-externals,source=/externals,target=/externals,rw " * has_externals
        extra = f"""FROM {stage} AS trial
{before}RUN --mount=type=bind,source=trial.sh,target=/trial.sh \\
    --mount=type=bind,source=images/scripts/kernelkiln,target=/tmp/kernelkiln \\
    --mount=type=bind,source=images/scripts/compile_wheel.py,target=/tmp/compile_wheel.py \\
    --mount=type=bind,from={name}-source,source=/work,target=/work,rw \\
    {externals}bash -e /trial.sh > /output
FROM scratch AS trial-output
COPY --from=trial /output /
"""
        write_files(self.folder, {"trial.sh": script})
        with self.with_trial(cell, extra) as job:
            return (job.export("trial-output")[0] / "output").read_text()

    @contextmanager
    def with_trial(self, cell, stages):
        """A job whose Dockerfile ends with these stages, one of which is named `trial`."""
        write_files(self.folder, {"templates/Dockerfile.j2": f'{{% include "kiln/Dockerfile.j2" %}}\n{stages}'})
        matrix = load_matrix(self.folder / "matrix.yaml")
        try:
            with mock.patch.dict(os.environ, self.env), open_job(matrix, cell, BuildOptions(), print, id) as job:
                job.prepare(["trial"])
                yield job
        finally:
            shutil.rmtree(self.folder / "templates")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))
