"""PCA, TCA and the one-class SVM as scikit-learn estimators.

They take NumPy arrays, data frames or CuPy arrays, and compute where the data is. float32 input is
computed in float32, and all else in float64.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, OutlierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastcdfg.errors import InputError
from fastcdfg.learn import settings
from fastcdfg.learn.pca import fit_pca
from fastcdfg.learn.projection import Decomposition
from fastcdfg.learn.svm import TOLERANCE, LinearScorer, SvmProblem
from fastcdfg.learn.tca import fit_tca
from fastcdfg.support.checks import choice, positive
from fastcdfg_kernels.arrays import Array, array_namespace, as_double, beside, cast_like, is_cupy_array
from fastcdfg_kernels.pairwise import squared_lengths


def _checked(estimator: Any, rows: Any, *, reset: bool, name: str = "X") -> Array:
    """Finite floating-point rows of the fitted width."""
    if isinstance(rows, np.ndarray | np.generic) or not (
        is_cupy_array(rows) or hasattr(rows, "__array_namespace__")
    ):
        floats = [np.float64, np.float32]
        rows = validate_data(estimator, rows, reset=reset, dtype=floats, order="C", ensure_all_finite=False)
    else:
        # scikit-learn would copy these to the host, unless the user had set a global switch.
        if rows.ndim != 2 or 0 in rows.shape:
            raise InputError(f"{name} must have the shape (samples, features), not {rows.shape}")
        if reset:
            estimator.n_features_in_ = rows.shape[1]
        if rows.shape[1] != estimator.n_features_in_:
            raise InputError(
                f"{name} has {rows.shape[1]} features, but the fit had {estimator.n_features_in_}"
            )
        rows = rows if rows.dtype == array_namespace(rows).float32 else as_double(rows)
    xp = array_namespace(rows)
    with np.errstate(all="ignore"):
        finite = xp.isfinite(squared_lengths(rows))
    if not bool(xp.all(finite)):
        row = int(xp.nonzero(~finite)[0][0])
        raise InputError(f"{name} holds NaN, infinity or a value too large to square, in row {row}")
    return rows


class _Projector(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    def _keep(self, found: Decomposition) -> None:
        self.projection_ = found.projection
        self.n_components_ = self._n_features_out = found.eigenvalues.shape[0]

    def transform(self, X: Any) -> Array:
        """Project rows of shape (samples, features) to (samples, n_components_)."""
        check_is_fitted(self)
        rows = _checked(self, X, reset=False)
        return cast_like(rows, self.projection_.apply(rows))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class PCA(_Projector):
    """Principal component analysis that projects without subtracting the mean.

    A linear one-class SVM on centred rows has the solution w = 0, so the mean is left in.

    Attributes
    ----------
    components_ : (n_components_, features)
    explained_variance_, explained_variance_ratio_ : (n_components_,), as in scikit-learn
    mean_ : (features,)
    n_components_ : int, less than `n_components` if the rows have a lower rank
    """

    def __init__(self, n_components: int = settings.COMPONENTS) -> None:
        self.n_components = n_components

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit on rows of shape (samples, features). `y` is ignored."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return the projection of `X`, of shape (samples, n_components_)."""
        return self._fit(X)

    def _fit(self, X: Any) -> Array:
        rows = _checked(self, X, reset=True)
        found = fit_pca(rows, settings.component_count("n_components", self.n_components))
        self._keep(found)
        self.components_, self.mean_ = found.projection.weights.T, found.projection.centre
        self.explained_variance_ = found.eigenvalues * (rows.shape[0] / (rows.shape[0] - 1))
        self.explained_variance_ratio_ = found.eigenvalues / found.total_variance
        return found.embedded


