"""What every kind of clip does: timed frames of one size, with damaged ones keeping their place."""

import copy
import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.support.cache import file_digests
from fastcdfg.support.profiling import stage, staged
from fastcdfg.video.frame import ArrayPixels, Frame, Pixels, Shape
from fastcdfg.video.timing import TIMING_REVISION

log = logging.getLogger("fastcdfg")

MAX_FRAME_PIXELS = 8192 * 8192
ASPECT_TOLERANCE = 0.03  # of the ratio; rounding a picture's sides to whole blocks changes it by less
_SHOWN_WARNINGS = 20


@dataclass(frozen=True)
class Damage:
    """Stands in a stream for a frame that could not be decoded."""

    seconds: float | None


def check_frame_size(name: object, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise InputError(f"{name}: frames of {width} × {height} exceed the limit of 8192 × 8192 pixels")


def check_same_view(found: tuple[int, ...], wanted: tuple[int, ...], name: object) -> None:
    """Of two shapes. Another aspect ratio is another view, and is refused."""
    (height, width), (wanted_height, wanted_width) = found[:2], wanted[:2]
    if not has_same_aspect(found, wanted):
        raise InputError(
            f"{name}: a frame of {width} × {height} has another aspect ratio than "
            f"{wanted_width} × {wanted_height}, so it is not the same view"
        )


def has_same_aspect(shape: tuple[float, ...], other: tuple[float, ...]) -> bool:
    """Whether two shapes, each a height and a width, have one aspect ratio."""
    return abs(shape[1] * other[0] / (shape[0] * other[1]) - 1) <= ASPECT_TOLERANCE


def resize_same_view(frame: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray:
    """`frame` at the (height, width) of `shape`, which must have its aspect ratio."""
    if frame.shape == shape:
        return frame
    check_same_view(frame.shape, shape, name)
    method = cv2.INTER_AREA if frame.shape[1] > shape[1] else cv2.INTER_LINEAR
    return cv2.resize(frame, (shape[1], shape[0]), interpolation=method)


class _ResizedPixels:
    """A frame that has another size than its clip's first."""

    def __init__(self, original: Pixels, shape: Shape) -> None:
        self.original, self.shape = original, shape

    def grey(self) -> np.ndarray:
        return resize_same_view(self.original.grey(), self.shape, "a frame")

    def luma(self, shape: Shape) -> np.ndarray:
        return self.original.luma(shape)

    def rgb(self, shape: Shape | None = None) -> np.ndarray:
        return self.original.rgb(shape or self.shape)


class Clip(ABC):
    """A sequence of frames. `fps` is their typical rate, or None when that is unknown."""

    is_encoded = False
    is_rate_forced = False
    gaps: Sequence[int] = ()
    """In a folder of images, the indices of those that follow a missing number."""

    def __init__(self, name: str, path: Path | None, fps: float | None) -> None:
        self.name, self.path, self.fps = name, path, fps
        self.files: list[Path] = []
        self.warnings: list[str] = []

    def __str__(self) -> str:
        return str(self.path or self.name)

    @property
    @abstractmethod
    def length(self) -> int:
        """The number of frames, found without decoding them."""

    @cached_property
    def file_digests(self) -> list[str]:
        return file_digests(self.files)

    @cached_property
    def part_digests(self) -> list[str]:
        """A hash of each file or frame that the clip is made of."""
        return self.file_digests

    @abstractmethod
    def _decode(self, wanted: np.ndarray) -> Iterator[Frame | np.ndarray | Damage | None]:
        """An item for each frame, which may be None unless it is `wanted`. Arrays take the clip's rate."""

    @cached_property
    def digest(self) -> str:
        """A hash of the content alone: a clip keeps it when moved or renamed."""
        return hashlib.sha256("".join(self.part_digests).encode()).hexdigest()

    @property
    def timing(self) -> tuple[float | None, ...]:
        """As JSON values, everything besides the content that decides the frames' times."""
        return TIMING_REVISION, self.fps, self.is_rate_forced, *self.gaps

    def at_rate(self, fps: float | None) -> Self:
        """This clip with its frames 1 / `fps` seconds apart, except at pauses. None changes nothing."""
        if fps is None:
            return self
        forced = copy.copy(self)
        forced._force_rate(fps)
        return forced

    def _force_rate(self, fps: float) -> None:
        self.fps, self.is_rate_forced = fps, True

    def seconds_at(self, index: int) -> float | None:
        """The time of the frame with this index from 0, or None if the rate is unknown."""
        return index / self.fps if self.fps else None

    def frames(self, wanted: np.ndarray | None = None) -> Iterator[Frame]:
        """Every frame, numbered from 1, and all of the first one's size.

        The nearest earlier good frame (at the start, the first) stands in for one that cannot be decoded,
        so that labels stay aligned. `warnings` names those, once the stream has been read.
        `wanted`, a boolean for each frame, picks some frames, and spares decoding the others where it can.
        """
        if wanted is None or wanted.all():
            return self._numbered(self._decode(np.ones(self.length, bool)))
        frames = self._numbered(self._decode(wanted))
        return (frame for frame in frames if frame.number <= len(wanted) and wanted[frame.number - 1])

    def _numbered(self, items: Iterator[Frame | np.ndarray | Damage | None]) -> Iterator[Frame]:
        self.warnings = []
        last: Pixels | None = None
        lost: list[tuple[int, float | None]] = []
        for number, item in enumerate(staged("decode", items) if self.is_encoded else items, 1):
            if item is None:
                continue
            if isinstance(item, np.ndarray):
                item = Frame(
                    number,
                    self.seconds_at(number - 1),
                    ArrayPixels(item),
                    follows_gap=number - 1 in self.gaps,
                )
            if isinstance(item, Damage):
                lost.append((number, item.seconds))
            else:
                if last is not None and item.pixels.shape != last.shape:
                    check_same_view(item.pixels.shape, last.shape, f"{self}, frame {number}")
                    item = replace(item, pixels=_ResizedPixels(item.pixels, last.shape))
                last = item.pixels
            if lost and last is not None:
                yield from (Frame(*place, last, is_damaged=True) for place in lost)
                lost = []
            if isinstance(item, Frame):
                yield item if item.number == number else replace(item, number=number)
        if last is None:
            raise InputError(f"{self}: the clip has no frame that can be decoded")

    def grey_frames(self) -> Iterator[np.ndarray]:
        """The pixels of `frames`, each (height, width), by the paper's grey weights."""
        for frame in self.frames():
            with stage("decode") if self.is_encoded else nullcontext():
                grey = frame.pixels.grey()
            yield grey


def report_warnings(clip: Clip, warnings: Sequence[str]) -> None:
    for warning in warnings[:_SHOWN_WARNINGS]:
        log.warning("warning: %s: %s", clip, warning)
    if len(warnings) > _SHOWN_WARNINGS:
        log.warning("warning: %s: and %d more like these", clip, len(warnings) - _SHOWN_WARNINGS)


class ArrayClip(Clip):
    """Frames that are already in memory: (frames, height, width), or RGB with a last axis of 3."""

    def __init__(self, frames: np.ndarray, name: str = "frames", fps: float | None = None) -> None:
        super().__init__(name, None, fps)
        if frames.ndim not in (3, 4) or not len(frames):
            raise InputError(
                f"{name}: a clip needs the shape (frames, height, width[, 3]), not {frames.shape}"
            )
        height, width = ArrayPixels(frames[0]).shape
        check_frame_size(name, width, height)
        self._frames = frames

    @property
    def length(self) -> int:
        return len(self._frames)

    @cached_property
    def part_digests(self) -> list[str]:
        return [
            hashlib.sha256(str(frame.shape).encode() + frame.tobytes()).hexdigest() for frame in self._frames
        ]

    def _decode(self, wanted: np.ndarray) -> Iterator[np.ndarray]:
        return iter(self._frames)


class ClipPart(Clip):
    """The frames of a clip from index `start`, and up to `stop` if there is one."""

    def __init__(self, whole: Clip, start: int, stop: int | None) -> None:
        super().__init__(whole.name, whole.path, whole.fps)
        self.files, self._whole, self._span = whole.files, whole, (start, stop)
        self.is_rate_forced = whole.is_rate_forced

    @property
    def length(self) -> int:
        return len(range(self._whole.length)[slice(*self._span)])

    @cached_property
    def part_digests(self) -> list[str]:
        return [f"{digest} {self._span}" for digest in self.file_digests]

    @property
    def timing(self) -> tuple[float | None, ...]:
        return self._whole.timing

    def _force_rate(self, fps: float) -> None:
        self._whole = self._whole.at_rate(fps)
        super()._force_rate(fps)

    def _decode(self, wanted: np.ndarray) -> Iterator[Frame]:
        start = None
        for frame in islice(self._whole.frames(), *self._span):
            if frame.seconds is not None:
                start = frame.seconds if start is None else start
                frame = replace(frame, seconds=frame.seconds - start)
            yield frame
        self.warnings += self._whole.warnings
