"""From vectors to anomaly scores: a transfer, then a scorer. Sweeps and `fit` build their models here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.learn.covariance import GaussianScorer, recolour
from fastcdfg.learn.own_estimators import OwnEstimator, OwnProjection, OwnScorer, sees_target
from fastcdfg.learn.pca import fit_pca
from fastcdfg.learn.projection import Decomposition, Projection
from fastcdfg.learn.settings import Settings
from fastcdfg.learn.svm import RbfScorer, SvmProblem
from fastcdfg.learn.tca import fit_tca, project_from_distances
from fastcdfg.support.profiling import stage
from fastcdfg_kernels.arrays import Array, array_namespace, beside, to_host
from fastcdfg_kernels.distances import DistanceCache
from fastcdfg_kernels.krylov import SEED
from fastcdfg_kernels.pairwise import mean_and_variance

MAX_NORMAL_SCORE = 1e4
"""With the default gamma, the RBF SVM's score is about a squared distance over the source's variance.

Past this, the target's normal rows lie a hundred deviations from the source's, which say nothing of them.
"""

_ROUNDING_STEPS = 4  # rows that differ by no more than this many roundings of their type are the same
_PROBE_ROWS = 64


class RowScorer(Protocol):
    def anomaly_scores(self, rows: Array) -> Array: ...


@dataclass(frozen=True)
class VectorModel:
    projection: Projection | OwnProjection | None
    scorer: RowScorer

    def anomaly_scores(self, rows: Array) -> Array:
        """A score for each of the target's rows. Higher is more anomalous."""
        return self.scorer.anomaly_scores(self.projection.apply(rows) if self.projection else rows)

    @property
    def saturated_score(self) -> float:
        """The score of every row that is far from all training rows; infinite if scores have no such limit.

        An RBF kernel is 0 for such rows, so TCA projects them all on the origin.
        """
        if not isinstance(self.projection, Projection) or self.projection.anchors is None:
            return math.inf
        origin = array_namespace(self.projection.weights).zeros_like(self.projection.weights[:1, :])
        return float(self.scorer.anomaly_scores(origin)[0])


