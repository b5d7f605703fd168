"""Follows TORCH_CUDA_ARCH_LIST, unless TINY_ARCHES fixes the list as a careless upstream would."""

import os
import subprocess
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildWithNvcc(build_ext):
    def build_extension(self, extension):
        arches = (os.environ.get("TINY_ARCHES") or os.environ["TORCH_CUDA_ARCH_LIST"]).replace(".", "").split()
        output = Path(self.get_ext_fullpath(extension.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        output.with_name("note.txt").write_text(os.environ.get("TINY_NOTE", ""))
        print(f"tiny compiles with {os.environ['MAX_JOBS']} jobs", flush=True)
        subprocess.run(["sleep", os.environ.get("TINY_SECONDS", "0")], check=True)
        flags = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in arches]
        flags += ["-shared", "-Xcompiler=-fPIC", f"-I{sysconfig.get_path('include')}"]
        subprocess.run(["nvcc", *flags, *extension.sources, "-o", output], check=True)


setup(ext_modules=[Extension("tiny._C", ["csrc/tiny.cu"])], cmdclass={"build_ext": BuildWithNvcc})
