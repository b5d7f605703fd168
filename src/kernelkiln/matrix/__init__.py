"""matrix.yaml: reading it, its model, and the rules that a release must keep."""

from kernelkiln.matrix.load import load_matrix
from kernelkiln.matrix.model import Cell, Component, Matrix, Release, Target

__all__ = ["Cell", "Component", "Matrix", "Release", "Target", "load_matrix"]