class TCA(_Projector):
    """Transfer component analysis: a projection that keeps variance and brings two domains' means together.

    Parameters
    ----------
    n_components : int
    kernel : "rbf" or "linear"
    gamma : float or None; None is 0.1 / the total variance of both domains' rows
    mu : float; the smaller it is, the more the domains' means count

    Attributes
    ----------
    eigenvalues_ : (n_components_,), descending, of KHK w = λ (KLK + μI) w
    n_components_ : int, less than `n_components` if the rest are null
    gamma_ : float or None, the value used
    landmark_error_ : float or None; if there were too many rows for the exact kernel matrix, the share
        of the variance in the kernel's space that its approximation lacks
    """

    def __init__(
        self,
        n_components: int = settings.COMPONENTS,
        *,
        kernel: str = "rbf",
        gamma: float | None = None,
        mu: float = settings.MU,
    ) -> None:
        self.n_components, self.kernel, self.gamma, self.mu = n_components, kernel, gamma, mu

    def fit(self, X: Any, y: Any = None, *, target: Any = None) -> Self:
        """Fit on the source's rows `X` and the `target`'s, each of shape (samples, features).

        Without a target, it adapts to nothing.
        """
        self._fit(X, y, target)
        return self

    def fit_transform(self, X: Any, y: Any = None, *, target: Any = None) -> Array:
        """Fit, and return the projection of `X`, of shape (samples, n_components_)."""
        return self._fit(X, y, target)

    def _fit(self, X: Any, y: Any, target: Any) -> Array:
        source = _checked(self, X, reset=True)
        if target is None and getattr(y, "shape", ())[1:] == source.shape[1:] != (1,):
            raise InputError(
                "the second argument is y, which TCA ignores; pass the rows as fit(X, target=rows)"
            )
        found = fit_tca(
            source,
            None if target is None else _checked(self, target, reset=False, name="target"),
            settings.component_count("n_components", self.n_components),
            kernel=choice("kernel", self.kernel, settings.KERNELS),
            gamma=settings.gamma_value("gamma", self.gamma),
            mu=positive("mu", self.mu),
        )
        self._keep(found)
        self.eigenvalues_, self.landmark_error_ = found.eigenvalues, found.landmark_error
        self.gamma_ = found.projection.gamma or None
        return found.embedded[: source.shape[0], :]


class OneClassSVM(OutlierMixin, BaseEstimator):
    """The one-class SVM, with the values and signs of scikit-learn's.

    Parameters
    ----------
    nu : float in (0, 1]; about the share of training rows that fall outside the boundary
    kernel : "rbf" or "linear"
    gamma : float, None, or scikit-learn's "scale" or "auto"; None is 1 / the total variance of the rows
    tol : float, libsvm's stopping tolerance, tightened where kernel values vary little

    Attributes
    ----------
    support_, support_vectors_, dual_coef_, offset_, intercept_, n_iter_ : as in scikit-learn
    coef_ : (1, features), for the linear kernel
    gamma_ : float or None, the value used
    """

    def __init__(
        self,
        *,
        nu: float = settings.NU,
        kernel: str = "rbf",
        gamma: float | str | None = None,
        tol: float = TOLERANCE,
    ) -> None:
        self.nu, self.kernel, self.gamma, self.tol = nu, kernel, gamma, tol

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit on normal rows of shape (samples, features). A linear solution of w = 0 is refused."""
        rows = _checked(self, X, reset=True)
        nu, tolerance = positive("nu", self.nu, 1), positive("tol", self.tol)
        problem = SvmProblem(rows, choice("kernel", self.kernel, settings.KERNELS), self._gamma_for(rows))
        solution = problem.solve(nu, tolerance)
        self.scorer_, self.gamma_, self.n_iter_ = solution.scorer, problem.gamma, solution.steps
        del problem  # Its copy of the rows and its cache go before the support vectors are copied.
        self.support_ = np.flatnonzero(solution.alpha)
        self.support_vectors_ = array_namespace(rows).take(rows, beside(rows, self.support_), axis=0)
        self.dual_coef_ = solution.alpha[None, self.support_]
        self.offset_ = np.array([solution.offset])
        self.intercept_ = -self.offset_
        return self

    def _gamma_for(self, rows: Array) -> float | None:
        if self.gamma not in ("scale", "auto"):
            return settings.gamma_value("gamma", self.gamma)
        variance = float(array_namespace(rows).var(rows)) if self.gamma == "scale" else 1.0
        return 1 / (rows.shape[1] * variance) if variance else 1.0

    @property
    def coef_(self) -> Array:
        if not isinstance(self.scorer_, LinearScorer):
            raise AttributeError("coef_ exists for the linear kernel only")
        return self.scorer_.direction[None, :]

    def score_samples(self, X: Any) -> Array:
        """The weighted sum of kernel values, of shape (samples,): higher is more normal."""
        check_is_fitted(self)
        return self.scorer_.kernel_sums(_checked(self, X, reset=False))

    def decision_function(self, X: Any) -> Array:
        """Of shape (samples,): positive inside the boundary, and negative outside."""
        return self.score_samples(X) - float(self.offset_[0])

    def predict(self, X: Any) -> Array:
        """Of shape (samples,): 1 for normal rows, and -1 for outliers."""
        decisions = self.decision_function(X)
        xp = array_namespace(decisions)
        return 2 * xp.astype(decisions >= 0, xp.int64) - 1

    def anomaly_score(self, X: Any) -> Array:
        """Of shape (samples,): higher is more anomalous.

        Rank by this, because RBF decision values all tie far from the training rows.
        """
        check_is_fitted(self)
        return self.scorer_.anomaly_scores(_checked(self, X, reset=False))
