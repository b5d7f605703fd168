"""What the serving Python runs, a process for each probe. It has kiln's code, and none of kiln's dependencies."""

from kernelkiln.probes.bench import Bench, NotApplicableError, WrongValuesError

__all__ = ["Bench", "NotApplicableError", "WrongValuesError"]
