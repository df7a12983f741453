"""Transfer component analysis (Pan et al., 2011): KHK w = λ (KLK + μI) w, with Wᵀ KHK W = I.

L = eeᵀ has rank one, so KLK = vvᵀ for v = Ke, and R = (μI + vvᵀ)^(-1/2) has a closed form. What is left
is the leading singular vectors of HKR, which need only products with K.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.learn.projection import Decomposition, Projection
from fastcdfg.learn.settings import check_rows
from fastcdfg.learn.svm import default_gamma, require_spread
from fastcdfg_kernels.arrays import (
    Array,
    array_namespace,
    as_double,
    beside,
    cast_like,
    checked_linalg,
    row_blocks,
    to_host,
    value_bytes,
)
from fastcdfg_kernels.distances import DistanceCache
from fastcdfg_kernels.gram import MEMORY_BUDGET, FactoredGram, HalfGram
from fastcdfg_kernels.krylov import SEED, leading_singular
from fastcdfg_kernels.pairwise import (
    Centred,
    centre_rows,
    into_rbf,
    mean_and_variance,
    mean_row,
    rbf,
    squared_lengths,
)

GAMMA_FACTOR = 0.1  # over the total variance; a narrower kernel maps outliers back among the normal rows
TOLERANCE = 5e-5  # the change in an eigenvalue, as a share of itself, at which the search ends
MAX_LANDMARKS = 3072  # rows; their kernel matrix is inverted, at a cost that grows with the cube


def fit_tca(
    source: Array,
    target: Array | None,
    components: int,
    *,
    kernel: str,
    gamma: float | None,
    mu: float,
    budget: int = MEMORY_BUDGET,
    distances: DistanceCache | None = None,
) -> Decomposition:
    """Fit on the rows of both domains. `gamma=None` is GAMMA_FACTOR / their total variance.

    If half the RBF matrix exceeds `budget` bytes, it is approximated through landmark rows.
    """
    parts = [source] if target is None else [source, cast_like(source, target)]
    sizes = [part.shape[0] for part in parts]
    check_rows(sum(sizes))
    count, (centre, variance) = sum(sizes), mean_and_variance(parts)
    if kernel == "linear":
        points = centre_rows(parts, centre)
        require_spread(points.total_variance, count)
        factored = FactoredGram(points.rows, centre)
        values, weights, embedded = _solve(factored, centre, sizes, components, mu, points.total_variance)
        projection = Projection(cast_like(centre, factored.pull(weights)), centre)
        return Decomposition(projection, values, embedded, points.total_variance)
    gamma = gamma or default_gamma(GAMMA_FACTOR, variance, count)
    if count**2 // 2 * value_bytes(source) > budget:
        return _fit_on_landmarks(parts, centre, variance, components, gamma, mu, budget)
    gram = HalfGram(parts, gamma, distances or DistanceCache())
    values, weights, embedded = _solve(gram, centre, sizes, components, mu, 1.0)
    projection = Projection(cast_like(centre, weights), centre, centre_rows(parts, centre), gamma)
    return Decomposition(projection, values, embedded, variance)


def project_from_distances(
    projection: Projection, parts: Sequence[Array], rows: Array, distances: DistanceCache
) -> Array:
    """`projection.apply(rows)`, where the projection's anchors are all the rows of the `parts`."""
    xp, weights, first = array_namespace(rows), projection.weights, 0
    projected = xp.zeros((rows.shape[0], weights.shape[1]), dtype=weights.dtype, device=weights.device)
    for part in parts:
        own_weights = weights[first : first + part.shape[0], :]
        for block, squares in distances.strips(rows, part):
            values = into_rbf(xp.astype(squares, weights.dtype, copy=True), projection.gamma)
            projected[block, :] += values @ own_weights
        first += part.shape[0]
    return projected


