"""Background subtraction: comparing a picture with the scene's usual look, and learning from it.

The state has the shape (height, FIELDS, width), so that each loop runs over whole rows and is vectorized.
"""

import numpy as np

from fastcdfg_kernels.compiling import kernel, subroutine

MEAN, CANDIDATE, DEVIATION, SEEN, STILL, FIELDS = 0, 3, 6, 7, 8, 9
"""A pixel's background colour (3 fields), the colour that may replace it (3), the mean distance of the
background from its colour, and the seconds for which the background and the candidate have been seen."""

BACKGROUND, SHADOW, FOREGROUND = 0, 1, 2

MIN_CONTRAST = np.float32(11)
"""In grey levels. Compression alone moves a pixel this far."""
DEVIATIONS = np.float32(3.5)
"""Mean absolute deviations that noise adds to that, which is about three standard deviations."""
KNEE, GLARE_SLOPE = np.float32(180), np.float32(0.7)
"""Cameras compress highlights, so these do not scale with the light. The threshold rises at this slope
with each grey level by which both the pixel and its background are above the knee."""
DARKEST_SHADOW = np.float32(0.55)
"""The share of its brightness that a shadowed surface keeps. Darker shadows look like black objects."""
SHADOW_TINT = np.float32(0.6)
"""The share of a pixel's threshold by which a shadow may change its hue."""
CANDIDATE_RATE = np.float32(0.25)
"""The weight of each new frame in the candidate's colour, which averages the noise of about seven frames."""
ESTABLISHED_SECONDS = 2.0
"""A colour that was seen for less time than this may have belonged to something that was passing."""
GHOST_SHARPNESS = 0.8
"""A ghost's outline has at most this share of its sharpness in the background. A near tie proves nothing."""
_ZERO, _ONE = np.float32(0), np.float32(1)


