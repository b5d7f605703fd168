import gc
import sys

from kernelkiln.cli import main


def program() -> int:
    """`main`, for a process that ends with it. Collecting garbage is a twentieth of a short audit's work."""
    gc.set_threshold(50_000)
    try:
        return main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    sys.exit(program())
