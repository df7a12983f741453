"""The one kind of frame that files, image folders, arrays and cameras all yield."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from fastcdfg.errors import InputError

Shape = tuple[int, int]
"""A height and a width, in pixels."""


class Pixels(Protocol):
    """An upright picture of bytes, converted only to the forms that are asked for."""

    @property
    def shape(self) -> Shape: ...

    def grey(self) -> np.ndarray:
        """(height, width), by the paper's weights, which the networks need."""

    def luma(self, shape: Shape) -> np.ndarray:
        """Full-range brightness, resized to `shape` by the quickest route."""

    def rgb(self, shape: Shape | None = None) -> np.ndarray:
        """(height, width, 3), resized if there is a `shape`."""


@dataclass(frozen=True)
class Frame:
    number: int  # from 1, with dropped frames counted
    seconds: float | None  # since the source's first frame, always increasing; None if no rate is known
    pixels: Pixels
    is_damaged: bool = False  # decoded in part, or replaced by a neighbouring frame
    is_key: bool | None = None  # whether it was coded without reference to others; None unless it is of video
    follows_gap: bool = False  # images are missing before it, which its number and time do not show


class ArrayPixels:
    """A grey, RGB or RGBA array of bytes."""

    def __init__(self, array: np.ndarray) -> None:
        array = np.asarray(array)
        channels = array.shape[2] if array.ndim == 3 else 1
        if array.dtype != np.uint8 or array.ndim not in (2, 3) or channels not in (1, 3, 4) or not array.size:
            raise InputError(
                f"a frame must be uint8, of shape (height, width) or (height, width, 3), "
                f"not {array.dtype} {array.shape}"
            )
        self.shape: Shape = array.shape[0], array.shape[1]
        self._array = array.reshape(self.shape) if channels == 1 else array[..., :3]

    def grey(self) -> np.ndarray:
        return self._array if self._array.ndim == 2 else cv2.cvtColor(self._array, cv2.COLOR_RGB2GRAY)

    def luma(self, shape: Shape) -> np.ndarray:
        return resize(self.grey(), shape)

    def rgb(self, shape: Shape | None = None) -> np.ndarray:
        array = resize(self._array, shape or self.shape)
        return cv2.cvtColor(array, cv2.COLOR_GRAY2RGB) if array.ndim == 2 else array


def resize(image: np.ndarray, shape: Shape) -> np.ndarray:
    """`image` at this height and width. OpenCV averages quickly only by halves, so those come first."""
    height, width = shape
    while image.shape[0] >= 2 * height and image.shape[1] >= 2 * width:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    if image.shape[:2] == shape:
        return image
    method = cv2.INTER_AREA if image.shape[1] > width else cv2.INTER_CUBIC
    return cv2.resize(image, (width, height), interpolation=method)
