"""Sequential minimal optimization for the one-class SVM: minimize aᵀKa / 2, with 0 ≤ a ≤ 1 and Σa fixed."""

import numpy as np

from fastcdfg_kernels.compiling import kernel


@kernel(nogil=True, error_model="numpy")
def optimize_pairs(
    gram: np.ndarray, alpha: np.ndarray, gradient: np.ndarray, tolerance: float, max_steps: int
) -> int:
    """Update `alpha` and `gradient` until no pair violates optimality by `tolerance`; return the steps.

    Each step moves weight to the row of lowest gradient, from the row that gains most by the
    second-order rule of Fan, Chen and Lin (2005).
    """
    count = len(alpha)
    # Loops stand for max and argmax, as Numba imports SciPy's linear algebra to load a kernel that has those.
    diagonal, flat = np.empty(count), 1e-300
    for row in range(count):
        diagonal[row] = gram[row, row]
        flat = max(flat, 1e-12 * diagonal[row])
    gains = np.empty(count)
    for step in range(max_steps):
        taker, lowest, highest = -1, np.inf, -np.inf
        for row in range(count):
            if gradient[row] < lowest and alpha[row] < 1:
                taker, lowest = row, gradient[row]
            if gradient[row] > highest and alpha[row] > 0:
                highest = gradient[row]
        if highest - lowest <= tolerance:
            return step
        to_taker, own = gram[taker], diagonal[taker]
        for row in range(count):
            gap = gradient[row] - lowest
            curvature = max(own + diagonal[row] - 2.0 * to_taker[row], flat)
            gains[row] = gap * abs(gap) / curvature if alpha[row] > 0 else -1.0
        giver, best = 0, gains[0]
        for row in range(count):
            if gains[row] > best:
                giver, best = row, gains[row]
        to_giver = gram[giver]
        curvature = max(own + diagonal[giver] - 2.0 * to_taker[giver], flat)
        room = 1 - alpha[taker]
        moved = min((gradient[giver] - lowest) / curvature, room, alpha[giver])
        alpha[taker] = 1.0 if moved == room else alpha[taker] + moved
        alpha[giver] -= moved
        for row in range(count):
            gradient[row] += moved * (np.float64(to_taker[row]) - to_giver[row])
    return max_steps
