"""3 × 3 convolution with bias, ReLU and optional 2 × 2 max pooling, by Winograd's F(4 × 4, 3 × 3).

A 6 × 6 tile of input gives 4 × 4 outputs for 36 multiplications instead of 144. Those run in 16-bit
integers (see `dense`); the transforms and the activations are float32, channels last.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from fastcdfg_kernels.compiling import kernel, subroutine
from fastcdfg_kernels.dense import (
    BLOCK_ROWS,
    PANEL,
    WORDS_PER_LINE,
    PackedWeights,
    multiply,
    pack_blocks,
    quantize,
    words_shape,
)
from fastcdfg_kernels.simd import LANES, load, load_broadcast, maximum, prefetch, splat, store
from fastcdfg_kernels.workspace import Workspace

# The tile is evaluated at 0, ±NEAR, ±FAR and infinity. Reciprocal points magnify rounding less than the
# customary ±1 and ±2.
NEAR, FAR = 0.5**0.5, 2.0**0.5
POSITIONS = 36
# Output channels are finished this many at a time, since their products are the largest temporary array.
_GROUP_OUTPUTS = 128


def pack_filters(filters: np.ndarray) -> PackedWeights:
    """Transform and quantize filters of shape (outputs, inputs, 3, 3)."""
    points = np.array([0, NEAR, -NEAR, FAR, -FAR])
    lagrange = (points[:, None] - points + np.eye(5)).prod(axis=1, keepdims=True)
    line = np.vstack([points[:, None] ** np.arange(3) / lagrange, [0, 0, 1]])
    outputs, inputs = filters.shape[:2]
    if outputs % PANEL or inputs % PANEL:
        raise ValueError(f"the counts of inputs and outputs must be multiples of {PANEL}")
    # All positions at once would take four times the memory of the filters, so a third go at a time.
    parts = np.split(np.kron(line, line).astype(np.float32), 3)
    space = Workspace(POSITIONS * outputs * inputs // 2)
    with space.temporary():
        out = space.array((len(parts[0]), outputs * inputs))
        blocks = (np.matmul(part, filters.reshape(-1, 9).T, out=out).reshape(-1, inputs) for part in parts)
        packed = pack_blocks(blocks, outputs, inputs, POSITIONS)
    groups = outputs // math.gcd(outputs, _GROUP_OUTPUTS)
    return PackedWeights(*(_sort_by_group(array, groups, space) for array in packed))


def _sort_by_group(array: np.ndarray, groups: int, space: Workspace) -> np.ndarray:
    """In place, cut each position's matrix into groups of outputs, and put each group's matrices together."""
    with space.temporary():
        copy = space.array((POSITIONS, groups, array[0].size // groups), array.dtype)
        copy[...] = array.reshape(copy.shape)
        array.reshape(groups, POSITIONS, -1)[...] = copy.swapaxes(0, 1)
    return array.reshape(groups * POSITIONS, -1, *array.shape[2:])


def convolve(
    images: np.ndarray,
    filters: PackedWeights,
    bias: np.ndarray,
    pool: bool,
    out: np.ndarray,
    space: Workspace,
) -> None:
    """Fill `out` from zero-padded `images`; both are C-contiguous (count, height, width, channels).

    A band of a taller image comes with one more row above and below, which take the place of the padding.
    """
    count, rows, width, inputs = images.shape
    outputs, shrink = len(bias), 2 if pool else 1
    group, height = math.gcd(outputs, _GROUP_OUTPUTS), out.shape[1] * shrink
    if filters.words.shape != (outputs // group * POSITIONS, group / PANEL, inputs / 2, PANEL):
        raise ValueError("the filters do not fit the images and the bias")
    if rows - height not in (0, 2) or out.shape != (count, height // shrink, width // shrink, outputs):
        raise ValueError("the output has the wrong shape")
    # Each pass over a batch of tiles reads all the weights. Small layers keep the batch in the second-level
    # cache, and large ones need more tiles to repay that reading. No pass is made for a small remainder.
    blocks = -(-count * ((height + 3) // 4) * ((width + 3) // 4) // BLOCK_ROWS)
    passes = max(1, round(blocks / max(2, outputs // 32)))
    tiles = BLOCK_ROWS * max(1, -(-blocks // passes))
    with space.temporary():
        words = space.array(words_shape(POSITIONS, tiles, inputs), np.int32)
        # The extra line in each row keeps rows out of one another's cache sets.
        products = space.array((tiles, POSITIONS * group + WORDS_PER_LINE))
        steps = space.array((tiles, POSITIONS))
        scratch = space.array((2 * LANES + inputs, POSITIONS))
        # The last block's unused rows are multiplied too, and stale bits would be slow denormal numbers.
        steps[:] = 0
        _convolve(images, filters.words, filters.steps, bias, pool, out, words, steps, products, scratch)


@kernel(nogil=True, error_model="numpy")
def _convolve(
    images: np.ndarray,
    filter_words: np.ndarray,
    filter_steps: np.ndarray,
    bias: np.ndarray,
    pool: bool,
    out: np.ndarray,
    words: np.ndarray,
    steps: np.ndarray,
    products: np.ndarray,
    scratch: np.ndarray,
) -> None:
    count, height, width = len(images), out.shape[1] << pool, images.shape[2]
    margin, group = (images.shape[1] - height) // 2, filter_steps.shape[1]
    down, across = (height + 3) // 4, (width + 3) // 4
    total = count * down * across
    for first in range(0, total, len(steps)):
        tiles = min(len(steps), total - first)
        for row in range(tiles):
            image, tile = divmod(first + row, down * across)
            top, left = tile // across * 4 + margin, tile % across * 4
            _transform_input(images, image, top, left, scratch, words, steps, row)
        for start in range(0, len(bias), group):
            matrices = slice(start // group * POSITIONS, (start // group + 1) * POSITIONS)
            multiply(
                words,
                steps,
                -(-tiles // BLOCK_ROWS),
                filter_words[matrices],
                filter_steps[matrices],
                products,
            )
            for row in range(tiles):
                image, tile = divmod(first + row, down * across)
                top, left = tile // across * 4, tile % across * 4
                _transform_output(products, row, bias, pool, scratch, out, image, top, left, start, group)


@njit(forceinline=True)
def _evaluate(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> Any:
    """The input transform along one line."""
    near_even, near_odd = d4 - splat(FAR**2) * d2, splat(NEAR) * (d3 - splat(FAR**2) * d1)
    far_even, far_odd = d4 - splat(NEAR**2) * d2, splat(FAR) * (d3 - splat(NEAR**2) * d1)
    both = splat(NEAR**2 + FAR**2)
    return (
        d0 - both * d2 + d4,
        near_even + near_odd,
        near_even - near_odd,
        far_even + far_odd,
        far_even - far_odd,
        d1 - both * d3 + d5,
    )


@njit(forceinline=True)
def _interpolate(m0: Any, m1: Any, m2: Any, m3: Any, m4: Any, m5: Any) -> Any:
    """The output transform along one line."""
    near_sum, near_gap, far_sum, far_gap = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return (
        m0 + near_sum + far_sum,
        splat(NEAR) * near_gap + splat(FAR) * far_gap,
        splat(NEAR**2) * near_sum + splat(FAR**2) * far_sum,
        splat(NEAR**3) * near_gap + (splat(FAR**3) * far_gap + m5),
    )


@njit(forceinline=True)
def _load_line(array: np.ndarray, start: int, stride: int) -> Any:
    return (
        load(array, start),
        load(array, start + stride),
        load(array, start + 2 * stride),
        load(array, start + 3 * stride),
        load(array, start + 4 * stride),
        load(array, start + 5 * stride),
    )


@njit(forceinline=True)
def _store_line(array: np.ndarray, start: int, stride: int, line: Any) -> None:
    for index in range(len(line)):
        store(array, start + index * stride, line[index])


@subroutine(error_model="numpy")
def _transform_input(
    images: np.ndarray,
    image: int,
    top: int,
    left: int,
    scratch: np.ndarray,
    words: np.ndarray,
    steps: np.ndarray,
    row: int,
) -> None:
    _, height, width, channels = images.shape
    # `scratch` holds one half-transformed tile, the sums of squares, then a tile for each channel vector.
    tile_size = POSITIONS * LANES
    squares, tiles = tile_size, 2 * tile_size
    for position in range(POSITIONS):
        store(scratch, squares + position * LANES, splat(0.0))
    corner = ((image * height + top - 1) * width + left - 1) * channels
    is_inner = top > 0 and left > 0 and top + 4 < height and left + 4 < width
    for channel in range(0, channels, LANES):
        for y in range(6):
            start = corner + y * width * channels + channel
            # The next tile's four new columns: the CPU does not foresee so many short, strided reads.
            for x in range(6, 10):
                prefetch(images, start + x * channels)
            if is_inner:
                line = _load_line(images, start, channels)
            else:
                for x in range(6):
                    inside = 0 < top + y <= height and 0 < left + x <= width
                    pixel = load(images, start + x * channels) if inside else splat(0.0)
                    store(scratch, (y * 6 + x) * LANES, pixel)
                line = _load_line(scratch, y * 6 * LANES, LANES)
            _store_line(scratch, y * 6 * LANES, LANES, _evaluate(*line))
        for x in range(6):
            line = _evaluate(*_load_line(scratch, x * LANES, 6 * LANES))
            for y in range(6):
                at = (y * 6 + x) * LANES
                store(scratch, tiles + channel * POSITIONS + at, line[y])
                store(scratch, squares + at, load(scratch, squares + at) + line[y] * line[y])
    for position in range(POSITIONS):
        at, block = position * LANES, position * words.shape[1] + row // BLOCK_ROWS
        length = load(scratch, squares + at)
        steps[row, position] = quantize(
            scratch, tiles + at, tile_size, length, words, block, row % BLOCK_ROWS
        )


@subroutine(error_model="numpy")
def _transform_output(
    products: np.ndarray,
    row: int,
    bias: np.ndarray,
    pool: bool,
    scratch: np.ndarray,
    out: np.ndarray,
    image: int,
    top: int,
    left: int,
    first_channel: int,
    group: int,
) -> None:
    _, height, width, channels = out.shape
    side = 4
    if pool:
        top, left, side = top // 2, left // 2, 2
    rows, columns = min(side, height - top), min(side, width - left)
    corner = ((image * height + top) * width + left) * channels + first_channel
    for channel in range(0, group, LANES):
        start = row * products.shape[1] + channel // PANEL * POSITIONS * PANEL + channel % PANEL
        for x in range(6):
            line = _interpolate(*_load_line(products, start + x * PANEL, 6 * PANEL))
            _store_line(scratch, x * LANES, 6 * LANES, line)
        offset = load(bias, first_channel + channel)
        for y in range(rows):
            if pool:
                a = _interpolate(*_load_line(scratch, 2 * y * 6 * LANES, LANES))
                b = _interpolate(*_load_line(scratch, (2 * y + 1) * 6 * LANES, LANES))
                first = maximum(maximum(a[0], a[1]), maximum(b[0], b[1]))
                second = maximum(maximum(a[2], a[3]), maximum(b[2], b[3]))
                line = first, second, first, second
            else:
                line = _interpolate(*_load_line(scratch, y * 6 * LANES, LANES))
            for x in range(4):
                if x < columns:
                    at = corner + (y * width + x) * channels + channel
                    prefetch(out, at + side * channels)
                    store(out, at, maximum(splat(0.0), line[x] + offset))


def convolve_grey(
    padded: np.ndarray, filters: np.ndarray, bias: np.ndarray, out: np.ndarray, top: int = 0
) -> None:
    """The first layer, directly in float32: one input channel is too few for the transform to pay.

    `padded` is (height + 2, width + 2), and `filters` (3, 3, channels).
    `out` is (rows, width, channels), and receives the rows from `top` on.
    `bias` is (3, 3, channels): its value for the first, the inner and the last rows and columns.
    """
    (rows, width, channels), height = out.shape, len(padded) - 2
    fits = (
        padded.shape[1:] == (width + 2,)
        and 0 <= top <= height - rows
        and filters.shape == bias.shape == (3, 3, channels)
    )
    if not fits or channels % (4 * LANES) or min(height, width) < 2:
        raise ValueError("the image, filters, bias and output do not fit one another")
    _convolve_grey(padded, filters, bias, out, top)


@kernel(nogil=True, error_model="numpy")
def _convolve_grey(
    padded: np.ndarray, filters: np.ndarray, bias: np.ndarray, out: np.ndarray, top: int
) -> None:
    (rows, width, channels), height = out.shape, len(padded) - 2
    for y in range(top, top + rows):
        for x in range(width):
            border = (int(y > 0) + int(y == height - 1)) * 3 + int(x > 0) + int(x == width - 1)
            for channel in range(0, channels, 4 * LANES):
                at = border * channels + channel
                a, b = load(bias, at), load(bias, at + LANES)
                c, d = load(bias, at + 2 * LANES), load(bias, at + 3 * LANES)
                for tap in range(9):
                    pixel = load_broadcast(padded, (y + tap // 3) * (width + 2) + x + tap % 3)
                    at = tap * channels + channel
                    a, b = a + pixel * load(filters, at), b + pixel * load(filters, at + LANES)
                    c = c + pixel * load(filters, at + 2 * LANES)
                    d = d + pixel * load(filters, at + 3 * LANES)
                zero = splat(0.0)
                line = maximum(zero, a), maximum(zero, b), maximum(zero, c), maximum(zero, d)
                _store_line(out, ((y - top) * width + x) * channels + channel, LANES, line)
