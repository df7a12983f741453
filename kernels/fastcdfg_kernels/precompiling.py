"""Compiling the convolution in a process of its own.

Numba never frees the 80 MB that compiling takes, which would add to the peak of a network's first run.
"""

import os
import subprocess
import sys

import numpy as np

from fastcdfg_kernels.compiling import awaits_caching
from fastcdfg_kernels.dense import PANEL, dense_relu, pack_blocks
from fastcdfg_kernels.winograd import _convolve, convolve, convolve_grey, pack_filters
from fastcdfg_kernels.workspace import Workspace


def precompile_convolution() -> None:
    """Fill the cache if it lacks these kernels. Should that fail, they compile on first use as others do."""
    if sys.executable and awaits_caching(_convolve, "the network's kernels"):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        line = [sys.executable, "-P", "-m", __name__]
        subprocess.run(line, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _run_each_kernel() -> None:
    channels = 2 * PANEL
    images, bias = np.ones((1, 4, 4, channels), np.float32), np.ones(channels, np.float32)
    filters = np.ones((channels, channels, 3, 3), np.float32)
    taps = np.ones((3, 3, channels), np.float32)
    convolve_grey(np.ones((6, 6), np.float32), taps, taps, images[0])
    dense_relu(bias[None], pack_blocks([filters[..., 0, 0]], channels, channels), bias)
    convolve(images, pack_filters(filters), bias, False, np.empty_like(images), Workspace(1 << 20))


if __name__ == "__main__":
    _run_each_kernel()
