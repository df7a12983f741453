"""The one-class SVM: BLAS computes kernel rows, and Numba optimizes a working set at a time.

The scaling is libsvm's: 0 ≤ alpha ≤ 1 and Σ alpha = nu · rows.
"""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.learn.settings import check_rows
from fastcdfg.support.profiling import stage
from fastcdfg_kernels.arrays import Array, array_namespace, as_double, beside, row_blocks, to_host
from fastcdfg_kernels.gram import LinearRows, RbfRowCache, project_double
from fastcdfg_kernels.pairwise import Centred, centre_rows, log_rbf_sum, mean_row, varying_columns
from fastcdfg_kernels.smo import optimize_pairs

TOLERANCE = 1e-3  # of the gradient, as in libsvm
WORKING_SET = 512  # rows, whose kernel matrix fits a second-level cache; it doubles if progress is slow
MAX_WORKING_SET = 8192  # rows, whose kernel matrix takes 256 MiB
MAX_ROUNDS = 1000  # working sets; ordinary fits take a few
ROW_CACHE_BYTES = 1 << 30
_MIN_NARROWED_ROWS = 512  # scoring fewer takes too little time to pay for a copy of the support vectors


@dataclass(frozen=True)
class RbfScorer:
    centre: Array
    support: Centred
    log_alpha: Array
    gamma: float

    def anomaly_scores(self, rows: Array) -> Array:
        """-log Σ alpha k(row, support vector). Unlike the sum itself, it never ties by underflow."""
        xp = array_namespace(rows)
        blocks = row_blocks(rows.shape[0], max(self.support.rows.shape), 1 << 21)
        with stage("svm", rows.shape[0]):
            columns = varying_columns(self.support.rows, 0.0) if rows.shape[0] >= _MIN_NARROWED_ROWS else None
            support = self.support.in_columns(columns)
            centred = (centre_rows([rows[block, :]], self.centre, columns) for block in blocks)
            return -xp.concat([log_rbf_sum(block, support, self.log_alpha, self.gamma) for block in centred])

    def kernel_sums(self, rows: Array) -> Array:
        return array_namespace(rows).exp(-self.anomaly_scores(rows))


@dataclass(frozen=True)
class LinearScorer:
    direction: Array

    def anomaly_scores(self, rows: Array) -> Array:
        return -self.kernel_sums(rows)

    def kernel_sums(self, rows: Array) -> Array:
        with stage("svm", rows.shape[0]):
            return project_double(rows, self.direction)


@dataclass(frozen=True)
class SvmSolution:
    scorer: RbfScorer | LinearScorer
    alpha: np.ndarray
    offset: float  # the kernel sum on the boundary
    steps: int


@dataclass(frozen=True)
class _RangeScaling:
    middle: Array
    factors: Array  # 0 for a feature that never varies

    @classmethod
    def of(cls, rows: Array) -> Self:
        xp = array_namespace(rows)
        low, high = xp.min(rows, axis=0), xp.max(rows, axis=0)
        varies = high - low > xp.finfo(rows.dtype).smallest_normal
        spans = xp.where(varies, high - low, xp.full_like(low, np.inf))
        return cls((low + high) / 2, 2 / spans)


