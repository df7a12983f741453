"""A small job that compiles the kernels which fitting needs last. A second core runs it after an install."""

import numpy as np

from fastcdfg_kernels import em, gaussians, tree_walk, views


def run_late_kernels() -> None:
    """Each argument has the type that fitting gives it, and describes one track of one slice."""
    value, points, starts, layers = (
        np.ones(1),
        np.zeros((1, 1), np.float32),
        np.arange(2),
        np.zeros(1, np.int64),
    )
    views.describe_motion(*[value] * 6, 1.0, 1, np.empty((4, 1)))
    views.standardize(value, 0.0, 1.0, points[0])
    packed = gaussians.pack(*em.split_widest((value, np.zeros((1, 1)), np.ones((1, 1, 1)))))
    scores = gaussians.log_likelihoods(points, packed)
    clusters = gaussians.likeliest_clusters(points, layers, packed, starts)
    progress, no_children = np.zeros(1, tree_walk.PROGRESS), (np.zeros(2, np.int32),) * 3
    tree_walk.measure_dwell(starts, value, value, value, 1.0, progress, np.empty(1))
    judged = scores, scores, scores, np.zeros(1, bool)
    tree_walk.walk(
        starts, layers, clusters, layers, judged, no_children, np.zeros((1, 1)), 1.0, False, progress
    )
