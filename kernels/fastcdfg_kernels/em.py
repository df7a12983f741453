"""Full-covariance expectation-maximization, and the cross-validated search for the number of clusters.

A mixture is `(weights, means, covariances)`. It grows by splitting its widest clusters, so each size
starts from the last one's solution and needs only a few rounds. Every function is serial and free of
chance: callers run separate problems on separate threads.
"""

import numpy as np

from fastcdfg_kernels.compiling import kernel, subroutine
from fastcdfg_kernels.gaussians import (
    TILE,
    Array,
    exponentiate,
    load_tile,
    pack_into,
    packing_room,
    weighted_log_densities,
)
from fastcdfg_kernels.simd import LANES, lane_sum, load, splat, store

Mixture = tuple[Array, Array, Array]

TOLERANCE = 1e-3
"""EM stops when a round gains less than this, in nats a point."""
MAX_ROUNDS = 100  # a bound on the time; a mixture that has just been split needs about ten


def _tiled(points: Array) -> Array:
    padded = np.zeros((len(points), -(-points.shape[1] // TILE) * TILE), np.float32)
    padded[:, : points.shape[1]] = points
    return np.ascontiguousarray(padded.reshape(len(points), -1, TILE).swapaxes(0, 1))


def _room(count: int, width: int) -> tuple[Array, ...]:
    """The working arrays of EM for a mixture of this size."""
    packed, scratch = packing_room(count, width)
    sums = np.empty((count, packed.shape[1] * LANES), np.float32)
    return sums, packed, scratch, np.empty((count, TILE), np.float32), *np.empty((2, TILE), np.float32)


@subroutine(error_model="numpy")
def _expect(tiles: Array, size: int, held_from: int, held_to: int, means: Array, room: tuple) -> tuple:
    """Fill `sums` with each cluster's moments, leaving out the held-out points.

    Returns the summed log-likelihoods of the training points and of the held-out ones. Second moments
    are sums of `r (x - mean) xᵀ`: centring one factor is enough to keep float32 accurate.
    """
    (count, width), (sums, packed, _, shares, peak, total) = means.shape, room
    for at in range(0, sums.size, LANES):
        store(sums, at, splat(0.0))
    trained = held = 0.0
    for t in range(len(tiles)):
        start, first = t * width * TILE, t * TILE
        weighted_log_densities(tiles, start, width, packed, np.int64(0), count, shares, peak)
        exponentiate(shares, count, peak, total)
        product = held_product = 1.0
        for lane in range(min(TILE, size - first)):
            if held_from <= first + lane < held_to:
                held += peak[lane]
                held_product *= total[lane]
            else:
                trained += peak[lane]
                product *= total[lane]
        trained += np.log(product)
        held += np.log(held_product)
        for lane in range(TILE):
            is_used = first + lane < size and not held_from <= first + lane < held_to
            total[lane] = np.float32(1) / total[lane] if is_used else np.float32(0)
        s0, s1, s2, s3 = load_tile(total, np.int64(0))
        at = 0
        for k in range(count):
            r0, r1, r2, r3 = load_tile(shares, k * TILE)
            r0, r1, r2, r3 = r0 * s0, r1 * s1, r2 * s2, r3 * s3
            store(sums, at, load(sums, at) + ((r0 + r1) + (r2 + r3)))
            at += LANES
            for a in range(width):
                x0, x1, x2, x3 = load_tile(tiles, start + a * TILE)
                mean = splat(means[k, a])
                d0, d1, d2, d3 = r0 * (x0 - mean), r1 * (x1 - mean), r2 * (x2 - mean), r3 * (x3 - mean)
                store(sums, at, load(sums, at) + ((d0 + d1) + (d2 + d3)))
                at += LANES
                for b in range(a + 1):
                    x0, x1, x2, x3 = load_tile(tiles, start + b * TILE)
                    store(sums, at, load(sums, at) + d0 * x0 + d1 * x1 + d2 * x2 + d3 * x3)
                    at += LANES
    return trained, held


@subroutine(error_model="numpy")
def _maximize(sums: Array, size: int, floor: float, mixture: Mixture, shift: Array) -> None:
    weights, means, covariances = mixture
    count, width = means.shape
    for k in range(count):
        at = k * sums.shape[1]
        mass = np.float64(lane_sum(load(sums, at)))
        weights[k] = mass / size
        if mass < 1e-4:
            continue
        at += LANES
        for a in range(width):
            shift[a] = lane_sum(load(sums, at)) / mass
            for b in range(a + 1):
                moment = lane_sum(load(sums, at + (b + 1) * LANES)) / mass
                covariances[k, a, b] = covariances[k, b, a] = moment - shift[a] * (means[k, b] + shift[b])
            covariances[k, a, a] += floor
            at += (a + 2) * LANES
        for a in range(width):
            means[k, a] += shift[a]


@kernel(nogil=True)
def _converge(
    tiles: Array,
    size: int,
    held_from: int,
    held_to: int,
    floor: float,
    mixture: Mixture,
    rounds: int,
    room: tuple,
) -> float:
    """Run EM in place on the points outside `held_from:held_to`; the log-likelihood of those inside."""
    (weights, means, covariances), (sums, packed, scratch, _, _, _) = mixture, room
    training_size, before, held = size - (held_to - held_from), -np.inf, 0.0
    for round_ in range(rounds + 1):
        pack_into(weights, means, covariances, packed, scratch)
        trained, held = _expect(tiles, size, held_from, held_to, means, room)
        if round_ == rounds or (round_ > 2 and trained - before < TOLERANCE * training_size):
            break
        _maximize(sums, training_size, floor, mixture, scratch[0, 0])
        before = trained
    return held


def split_widest(mixture: Mixture) -> Mixture:
    """One more cluster: the one that spreads most weight furthest is cut across its length."""
    count, width = mixture[1].shape
    grown = np.empty(count + 1), np.empty((count + 1, width)), np.empty((count + 1, width, width))
    _split_into(mixture, grown, np.empty(width), np.empty(width))
    return grown


@kernel(error_model="numpy")
def _split_into(mixture: Mixture, grown: Mixture, axis: Array, step: Array) -> None:
    (count, width), (weights, means, covariances) = mixture[1].shape, grown
    widest, most = 0, -1.0
    for k in range(count):
        spread = 0.0
        for a in range(width):
            spread += mixture[2][k, a, a]
        if mixture[0][k] * np.sqrt(spread) > most:
            widest, most = k, mixture[0][k] * np.sqrt(spread)
    for k in range(count + 1):
        source = k if k < count else widest
        weights[k] = mixture[0][source] / (2 if source == widest else 1)
        for a in range(width):
            means[k, a] = mixture[1][source, a]
            for b in range(width):
                covariances[k, a, b] = mixture[2][source, a, b]
    # Power iteration. `step` ends as one deviation along the axis, so the halves stay positive definite.
    for a in range(width):
        step[a] = 1 / (a + np.pi)
    for _ in range(12):
        for a in range(width):
            axis[a] = step[a]
        variance = 0.0
        for a in range(width):
            step[a] = 0
            for b in range(width):
                step[a] += covariances[widest, a, b] * axis[b]
            variance += step[a] * axis[a]
        for a in range(width):
            step[a] *= 0.8 / np.sqrt(max(variance, 1e-30))
    for k, sign in (widest, 1), (count, -1):
        for a in range(width):
            means[k, a] += sign * step[a]
            for b in range(width):
                covariances[k, a, b] -= step[a] * step[b]


def one_cluster(width: int) -> Mixture:
    return np.ones(1), np.zeros((1, width)), np.eye(width)[None]


def refine(points: Array, mixture: Mixture, floor: float, rounds: int) -> None:
    """Run up to `rounds` of EM in place. `floor` is added to each covariance's diagonal."""
    _converge(_tiled(points), points.shape[1], 0, 0, floor, mixture, rounds, _room(*mixture[1].shape))


def fit_mixture(points: Array, count: int, floor: float) -> Mixture:
    """A mixture of `count` clusters for `points` `(d, n)`, grown by half at each stage."""
    mixture = one_cluster(len(points))
    while len(mixture[0]) < count:
        refine(points, mixture, floor, 4)
        for _ in range(min(-(-len(mixture[0]) // 2), count - len(mixture[0]))):
            mixture = split_widest(mixture)
    refine(points, mixture, floor, MAX_ROUNDS)
    return mixture


def search_mixture(
    points: Array, folds: int, floor: float, min_gain: float, patience: int, most: int
) -> tuple[Mixture, float]:
    """Add clusters until `patience` sizes in a row fail to raise the held-out log-likelihood by `min_gain`.

    Folds are consecutive runs of `points`, so shuffle them first. Returns the mixture of the best size,
    fitted on all points, and that size's mean held-out log-likelihood.
    """
    size, tiles = points.shape[1], _tiled(points)
    mixtures = [one_cluster(len(points)) for _ in range(folds)]
    best, best_score, failures = mixtures[0], -np.inf, 0
    for count in range(1, most + 1):
        score, room = 0.0, _room(count, len(points))
        for fold in range(folds):
            if count > 1:
                mixtures[fold] = split_widest(mixtures[fold])
            held_from, held_to = fold * size // folds, (fold + 1) * size // folds
            score += (
                _converge(tiles, size, held_from, held_to, floor, mixtures[fold], MAX_ROUNDS, room) / size
            )
        if score > best_score + min_gain:
            best, best_score, failures = mixtures[0], score, 0
        elif (failures := failures + 1) == patience:
            break
    refine(points, best, floor, MAX_ROUNDS)
    return best, best_score
