"""Frame-level measures, in percent. A higher score is more anomalous."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastcdfg.errors import InputError


class Roc(NamedTuple):
    """The corners of the curve, from (0, 0) to (1, 1). Tied scores make one sloping segment."""

    false_positive_rate: np.ndarray
    true_positive_rate: np.ndarray

    @property
    def auc(self) -> float:
        return 100 * float(np.trapezoid(self.true_positive_rate, self.false_positive_rate))

    @property
    def eer(self) -> float:
        """The false-positive rate where it equals the miss rate, interpolated along the curve."""
        return 100 * float(
            np.interp(1.0, self.false_positive_rate + self.true_positive_rate, self.false_positive_rate)
        )


def roc(labels: ArrayLike, scores: ArrayLike) -> Roc:
    """The ROC curve, whose rates run from 0 to 1.

    `labels` and `scores` have the shape (frames,). A label is 1 or True where the frame is anomalous.
    """
    false_alarms, hits = _counts_above(labels, scores)
    return Roc(np.append(0, false_alarms / false_alarms[-1]), np.append(0, hits / hits[-1]))


def auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """The area under the ROC curve, in percent. The arguments are as for `roc`, of shape (frames,)."""
    return roc(labels, scores).auc


def eer(labels: ArrayLike, scores: ArrayLike) -> float:
    """The equal error rate, in percent. The arguments are as for `roc`, of shape (frames,)."""
    return roc(labels, scores).eer


def average_precision(labels: ArrayLike, scores: ArrayLike) -> float:
    """The precision at each threshold, weighted by the recall that it adds, in percent.

    This is scikit-learn's `average_precision_score`: the curve is not interpolated. `labels` and `scores`
    have the shape (frames,).
    """
    false_alarms, hits = _counts_above(labels, scores)
    return 100 * float(np.diff(hits, prepend=0) @ (hits / (hits + false_alarms)) / hits[-1])


def macro_auc(labels: ArrayLike, scores: ArrayLike, lengths: Sequence[int]) -> float | None:
    """The unweighted mean AUC of the clips that have both classes, in percent; None if no clip has.

    `labels` and `scores` have the shape (frames,), with the clips in turn. `lengths` holds each clip's
    number of frames. Clips are not padded, and their scores are not rescaled.
    """
    labels, scores = _checked(labels, scores)
    if sum(lengths) != len(labels) or min(lengths, default=0) < 0:
        raise InputError(f"the clips' lengths must add up to the {len(labels)} frames")
    ends = np.cumsum(lengths)[:-1]
    clips = zip(np.split(labels, ends), np.split(scores, ends), strict=True)
    areas = [auc(truth, values) for truth, values in clips if truth.any() and not truth.all()]
    return float(np.mean(areas)) if areas else None


def _checked(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    labels, scores = np.asarray(labels), np.asarray(scores, dtype=np.float64)
    if labels.ndim != 1 or labels.shape != scores.shape:
        raise InputError(
            f"labels and scores must be two lists of one length, not {labels.shape} and {scores.shape}"
        )
    if not ((labels == 0) | (labels == 1)).all():
        raise InputError("labels must be 0 for normal frames and 1 for anomalous ones")
    if np.isnan(scores).any():
        raise InputError("the scores hold NaN")
    return labels == 1, scores


def _counts_above(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """How many normal and how many anomalous frames reach each distinct score, from the highest down."""
    labels, scores = _checked(labels, scores)
    if labels.all() or not labels.any():
        raise InputError("the labels hold one class only, and AUC and EER need both")
    order = np.argsort(-scores)
    ranked = scores[order]
    ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
    hits = np.cumsum(labels[order])[ends]
    return ends + 1 - hits, hits
