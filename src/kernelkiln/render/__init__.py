"""Turn the matrix and its locks into the files under images/."""

from kernelkiln.render.tree import Drift, Rendering, render

__all__ = ["Drift", "Rendering", "render"]
