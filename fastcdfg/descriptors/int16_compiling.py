"""Compiling the convolution in a process of its own.

Numba never frees the 80 MB that compiling takes, which would add to the peak of a network's first run.
"""

import numpy as np

from fastcdfg.support.workers import call_in_worker
from fastcdfg_kernels.compiling import awaits_caching
from fastcdfg_kernels.dense import PANEL, dense_relu, pack_blocks
from fastcdfg_kernels.winograd import _convolve, convolve, convolve_grey, pack_filters
from fastcdfg_kernels.workspace import Workspace


def precompile_convolution() -> None:
    """Fill the cache if it lacks these kernels. Should that fail, they compile on first use as others do."""
    if awaits_caching(_convolve, "the network's kernels"):
        call_in_worker(_run_each_kernel)


def _run_each_kernel() -> None:
    channels = 2 * PANEL
    images, bias = np.ones((1, 4, 4, channels), np.float32), np.ones(channels, np.float32)
    filters = np.ones((channels, channels, 3, 3), np.float32)
    taps = np.ones((3, 3, channels), np.float32)
    convolve_grey(np.ones((6, 6), np.float32), taps, taps, images[0])
    dense_relu(bias[None], pack_blocks([filters[..., 0, 0]], channels, channels), bias)
    convolve(images, pack_filters(filters), bias, False, np.empty_like(images), Workspace(1 << 20))
