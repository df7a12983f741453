"""Warping each frame of a camera that shakes, or was nudged, back onto its reference view."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fastcdfg.video.frame import Shape, resize
from fastcdfg.video.registration import MIN_SIMILARITY, ReferenceView, Registration, displacement, pose_matrix
from fastcdfg_kernels.warping import warp_bicubic

MIN_JOLT = 0.4  # pixels: swaying trees and passing traffic move the estimate of a still camera almost as far
MIN_OFFSET = 0.7  # pixels: a smaller lasting offset is left alone, since warping costs time and sharpness
SIGNIFICANCE = 5.0  # standard errors by which a jolt or an offset must exceed the noise of its estimate
SETTLING_FRAMES = 30  # a camera is followed frame by frame until it has not jolted for this long
GLIDE = 0.02  # pixels per frame: a slow drift is taken up too gently to look like motion
SMOOTHING = 0.1  # the weight of one frame in a calm camera's mean pose
POOR_MATCH = 0.75  # a frame that reaches less of the recent similarity may have jumped out of reach
SEARCH_INTERVAL = 10  # frames between searches, of milliseconds each, once the view has been lost this long
REFERENCE_FRAMES = 25  # enough for a median to remove passers-by

_IDENTITY = np.zeros(4)


@dataclass(frozen=True)
class Alignment:
    """One frame in the reference view's coordinates."""

    image: np.ndarray  # the frame itself if the camera is still; the nearest pixel fills what it lacks
    transform: np.ndarray | None  # (2, 3), from the reference's coordinates to the frame's; None if still
    valid: np.ndarray | None  # booleans: the pixels that the frame covers; None if it covers all
    is_matched: bool  # whether the view was recognised; if not, the last transform stands
    similarity: float = 1.0  # near 0 for another view, and near 1 for the reference itself

    def apply(self, image: np.ndarray) -> np.ndarray:
        """Align another rendering of the same frame, grey or in colour, of any size."""
        return image if self.transform is None else _warp(image, self.matrix(image.shape[:2]))

    def matrix(self, shape: tuple[int, ...]) -> np.ndarray:
        """`transform` for a rendering of this height and width. It is the identity if the camera is still."""
        if self.transform is None:
            return np.eye(2, 3)
        scales = np.divide(shape[:2], self.image.shape)[::-1]
        resizing = np.vstack([np.column_stack([np.diag(scales), (scales - 1) / 2]), [0, 0, 1]])
        return resizing[:2] @ np.vstack([self.transform, [0, 0, 1]]) @ np.linalg.inv(resizing)


class Stabilizer:
    """Follows one camera through consecutive frames, which are grey and of the `reference`'s shape."""

    def __init__(self, reference: np.ndarray) -> None:
        self.view = ReferenceView(np.ascontiguousarray(reference, np.uint8))
        self.reset()

    def reset(self) -> None:
        """Forget the last frames, before another clip."""
        self._pose = self._mean_pose = self._target = self._applied = _IDENTITY
        self._slack = _IDENTITY  # the part of a shaking camera's pose that is left uncorrected
        self._usual_similarity = 1.0
        self._poor_frames = self._frames_to_settle = 0
        self._has_matched = False
        self._geometry: tuple[np.ndarray, np.ndarray, np.ndarray | None] | None = None

    def align(self, image: np.ndarray) -> Alignment:
        if self.view.is_blank:
            return Alignment(image, None, None, True)
        found = self._register(cv2.pyrDown(image))
        is_matched = found.similarity >= MIN_SIMILARITY
        if is_matched:
            self._steer(found)
        if self._applied is _IDENTITY:
            return Alignment(image, None, None, is_matched, found.similarity)
        if self._geometry is None or self._geometry[0] is not self._applied:
            matrix = pose_matrix(self._applied, image.shape)
            self._geometry = self._applied, matrix, _covered(matrix, image.shape)
        _, matrix, valid = self._geometry
        return Alignment(_warp(image, matrix), matrix, valid, is_matched, found.similarity)

    def _register(self, half: np.ndarray) -> Registration:
        """Try the quickest way first: a still camera needs one pass over the tiles."""
        found = self.view.tiles.refine(half, self._pose)
        wanted = max(POOR_MATCH * self._usual_similarity, MIN_SIMILARITY)
        is_due = self._poor_frames < SEARCH_INTERVAL or self._poor_frames % SEARCH_INTERVAL == 0
        if found.similarity < wanted and is_due:
            found = _better(found, self.view.follow(half, self._pose))
            if found.similarity < wanted:
                found = _better(found, self.view.search(half))
        elif found.similarity < wanted and self._pose is not _IDENTITY:
            found = _better(found, self.view.tiles.refine(half, _IDENTITY))
        self._poor_frames = self._poor_frames + 1 if found.similarity < wanted else 0
        self._usual_similarity += SMOOTHING * (found.similarity - self._usual_similarity)
        return found

    def _steer(self, found: Registration) -> None:
        """Choose the pose to apply: a shaking camera's as measured, and a calm one's held steady."""
        noise, self._pose = SIGNIFICANCE * found.error, found.pose
        self._frames_to_settle = max(self._frames_to_settle - 1, 0)
        if not self._has_matched:
            self._has_matched, self._mean_pose = True, found.pose
            if displacement(found.pose) > max(MIN_OFFSET, noise):
                self._applied = self._target = found.pose
        if displacement(found.pose - self._mean_pose) > max(MIN_JOLT, noise):
            if not self._frames_to_settle:
                # Correcting the offset that was being tolerated would make the picture jump.
                self._slack = self._mean_pose - self._applied
            self._frames_to_settle = SETTLING_FRAMES
        self._mean_pose = self._mean_pose + SMOOTHING * (found.pose - self._mean_pose)
        if self._frames_to_settle:
            self._slack = _glide(self._slack, _IDENTITY)
            self._applied = self._target = found.pose - self._slack
            return
        if displacement(self._mean_pose) < MIN_OFFSET / 2:
            self._target = _IDENTITY
        elif displacement(self._mean_pose - self._target) > max(MIN_OFFSET, noise):
            self._target = self._mean_pose
        self._applied = _glide(self._applied, self._target)