@kernel(nogil=True, error_model="numpy")
def light_change(image: np.ndarray, state: np.ndarray, step: int) -> np.ndarray:
    """The factor for each channel that takes the background to this picture, from every `step`th pixel."""
    height, width, _ = image.shape
    count = len(range(step // 2, height, step)) * len(range(step // 2, width, step))
    now, usual = np.empty((3, count), np.float32), np.empty((3, count), np.float32)
    count = 0
    for y in range(step // 2, height, step):
        for x in range(step // 2, width, step):
            # Clipped pixels do not scale with the light.
            if 16 < state[y, MEAN + 1, x] < 240 and image[y, x, 1] < 250:
                for channel in range(3):
                    now[channel, count] = image[y, x, channel]
                    usual[channel, count] = state[y, MEAN + channel, x]
                count += 1
    gains = np.ones(3, np.float32)
    if count < 16:
        return gains
    # The commonest ratio is the light's, even when objects cover most of the picture.
    votes = np.zeros(256, np.int32)
    for sample in range(count):
        votes[min(int(64 * now[1, sample] / usual[1, sample] + 0.5), 255)] += 1
    commonest, most = 1.0, 0
    for ratio in range(8, 253):
        near = (
            3 * votes[ratio] + 2 * (votes[ratio - 1] + votes[ratio + 1]) + votes[ratio - 2] + votes[ratio + 2]
        )
        if near > most:
            commonest, most = ratio / 64, near
    for channel in range(3):
        total_now = total_usual = 1.0
        for sample in range(count):
            if abs(now[1, sample] - commonest * usual[1, sample]) < MIN_CONTRAST:
                total_now += now[channel, sample]
                total_usual += usual[channel, sample]
        gains[channel] = total_now / total_usual
    return gains


@kernel(nogil=True, fastmath=True, error_model="numpy")
def subtract(
    image: np.ndarray, state: np.ndarray, gains: np.ndarray, elapsed: float, rates: tuple, labels: np.ndarray
) -> None:
    """Label each pixel of an RGB `image`, and learn the background's colour and noise at two `rates`."""
    height, width, _ = image.shape
    seconds, weight, noise_weight = np.float32(elapsed), np.float32(rates[0]), np.float32(rates[1])
    colours, limits = np.empty((3, width), np.float32), np.empty(width, np.float32)
    distances, weights = np.empty(width, np.float32), np.empty(width, np.float32)
    red, green, blue = colours[0], colours[1], colours[2]
    for y in range(height):
        pixels, fields, found = image[y].reshape(-1), state[y], labels[y]
        deviation, seen, still = fields[DEVIATION], fields[SEEN], fields[STILL]
        for x in range(width):
            red[x], green[x], blue[x] = pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2]
        for channel in range(3):
            mean, gain = fields[MEAN + channel], gains[channel]
            for x in range(width):
                mean[x] *= gain
        reds, greens, blues, white = fields[MEAN], fields[MEAN + 1], fields[MEAN + 2], np.float32(255)
        for x in range(width):
            glare = max(min(green[x], greens[x], white) - KNEE, _ZERO)
            limits[x] = MIN_CONTRAST + DEVIATIONS * deviation[x] + GLARE_SLOPE * glare
        for x in range(width):
            r, g, b = min(reds[x], white), min(greens[x], white), min(blues[x], white)
            distances[x] = max(abs(red[x] - r), abs(green[x] - g), abs(blue[x] - b))
        for x in range(width):
            r, g, b = reds[x], greens[x], blues[x]
            ratio = (red[x] + green[x] + blue[x]) / (r + g + b + _ONE)
            tint = max(abs(red[x] - ratio * r), abs(green[x] - ratio * g), abs(blue[x] - ratio * b))
            is_shadow = (ratio > DARKEST_SHADOW) & (ratio < _ONE) & (tint < SHADOW_TINT * limits[x])
            found[x] = np.uint8(distances[x] > limits[x]) * (np.uint8(FOREGROUND) - np.uint8(is_shadow))
        for x in range(width):
            weights[x] = weight if distances[x] <= limits[x] else _ZERO
        for x in range(width):
            deviation[x] += (
                noise_weight * (distances[x] - deviation[x]) if distances[x] <= limits[x] else _ZERO
            )
        for x in range(width):
            seen[x] += seconds if distances[x] <= limits[x] else _ZERO
        for x in range(width):
            still[x] = still[x] if distances[x] > limits[x] else _ZERO
        for channel in range(3):
            mean, colour = fields[MEAN + channel], colours[channel]
            for x in range(width):
                mean[x] += weights[x] * (colour[x] - mean[x])
        # Only the few pixels that differ have a candidate, which spares a third of the memory traffic.
        for x in range(width):
            if found[x]:
                change = _ZERO
                for channel in range(3):
                    change = max(change, abs(colours[channel, x] - fields[CANDIDATE + channel, x]))
                still[x] = still[x] + seconds if change <= limits[x] else _ZERO
                share = CANDIDATE_RATE if still[x] > 0 else _ONE
                for channel in range(3):
                    fields[CANDIDATE + channel, x] += share * (
                        colours[channel, x] - fields[CANDIDATE + channel, x]
                    )


@subroutine(fastmath=True)
def _sharpening(state: np.ndarray, labels: np.ndarray, y: int, x: int, dy: int, dx: int) -> float:
    """How much sharper than in the background the edge is, where a region ends at (y, x) toward (dy, dx).

    Lenses and codecs blur an edge, so it is measured from one pixel inside to two pixels outside.
    """
    height, _, width = state.shape
    inner_y, inner_x, outer_y, outer_x, total = y - dy, x - dx, y + 2 * dy, x + 2 * dx, 0.0
    if 0 <= inner_y < height and 0 <= outer_y < height and 0 <= inner_x < width and 0 <= outer_x < width:
        inner = CANDIDATE if labels[inner_y, inner_x] else MEAN
        outer = CANDIDATE if labels[outer_y, outer_x] else MEAN
        for c in range(3):
            total += abs(state[inner_y, inner + c, inner_x] - state[outer_y, outer + c, outer_x])
            before = abs(state[inner_y, MEAN + c, inner_x] - state[outer_y, MEAN + c, outer_x])
            total -= GHOST_SHARPNESS * before
    return total


@kernel(nogil=True, fastmath=True)
def _add_outlines(
    state: np.ndarray, labels: np.ndarray, pixels: np.ndarray, lowest: int, evidence: np.ndarray
) -> None:
    """Add to each pixel the sharpening at the four ends of its row and column of labels from `lowest` up.

    An object brings its own outline. A place that an object has left has lost one, so it is negative there.
    """
    # A plain 0 or 1 would be a type of its own, and compile `_sharpening` again.
    (height, width), stay, on = labels.shape, np.int64(0), np.int64(1)
    for pixel in range(len(pixels)):
        y, x = np.int64(pixels[pixel, 0]), np.int64(pixels[pixel, 1])
        if labels[y, x] < lowest:
            continue
        if x == 0 or labels[y, x - 1] < lowest:
            end = x
            while end + 1 < width and labels[y, end + 1] >= lowest:
                end += 1
            ends = _sharpening(state, labels, y, x, stay, -on) + _sharpening(state, labels, y, end, stay, on)
            for u in range(x, end + 1):
                evidence[y, u] += ends
        if y == 0 or labels[y - 1, x] < lowest:
            end = y
            while end + 1 < height and labels[end + 1, x] >= lowest:
                end += 1
            ends = _sharpening(state, labels, y, x, -on, stay) + _sharpening(state, labels, end, x, on, stay)
            for v in range(y, end + 1):
                evidence[v, x] += ends


def absorb(
    state: np.ndarray,
    labels: np.ndarray,
    regions: np.ndarray,
    count: int,
    held: np.ndarray,
    shortest: float,
    longest: float,
) -> None:
    """Make background of still pixels. `regions` numbers the connected parts of `labels`, up to `count`.

    A colour takes over after `longest` seconds. It takes only `shortest` in a ghost, or where it has
    outlasted a background that was barely seen. Pixels that are `held` are absorbed only as ghosts.
    """
    pixels, evidence = marked_pixels(labels), np.zeros(labels.shape, np.float32)
    resting = np.empty_like(pixels)
    resting = resting[: _list_resting(state, regions, pixels, shortest, np.zeros(count, np.int64), resting)]
    # A soft shadow hides the outline of the object that casts it, so both outlines count.
    for lowest in SHADOW, FOREGROUND:
        _add_outlines(state, labels, resting, lowest, evidence)
    _take_over(state, labels, regions, pixels, evidence, np.zeros(count), held, shortest, longest)


@kernel(nogil=True)
def _list_resting(
    state: np.ndarray,
    regions: np.ndarray,
    pixels: np.ndarray,
    shortest: float,
    stillness: np.ndarray,
    resting: np.ndarray,
) -> int:
    """Copy to `resting` the pixels of the regions that are mostly still, and return their number."""
    count = 0
    for pixel in range(len(pixels)):
        y, x = pixels[pixel, 0], pixels[pixel, 1]
        stillness[regions[y, x]] += 1 if state[y, STILL, x] >= shortest else -1
    for pixel in range(len(pixels)):
        y, x = pixels[pixel, 0], pixels[pixel, 1]
        if stillness[regions[y, x]] > 0:
            resting[count, 0], resting[count, 1], count = y, x, count + 1
    return count


@kernel(nogil=True, fastmath=True)
def _take_over(
    state: np.ndarray,
    labels: np.ndarray,
    regions: np.ndarray,
    pixels: np.ndarray,
    evidence: np.ndarray,
    outlines: np.ndarray,
    held: np.ndarray,
    shortest: float,
    longest: float,
) -> None:
    for pixel in range(len(pixels)):
        y, x = pixels[pixel, 0], pixels[pixel, 1]
        outlines[regions[y, x]] += evidence[y, x]
    for pixel in range(len(pixels)):
        y, x = pixels[pixel, 0], pixels[pixel, 1]
        seen, still = state[y, SEEN, x], state[y, STILL, x]
        is_due = still > (seen if seen < ESTABLISHED_SECONDS else longest) and not held[y, x]
        # A real object may touch a ghost, so each pixel needs evidence of its own.
        is_ghost = outlines[regions[y, x]] < 0 and evidence[y, x] <= 0
        if still >= shortest and (is_ghost or is_due):
            for channel in range(3):
                state[y, MEAN + channel, x] = state[y, CANDIDATE + channel, x]
            state[y, SEEN, x], state[y, STILL, x], labels[y, x] = max(seen, still), 0, BACKGROUND


def marked_pixels(mask: np.ndarray) -> np.ndarray:
    """The row and column of each byte that is set, in order. Most are not, so eight are tested at once."""
    flat, pixels = mask.reshape(-1), np.empty((mask.size, 2), np.int32)
    return pixels[: _list_marked(flat, flat[: len(flat) // 8 * 8].view(np.uint64), mask.shape[1], pixels)]


@kernel(nogil=True, error_model="numpy")
def _list_marked(flat: np.ndarray, words: np.ndarray, width: int, pixels: np.ndarray) -> int:
    count = 0
    for word in range(len(words) + 1):
        if word == len(words) or words[word]:
            for place in range(8 * word, min(8 * word + 8, len(flat))):
                if flat[place]:
                    pixels[count, 0], pixels[count, 1] = place // width, place % width
                    count += 1
    return count