class SvmProblem:
    """Training rows and a kernel. Solutions for several values of nu share its kernel rows.

    `gamma=None` is 1 / the total variance of the rows. The kernel `linear-scaled` is the linear one after
    each feature has been scaled to span -1 to 1 over these rows, as libsvm's `svm-scale` does by default.
    Where that would put the origin among the rows, so that no plane could separate them, nothing is scaled.
    """

    def __init__(self, rows: Array, kernel: str, gamma: float | None, budget: int = ROW_CACHE_BYTES) -> None:
        check_rows(rows.shape[0])
        self._unscaled = rows
        self._scaling = _RangeScaling.of(rows) if kernel == "linear-scaled" else None
        if self._scaling:
            rows = (rows - self._scaling.middle) * self._scaling.factors
        self._centre = mean_row([rows])
        self._points = centre_rows([rows], self._centre)
        variance = self._points.total_variance
        self._kernel: RbfRowCache | LinearRows
        self.gamma: float | None = None
        if kernel == "rbf":
            self.gamma = gamma or default_gamma(1.0, variance, rows.shape[0])
            self._kernel = RbfRowCache(self._points, self.gamma, budget)
            self._scale = min(1.0, self.gamma * variance) or 1.0
        else:
            self._kernel = LinearRows(self._points)
            self._scale = min(1.0, variance) or 1.0

    def solve(self, nu: float, tolerance: float = TOLERANCE) -> SvmSolution:
        with stage("svm", self._points.rows.shape[0]):
            return self._solve(nu, tolerance)

    def _solve(self, nu: float, given_tolerance: float) -> SvmSolution:
        count = self._points.rows.shape[0]
        total = nu * count
        if isinstance(self._kernel, RbfRowCache):
            gradient, similarity = np.zeros(count), -to_host(self._points.squares)
        else:
            # With Σ alpha fixed, the centre of the rows only adds a constant and this linear term.
            similarity = to_host(project_double(self._points.rows, as_double(self._centre)))
            gradient = total * similarity
        # The rows least like the mean are a close guess at the support vectors.
        alpha = np.empty(count)
        alpha[np.argsort(similarity, kind="stable")] = np.clip(total - np.arange(count), 0, 1)
        gradient += self._kernel.combine(np.flatnonzero(alpha), alpha[alpha > 0])
        # libsvm's tolerance is absolute, which is too loose where kernel values vary little.
        tolerance = given_tolerance * self._scale * min(1.0, total)
        steps = self._optimize(alpha, gradient, tolerance)
        support, offset = np.flatnonzero(alpha), _boundary(alpha, gradient)
        if isinstance(self._kernel, RbfRowCache):
            vectors = self._points.take(beside(self._centre, support))
            log_alpha = beside(self._centre, np.log(alpha[support]))
            return SvmSolution(
                RbfScorer(self._centre, vectors, log_alpha, self._kernel.gamma), alpha, offset, steps
            )
        centre = as_double(self._centre)
        direction = self._kernel.weighted_sum(support, alpha[support]) + total * centre
        # The solver leaves |w|² / 2 within total · tolerance of its optimum.
        if float(direction @ direction) <= 2 * total * tolerance:
            if self._scaling:
                return SvmProblem(self._unscaled, "linear", None)._solve(nu, given_tolerance)
            raise InputError(
                "the linear one-class SVM is degenerate: its training rows surround the origin, as centred "
                "data does, so w = 0 and any ranking would be noise; use the RBF kernel, or do not centre"
            )
        offset += float(direction @ centre)
        if self._scaling:
            # The scaling is affine, so the scorer can take rows as they come.
            direction = direction * as_double(self._scaling.factors)
            offset += float(direction @ as_double(self._scaling.middle))
        return SvmSolution(LinearScorer(direction), alpha, offset, steps)

    def _optimize(self, alpha: np.ndarray, gradient: np.ndarray, tolerance: float) -> int:
        steps, size = 0, WORKING_SET
        for finished in range(1, MAX_ROUNDS + 1):
            order = np.argsort(gradient, kind="stable")
            can_rise, can_fall = order[alpha[order] < 1], order[alpha[order] > 0][::-1]
            violation = gradient[can_fall[0]] - gradient[can_rise[0]] if len(can_rise) else 0.0
            if violation <= tolerance:
                return steps
            chosen = np.union1d(can_rise[: size // 2], can_fall[: size // 2])
            updated = alpha[chosen]
            # Early rounds need not be exact, since the next update of the gradient undoes their detail.
            goal = max(tolerance / 10, violation / 1000)
            gram = np.ascontiguousarray(self._kernel.among(chosen))
            steps += optimize_pairs(gram, updated, gradient[chosen], goal, 100 * len(chosen))
            change = updated - alpha[chosen]
            if not change.any():
                break
            gradient += self._kernel.combine(chosen[change != 0], change[change != 0])
            alpha[chosen] = updated
            if finished % 4 == 0:
                size = min(2 * size, MAX_WORKING_SET)
        warnings.warn(
            f"the one-class SVM stopped at a violation of {violation:.2g}", RuntimeWarning, stacklevel=2
        )
        return steps


def require_spread(total_variance: float, count: int) -> None:
    if total_variance == 0:
        raise InputError(f"the training rows are all the same (n_samples={count}); there is nothing to learn")


def default_gamma(factor: float, total_variance: float, count: int) -> float:
    require_spread(total_variance, count)
    return factor / total_variance


def _boundary(alpha: np.ndarray, gradient: np.ndarray) -> float:
    """The gradient of the free support vectors or, without any, the middle of the gap between the rest."""
    free = (alpha > 0) & (alpha < 1)
    if free.any():
        return float(gradient[free].mean())
    outside = gradient[alpha == 1].max()
    return float((outside + gradient[alpha == 0].min()) / 2 if (alpha == 0).any() else outside)