def _glide(pose: np.ndarray, target: np.ndarray) -> np.ndarray:
    if pose is target or (distance := displacement(target - pose)) <= GLIDE:
        return target
    return pose + (target - pose) * (GLIDE / distance)


def reference_view(frames: Sequence[np.ndarray]) -> np.ndarray:
    """A sharp picture of the empty scene, from grey frames of one shape that may shake.

    It is the median of at most REFERENCE_FRAMES of them, evenly spread, each aligned to their middle pose.
    """
    chosen = np.linspace(0, len(frames) - 1, min(len(frames), REFERENCE_FRAMES)).round().astype(int)
    images = [np.ascontiguousarray(frames[index]) for index in chosen]
    halves, reference = [cv2.pyrDown(image) for image in images], _median(images)
    # The median of shaking frames is blurred, so each round aligns them better than the one before.
    for _ in range(3):
        view = ReferenceView(reference)
        found = [view.search(half) for half in halves]
        matched = [index for index, one in enumerate(found) if one.similarity >= MIN_SIMILARITY]
        if len(matched) <= len(images) / 2:
            break
        middle = np.median([found[index].pose for index in matched], axis=0)
        aligned, has_moved = [], False
        for index in matched:
            image, pose = images[index], found[index].pose - middle
            if displacement(pose) > max(MIN_JOLT, SIGNIFICANCE * found[index].error):
                image, has_moved = _warp(image, pose_matrix(pose, image.shape)), True
            aligned.append(image)
        if not has_moved:
            break
        reference = _median(aligned)
    return reference


def view_similarity(reference: np.ndarray, image: np.ndarray) -> float:
    """How well a grey `image` of any shape shows the `reference` view: near 0 if not at all, 1 at most."""
    return _similarity(ReferenceView(np.ascontiguousarray(reference)), image)


def _similarity(view: ReferenceView, image: np.ndarray) -> float:
    return view.search(cv2.pyrDown(resize(image, _shape(view.image)))).similarity


def same_view(reference: np.ndarray, image: np.ndarray) -> bool:
    """Whether two grey pictures show one camera's view, in any light and at any aspect ratio.

    A blank `reference` has nothing to be recognised by, and is the same view only as another blank picture.
    """
    view = ReferenceView(np.ascontiguousarray(reference))
    if view.is_blank:
        return ReferenceView(np.ascontiguousarray(resize(image, _shape(reference)))).is_blank
    return _similarity(view, image) >= MIN_SIMILARITY


def _shape(image: np.ndarray) -> Shape:
    return image.shape[0], image.shape[1]


def _better(first: Registration, second: Registration) -> Registration:
    return second if second.similarity > first.similarity else first


def _median(images: list[np.ndarray]) -> np.ndarray:
    return np.sort(np.stack(images, -1), kind="stable")[..., len(images) // 2].copy()


def _warp(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    # Linear interpolation would blur each frame by a different amount, which flickers at edges.
    if image.ndim == 2 and image.dtype == np.uint8:
        height, width = image.shape
        (xx, xy, x), (yx, yy, y) = np.abs(matrix - np.eye(2, 3)).tolist()
        border = int(max(xx * width + xy * height + x, yx * width + yy * height + y)) + 4
        padded = cv2.copyMakeBorder(image, border, border, border, border, cv2.BORDER_REPLICATE)
        return warp_bicubic(padded, border, matrix)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, image.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _covered(matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    height, width = shape
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]]) - 0.5
    outline = cv2.transform(corners[None], cv2.invertAffineTransform(matrix))[0]
    covered = np.zeros(shape, np.uint8)
    cv2.fillConvexPoly(covered, np.rint(outline * 16).astype(np.int32), 1, shift=4)
    return None if cv2.countNonZero(covered) == covered.size else covered.view(bool)
