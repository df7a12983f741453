"""The kernels that a fit needs last. This module imports little, so that a worker starts on them soon."""

import numpy as np

from fastcdfg_kernels import heat, novelty, paths
from fastcdfg_kernels.arrays import read_only


def run_late_kernels() -> None:
    """In the order of a fit, and with its types."""
    side = 4
    shifts, image = np.zeros((side, side, 3), np.float32), np.zeros((side, side), np.float32)
    paths.total_movement(shifts)
    paths.steady_motion(paths.extend_paths(np.zeros((side, side, 4), np.float32), shifts, 1.0, 1.0), 1.0, 1.0)
    grid, law = read_only(np.zeros((side, side, 4), np.uint16)), np.zeros(heat.TERMS, np.float32)
    rarity, weights = np.ones((heat.HEADINGS, side, side), np.float32), np.ones((side, 1), np.float32)
    row, _, dx, dy, _ = heat.moving_cells(grid, heat.HALVES, side, side, 1.0)
    heat.speed_terms(row, dx, dy, side)
    heat.headings(dx, dy)
    heat.pooled_heats(grid, heat.HALVES, 1.0, law, rarity, ((weights, weights),), image[None])
    novelty.new_structure(image, image)
