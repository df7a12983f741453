"""One step of Lucas-Kanade alignment between a reference view's tiles and an image.

A pose is a similarity as four displacements in pixels: along x, along y, and by zoom and by roll at unit
distance from the centre. Each tile has its own gain, brightness and shading, so light does not matter.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastcdfg_kernels.compiling import kernel, subroutine

TILE = 8
"""A tile's side in pixels."""

AREA = TILE * TILE
PATTERN, SHIFT_X, SHIFT_Y = range(3)
"""A tile's filters. The pattern has unit length, and all three are orthogonal to SHADING."""

SHADING = np.vstack([np.ones(AREA), np.indices((TILE, TILE)).reshape(2, -1) - (TILE - 1) / 2])
SHADING = (SHADING / np.linalg.norm(SHADING, axis=1, keepdims=True)).astype(np.float32)
"""An orthonormal basis of even light and its two ramps."""

OUTSIDE = -2.0
"""Stands for the correlation of a tile that the image does not cover."""

NOISE_ENERGY = AREA * 0.05  # squared grey levels: what rounding leaves in a blank tile
CHANCE = 0.4  # unrelated tiles often correlate this well, so a tile's vote starts here
REWEIGHTINGS = 4  # each is stricter with outliers than the one before
OUTLIER_SHIFT = 0.25  # in the image's pixels: a tile this far from the common pose counts a quarter
NEGLIGIBLE_STEP = 0.03  # in the image's pixels: if a tolerant fit moves less, so will the strict ones


