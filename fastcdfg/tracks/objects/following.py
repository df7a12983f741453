"""Frames in, tracked objects out: a source of objects and the tracker, joined."""

import math
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.support.files import StrPath
from fastcdfg.support.runtime import Runtime
from fastcdfg.tracks.objects.detections import ObjectSource
from fastcdfg.tracks.objects.foreground import ForegroundObjects
from fastcdfg.tracks.objects.listed import ListedObjects
from fastcdfg.tracks.objects.network import NetworkObjects
from fastcdfg.tracks.objects.tracker import Tracker
from fastcdfg.video import Frame
from fastcdfg.video.frame import Shape

MAX_WORKING_PIXELS = 640 * 360
"""Frames are reduced by a whole factor to at most this many pixels. A person needs about 15 rows of them."""
ASSUMED_FPS = 25.0
"""The rate of frames that have no times."""


class TrackedObject(NamedTuple):
    """One row of a track. Lengths are in the video's pixels, and the box lies inside the frame."""

    frame: int
    id: int
    left: float
    top: float
    width: float
    height: float
    area: float
    perimeter: float
    type: str

    def position(self, anchor: str) -> tuple[float, float]:
        return self.left + self.width / 2, self.top + self.height / (1 if anchor == "bottom" else 2)


def seconds_of(frame: Frame) -> float:
    return (frame.number - 1) / ASSUMED_FPS if frame.seconds is None else frame.seconds


def as_table(objects: list[TrackedObject]) -> pl.DataFrame:
    return pl.DataFrame(objects, schema=dict(TrackedObject.__annotations__), orient="row")


class ObjectTracker:
    """Follows the objects of one camera, frame by frame, using past frames only.

    `objects` is "foreground", an ONNX detector or a file of detections. `name` is the camera's, for
    warnings. Ids count up from `first_id`.
    """

    def __init__(
        self,
        objects: StrPath = "foreground",
        *,
        name: str = "video",
        first_id: int = 1,
        runtime: Runtime | None = None,
    ) -> None:
        is_foreground = str(objects) == "foreground"
        self._tracker = Tracker(first_id, is_foreground=is_foreground)
        self._shape: Shape | None = None
        self.source: ObjectSource
        if is_foreground:
            self.source = ForegroundObjects(self._tracker, name)
        elif not (path := Path(objects)).is_file():
            raise InputError(
                f"{objects}: no such file; objects are foreground, an ONNX detector or a file of detections"
            )
        elif path.suffix.lower() in (".pt", ".pth", ".safetensors"):
            raise InputError(f"{path}: export this detector to ONNX first; docs/objects.md shows how")
        elif path.suffix.lower() == ".onnx":
            self.source = NetworkObjects(path, runtime or Runtime())
        else:
            self.source = ListedObjects(path)

    @property
    def live_ids(self) -> set[int]:
        """The tracks that have not ended, whether they are in view or hidden."""
        tracks = self._tracker.tracks
        return set(tracks["id"][tracks["is_confirmed"]].tolist())

    def end_tracks(self) -> None:
        """End every track, as after an outage. What was learned of the scene stays."""
        self._tracker.end_tracks()

    def push(self, frame: Frame) -> list[TrackedObject]:
        """The objects in this frame. A damaged frame has none, and tracks go on after it."""
        self._tracker.predict(seconds_of(frame))
        if frame.is_damaged:
            return []
        self._shape = self._shape or working_shape(frame.pixels.shape)
        rows = self._tracker.update(self.source.detect(frame, self._shape), frame.pixels.shape)
        names = self.source.type_names
        return sorted(
            [
                TrackedObject._make((frame.number, int(name), *sizes, names[int(code)]))
                for name, code, *sizes in rows.tolist()
            ]
        )


def working_shape(shape: Shape) -> Shape:
    factor = math.ceil(math.sqrt(shape[0] * shape[1] / MAX_WORKING_PIXELS))
    return max(shape[0] // factor, 1), max(shape[1] // factor, 1)
