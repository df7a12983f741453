"""A user's estimators as transfers and scorers: scikit-learn's, PyOD's, skada's, or any like them."""

import inspect
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from fastcdfg.errors import InputError
from fastcdfg_kernels.arrays import Array, to_host

_SCORING_METHODS = ("anomaly_score", "score_samples", "decision_function")
# skada marks a source with a positive number, and a target with a negative one.
_SOURCE_DOMAIN, _TARGET_DOMAIN = 1, -2


@dataclass(frozen=True)
class OwnEstimator:
    """An unfitted estimator, its name in the tables, and a hash of its code and parameters."""

    name: str
    fingerprint: str
    estimator: Any = field(compare=False)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def of(cls, role: str, name: str, estimator: Any) -> Self:
        """`role` is `transfer` or `scorer`. The user's object is never fitted or changed."""
        from fastcdfg.support.fingerprint import fingerprint

        methods = ("transform",) if role == "transfer" else _SCORING_METHODS
        if isinstance(estimator, type):
            raise InputError(f"{role} {name} is a class; give an instance, as in {estimator.__name__}()")
        if not hasattr(estimator, "fit") or not any(hasattr(estimator, method) for method in methods):
            advice = "; set novelty=True" if getattr(estimator, "novelty", None) is False else ""
            raise InputError(f"{role} {name} needs the methods fit and {' or '.join(methods)}{advice}")
        unfitted = _unfitted_copy(estimator)
        return cls(name, fingerprint(unfitted, f"{role} {name}"), unfitted)


def _unfitted_copy(estimator: Any) -> Any:
    from sklearn.base import clone

    return clone(estimator, safe=False)


def _host_copy(rows: Array) -> np.ndarray:
    """Other cells share these rows, and an estimator may work in place."""
    return np.array(to_host(rows))


class OwnScorer:
    def __init__(self, own: OwnEstimator, rows: Array) -> None:
        self._name, self._fitted = own.name, _unfitted_copy(own.estimator)
        self._fitted.fit(_host_copy(rows))

    def anomaly_scores(self, rows: Array) -> np.ndarray:
        """Higher is more anomalous, as in PyOD. In scikit-learn, higher is more normal."""
        last = self._fitted
        while hasattr(last, "steps"):
            last = last.steps[-1][1]
        if hasattr(last, "decision_scores_"):
            method, sign = "decision_function", 1
        else:
            method = next(method for method in _SCORING_METHODS if hasattr(self._fitted, method))
            sign = 1 if method == "anomaly_score" else -1
        scores = np.asarray(getattr(self._fitted, method)(_host_copy(rows)), np.float64)
        if scores.shape not in ((rows.shape[0],), (rows.shape[0], 1)):
            raise InputError(f"scorer {self._name} must give one score for each row, not {scores.shape}")
        return sign * scores.reshape(-1)


def sees_target(own: OwnEstimator) -> bool:
    """Whether a transformer's `fit` takes the target's rows, in our way or in skada's."""
    return bool({"target", "sample_domain"} & inspect.signature(own.estimator.fit).parameters.keys())


class OwnProjection:
    """A fitted transformer. `embedded` is what it makes of the source's training rows."""

    def __init__(self, own: OwnEstimator, source: Array, target: Array) -> None:
        self._name, self._fitted = own.name, _unfitted_copy(own.estimator)
        parameters = inspect.signature(self._fitted.fit).parameters
        self._marks_domains = "sample_domain" in parameters
        rows, extra = _host_copy(source), {}
        if self._marks_domains:
            sizes = [source.shape[0], target.shape[0]]
            rows = np.concatenate([rows, to_host(target)])
            extra["sample_domain"] = np.repeat([_SOURCE_DOMAIN, _TARGET_DOMAIN], sizes)
        elif "target" in parameters:
            extra["target"] = _host_copy(target)
        if hasattr(self._fitted, "fit_transform"):
            embedded = self._fitted.fit_transform(rows, **extra)
        else:
            self._fitted.fit(rows, **extra)
            rows = _host_copy(source)
            embedded = self._transform(rows, _SOURCE_DOMAIN)
        self.embedded = self._checked(embedded, len(rows))[: source.shape[0]]

    def apply(self, rows: Array) -> np.ndarray:
        return self._checked(self._transform(_host_copy(rows), _TARGET_DOMAIN), rows.shape[0])

    def _transform(self, rows: np.ndarray, domain: int) -> Any:
        extra = {"sample_domain": np.full(len(rows), domain)} if self._marks_domains else {}
        return self._fitted.transform(rows, **extra)

    def _checked(self, result: Any, count: int) -> np.ndarray:
        rows = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
        if rows.ndim != 2 or len(rows) != count or rows.dtype.kind not in "biuf" or not rows.size:
            raise InputError(
                f"transfer {self._name} must give a row of real numbers for each row it is given"
            )
        if not np.isfinite(rows).all():
            raise InputError(f"transfer {self._name} gave NaN or infinite values")
        return rows if rows.dtype == np.float32 else rows.astype(np.float64, copy=False)
