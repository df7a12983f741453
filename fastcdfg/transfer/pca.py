"""Principal component analysis."""

from fastcdfg.svm import require_spread
from fastcdfg.transfer.projection import Decomposition, Projection
from fastcdfg_kernels.arrays import Array, as_double, cast_like
from fastcdfg_kernels.krylov import leading_singular
from fastcdfg_kernels.pairwise import centre_rows, mean_row

TOLERANCE = 1e-2


def fit_pca(rows: Array, components: int) -> Decomposition:
    """The principal axes of `rows`. The eigenvalues are the variances along them, with divisor n."""
    count, width = rows.shape
    centre = mean_row([rows])
    points = centre_rows([rows], centre)
    require_spread(points.total_variance, count)
    found = leading_singular(
        lambda block: points.rows @ cast_like(rows, block),
        lambda block: (cast_like(rows, block).T @ points.rows).T,
        rows,
        width,
        components,
        tolerance=TOLERANCE,
        noise=0.0,
    )
    embedded = cast_like(rows, found.images + as_double(centre) @ found.vectors)
    projection = Projection(cast_like(rows, found.vectors), centre)
    return Decomposition(projection, found.values**2 / count, embedded, points.total_variance)
