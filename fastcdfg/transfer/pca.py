"""Principal component analysis."""

from fastcdfg.errors import InputError
from fastcdfg.transfer.projection import Decomposition, Projection
from fastcdfg_kernels.arrays import Array, as_double, cast_like
from fastcdfg_kernels.krylov import leading_singular
from fastcdfg_kernels.pairwise import centre_rows, mean_row

TOLERANCE = 1e-3


def fit_pca(rows: Array, components: int) -> Decomposition:
    """The principal axes of `rows`. The eigenvalues are the variances along them, with divisor n."""
    count, width = rows.shape
    centre = mean_row([rows])
    points = centre_rows([rows], centre)
    found = leading_singular(
        lambda block: points.rows @ cast_like(rows, block),
        lambda block: (cast_like(rows, block).T @ points.rows).T,
        rows,
        width,
        components,
        tolerance=TOLERANCE,
        noise=0.0,
    )
    if found.values.shape[0] == 0:
        raise InputError(f"the training rows are all the same (n_samples={count}), so PCA has no axes")
    embedded = cast_like(rows, found.images + as_double(centre) @ found.vectors)
    projection = Projection(cast_like(rows, found.vectors), centre)
    return Decomposition(projection, found.values**2 / count, embedded, points.total_variance)
