import os
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildWithCMake(build_ext):
    def build_extensions(self):
        names = [extension.name.rpartition(".")[2] for extension in self.extensions]
        targets = [f"--target={name}" for name in names]
        commands = [
            ["-B", self.build_temp, "-G", "Ninja", f"-DPython_EXECUTABLE={sys.executable}"],
            ["--build", self.build_temp, f"-j{os.environ['MAX_JOBS']}", *targets],
            *(
                ["--install", self.build_temp, "--prefix", Path(self.build_lib).absolute(), "--component", name]
                for name in names
            ),
        ]
        for words in commands:
            subprocess.run(["cmake", *words], check=True)


setup(ext_modules=[Extension("mini._C", [])], cmdclass={"build_ext": BuildWithCMake})
