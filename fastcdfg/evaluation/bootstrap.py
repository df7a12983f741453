"""Confidence intervals for AUC and EER. Neighbouring frames are alike, so whole blocks are resampled."""

from collections.abc import Sequence

import numpy as np

RESAMPLES, SEED = 1000, 0
TAIL = 0.025  # the share of resamples on each side of a 95% interval
MIN_CLIPS = 8  # fewer give too few distinct resamples, so they are cut into about CUT_BLOCKS blocks
CUT_BLOCKS = 12
MAX_BLOCKS = 64  # the cost grows with their square, and more would hardly change an interval


def frame_blocks(lengths: Sequence[int]) -> np.ndarray:
    """The block of each frame: its clip, unless there are too few clips to resample or needlessly many."""
    clip_of = np.repeat(np.arange(len(lengths)), lengths)
    if len(lengths) >= MIN_CLIPS:
        return clip_of * min(len(lengths), MAX_BLOCKS) // len(lengths)
    pieces = [min(length, max(1, round(CUT_BLOCKS * length / sum(lengths)))) for length in lengths]
    firsts = np.cumsum([0, *pieces])
    return np.concatenate(
        [first + np.arange(n) * cut // n for first, cut, n in zip(firsts, pieces, lengths, strict=False)]
    )


class Bootstrap:
    """One set of resamples of a test set. Detectors that share it can be compared resample by resample."""

    def __init__(self, labels: np.ndarray, lengths: Sequence[int], seed: int = SEED) -> None:
        self._labels, self._blocks = labels, frame_blocks(lengths)
        count = self._blocks[-1] + 1
        sizes = np.stack(
            [np.bincount(self._blocks[labels == kind], minlength=count) for kind in (False, True)]
        )
        random, draws = np.random.default_rng(seed), np.empty((0, count))
        while len(draws) < RESAMPLES:
            drawn = random.multinomial(count, np.full(count, 1 / count), RESAMPLES)
            draws = np.vstack([draws, drawn[(drawn @ sizes.T).all(axis=1)]])
        self.weights = draws[:RESAMPLES]
        self._normal, self._anomalous = sizes @ self.weights.T

    def resample(self, scores: np.ndarray) -> np.ndarray:
        """AUC and EER in percent, of shape (2, RESAMPLES)."""
        levels, rank = np.unique(-scores, return_inverse=True)
        count = self.weights.shape[1]
        cells = (self._labels * (len(levels) + 1) + rank + 1) * count + self._blocks
        at_level = (
            np.bincount(cells, minlength=2 * (len(levels) + 1) * count).reshape(2, -1, count).astype(float)
        )
        normal_above, anomalous_above = at_level.cumsum(axis=1)
        # wins[i, j] counts the pairs in which block j's anomalous frame outranks block i's normal one.
        wins = at_level[0].T @ (anomalous_above - at_level[1] / 2)
        auc = np.vecdot(self.weights @ wins, self.weights) / (self._normal * self._anomalous)

        def rates(level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            false_rate = np.vecdot(normal_above[level], self.weights) / self._normal
            return false_rate, false_rate + np.vecdot(anomalous_above[level], self.weights) / self._anomalous

        low, high = np.zeros(RESAMPLES, int), np.full(RESAMPLES, len(levels))
        while (high - low > 1).any():
            middle = (low + high) // 2
            is_past = rates(middle)[1] >= 1
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
        (false_low, sum_low), (false_high, sum_high) = rates(low), rates(high)
        eer = false_low + (false_high - false_low) * (1 - sum_low) / (sum_high - sum_low)
        return 100 * np.stack([auc, eer])


def interval(resamples: np.ndarray) -> np.ndarray:
    """The 95% percentile interval along the last axis; the bounds make the first axis."""
    return np.quantile(resamples, [TAIL, 1 - TAIL], axis=-1)


def is_undecided(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Whether the interval of the difference of paired resamples holds zero."""
    return np.maximum((left < right).mean(axis=-1), (left > right).mean(axis=-1)) <= 1 - TAIL
