"""What tracked objects look like: colour histograms to tell them apart, and templates to find them.

A box is a centre, a width and a height, in the picture's pixels.
"""

import numpy as np

from fastcdfg_kernels.compiling import kernel, subroutine

BANDS, BINS = 4, 8
"""A histogram has bands from head to foot, each with bins of brightness and of two opponent colours."""
HISTOGRAM_SIZE = BANDS * 3 * BINS
TEMPLATE_SHAPE = (20, 10, 4)
"""A template is a grid over a box. Each cell has a colour, and the chance that the object covers it."""
COVER = 3
CHROMA_RANGE = 64.0
"""In grey levels: the span of the colour bins. Most clothes and cars are nearly grey."""
COLOUR_TOLERANCE = 90.0
"""In grey levels, summed over the channels: a pixel that differs by this much is another surface."""
FREE, TAKEN = 1, 2
"""In a map of foreground: a pixel that no object explains yet, and one that a nearer object covers."""


@kernel(nogil=True, fastmath=True, inline="always")
def _cell_pixel(centre: float, size: float, cell: int, cells: int) -> int:
    return int(np.floor(centre + size * ((cell + 0.5) / cells - 0.5)))


@subroutine(fastmath=True, forceinline=True)
def _add_share(histogram: np.ndarray, first_bin: int, share: float, weight: float) -> None:
    """Divide a weight between the two bins that lie nearest to a `share` of their range."""
    place = min(max(share, 0.0), 0.999) * (BINS - 1)
    low = int(place)
    histogram[np.uint32(first_bin + low)] += weight * (low + 1 - place)
    histogram[np.uint32(first_bin + low + 1)] += weight * (place - low)


@kernel(nogil=True, fastmath=True, error_model="numpy")
def colour_histograms(image: np.ndarray, mask: np.ndarray, boxes: np.ndarray, histograms: np.ndarray) -> None:
    """Fill zeroed `histograms` with a unit vector for each of the records `boxes`, whose entries are roots of
    shares. Only the pixels where `mask` is set count, unless the mask is empty."""
    rows, columns, (height, width, _), is_masked = 8 * BANDS, 12, image.shape, len(mask) > 0
    for index in range(len(boxes)):
        box, histogram, total = boxes[index], histograms[index], 1e-9
        for row in range(rows):
            y, band = _cell_pixel(box.y, box.height, row, rows), row * BANDS // rows * 3 * BINS
            for column in range(columns):
                x = _cell_pixel(box.x, box.width, column, columns)
                if not (0 <= y < height and 0 <= x < width) or (is_masked and not mask[y, x]):
                    continue
                # The sides of a box hold mostly background and neighbours.
                side = 2 * (column + 0.5) / columns - 1
                weight = (1 - side * side) * (1 - side * side)
                r, g, b = float(image[y, x, 0]), float(image[y, x, 1]), float(image[y, x, 2])
                _add_share(histogram, band, np.sqrt((r + g + b) / 765), weight)
                _add_share(histogram, band + BINS, 0.5 + (r - g) / CHROMA_RANGE, weight)
                _add_share(histogram, band + 2 * BINS, 0.5 + (b - (r + g) / 2) / CHROMA_RANGE, weight)
                total += 3 * weight
        for entry in range(HISTOGRAM_SIZE):
            histogram[entry] = np.sqrt(histogram[entry] / total)


@kernel(nogil=True, fastmath=True)
def learn_template(
    template: np.ndarray, image: np.ndarray, mask: np.ndarray, box: tuple, rate: float
) -> None:
    """Move a template toward what `box` holds, by the share `rate`."""
    rows, columns, _ = template.shape
    for row in range(rows):
        y = _cell_pixel(box[1], box[3], row, rows)
        for column in range(columns):
            x = _cell_pixel(box[0], box[2], column, columns)
            cell = template[row, column]
            cell[COVER] *= 1 - rate
            if 0 <= y < mask.shape[0] and 0 <= x < mask.shape[1] and mask[y, x]:
                cell[COVER] += rate
                for channel in range(3):
                    cell[channel] += rate / cell[COVER] * (image[y, x, channel] - cell[channel])


@kernel(nogil=True, fastmath=True)
def template_match(
    template: np.ndarray, image: np.ndarray, foreground: np.ndarray, box: tuple, colour_weight: float
) -> tuple[float, float, float]:
    """How well a template fits at `box`, from -1 to 1, and the shares of it on free and on taken pixels."""
    rows, columns, _ = template.shape
    score = free = taken = 0.0
    total = 1e-9
    for row in range(rows):
        y = _cell_pixel(box[1], box[3], row, rows)
        for column in range(columns):
            x = _cell_pixel(box[0], box[2], column, columns)
            cover = template[row, column, COVER]
            total += cover
            if not (0 <= y < foreground.shape[0] and 0 <= x < foreground.shape[1]):
                continue
            if foreground[y, x] == FREE:
                difference = 0.0
                for channel in range(3):
                    difference += abs(image[y, x, channel] - template[row, column, channel])
                score += cover * (1 - colour_weight * min(difference / COLOUR_TOLERANCE, 1.0))
                free += cover
            elif foreground[y, x] == TAKEN:
                taken += cover
            else:
                score -= 0.5 * cover
    return score / total, free / total, taken / total


@kernel(nogil=True, fastmath=True)
def find_template(
    template: np.ndarray,
    image: np.ndarray,
    foreground: np.ndarray,
    box: tuple,
    reach: tuple,
    stiffness: float,
    colour_weight: float,
) -> tuple:
    """The best place for a template within `reach` (in x and y) of `box`, searched from coarse to fine.

    Moving by the whole reach costs `stiffness`, on the scale of `template_match`.
    """
    best_x, best_y, best = box[0], box[1], -np.inf
    step_x, step_y, steps = reach[0] / 3, reach[1] / 3, 3
    for _ in range(3):
        around_x, around_y = best_x, best_y
        for down in range(-steps, steps + 1):
            for across in range(-steps, steps + 1):
                x, y = around_x + across * step_x, around_y + down * step_y
                score = template_match(template, image, foreground, (x, y, box[2], box[3]), colour_weight)[0]
                score -= stiffness * (((x - box[0]) / reach[0]) ** 2 + ((y - box[1]) / reach[1]) ** 2)
                if score > best:
                    best_x, best_y, best = x, y, score
        step_x, step_y, steps = step_x / 2, step_y / 2, 1
    return best_x, best_y, box[2], box[3]


@kernel(nogil=True, fastmath=True)
def take_pixels(template: np.ndarray, foreground: np.ndarray, box: tuple, least_cover: float) -> None:
    """Mark as TAKEN the foreground under the cells of a template that have at least this cover."""
    rows, columns, _ = template.shape
    left, top = box[0] - box[2] / 2, box[1] - box[3] / 2
    for y in range(max(int(top), 0), min(int(top + box[3]) + 1, foreground.shape[0])):
        row = min(max(int((y + 0.5 - top) / box[3] * rows), 0), rows - 1)
        for x in range(max(int(left), 0), min(int(left + box[2]) + 1, foreground.shape[1])):
            column = min(max(int((x + 0.5 - left) / box[2] * columns), 0), columns - 1)
            if foreground[y, x] and template[row, column, COVER] >= least_cover:
                foreground[y, x] = TAKEN