@intrinsic
def _copy_row(_typing: Any, source: Any, source_at: Any, target: Any, target_at: Any) -> Any:
    """Copy TILE bytes in one move, since Numba does not vectorize so short a loop."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def pointer(argument: int) -> Any:
            data = context.make_array(signature.args[argument])(context, builder, args[argument]).data
            return builder.bitcast(builder.gep(data, [args[argument + 1]]), ir.IntType(8 * TILE).as_pointer())

        builder.store(builder.load(pointer(0), align=1), pointer(2), align=1)

    return types.void(source, types.intp, target, types.intp), emit


def match_tiles(
    image: np.ndarray, corners: np.ndarray, places: np.ndarray, filters: np.ndarray, pose: np.ndarray
) -> np.ndarray:
    """(tiles, 3): each tile's correlation with `image` at `pose`, and the further x and y shift that it asks.

    `image` is C-contiguous bytes. `corners` are the tiles' left and top, and `places` their
    centres relative to the image's centre.
    """
    matches = np.zeros((len(corners), 3), np.float32)
    near, far = np.empty(AREA + TILE, np.uint8), np.empty(AREA + TILE, np.uint8)
    _match_tiles(image, corners, places, filters, pose, near, far, matches)
    return matches


@kernel(nogil=True, fastmath=True, error_model="numpy")
def _match_tiles(
    image: np.ndarray,
    corners: np.ndarray,
    places: np.ndarray,
    filters: np.ndarray,
    pose: np.ndarray,
    near: np.ndarray,
    far: np.ndarray,
    matches: np.ndarray,
) -> None:
    height, width = image.shape
    for tile in range(len(corners)):
        u, v = places[tile, 0], places[tile, 1]
        x = corners[tile, 0] + pose[0] + pose[2] * u - pose[3] * v
        y = corners[tile, 1] + pose[1] + pose[3] * u + pose[2] * v
        if not (0 <= x < width - TILE and 0 <= y < height - TILE):
            matches[tile, 0] = OUTSIDE
            continue
        left, top = np.intp(x), np.intp(y)
        across, down = np.float32(x - left), np.float32(y - top)
        # Taking off one pixel's value keeps the sum of squares within single precision.
        base = np.float32(image[top, left])
        for row in range(TILE + 1):
            _copy_row(image, (top + row) * width + left, near, row * TILE)
            _copy_row(image, (top + row) * width + left + 1, far, row * TILE)
        energy = pattern = shift_x = shift_y = flat = ramp_x = ramp_y = np.float32(0)
        for pixel in range(AREA):
            upper, lower = np.float32(near[pixel]), np.float32(near[pixel + TILE])
            upper += across * (np.float32(far[pixel]) - upper)
            lower += across * (np.float32(far[pixel + TILE]) - lower)
            value = upper - base + down * (lower - upper)
            energy += value * value
            pattern += value * filters[tile, PATTERN, pixel]
            shift_x += value * filters[tile, SHIFT_X, pixel]
            shift_y += value * filters[tile, SHIFT_Y, pixel]
            flat += value * SHADING[0, pixel]
            ramp_x += value * SHADING[2, pixel]
            ramp_y += value * SHADING[1, pixel]
        detail = abs(energy - flat * flat - ramp_x * ramp_x - ramp_y * ramp_y)
        matches[tile, 0] = pattern / math.sqrt(detail + NOISE_ENERGY)
        if pattern > 0:
            matches[tile, 1], matches[tile, 2] = shift_x / pattern, shift_y / pattern


def fit_pose_step(
    matches: np.ndarray, places: np.ndarray, structures: np.ndarray, stiffness: np.ndarray, pose: np.ndarray
) -> tuple[np.ndarray, float]:
    """The change of `pose` that most tiles agree on, and its standard error in pixels.

    `structures` holds each tile's xx, xy and yy structure tensor, so that an edge votes only across itself.
    `stiffness` pulls each of the pose's four terms towards zero, with the weight of that many tiles.
    """
    step = np.zeros(4)
    return step, _fit_pose_step(
        matches, places, structures, stiffness, pose, np.empty((4, 4)), np.empty(4), step
    )


@kernel(nogil=True, fastmath=True, error_model="numpy")
def _fit_pose_step(
    matches: np.ndarray,
    places: np.ndarray,
    structures: np.ndarray,
    stiffness: np.ndarray,
    pose: np.ndarray,
    normal: np.ndarray,
    right: np.ndarray,
    step: np.ndarray,
) -> float:
    """`normal` and `right` are room for the normal equations, of which the matrix is inverted in place."""
    variance = 0.0
    for reweighting in range(REWEIGHTINGS):
        for row in range(4):
            right[row] = -stiffness[row] * pose[row]
            for column in range(4):
                normal[row, column] = stiffness[row] if row == column else 0.0
        misfit, total = 0.0, 0.0
        radius = OUTLIER_SHIFT * (REWEIGHTINGS - reweighting)
        for tile in range(len(matches)):
            correlation, dx, dy = matches[tile, 0], matches[tile, 1], matches[tile, 2]
            if correlation < CHANCE:
                continue
            u, v = places[tile, 0], places[tile, 1]
            xx, xy, yy = structures[tile, 0], structures[tile, 1], structures[tile, 2]
            ex, ey = dx - step[0] - step[2] * u + step[3] * v, dy - step[1] - step[3] * u - step[2] * v
            error = xx * ex * ex + 2 * xy * ex * ey + yy * ey * ey
            trust = radius * radius / (radius * radius + error)
            weight = (correlation - CHANCE) / (2 - CHANCE - correlation) * trust * trust
            misfit, total = misfit + weight * error, total + weight
            xx, xy, yy = weight * xx, weight * xy, weight * yy
            zoom_x, zoom_y, roll_x, roll_y = (
                xx * u + xy * v,
                xy * u + yy * v,
                xy * u - xx * v,
                yy * u - xy * v,
            )
            normal[0, 0] += xx
            normal[0, 1] += xy
            normal[1, 1] += yy
            normal[0, 2] += zoom_x
            normal[1, 2] += zoom_y
            normal[0, 3] += roll_x
            normal[1, 3] += roll_y
            normal[2, 2] += zoom_x * u + zoom_y * v
            normal[2, 3] += roll_x * u + roll_y * v
            normal[3, 3] += roll_y * u - roll_x * v
            right[0] += xx * dx + xy * dy
            right[1] += xy * dx + yy * dy
            right[2] += zoom_x * dx + zoom_y * dy
            right[3] += roll_x * dx + roll_y * dy
        if total == 0:
            return 1e3
        _invert(normal)
        variance, squared_step = (
            misfit / total + OUTLIER_SHIFT * OUTLIER_SHIFT / ((1 + total) * (1 + total)),
            0.0,
        )
        for row in range(4):
            step[row] = 0
            for column in range(4):
                step[row] += normal[row, column] * right[column]
            squared_step += step[row] * step[row] / (1 if row < 2 else 3)
        if squared_step < NEGLIGIBLE_STEP * NEGLIGIBLE_STEP:
            break
    return math.sqrt(variance * (normal[0, 0] + normal[1, 1] + normal[2, 2] + normal[3, 3]))


@subroutine(fastmath=True, error_model="numpy")
def _invert(matrix: np.ndarray) -> None:
    """Invert in place a 4 × 4 positive definite matrix, given by its upper triangle, without LAPACK."""
    size = 4
    for row in range(size):
        for column in range(row):
            matrix[row, column] = matrix[column, row]
    for pivot in range(size):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for column in range(size):
            matrix[pivot, column] *= scale
        for row in range(size):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0.0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[pivot, column]
