"""Matrix products in 16-bit integers, which CPUs multiply at twice the rate of float32.

Each row of either operand is scaled to the Euclidean length ROW_LENGTH and rounded. By the
Cauchy-Schwarz inequality no dot product can then overflow 32 bits, whatever the data, so nothing needs
calibrating. Values c and c + width / 2 of a row share one 32-bit word.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from fastcdfg_kernels.compiling import kernel
from fastcdfg_kernels.simd import (
    LANES,
    PAIRS_PER_STEP,
    add_pair_products,
    arrange_pairs,
    lane_sum,
    load,
    load_broadcast,
    prefetch,
    round_into_pairs,
    splat,
    store,
    to_floats,
    zero_ints,
)

ROW_LENGTH = 32000.0  # in integer steps; a row with one value alone must still fit int16
# A block of 6 rows by 2 vectors fills the 16 registers of AVX2.
BLOCK_ROWS = 6
PANEL = 2 * LANES
WORDS_PER_LINE = 16


class PackedWeights(NamedTuple):
    """A stack of weight matrices, laid out in the order that `multiply` reads them."""

    words: np.ndarray  # (matrices, outputs / PANEL, inputs / 2, PANEL) int32
    steps: np.ndarray  # (matrices, outputs) float32: the value of one integer step


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array of 4-byte values that starts on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    spare = np.empty(size + WORDS_PER_LINE, dtype)
    start = -(spare.ctypes.data // 4) % WORDS_PER_LINE
    return spare[start : start + size].reshape(shape)


def pack_blocks(blocks: Iterable[np.ndarray], outputs: int, inputs: int, matrices: int = 1) -> PackedWeights:
    """Quantize matrices of shape (outputs, inputs), whose rows come a block at a time to save memory.

    Each block but the last must fill whole panels. Zeros pad the rest.
    """
    panels, depth = -(-outputs // PANEL), -(-inputs // PANEL)
    words = aligned_empty((matrices * panels, depth * LANES, PANEL), np.int32)
    steps = np.empty(matrices * panels * PANEL, np.float32)
    scratch, first = np.empty((1, depth, PANEL, LANES), np.int32), 0
    for block in blocks:
        rows = _padded(block, -len(block) % PANEL)
        last = first + len(rows) // PANEL
        if rows.shape[1] != depth * PANEL or last > len(words):
            raise ValueError("the blocks do not fit the matrix")
        _pack_panels(rows, scratch, words[first:last], steps[first * PANEL : last * PANEL])
        first = last
    if first < len(words):
        raise ValueError("the blocks do not fill the matrix")
    return PackedWeights(words.reshape(matrices, panels, -1, PANEL), steps.reshape(matrices, -1))


def _padded(rows: np.ndarray, extra_rows: int = 0) -> np.ndarray:
    """Contiguous float32 rows whose width is a multiple of PANEL."""
    if extra_rows or rows.shape[1] % PANEL:
        rows = np.pad(rows, [(0, extra_rows), (0, -rows.shape[1] % PANEL)])
    return np.ascontiguousarray(rows, np.float32)


def words_shape(matrices: int, rows: int, inputs: int) -> tuple[int, ...]:
    """How `multiply` wants its rows: the rows of a block take turns, a vector at a time."""
    return matrices, -(-rows // BLOCK_ROWS), inputs // PANEL, BLOCK_ROWS, LANES


def packed_products(rows: np.ndarray, weights: PackedWeights) -> np.ndarray:
    """rows @ W.T for one packed matrix W, with a column for each row of W's padding too."""
    rows = _padded(rows)
    count, inputs = rows.shape
    if weights.words.shape[::2] != (1, inputs / 2):
        raise ValueError("the rows do not fit the weights")
    words = np.zeros(words_shape(1, count, inputs), np.int32)
    blocks = words.shape[1]
    steps = np.zeros((blocks * BLOCK_ROWS, 1), np.float32)
    _quantize_rows(rows, words[0], steps.reshape(-1))
    products = np.empty((len(steps), weights.steps.shape[1]), np.float32)
    multiply(words, steps, blocks, weights.words, weights.steps, products)
    return products[:count]


def dense_relu(rows: np.ndarray, weights: PackedWeights, bias: np.ndarray) -> np.ndarray:
    """max(rows @ W.T + bias, 0) for one packed matrix W."""
    return np.maximum(packed_products(rows, weights) + bias, 0)


@kernel(nogil=True)
def _pack_panels(rows: np.ndarray, scratch: np.ndarray, words: np.ndarray, steps: np.ndarray) -> None:
    for panel in range(len(words)):
        first = panel * PANEL
        _quantize_rows(rows[first : first + PANEL], scratch, steps[first : first + PANEL])
        for vector in range(scratch.shape[1]):
            for lane in range(LANES):
                for row in range(PANEL):
                    words[panel, vector * LANES + lane, row] = scratch[0, vector, row, lane]
        for offset in range(panel * words[0].size, (panel + 1) * words[0].size, LANES):
            store(words, offset, arrange_pairs(load(words, offset)))