def fit_vectors(settings: Settings, source: Array, target: Array | None = None) -> VectorModel:
    """The model of one cell of a sweep, from the normal rows of the source and of the target."""
    model = ModelBuilder(settings, [source] if target is None else [source, target]).model(settings)
    if target is not None and settings.svm_gamma is None and isinstance(model.scorer, RbfScorer):
        probe = target[:: -(-target.shape[0] // _PROBE_ROWS), :]
        if np.median(to_host(model.anomaly_scores(probe))) > MAX_NORMAL_SCORE:
            raise InputError(
                "the source's frames vary too little to say what is normal for this camera; "
                "choose a source with more going on, or fit without one"
            )
    return model


def with_min_deviation(rows: Array, deviation: float) -> Array:
    """Training rows whose columns vary by at least `deviation` on average. Seeded noise adds what they lack.

    Every method takes its scale from the training rows, so on a calm scene it would magnify differences
    that mean nothing.
    """
    lacking = deviation and deviation**2 - mean_and_variance([rows])[1] / rows.shape[1]
    if lacking <= 0:
        return rows
    return rows + beside(rows, np.random.default_rng(SEED).normal(0, lacking**0.5, rows.shape), rows.dtype)


def fitted_on(settings: Settings, source: Any, target: Any) -> tuple[Any, ...]:
    """Which of two domains a transfer is fitted on, in the order that `ModelBuilder` takes them.

    Cells share a fit if this and `Settings.transfer_only` are equal. TCA is the same in both directions.
    """
    transfer = settings.transfer
    if transfer == "tca":
        return tuple(sorted({source, target}))
    needs_target = sees_target(transfer) if isinstance(transfer, OwnEstimator) else transfer == "coral"
    return (source, target) if needs_target and source != target else (source,)


class ModelBuilder:
    """One fitted transfer, and the models that share it.

    `rows` holds the normal rows of the source, then those of the target if it is another domain. A model may
    keep fewer components than `settings` has. Consecutive SVMs that differ only in nu share kernel rows.
    TCA takes its distances from `distances`, which other builders may share.
    """

    def __init__(
        self, settings: Settings, rows: Sequence[Array], distances: DistanceCache | None = None
    ) -> None:
        require_same_width(rows[0], rows[-1])
        self._given, self._distances = rows, distances or DistanceCache()
        self._transfer = settings.transfer
        self._decomposition: Decomposition | None = None
        self._projection: Projection | OwnProjection | None = None
        self._problem: tuple[object, SvmProblem] | None = None
        with stage("transfer", 0 if settings.transfer == "none" else rows[0].shape[0]):
            self._training_rows = self._fit_transfer(settings, *rows)

    def _fit_transfer(self, settings: Settings, source: Array, target: Array | None = None) -> list[Array]:
        """The rows that scorers are fitted on, for each domain that can be a source."""
        if settings.transfer != "tca" or target is None:
            _require_variation(source)
        if isinstance(settings.transfer, OwnEstimator):
            self._projection = OwnProjection(settings.transfer, source, source if target is None else target)
            return [self._projection.embedded]
        if settings.components is None:
            return [
                recolour(source, target) if settings.transfer == "coral" and target is not None else source
            ]
        if settings.tca_kernel is None or settings.mu is None:
            found = fit_pca(source, settings.components)
        else:
            options: Any = {"kernel": settings.tca_kernel, "gamma": settings.tca_gamma, "mu": settings.mu}
            found = fit_tca(source, target, settings.components, distances=self._distances, **options)
        self._decomposition, self._projection = found, found.projection
        return [found.embedded[: source.shape[0], :], found.embedded[source.shape[0] :, :]]

    def project(self, rows: Array) -> Array:
        """The target's rows with every component. `narrow` makes them fit the scorer of one model."""
        found = self._decomposition
        if found and found.projection.anchors and found.landmark_error is None:
            with stage("transfer", rows.shape[0]):
                return project_from_distances(found.projection, self._given, rows, self._distances)
        return self._projection.apply(rows) if self._projection else rows

    def narrow(self, rows: Array, settings: Settings) -> Array:
        return rows[:, : min(settings.components, rows.shape[1])] if settings.components else rows

    def model(self, settings: Settings, source: int = 0) -> VectorModel:
        """A scorer fitted on the source's rows alone. With TCA, either domain can be the source."""
        if self._transfer == "tca":
            _require_variation(self._given[source])
        rows, projection = self.narrow(self._training_rows[source], settings), self._projection
        if isinstance(projection, Projection):
            projection = replace(projection, weights=self.narrow(projection.weights, settings))
        return VectorModel(projection, self._fit_scorer(settings, rows, source))

    def _fit_scorer(self, settings: Settings, rows: Array, source: int) -> RowScorer:
        if isinstance(settings.scorer, OwnEstimator):
            return OwnScorer(settings.scorer, rows)
        if settings.scorer == "gaussian":
            return GaussianScorer(rows)
        if settings.scorer == "knn":
            from fastcdfg.learn.knn import NeighbourScorer  # Its kernels take time to import.

            return NeighbourScorer(rows)
        assert settings.svm_kernel is not None and settings.nu is not None
        key = source, rows.shape[1], settings.svm_kernel, settings.svm_gamma
        if self._problem is None or self._problem[0] != key:
            self._problem = None  # Its kernel rows are freed before the next ones are made.
            self._problem = key, SvmProblem(rows, settings.svm_kernel, settings.svm_gamma)
        return self._problem[1].solve(settings.nu).scorer

    def facts(self, settings: Settings) -> dict[str, Any]:
        """What the data decided for the model that was built last, as columns of the results."""
        facts: dict[str, Any] = {}
        if settings.scorer == "svm" and self._problem:
            facts["svm_gamma_used"] = self._problem[1].gamma
        if (found := self._decomposition) is None:
            return facts
        facts["components_kept"] = kept = self.narrow(found.embedded, settings).shape[1]
        if self._transfer == "pca":
            share = float(to_host(found.eigenvalues)[:kept].sum()) / found.total_variance
            return facts | {"variance_kept": min(1.0, share)}
        return facts | {
            "tca_gamma_used": found.projection.gamma or None,
            "landmark_error": found.landmark_error,
        }


def require_same_width(source: Array, target: Array) -> None:
    if source.shape[1] != target.shape[1]:
        raise InputError(f"the source has {source.shape[1]} features, and the target has {target.shape[1]}")


def _require_variation(rows: Array) -> None:
    """Some methods would return a model for such a source, and its scores would owe nothing to the source."""
    xp, count = array_namespace(rows), rows.shape[0]
    # Nearly every source shows its variation in a few rows, which spares a pass over them all.
    for part in (rows[:: -(-count // _PROBE_ROWS), :], rows):
        centre, variance = mean_and_variance([part])
        if variance > (_ROUNDING_STEPS * float(xp.finfo(rows.dtype).eps)) ** 2 * float(centre @ centre):
            return
    raise InputError(
        f"the source's training rows are all the same (n_samples={count}); there is nothing to learn"
    )
