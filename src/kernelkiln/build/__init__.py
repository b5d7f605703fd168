"""Drive Docker from a cell to an audited, tagged image."""

from kernelkiln.build.run import BuildOptions, BuildResult, build_cell

__all__ = ["BuildOptions", "BuildResult", "build_cell"]
