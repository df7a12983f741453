"""Races each stage of fastcdfg against its fastest peer."""

import sys
from importlib.util import find_spec
from pathlib import Path

# The GPU benchmark runs from a checkout that was never installed.
if find_spec("fastcdfg_kernels") is None:
    sys.path.append(str(Path(__file__).parent.parent / "kernels"))
