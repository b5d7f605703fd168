"""Each module measures kiln beside a peer. They borrow the tests' helpers."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

sys.path.append(str(ROOT / "tests"))