@kernel(nogil=True)
def _quantize_rows(rows: np.ndarray, words: np.ndarray, steps: np.ndarray) -> None:
    width = rows.shape[1]
    for row in range(len(rows)):
        squares = splat(0.0)
        for offset in range(row * width, (row + 1) * width, LANES):
            squares = squares + load(rows, offset) * load(rows, offset)
        block, line = divmod(row, words.shape[2])
        steps[row] = quantize(rows, row * width, LANES, squares, words, block, line)


@njit(forceinline=True, error_model="numpy")
def quantize(
    values: np.ndarray, start: int, stride: int, squares: Any, words: np.ndarray, block: int, line: int
) -> np.float32:
    """Round a row whose vectors lie `stride` apart into a line of a block; return the value of one step.

    The lanes of `squares` add up to the row's squared length. `words` ends in (vectors, lines, LANES).
    """
    # The floor keeps a row of zeros, or of values whose squares underflow, in range.
    step = np.sqrt(lane_sum(squares) + np.float32(1e-30)) * np.float32(1 / ROW_LENGTH)
    scale = splat(np.float32(1) / step)
    half, lines = words.shape[-3], words.shape[-2]
    for vector in range(half):
        low, high = load(values, start + vector * stride), load(values, start + (vector + half) * stride)
        at = ((block * half + vector) * lines + line) * LANES
        store(words, at, round_into_pairs(low * scale, high * scale))
    return step


@njit(forceinline=True)
def _accumulate(sums: Any, words: np.ndarray, offset: int, weight_words: np.ndarray, start: int) -> Any:
    return (
        add_pair_products(sums[0], words, offset, weight_words, start, PANEL),
        add_pair_products(sums[1], words, offset, weight_words, start + LANES, PANEL),
    )


@njit(forceinline=True)
def _store_row(products: np.ndarray, offset: int, sums: Any, step: Any, left: Any, right: Any) -> None:
    store(products, offset, to_floats(sums[0]) * step * left)
    store(products, offset + LANES, to_floats(sums[1]) * step * right)


@kernel(nogil=True, error_model="numpy")
def multiply(
    words: np.ndarray,
    steps: np.ndarray,
    blocks: int,
    weight_words: np.ndarray,
    weight_steps: np.ndarray,
    products: np.ndarray,
) -> None:
    """Multiply the first `blocks` blocks of rows by each matrix of a stack.

    `words` has the shape of `words_shape`, and `steps` is (rows, matrices). A row of `products` receives
    (panels, matrices, PANEL) values, and may be padded at the end.
    """
    matrices, panels, depth, _ = weight_words.shape
    out_stride = products.shape[1]
    # The weights come from main memory, so each pass over a panel fetches its share of the next one.
    ahead = -(-PANEL * PAIRS_PER_STEP // blocks)
    for matrix in range(matrices):
        for panel in range(panels):
            index = matrix * panels + panel
            left_step = load(weight_steps, index * PANEL)
            right_step = load(weight_steps, index * PANEL + LANES)
            upcoming = index * depth * PANEL + min(depth * PANEL, 1 << 14)
            for block in range(blocks):
                s0 = s1 = s2 = s3 = s4 = s5 = (zero_ints(), zero_ints())
                at_rows = (matrix * words.shape[1] + block) * depth * BLOCK_ROWS
                at_weights = index * depth * PANEL
                for _ in range(depth // LANES):
                    for lane in range(0, LANES, PAIRS_PER_STEP):
                        at, start = at_rows + lane, at_weights + lane * PANEL
                        prefetch(weight_words, upcoming)
                        upcoming += ahead
                        s0 = _accumulate(s0, words, at, weight_words, start)
                        s1 = _accumulate(s1, words, at + LANES, weight_words, start)
                        s2 = _accumulate(s2, words, at + 2 * LANES, weight_words, start)
                        s3 = _accumulate(s3, words, at + 3 * LANES, weight_words, start)
                        s4 = _accumulate(s4, words, at + 4 * LANES, weight_words, start)
                        s5 = _accumulate(s5, words, at + 5 * LANES, weight_words, start)
                    at_rows += BLOCK_ROWS * LANES
                    at_weights += PANEL * LANES
                row = block * BLOCK_ROWS
                out = row * out_stride + (panel * matrices + matrix) * PANEL
                for line, sums in enumerate((s0, s1, s2, s3, s4, s5)):
                    step = load_broadcast(steps, (row + line) * matrices + matrix)
                    _store_row(products, out + line * out_stride, sums, step, left_step, right_step)
