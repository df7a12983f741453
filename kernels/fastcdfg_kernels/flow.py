"""Optical flow on a grid of cells, matched only where the picture has changed.

Images are C-contiguous bytes with a border of BORDER pixels. Each cell is CELL pixels wide, and is
matched by the PATCH × PATCH pixels around it. A grid's channels are named by DX, DY and CONFIDENCE.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastcdfg_kernels.compiling import kernel, subroutine

CELL, PATCH, BORDER = 4, 8, 32
DX, DY, CONFIDENCE = range(3)

_CORNER = BORDER - (PATCH - CELL) // 2
_CLIMBS = 3  # steps of one pixel from the best guess, which covers a coarser level's error
_REACH = _CORNER - _CLIMBS - 1  # the longest guess whose search stays inside the border
_AREA = PATCH * PATCH
_LEAST_NOISE = _AREA / 2  # about what rounding to bytes and video coding leave
_CHANGED = 3.0  # times the noise
_COST_PER_PIXEL = 0.1  # of two equal matches, the nearer wins


_WORD, _WORDS = ir.IntType(32), ir.VectorType(ir.IntType(32), _AREA)


def _load_patch(builder: Any, address: Any, width: Any) -> Any:
    """A patch as one LLVM vector of 16-bit values. Numba does not vectorize loops of eight by itself."""
    row = ir.IntType(8 * PATCH)
    rows = ir.VectorType(row, PATCH)(None)
    for place in range(PATCH):
        loaded = builder.load(builder.inttoptr(address, row.as_pointer()), align=1)
        rows, address = builder.insert_element(rows, loaded, _WORD(place)), builder.add(address, width)
    values = builder.bitcast(rows, ir.VectorType(ir.IntType(8), _AREA))
    return builder.zext(values, ir.VectorType(ir.IntType(16), _AREA))


def _add_up(builder: Any, values: Any, factors: Any = None) -> Any:
    """The sum of a patch's values, which fits in 16 bits, or of their products with a second patch's."""
    if factors is not None:
        # Adding neighbouring products is the form that compiles to one multiply-add of pairs.
        products = builder.mul(builder.sext(values, _WORDS), builder.sext(factors, _WORDS))
        lanes = (ir.VectorType(_WORD, _AREA // 2)(list(range(first, _AREA, 2))) for first in (0, 1))
        values = builder.add(*(builder.shuffle_vector(products, products, each) for each in lanes))
    kind = values.type
    name = f"llvm.vector.reduce.add.v{kind.count}{kind.element}"
    total = builder.call(
        cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind.element, [kind]), name), [values]
    )
    return builder.sext(total, _WORD)


def _scatter(builder: Any, values: Any) -> Any:
    """The sum of a patch's squares, less its mean's share."""
    total = _add_up(builder, values)
    return builder.sub(
        _add_up(builder, values, values), builder.udiv(builder.mul(total, total), _WORD(_AREA))
    )


@intrinsic
def _pattern(_typing: Any, patch: Any, width: Any) -> Any:
    """How much a patch varies about its own mean."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _scatter(builder, _load_patch(builder, *args))

    return types.int32(types.intp, types.intp), emit


@intrinsic
def _difference(_typing: Any, first: Any, second: Any, width: Any) -> Any:
    """How much two patches differ, where brightness does not count."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _scatter(
            builder, builder.sub(*(_load_patch(builder, address, args[2]) for address in args[:2]))
        )

    return types.int32(types.intp, types.intp, types.intp), emit


@intrinsic
def _gradient_sums(_typing: Any, now: Any, before: Any, width: Any) -> Any:
    """Over two patches, the sums of x, y, t, xx, xy, yy, xt, yt and tt.

    x and y are four times the patches' mean gradient, and t is the earlier patch less the later.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        *addresses, down = args

        def patches(offset: Any) -> list[Any]:
            return [_load_patch(builder, builder.add(address, offset), down) for address in addresses]

        x, y = (
            builder.sub(builder.add(*patches(step)), builder.add(*patches(builder.neg(step))))
            for step in (down.type(1), down)
        )
        t = builder.sub(*reversed(patches(down.type(0))))
        terms = (x,), (y,), (t,), (x, x), (x, y), (y, y), (x, t), (y, t), (t, t)
        sums = [builder.sext(_add_up(builder, *term), ir.IntType(64)) for term in terms]
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(types.int64, 9)(types.intp, types.intp, types.intp), emit


