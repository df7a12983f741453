"""Finding specks: small things, such as snow and insects, that move further than their size in a frame."""

import numpy as np

from fastcdfg_kernels.compiling import kernel, subroutine

CONTRAST = 24  # grey levels, well above a dark camera's noise
CALM = 10  # grey levels of change, within which a pixel beside a speck counts as unchanged
REACH = 3  # pixels; a thing that came from within this distance is travelling, and is no speck
RING = 6  # pixels from a speck's centre, where the picture must be unchanged


def find_specks(current: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """A row for each speck: its row, its column, 1 if it is bright or -1 if dark, and 1 if it is round.

    A speck stands out from all that was near it in the previous frame, and nothing has changed to its left
    or right. A round one has no change above or below it either; the others may be streaks of rain.
    Only every second row is searched, and a speck may be listed once for each.
    """
    specks = np.empty((current.size // (2 * RING) + 1, 4), np.int32)
    is_changed = np.zeros(-(-current.shape[1] // 8) * 8, np.uint8)
    return specks[: _find_specks(current, previous, is_changed, is_changed.view(np.uint64), specks)]


@kernel(nogil=True)
def _find_specks(
    current: np.ndarray,
    previous: np.ndarray,
    is_changed: np.ndarray,
    eight_changed: np.ndarray,
    specks: np.ndarray,
) -> int:
    (height, width), count = current.shape, 0
    for row in range(RING, height - RING, 2):
        now, before, next_free = current[row], previous[row], RING
        for column in range(width):
            new, old = now[column], before[column]
            change = np.uint8((new if new > old else old) - (old if new > old else new))
            is_changed[column] = change >= np.uint8(CONTRAST)
        for group in range(len(eight_changed)):
            if not eight_changed[group]:
                continue
            for column in range(8 * group, 8 * group + 8):
                if not next_free <= column < width - RING or not is_changed[column]:
                    continue
                sign = 1 if now[column] > before[column] else -1
                if _is_speck(current, previous, row, column, sign):
                    is_round = _is_calm(current, previous, row - RING, column) and _is_calm(
                        current, previous, row + RING, column
                    )
                    specks[count, 0], specks[count, 1], specks[count, 2], specks[count, 3] = (
                        row,
                        column,
                        sign,
                        is_round,
                    )
                    count, next_free = count + 1, column + RING
    return count


@subroutine()
def _is_calm(current: np.ndarray, previous: np.ndarray, row: int, column: int) -> bool:
    return bool(abs(np.int64(current[row, column]) - np.int64(previous[row, column])) <= CALM)


@subroutine()
def _is_speck(current: np.ndarray, previous: np.ndarray, row: int, column: int, sign: int) -> bool:
    for near_row in range(row - REACH, row + REACH + 1, REACH):
        for offset in (-RING, 2 - RING, RING - 2, RING):
            if not _is_calm(current, previous, near_row, column + offset):
                return False
    value = np.int64(current[row, column])
    for near_row in range(row - REACH, row + REACH + 1):
        for near_column in range(column - REACH, column + REACH + 1):
            if sign * (value - np.int64(previous[near_row, near_column])) < CONTRAST:
                return False
    return True
