"""The leading singular vectors of a matrix that is known only by its products, on any array namespace."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcdfg_kernels.arrays import Array, array_namespace, as_double, beside, checked_linalg, to_host

BLOCK_COLUMNS = 32
DENSE_COLUMNS = 384
NULL_RATIO = 1e-5
SEED = 0


class Singular(NamedTuple):
    values: Array  # (kept,), descending
    vectors: Array  # (columns, kept): the right singular vectors
    images: Array  # (rows, kept): the matrix times `vectors`


def leading_singular(
    forward: Callable[[Array], Array],
    backward: Callable[[Array], Array],
    like: Array,
    columns: int,
    count: int,
    *,
    tolerance: float,
    noise: float,
) -> Singular:
    """Up to `count` singular triplets, by block Lanczos with full reorthogonalization.

    `forward` and `backward` multiply a float64 block by the matrix and by its transpose, on the device
    of `like`. The search ends when no squared value moves by more than `tolerance` of itself. Values
    below `noise`, or NULL_RATIO of the largest, are null and are dropped.
    """
    xp = array_namespace(like)
    random = np.random.default_rng(SEED)
    is_small = columns <= max(DENSE_COLUMNS, 2 * count)
    width = max(BLOCK_COLUMNS, count // 4)
    start = beside(like, np.eye(columns) if is_small else random.standard_normal((columns, width)))
    with checked_linalg(like):
        basis = [start if is_small else _whiten(start)]
        images = [as_double(forward(basis[0]))]
        gram, previous = images[0].T @ images[0], None
        while True:
            size = gram.shape[0]
            if size >= min(count + width, columns):
                squares = np.maximum(to_host(xp.linalg.eigvalsh(gram))[::-1][:count], 0)
                floor = max(noise**2, NULL_RATIO**2 * squares[0])
                settled = previous is not None and (squares - previous <= tolerance * (squares + floor)).all()
                if settled or size == columns:
                    break
                previous = squares
            block = as_double(backward(_whiten(images[-1])))[:, : min(width, columns - size)]
            basis.append(_new_directions(block, basis, random))
            images.append(as_double(forward(basis[-1])))
            edge = xp.concat([image.T @ images[-1] for image in images])
            gram = xp.concat([xp.concat([gram, edge[:size, :]], axis=1), edge.T])
        kept = int((squares > floor).sum())
        values, rotation = xp.linalg.eigh(gram)
    values, rotation = xp.flip(values)[:kept], xp.flip(rotation, axis=1)[:, :kept]
    vectors, projected = _combine(basis, rotation), _combine(images, rotation)
    # The sign comes from the data, so it is the same for any start, device or order of rows.
    signs = xp.where(xp.max(projected, axis=0) >= -xp.min(projected, axis=0), xp.ones_like(values), -1.0)
    return Singular(xp.sqrt(values), vectors * signs, projected * signs)


def _whiten(block: Array) -> Array:
    """Orthonormal columns with the same span; directions that the block lacks stay small."""
    xp = array_namespace(block)
    squares, rotation = xp.linalg.eigh(block.T @ block)
    return block @ (rotation / xp.sqrt(xp.abs(squares) + 1e-16 * squares[-1] + 1e-300))


def _new_directions(block: Array, basis: list[Array], random: np.random.Generator) -> Array:
    """Orthonormal columns for what `block` adds to `basis`."""
    xp = array_namespace(block)
    # Noise near float32 rounding takes over where the block adds nothing, as at repeated or null values.
    size = float(xp.max(xp.abs(block))) or 1.0
    block = block / size + beside(block, (random.random(block.shape) - 0.5) * 1e-7)
    for _ in range(2):
        for known in basis:
            block -= known @ (known.T @ block)
        block = _whiten(block)
    return block


def _combine(blocks: list[Array], weights: Array) -> Array:
    """The blocks side by side, times `weights`, without joining them."""
    total, start = 0.0, 0
    for block in blocks:
        total = total + block @ weights[start : start + block.shape[1], :]
        start += block.shape[1]
    return total
