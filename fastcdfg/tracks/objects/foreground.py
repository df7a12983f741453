"""Objects as what differs from a steadied background. It needs a fixed camera, and no download."""

import logging

import cv2
import numpy as np

from fastcdfg.tracks.objects.detections import GROUP, PAPER_TYPES, VEHICLE, Detection, FrameObjects
from fastcdfg.tracks.objects.separation import Separator
from fastcdfg.tracks.objects.track import Track, read_records
from fastcdfg.tracks.objects.tracker import Tracker
from fastcdfg.video import Frame
from fastcdfg.video.background import BACKGROUND, BackgroundModel
from fastcdfg.video.frame import Shape
from fastcdfg.video.registration import ReferenceView
from fastcdfg.video.stabilization import Stabilizer
from fastcdfg_kernels.kalman import DETECTION

MAX_REST_SECONDS = 600.0
"""Someone who walked in and stands is kept out of the background for this long. A vehicle is not kept."""
FIRST_REFERENCE_SECONDS, REFERENCE_SECONDS = 2.0, 30.0
"""When the background first replaces the stabilizer's reference picture, and how often it does so later."""
WARM_UP_SECONDS = 1.0
"""Whoever is in the first frame leaves a ghost, which takes this long to clear. Objects wait for that."""
VIEW_CHANGE_SHARE, VIEW_CHANGE_SECONDS = 0.6, 3.0
"""If this much of the picture differs for this long, the view has changed, and is learned again. A quarter
of that share is enough if the stabilizer does not recognise the view either."""
NEAR_HEIGHT = 0.25
"""A person who takes up this share of the picture's height is near enough to hide others."""
CROWD_SECONDS = 2.0
"""Near people who hide one another for this long, and for a third of the time so far, make a crowd."""

log = logging.getLogger("fastcdfg")


class ForegroundObjects:
    """It reads the `tracker`'s predictions, to tell apart the objects that touch."""

    def __init__(self, tracker: Tracker, name: str) -> None:
        self._tracker, self._name, self.type_names = tracker, name, list(PAPER_TYPES)
        self.background, self._separator = BackgroundModel(), Separator()
        self._stabilizer: Stabilizer | None = None
        self._reference_due = self._changed_seconds = self._crowded_seconds = self._busy_seconds = 0.0
        self._start_seconds, self._has_warned = 0.0, False

    def detect(self, frame: Frame, shape: Shape) -> FrameObjects:
        image, now = frame.pixels.rgb(shape), self._tracker.seconds
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        if self._stabilizer is None or self._changed_seconds > VIEW_CHANGE_SECONDS:
            self._stabilizer, self.background = Stabilizer(grey), BackgroundModel()
            self._start_seconds = now
            self._reference_due, self._changed_seconds = now + FIRST_REFERENCE_SECONDS, 0.0
        elif now >= self._reference_due:
            self._stabilizer.view = ReferenceView(cv2.cvtColor(self.background.image, cv2.COLOR_RGB2GRAY))
            self._reference_due = now + REFERENCE_SECONDS
        alignment = self._stabilizer.align(grey)
        image = np.require(alignment.apply(image), requirements=["C", "W"])
        tracks = read_records(self._tracker.tracks)
        labels = self.background.update(image, now, self._resting_people(tracks, shape))
        if alignment.valid is not None:
            labels[~alignment.valid] = BACKGROUND
        changed = cv2.countNonZero(labels) / labels.size
        if changed > (VIEW_CHANGE_SHARE if alignment.is_matched else VIEW_CHANGE_SHARE / 4):
            self._changed_seconds += self._tracker.elapsed
            labels[:] = BACKGROUND
        else:
            self._changed_seconds = 0.0
        if now - self._start_seconds < WARM_UP_SECONDS:
            labels[:] = BACKGROUND
        detections = self._separator.detect(image, labels, self._tracker, tracks)
        self._check_for_crowd(detections, shape)
        records = np.array([found.record() for found in detections], DETECTION)
        return FrameObjects(records, image, self._separator.mask, alignment.transform)

    def _resting_people(self, tracks: list[Track], shape: Shape) -> np.ndarray:
        held, now = np.zeros(shape, bool), self._tracker.seconds
        for track in tracks:
            if track.has_travelled and track.type != VEHICLE and now - track.moved_seconds < MAX_REST_SECONDS:
                held[track.box.window()] = True
        return held

    def _check_for_crowd(self, detections: list[Detection], shape: Shape) -> None:
        if self._has_warned or not detections:
            return
        near = [one for one in detections if one.box.height > NEAR_HEIGHT * shape[0] and one.type != VEHICLE]
        self._busy_seconds += self._tracker.elapsed
        if len(near) >= 3 and any(one.is_occluded or one.type == GROUP for one in near):
            self._crowded_seconds += self._tracker.elapsed
        if self._crowded_seconds > max(CROWD_SECONDS, self._busy_seconds / 3):
            self._has_warned = True
            log.warning(
                "warning: %s: people are near the camera and hide one another, so a background model cannot "
                "tell them apart, and these tracks are unreliable; use --objects DETECTOR.onnx",
                self._name,
            )
