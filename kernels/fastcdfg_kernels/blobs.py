"""The connected regions of a foreground mask, and their measurements.

Most of a mask is empty, so regions are held as *runs*: rows of int32 that give a picture's row, the first
column, the column after the last, and the region's number.
"""

import numpy as np

from fastcdfg_kernels.compiling import kernel, subroutine
from fastcdfg_kernels.subtraction import FOREGROUND

ROW, FIRST, STOP, REGION = range(4)
LEFT, TOP, RIGHT, BOTTOM, AREA, PERIMETER = COLUMNS = range(6)
"""The columns of `measure_regions`."""

MIN_CASTER_SHARE = 0.4
"""A shadow needs something to cast it. A region with less solid foreground than this is a grey object."""
UPPER_BODY, FIGURE_WIDTH = 0.35, 0.45
"""In heights: a person's head and shoulders lie in this top part of them, and are at most this wide."""
SHADOW_LENGTH = 0.35
"""In heights: a stride reaches less far than this beyond the shoulders."""
MIN_FIGURE_ROWS = 14
"""A shorter region has no shape to speak of."""


def find_runs(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """The runs of a mask of 0 and 1, and a bound on their regions' numbers, which count from 1.

    Pixels that touch at a corner are connected.
    """
    padded = np.zeros((len(mask), mask.shape[1] // 8 * 8 + 8), np.uint8)
    padded[:, : mask.shape[1]] = mask
    runs = np.empty((padded.size // 2, 4), np.int32)
    runs = runs[: _list_runs(padded, padded.view(np.uint64), runs)]
    return runs, _number_regions(runs)


@kernel(nogil=True)
def _list_runs(mask: np.ndarray, words: np.ndarray, runs: np.ndarray) -> int:
    """Each row must end in 0. Eight pixels that hold no end of a run are passed at once."""
    count, is_inside = 0, False
    for y in range(len(mask)):
        for word in range(words.shape[1]):
            if words[y, word] == np.uint64(0x0101010101010101 if is_inside else 0):
                continue
            for x in range(8 * word, 8 * word + 8):
                if is_inside and not mask[y, x]:
                    runs[count, STOP], count, is_inside = x, count + 1, False
                elif mask[y, x] and not is_inside:
                    runs[count, ROW], runs[count, FIRST], is_inside = y, x, True
    return count


@subroutine()
def _root(runs: np.ndarray, run: int) -> int:
    while runs[run, REGION] != run:
        runs[run, REGION] = runs[runs[run, REGION], REGION]
        run = runs[run, REGION]
    return run


@kernel(nogil=True)
def _number_regions(runs: np.ndarray) -> int:
    """Union-find, in which REGION points to an earlier run of the same region until all are joined."""
    above, count = 0, 1
    for run in range(len(runs)):
        row, first, stop, runs[run, REGION] = runs[run, ROW] - 1, runs[run, FIRST], runs[run, STOP], run
        while runs[above, ROW] < row or (runs[above, ROW] == row and runs[above, STOP] < first):
            above += 1
        for other in range(above, run):
            if runs[other, ROW] != row or runs[other, FIRST] > stop:
                break
            ours, theirs = _root(runs, run), _root(runs, other)
            runs[max(ours, theirs), REGION] = min(ours, theirs)
    for run in range(len(runs)):
        if runs[run, REGION] == run:
            runs[run, REGION], count = count, count + 1
        else:
            runs[run, REGION] = runs[runs[run, REGION], REGION]
    return count


@kernel(nogil=True)
def drop_shadows(runs: np.ndarray, labels: np.ndarray, tallies: np.ndarray, mask: np.ndarray) -> None:
    """Clear the shadows in `mask`. `tallies` `(regions, 2)` is zeroed room for solid and total areas."""
    for run in range(len(runs)):
        row, first, stop, solid = labels[runs[run, ROW]], runs[run, FIRST], runs[run, STOP], 0
        for x in range(np.uint32(first), np.uint32(stop)):
            solid += row[x] == FOREGROUND
        tallies[runs[run, REGION], 0] += solid
        tallies[runs[run, REGION], 1] += stop - first
    for run in range(len(runs)):
        y, region = runs[run, ROW], runs[run, REGION]
        if tallies[region, 0] >= MIN_CASTER_SHARE * tallies[region, 1]:
            for x in range(np.uint32(runs[run, FIRST]), np.uint32(runs[run, STOP])):
                mask[y, x] = labels[y, x] == FOREGROUND


@kernel(nogil=True)
def measure_regions(runs: np.ndarray, mask: np.ndarray, table: np.ndarray) -> None:
    """Fill a zeroed `table` with a row for each region. Row 0 stands for no region."""
    last = len(mask) - 1
    for run in range(len(runs)):
        y, first, stop, measures = runs[run, ROW], runs[run, FIRST], runs[run, STOP], table[runs[run, REGION]]
        if first >= stop:
            continue
        above, below, sides = mask[max(y - 1, 0)], mask[min(y + 1, last)], 2
        for x in range(np.uint32(first), np.uint32(stop)):
            sides += 2 - (above[x] & (y > 0)) - (below[x] & (y < last))
        if not measures[AREA]:
            measures[LEFT], measures[TOP] = first, y
        measures[LEFT], measures[RIGHT] = min(measures[LEFT], first), max(measures[RIGHT], stop)
        measures[BOTTOM], measures[AREA] = y + 1, measures[AREA] + (stop - first)
        # Pixel sides overstate a curved outline by 4 / pi on average (the Cauchy-Crofton formula).
        measures[PERIMETER] += sides * np.pi / 4


@kernel(nogil=True)
def trim_ground_shadows(runs: np.ndarray, table: np.ndarray, shoulders: np.ndarray, mask: np.ndarray) -> bool:
    """Erase what lies on the ground beside an upright figure, and say whether anything did.

    A shadow in sunlight is as dark as clothing, so only its shape gives it away: it is long and low.
    `shoulders` `(regions, 2)` is room for the first column of each upper body, and the one after its last.
    """
    for region in range(len(table)):
        shoulders[region, 0], shoulders[region, 1] = table[region, RIGHT], table[region, LEFT]
    for run in range(len(runs)):
        measures, span = table[runs[run, REGION]], shoulders[runs[run, REGION]]
        if runs[run, ROW] < measures[TOP] + int(UPPER_BODY * (measures[BOTTOM] - measures[TOP])):
            span[0], span[1] = min(span[0], runs[run, FIRST]), max(span[1], runs[run, STOP])
    has_trimmed = False
    for run in range(len(runs)):
        measures, span = table[runs[run, REGION]], shoulders[runs[run, REGION]]
        first, stop, height = runs[run, FIRST], runs[run, STOP], measures[BOTTOM] - measures[TOP]
        if height < MIN_FIGURE_ROWS or span[1] - span[0] > FIGURE_WIDTH * height:
            continue
        if span[0] - measures[LEFT] > SHADOW_LENGTH * height:
            runs[run, FIRST] = max(first, span[0])
        if measures[RIGHT] - span[1] > SHADOW_LENGTH * height:
            runs[run, STOP] = min(stop, span[1])
        for x in range(first, stop):
            if not runs[run, FIRST] <= x < runs[run, STOP]:
                mask[runs[run, ROW], x], has_trimmed = 0, True
    return has_trimmed


@kernel(nogil=True)
def count_overlaps(runs: np.ndarray, boxes: np.ndarray, overlaps: np.ndarray) -> None:
    """Fill zeroed `overlaps` `(boxes, regions)` with the pixels in each box, a centre and two sides."""
    for index in range(len(boxes)):
        x, y, across, down = boxes[index, 0], boxes[index, 1], boxes[index, 2] / 2, boxes[index, 3] / 2
        left, top, right, bottom = round(x - across), round(y - down), round(x + across), round(y + down)
        for run in range(len(runs)):
            if top <= runs[run, ROW] < bottom:
                shared = min(right, runs[run, STOP]) - max(left, runs[run, FIRST])
                overlaps[index, runs[run, REGION]] += max(shared, 0)
