"""Principal component analysis."""

from fastcdfg.learn.projection import Decomposition, Projection
from fastcdfg.learn.settings import check_rows
from fastcdfg.learn.svm import require_spread
from fastcdfg_kernels.arrays import Array, array_namespace, as_double, cast_like
from fastcdfg_kernels.krylov import leading_singular
from fastcdfg_kernels.pairwise import mean_and_variance

TOLERANCE = 0.03  # the change in a variance, as a share of itself, at which the search ends
# Up to this ratio of the mean's square to the variance, centring each product loses no digit that matters.
_MILD_MEAN = 100


def fit_pca(rows: Array, components: int) -> Decomposition:
    """The principal axes of `rows`. The eigenvalues are the variances along them, with divisor n."""
    xp, (count, width) = array_namespace(rows), rows.shape
    check_rows(count)
    centre, variance = mean_and_variance([rows])
    require_spread(variance, count)
    is_mild = float(centre @ centre) <= _MILD_MEAN * variance
    matrix = rows if is_mild else rows - centre

    def project(axes: Array) -> Array:
        products = as_double(matrix @ cast_like(rows, axes))
        return products - xp.mean(products, axis=0)

    def combine(weights: Array) -> Array:
        return (cast_like(rows, weights - xp.mean(weights, axis=0)).T @ matrix).T

    # The search keeps a basis for one side of the matrix, so it takes the shorter.
    forward, backward = (project, combine) if width <= count else (combine, project)
    found = leading_singular(
        forward, backward, rows, min(count, width), components, tolerance=TOLERANCE, noise=0.0
    )
    axes = cast_like(rows, found.vectors if width <= count else found.images / found.values)
    embedded = (
        cast_like(rows, found.images + as_double(centre) @ found.vectors) if width <= count else rows @ axes
    )
    return Decomposition(Projection(axes, centre), found.values**2 / count, embedded, variance)
