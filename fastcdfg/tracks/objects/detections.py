"""What every source of objects gives the tracker."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from fastcdfg_kernels.kalman import DETECTION, NO_OWNER
from fastcdfg_kernels.linking import EDGE_PIXELS, fill_detections

if TYPE_CHECKING:
    from fastcdfg.video import Frame

PAPER_TYPES = HUMAN, GROUP, VEHICLE = "human", "group", "vehicle"  # the kernels know a human as type 0
_WHOLE_PICTURE = np.zeros((0, 0), np.uint8)
_HUMAN_CLASSES = {"person", "people", "pedestrian"}
_VEHICLE_CLASSES = {"bicycle", "boat", "bus", "car", "motorbike", "motorcycle", "train", "truck", "van"}


class CentredBox(NamedTuple):
    """A centre and a size, in pixels. All four are floats, so that kernels are compiled once."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_corners(cls, left: float, top: float, right: float, bottom: float) -> "CentredBox":
        return cls((left + right) / 2, (top + bottom) / 2, float(right - left), float(bottom - top))

    @property
    def corners(self) -> tuple[float, float, float, float]:
        x, y, width, height = self
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2

    @property
    def bottom(self) -> float:
        return self.y + self.height / 2

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def size(self) -> float:
        """The side of a square of the same area. Distances in these units hold at any zoom."""
        return self.area**0.5

    def shared_area(self, other: "CentredBox") -> float:
        across = min((self.width + other.width) / 2 - abs(self.x - other.x), self.width, other.width)
        down = min((self.height + other.height) / 2 - abs(self.y - other.y), self.height, other.height)
        return max(across, 0.0) * max(down, 0.0)

    def joined(self, other: "CentredBox") -> "CentredBox":
        ours, theirs = self.corners, other.corners
        return self.from_corners(*map(min, ours[:2], theirs[:2]), *map(max, ours[2:], theirs[2:]))

    def window(self) -> tuple[slice, slice]:
        """The rows and columns of a picture that the box covers."""
        left, top, right, bottom = self.corners
        return np.s_[max(round(top), 0) : max(round(bottom), 0), max(round(left), 0) : max(round(right), 0)]

    def touches_edge(self, shape: tuple[int, ...]) -> bool:
        left, top, right, bottom = self.corners
        return min(left, top, shape[0] - bottom, shape[1] - right) < EDGE_PIXELS


@dataclass(slots=True)
class Detection:
    """One object in a frame's foreground. `kalman.DETECTION` explains the fields."""

    box: CentredBox
    area: float
    perimeter: float
    type: str
    rank: float = 1.0
    is_occluded: bool = False
    is_cut: bool = False
    person_height: float = 0.0
    owner: int = NO_OWNER
    blob_width: float = 0.0

    def record(self) -> tuple:
        described = self.area, self.perimeter, PAPER_TYPES.index(self.type), self.rank, self.is_occluded
        return *self.box, *described, self.is_cut, self.person_height, self.owner, self.blob_width


class FrameObjects(NamedTuple):
    """What a source found in one frame, and the picture that the boxes refer to."""

    detections: np.ndarray  # `kalman.DETECTION` records
    image: np.ndarray  # RGB
    mask: np.ndarray = _WHOLE_PICTURE  # bytes, set on the pixels that may belong to objects; or empty for all
    transform: np.ndarray | None = None  # (2, 3), from a steadied picture back to the frame's own


class ObjectSource(Protocol):
    type_names: list[str]  # a detection's type is an index into these

    def detect(self, frame: "Frame", shape: tuple[int, int]) -> FrameObjects:
        """The objects in a frame, which need be examined at no more than this height and width."""


def type_codes(types: Iterable[str], known: list[str]) -> np.ndarray:
    """The index of each of the `types` in `known`, to which new ones are added."""
    places = {name: place for place, name in enumerate(known)}
    codes = np.array([places.setdefault(name, len(places)) for name in types], np.int64)
    known[:] = places
    return codes


def objects_from_boxes(
    image: np.ndarray, boxes: np.ndarray, size: tuple[float, float], types: np.ndarray, ranks: np.ndarray
) -> FrameObjects:
    """`boxes` has a centre and a size in each row, in a picture whose width and height are `size`."""
    detections = np.zeros(len(boxes), DETECTION)
    fill_detections(boxes, (image.shape[1] / size[0], image.shape[0] / size[1]), types, ranks, detections)
    return FrameObjects(detections, np.require(image, requirements=["C", "W"]))


def type_of_class(name: str) -> str:
    """The paper's type for a detector's class. Any other class keeps its own name."""
    name = name.strip().lower()
    return HUMAN if name in _HUMAN_CLASSES else VEHICLE if name in _VEHICLE_CLASSES else name
