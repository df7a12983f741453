"""Slow, obvious twins of the kernels, in float64."""

import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist


def convolution(images, filters, bias, pool):
    count, height, width, _ = images.shape
    padded = np.pad(images.astype(float), [(0, 0), (1, 1), (1, 1), (0, 0)])
    out = np.zeros((count, height, width, len(filters))) + bias
    for y in range(3):
        for x in range(3):
            out += padded[:, y : y + height, x : x + width] @ filters[:, :, y, x].T
    out = np.maximum(out, 0)
    return out.reshape(count, height // 2, 2, width // 2, 2, -1).max(axis=(2, 4)) if pool else out


def kernel_matrix(left, right, kernel, gamma):
    left, right = left.astype(float), right.astype(float)
    return np.exp(-gamma * cdist(left, right, "sqeuclidean")) if kernel == "rbf" else left @ right.T


def tca(source, target, components, kernel, gamma, mu):
    """The eigenvalues, and the projection of the pooled rows, from the dense generalized problem."""
    rows = source if target is None else np.vstack([source, target])
    count, gram = len(rows), kernel_matrix(rows, rows, kernel, gamma)
    contrast = np.zeros(count)
    if target is not None:
        contrast = np.r_[np.full(len(source), 1 / len(source)), np.full(len(target), -1 / len(target))]
    spread = gram @ (np.eye(count) - 1 / count) @ gram
    values, vectors = scipy.linalg.eigh(
        spread, gram @ np.outer(contrast, contrast) @ gram + mu * np.eye(count)
    )
    values, vectors = values[::-1][:components], vectors[:, ::-1][:, :components]
    return values, gram @ vectors / np.sqrt(values)


def auc(labels, scores):
    gaps = scores[labels][:, None] - scores[~labels]
    return 100 * ((gaps > 0).mean() + (gaps == 0).mean() / 2)


def eer(labels, scores):
    """Lower the threshold until false alarms catch up with misses, then interpolate."""
    before = 0.0, 1.0
    for threshold in sorted(set(scores), reverse=True):
        false, missed = (scores[~labels] >= threshold).mean(), (scores[labels] < threshold).mean()
        if false >= missed:
            share = (before[1] - before[0]) / (before[1] - before[0] + false - missed)
            return 100 * (before[0] + share * (false - before[0]))
        before = false, missed