def _solve(
    gram: HalfGram | FactoredGram,
    like: Array,
    sizes: list[int],
    components: int,
    mu: float,
    entry_size: float,
) -> tuple[Array, Array, Array]:
    """The eigenvalues, W and KW. Rounding in entries of `entry_size` decides which components are null."""
    xp, count = array_namespace(like), sum(sizes)
    contrast = np.repeat([1 / sizes[0], -1 / sizes[1]], sizes) if len(sizes) == 2 else np.zeros(count)
    shift = gram.times(beside(like, contrast[:, None]))
    stretched = math.sqrt(mu + float(xp.sum(shift * shift)))
    # This form of the coefficient needs no division by |v|, which is 0 for equal domains.
    shrink = 1 / (stretched * (stretched + math.sqrt(mu)))

    def root(block: Array) -> Array:
        return (block - shift @ (shrink * (shift.T @ block))) / math.sqrt(mu)

    def centred(block: Array) -> Array:
        return block - xp.mean(block, axis=0)

    found = leading_singular(
        lambda block: centred(gram.times(root(block))),
        lambda block: root(gram.times(centred(block))),
        like,
        count,
        components,
        tolerance=TOLERANCE,
        noise=20 * float(xp.finfo(like.dtype).eps) * entry_size * math.sqrt(count / mu),
    )
    if found.values.shape[0] == 0:
        raise InputError(f"TCA finds no component: its kernel sees all rows as the same (n_samples={count})")
    weights = root(found.vectors) / found.values
    return found.values**2, weights, cast_like(like, gram.times(weights))


def _fit_on_landmarks(
    parts: Sequence[Array],
    centre: Array,
    variance: float,
    components: int,
    gamma: float,
    mu: float,
    budget: int,
) -> Decomposition:
    """Nyström's method: K ≈ F Fᵀ, where F holds the rows' coordinates in the span of the landmarks."""
    xp = array_namespace(centre)
    sizes = [part.shape[0] for part in parts]
    count = sum(sizes)
    wanted = min(count, max(2 * components, min(MAX_LANDMARKS, budget // (count * value_bytes(centre)))))
    blocks = [
        part[block, :] for part in parts for block in row_blocks(part.shape[0], max(wanted, part.shape[1]))
    ]
    landmarks = centre_rows(
        [_spread_rows(part, -(-wanted * part.shape[0] // count)) for part in parts], centre
    )
    whitening = _inverse_root(landmarks, gamma)
    features = xp.empty((count, whitening.shape[1]), dtype=centre.dtype, device=centre.device)
    start = 0
    for block in blocks:
        values = rbf(centre_rows([block], centre), landmarks, gamma)
        features[start : start + block.shape[0], :] = values @ whitening
        start += block.shape[0]
    factored = FactoredGram(features, mean_row([features]))
    features -= cast_like(features, factored.centre)
    # Every row has length 1 in the kernel's space, so what the features lack is known exactly.
    spread = 1 - float(factored.centre @ factored.centre)
    missed = max(0.0, 1 - Centred(features, squared_lengths(features)).total_variance / max(spread, 1e-30))
    eigenvalues, weights, embedded = _solve(factored, centre, sizes, components, mu, 1.0)
    weights = cast_like(centre, as_double(whitening) @ factored.pull(weights))
    return Decomposition(
        Projection(weights, centre, landmarks, gamma), eigenvalues, embedded, variance, missed
    )


def _spread_rows(rows: Array, count: int) -> Array:
    """Rows evenly spaced along a fixed direction: a fair sample that does not depend on their order."""
    direction = beside(rows, np.random.default_rng(SEED).standard_normal(rows.shape[1]), rows.dtype)
    order = np.argsort(to_host(rows @ direction), kind="stable")
    chosen = order[(np.arange(count) * 2 + 1) * len(order) // (2 * count)]
    return array_namespace(rows).take(rows, beside(rows, chosen), axis=0)


def _inverse_root(landmarks: Centred, gamma: float) -> Array:
    """T such that T Tᵀ inverts the landmarks' kernel matrix, with a ridge above its rounding."""
    xp, count = array_namespace(landmarks.rows), landmarks.rows.shape[0]
    rows = as_double(landmarks.rows)
    exact = Centred(rows, squared_lengths(rows))
    ridge = max(float(xp.finfo(landmarks.rows.dtype).eps), 1e-12) * count
    gram = rbf(exact, exact, gamma) + ridge * xp.eye(count, dtype=xp.float64, device=rows.device)
    with checked_linalg(rows):
        return cast_like(landmarks.rows, xp.linalg.inv(xp.linalg.cholesky(gram)).T)