def cell_changes(current: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """How much each cell's patch differs from the same place in the previous image."""
    height, width = current.shape
    changes = np.empty(((height - 2 * BORDER) // CELL, (width - 2 * BORDER) // CELL), np.float32)
    _cell_changes(current, previous, changes)
    return changes


@kernel(nogil=True)
def _cell_changes(current: np.ndarray, previous: np.ndarray, changes: np.ndarray) -> None:
    width = current.shape[1]
    now, before = np.intp(current.ctypes.data), np.intp(previous.ctypes.data)
    for row in range(changes.shape[0]):
        for column in range(changes.shape[1]):
            at = (_CORNER + CELL * row) * width + _CORNER + CELL * column
            changes[row, column] = _difference(now + at, before + at, width)


@subroutine(forceinline=True)
def _cost(now: int, before: int, width: int, dx: int, dy: int) -> float:
    difference = _difference(now, before - dy * width - dx, width)
    return difference * (1 + _COST_PER_PIXEL * np.sqrt(dx * dx + dy * dy))


@subroutine(fastmath=True, error_model="numpy")
def _refine(
    now: int, before: int, width: int, dx: int, dy: int, noise: float
) -> tuple[float, float, float, float]:
    """One Lucas-Kanade step from a whole shift: the shift, the difference left, and the weaker gradient."""
    sums = _gradient_sums(now, before - dy * width - dx, width)
    sum_x, sum_y, sum_t, sum_xx, sum_xy, sum_yy, sum_xt, sum_yt, sum_tt = sums
    xx, yy = (sum_xx - sum_x * sum_x / _AREA) / 16, (sum_yy - sum_y * sum_y / _AREA) / 16
    xt, yt = (sum_xt - sum_x * sum_t / _AREA) / 4, (sum_yt - sum_y * sum_t / _AREA) / 4
    xy, tt = (sum_xy - sum_x * sum_y / _AREA) / 16, sum_tt - sum_t * sum_t / _AREA
    damping = noise + 0.02 * (xx + yy)
    determinant = (xx + damping) * (yy + damping) - xy * xy
    fine_x = min(max(((yy + damping) * xt - xy * yt) / determinant, -1.0), 1.0)
    fine_y = min(max(((xx + damping) * yt - xy * xt) / determinant, -1.0), 1.0)
    left_over = tt + fine_x * (fine_x * xx + 2 * fine_y * xy - 2 * xt) + fine_y * (fine_y * yy - 2 * yt)
    weaker = (xx + yy) / 2 - np.sqrt((xx - yy) * (xx - yy) / 4 + xy * xy)
    return dx + fine_x, dy + fine_y, max(left_over, 0.0), max(weaker, 0.0)


def match_cells(
    current: np.ndarray, previous: np.ndarray, changes: np.ndarray, noise: float, coarser: np.ndarray
) -> np.ndarray:
    """Each cell's shift since the previous image, and a confidence in it from 0 to 1.

    The search starts from the best of the neighbours' shifts, here and in the grid of half the size.
    Confidence is the share of the change that the shift explains, reduced where a patch is flat or an edge.
    """
    grid = np.zeros((*changes.shape, 3), np.float32)
    _match_cells(current, previous, changes, noise, coarser, grid)
    return grid


@kernel(nogil=True, error_model="numpy")
def _match_cells(
    current: np.ndarray,
    previous: np.ndarray,
    changes: np.ndarray,
    noise: float,
    coarser: np.ndarray,
    grid: np.ndarray,
) -> None:
    rows, columns = changes.shape
    width = current.shape[1]
    for row in range(rows):
        for column in range(columns):
            if changes[row, column] < _CHANGED * noise:
                continue
            at = (_CORNER + CELL * row) * width + _CORNER + CELL * column
            now, before = np.intp(current.ctypes.data) + at, np.intp(previous.ctypes.data) + at
            # With a plain 0, Numba would compile the subroutines once more, for that constant.
            zero: Any = np.intp(0)
            best, best_x, best_y = np.float64(changes[row, column]), zero, zero
            for guess in range(11):
                if guess < 9:
                    near_row = min(max(row // 2 + guess // 3 - 1, 0), coarser.shape[0] - 1)
                    near_column = min(max(column // 2 + guess % 3 - 1, 0), coarser.shape[1] - 1)
                    x, y = 2.0 * coarser[near_row, near_column, DX], 2.0 * coarser[near_row, near_column, DY]
                else:
                    near_row, near_column = max(row - (guess == 9), 0), max(column - (guess == 10), 0)
                    x, y = grid[near_row, near_column, DX], grid[near_row, near_column, DY]
                dx, dy = round(x), round(y)
                if 0 < max(abs(dx), abs(dy)) <= _REACH and (dx != best_x or dy != best_y):
                    cost = _cost(now, before, width, dx, dy)
                    if cost < best:
                        best, best_x, best_y = cost, dx, dy
            from_x = from_y = 2 * BORDER
            for _ in range(_CLIMBS):
                tried_x, tried_y, from_x, from_y = from_x, from_y, best_x, best_y
                for dy in range(from_y - 1, from_y + 2):
                    for dx in range(from_x - 1, from_x + 2):
                        # The centre's cost is known, and so are those around the last centre.
                        if (dx == from_x and dy == from_y) or max(abs(dx - tried_x), abs(dy - tried_y)) <= 1:
                            continue
                        cost = _cost(now, before, width, dx, dy)
                        if cost < best:
                            best, best_x, best_y = cost, dx, dy
                if from_x == best_x and from_y == best_y:
                    break
            x, y, left_over, texture = _refine(now, before, width, best_x, best_y, noise)
            # Ground that has just been uncovered matches other ground, which proves nothing. A thing that
            # moves has a pattern of its own, and has also changed the place that it left.
            back = best_y * width + best_x
            pattern = 2.0 * _pattern(now, width) + noise
            vacated = _difference(now - back, before - back, width) + 1.0
            to_explain = min(np.float64(changes[row, column]), min(pattern, vacated))
            grid[row, column, DX], grid[row, column, DY] = x, y
            grid[row, column, CONFIDENCE] = (
                max(1 - (left_over + noise) / to_explain, 0.0) * texture / (texture + noise)
            )


def _median_and_quietest(changes: np.ndarray) -> list[float]:
    """The median, and the level of the quietest tenth. Sorting is quicker than partitioning twice."""
    ordered = np.sort(changes)
    return [float(ordered[len(ordered) // 2]), float(ordered[len(ordered) // 10])]


def optical_flow(
    current: list[np.ndarray], previous: list[np.ndarray], noise_discount: float = 0.0
) -> np.ndarray:
    """The finest grid of shifts between two pyramids, whose images run from coarse to fine.

    A `noise_discount` from 0 to 1 lets fainter motion count in a picture with sensor noise.
    """
    grid = np.zeros((1, 1, 3), np.float32)
    for now, before in zip(current, previous, strict=True):
        changes = cell_changes(now, before)
        # Most of a fixed camera's picture stands still, so the median change is its noise.
        sample = changes[::2, ::2].ravel()
        median, quietest = _median_and_quietest(sample)
        # Sensor noise also reaches the quietest cells, which ripples and leaves do not.
        noise = max(median - noise_discount * quietest, _LEAST_NOISE)
        grid = match_cells(now, before, changes, noise, grid)
    return grid
