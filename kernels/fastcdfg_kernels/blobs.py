"""Measurements of the connected regions of a foreground mask."""

import numpy as np

from fastcdfg_kernels.compiling import kernel
from fastcdfg_kernels.subtraction import FOREGROUND

LEFT, TOP, RIGHT, BOTTOM, AREA, PERIMETER, SOLID = COLUMNS = range(7)
"""The columns of `measure_regions`. SOLID counts the pixels that cannot be shadow."""

UPPER_BODY, FIGURE_WIDTH = 0.35, 0.45
"""In heights: a person's head and shoulders lie in this top part of them, and are at most this wide."""
SHADOW_LENGTH = 0.35
"""In heights: a stride reaches less far than this beyond the shoulders."""
MIN_FIGURE_ROWS = 14
"""A shorter region has no shape to speak of."""


@kernel(nogil=True)
def measure_regions(regions: np.ndarray, labels: np.ndarray, table: np.ndarray) -> None:
    """Fill a zeroed `table` with a row for each number in `regions`, except for the background's 0."""
    (height, width), one = regions.shape, np.uint64(1)
    for y in range(height):
        row, above, below = regions[y], regions[max(y - 1, 0)], regions[min(y + 1, height - 1)]
        x, stop = np.uint64(0), np.uint64(width)
        while x < stop:
            region, first = row[x], x
            while x < stop and row[x] == region:
                x += one
            if not region:
                continue
            solid, sides, measures = 0, 2, table[region]
            for at in range(first, x):
                solid += labels[y, at] == FOREGROUND
                sides += np.int64((y == 0) | (above[at] == 0)) + np.int64(
                    (y == height - 1) | (below[at] == 0)
                )
            if not measures[AREA]:
                measures[LEFT], measures[TOP] = first, y
            measures[LEFT], measures[RIGHT] = min(measures[LEFT], first), max(measures[RIGHT], x)
            measures[BOTTOM], measures[AREA] = y + 1, measures[AREA] + (x - first)
            measures[SOLID] += solid
            # Pixel sides overstate a curved outline by 4 / pi on average (the Cauchy-Crofton formula).
            measures[PERIMETER] += sides * np.pi / 4


@kernel(nogil=True)
def restore_regions(mask: np.ndarray, regions: np.ndarray, table: np.ndarray, chosen: np.ndarray) -> None:
    """Set `mask` over the whole of each region whose number is `chosen`."""
    for region in chosen:
        for y in range(int(table[region, TOP]), int(table[region, BOTTOM])):
            for x in range(int(table[region, LEFT]), int(table[region, RIGHT])):
                if regions[y, x] == region:
                    mask[y, x] = 1


@kernel(nogil=True)
def trim_ground_shadows(regions: np.ndarray, table: np.ndarray) -> bool:
    """Erase what lies on the ground beside an upright figure, and say whether anything did.

    A shadow in sunlight is as dark as clothing, so only its shape gives it away: it is long and low.
    """
    has_trimmed = False
    for region in range(1, len(table)):
        left, top = int(table[region, LEFT]), int(table[region, TOP])
        right, bottom = int(table[region, RIGHT]), int(table[region, BOTTOM])
        first, stop, height = right, left, bottom - top
        for y in range(top, top + int(UPPER_BODY * height)):
            for x in range(left, right):
                if regions[y, x] == region:
                    first, stop = min(first, x), max(stop, x + 1)
        if height < MIN_FIGURE_ROWS or stop - first > FIGURE_WIDTH * height:
            continue
        for start, end in ((left, first), (stop, right)):
            if end - start > SHADOW_LENGTH * height:
                has_trimmed = True
                for y in range(top, bottom):
                    for x in range(start, end):
                        if regions[y, x] == region:
                            regions[y, x] = 0
    return has_trimmed


@kernel(nogil=True)
def count_overlaps(regions: np.ndarray, count: int, boxes: np.ndarray) -> np.ndarray:
    """(boxes, count): the pixels of each region in each box, which is a centre, a width and a height."""
    overlaps = np.zeros((len(boxes), count))
    for index in range(len(boxes)):
        x, y, width, height = boxes[index]
        for row in range(max(round(y - height / 2), 0), min(round(y + height / 2), regions.shape[0])):
            for column in range(max(round(x - width / 2), 0), min(round(x + width / 2), regions.shape[1])):
                if regions[row, column]:
                    overlaps[index, regions[row, column]] += 1
    return overlaps
