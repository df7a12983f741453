"""Shares the compiling of fitting's kernels between two cores, on the first run after an install.

Each small job gives its kernels the types that fitting does, and describes one track of one slice.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fastcdfg.support.first_run import compiling_beside
from fastcdfg.support.runtime import Runtime
from fastcdfg_kernels import em, gaussians, tree_walk


@contextmanager
def compiling_for_fit(runtime: Runtime) -> Iterator[None]:
    with compiling_beside(
        "the track model's kernels", tree_walk.walk, run_mixture_kernels, runtime
    ) as worker:
        if worker:
            # These are needed last, but compiling them first gives the worker time to finish the mixtures'.
            run_tree_kernels()
        yield


def run_mixture_kernels() -> None:
    points, mixture = np.zeros((1, 1), np.float32), em.one_cluster(1)
    em.refine(points, mixture, 1.0, 0)
    gaussians.log_likelihoods(points, packed := gaussians.pack(*mixture))
    gaussians.likeliest_clusters(points, np.zeros(1, np.int64), packed, np.arange(2))


def run_tree_kernels() -> None:
    em.split_widest(em.one_cluster(1))
    value, starts, layers, indices = np.ones(1), np.arange(2), np.zeros(1, np.int64), np.zeros(2, np.int32)
    progress, scores = np.zeros(1, tree_walk.PROGRESS), (*np.zeros((3, 1), np.float32), np.zeros(1, bool))
    tree_walk.measure_dwell(starts, value, value, value, 1.0, progress, np.empty(1))
    tree_walk.walk(
        starts, layers, indices, layers, scores, (indices,) * 3, np.zeros((1, 1)), 1.0, False, progress
    )
