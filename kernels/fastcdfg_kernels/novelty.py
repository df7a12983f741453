"""Structure in an image that its background does not explain, whatever the light."""

import numpy as np

from fastcdfg_kernels.compiling import kernel

MAX_GAIN = 2.0
"""The most that light may raise the contrast of a background's pattern by. It may lower it to nothing."""

_FLAT_VARIANCE = 1e-4  # of log brightness, about a sensor's noise; a flatter window keeps a gain of 1


def new_structure(image: np.ndarray, background: np.ndarray) -> np.ndarray:
    """For two images of log brightness, the novelty in each block of 2 × 2 pixels.

    Around each pixel, the 3 × 3 window of the image is regressed on the background's. A pixel's novelty is
    the standard deviation of what is left, and a block's is the mean of its pixels'. Edges are repeated.
    """
    height, width = image.shape
    novelty = np.zeros((height // 2, width // 2), np.float32)
    _new_structure(
        image, background, np.empty((5, width + 2), np.float32), np.empty(width, np.float32), novelty
    )
    return novelty


@kernel(nogil=True, fastmath=True, error_model="numpy")
def _new_structure(
    image: np.ndarray, background: np.ndarray, sums: np.ndarray, line: np.ndarray, novelty: np.ndarray
) -> None:
    height, width = image.shape
    ninth, flat = np.float32(1 / 9), np.float32(_FLAT_VARIANCE)
    x, y, xx, xy, yy = sums[0], sums[1], sums[2], sums[3], sums[4]
    for row in range(height // 2 * 2):
        above, below = row - (row > 0), row + (row + 1 < height)
        x0, x1, x2, y0, y1, y2 = (
            background[above],
            background[row],
            background[below],
            image[above],
            image[row],
            image[below],
        )
        for at in range(width):
            x[at + 1], y[at + 1] = x0[at] + x1[at] + x2[at], y0[at] + y1[at] + y2[at]
            xx[at + 1] = x0[at] * x0[at] + x1[at] * x1[at] + x2[at] * x2[at]
            xy[at + 1] = x0[at] * y0[at] + x1[at] * y1[at] + x2[at] * y2[at]
            yy[at + 1] = y0[at] * y0[at] + y1[at] * y1[at] + y2[at] * y2[at]
        for part in range(5):
            sums[part, 0], sums[part, width + 1] = sums[part, 1], sums[part, width]
        for at in range(width):
            mean_x, mean_y = (x[at] + x[at + 1] + x[at + 2]) * ninth, (y[at] + y[at + 1] + y[at + 2]) * ninth
            variance_x = (xx[at] + xx[at + 1] + xx[at + 2]) * ninth - mean_x * mean_x
            variance_y = (yy[at] + yy[at + 1] + yy[at + 2]) * ninth - mean_y * mean_y
            covariance = (xy[at] + xy[at + 1] + xy[at + 2]) * ninth - mean_x * mean_y
            gain = min(max((covariance + flat) / (variance_x + flat), np.float32(0)), np.float32(MAX_GAIN))
            left = variance_y + gain * (gain * variance_x - covariance - covariance)
            line[at] = np.sqrt(max(left, np.float32(0)))
        for block in range(width // 2):
            novelty[row // 2, block] += (line[2 * block] + line[2 * block + 1]) * np.float32(0.25)
