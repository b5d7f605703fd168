"""LLM-serving images whose kernels are compiled, and audited, for the GPUs they will run on."""

__version__ = "0.1.0"
