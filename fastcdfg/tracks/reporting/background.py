"""The picture that a report draws over, and the part of the tracks' plane that it covers."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.support.files import StrPath
from fastcdfg.support.redaction import refuse_address
from fastcdfg.tracks.trackset import Tracks
from fastcdfg.video import Clip
from fastcdfg.video.clip import has_same_aspect
from fastcdfg.video.writing import picture_size

MEDIAN_FRAMES, MEDIAN_SPAN = 15, 1500
"""The median of the first number of frames, spread over at most the second, leaves out passers-by."""
MAX_OUTSIDE = 0.02
"""The share of samples that may lie outside a picture, as the boxes of leaving objects do."""


@dataclass(frozen=True)
class Backdrop:
    image: np.ndarray  # RGB
    size: tuple[float, float]  # its width and height, in the tracks' coordinates


def empty_scene(clip: Clip) -> tuple[np.ndarray, tuple[int, int]]:
    """A clip's scene with nobody in it, at a size for drawing, and the clip's own width and height."""
    span, images = min(clip.length, MEDIAN_SPAN), []
    for frame in islice(clip.frames(), 0, max(span, 1), max(span // MEDIAN_FRAMES, 1)):
        images.append(frame.pixels.rgb(picture_size(frame.pixels.shape)[::-1]))
    return np.sort(images, axis=0, kind="stable")[len(images) // 2], frame.pixels.shape[::-1]


def read_picture(path: StrPath) -> tuple[np.ndarray, tuple[int, int]]:
    refuse_address(path)
    content = np.frombuffer(Path(path).read_bytes(), np.uint8)
    if not len(content) or (image := cv2.imdecode(content, cv2.IMREAD_COLOR_RGB)) is None:
        raise InputError(f"{path}: not an image that can be read; use PNG or JPEG, or a video")
    return image, (image.shape[1], image.shape[0])


def fit_to_tracks(name: object, image: np.ndarray, size: tuple[int, int], tracks: Tracks) -> Backdrop:
    """Scale a picture of `size` to the tracks' frame. If that is unknown, it must fit as it is."""
    width, height = size
    if tracks.frame_size is not None:
        wanted_width, wanted_height = tracks.frame_size
        if not has_same_aspect((height, width), (wanted_height, wanted_width)):
            raise InputError(
                f"{name}: a picture of {width} × {height} has another aspect ratio than the tracks' frame of "
                f"{wanted_width:g} × {wanted_height:g}, so it is not the same view"
            )
        return Backdrop(image, tracks.frame_size)
    advice = "give the size of the tracked video with --frame-size, and the picture is scaled to it"
    if np.mean((tracks.x > 1.02 * width) | (tracks.y > 1.02 * height)) > MAX_OUTSIDE:
        raise InputError(f"{name}: the tracks do not fit in a picture of {width} × {height}; {advice}")
    if tracks.x.max() <= 0.55 * width and tracks.y.max() <= 0.55 * height:
        raise InputError(
            f"{name}: the tracks fill only a corner of this picture of {width} × {height}; {advice}"
        )
    return Backdrop(image, size)
