"""Running kiln as its users do, and looking at what it made in the Docker engine."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path


def run(*command, check=True, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not (check and result.returncode), f"{command}:\n{result.stdout}\n{result.stderr}"
    return result


def in_image(image, script, *options):
    """The output of a shell script, in a container with no network."""
    return run("docker", "run", "--rm", "--network", "none", *options, image, "bash", "-ec", script).stdout.strip()


def inspect(image):
    return json.loads(run("docker", "image", "inspect", image).stdout)[0]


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

    def kiln(self, *words, check=True):
        return run(*self.command, *words, cwd=self.folder, env=os.environ | self.env, check=check)

    def build(self, *words):
        return json.loads(self.kiln("build", "--json", *words).stdout)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))
