"""Doing ahead of time what a first run would: compiling kernels, and fetching weights."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fastcdfg.datasets.synthetic import CAMERAS, scene_frames
from fastcdfg.descriptors import open_descriptor
from fastcdfg.detector.detector import Detector
from fastcdfg.estimators import OneClassSVM
from fastcdfg.evaluation.localization import Localization
from fastcdfg.learn.knn import NeighbourScorer
from fastcdfg.live.site.tracking import load_tracking_kernels
from fastcdfg.support.checks import as_list
from fastcdfg.support.files import StrPath
from fastcdfg.support.runtime import Runtime
from fastcdfg.tracks.classifier import NaryTreeClassifier
from fastcdfg.tracks.generator import generate_tracks
from fastcdfg.tracks.objects.extraction import extract_tracks
from fastcdfg.video import ArrayClip


def prepare(
    descriptors: StrPath | Iterable[StrPath] = (), *, precision: str = "auto", weights: StrPath | None = None
) -> None:
    """Compile the kernels for this CPU, and make each of the `descriptors` ready to run without a network.

    Kernels are compiled by running small jobs, so that they get exactly the types of real ones.
    """
    frames = scene_frames(CAMERAS[0], 24)
    for name in as_list(descriptors):
        list(
            open_descriptor(name, Runtime(precision=precision, weights=weights)).describe(
                [ArrayClip(frames[:1])]
            )
        )
    with _quiet():
        Detector(device="cpu").fit(frames).score(np.roll(frames, 3, axis=2))  # shifted, so that it is warped
        for dtype in (np.float32, np.float64):
            rows = np.random.default_rng(0).random((20, 4)).astype(dtype)
            OneClassSVM().fit(rows).predict(rows)
            NeighbourScorer(wide := np.tile(rows, 64)).anomaly_scores(wide)
        Localization().add_clip([np.eye(2, dtype=np.float16)], [np.eye(2, dtype=bool)])
        load_tracking_kernels()
        _follow_listed_boxes(frames)
        tracks, zone = generate_tracks()
        tree = NaryTreeClassifier().fit(tracks, zones=zone)
        tree.explain(tracks)
        tree.stream().push(tracks.head(100))


def _follow_listed_boxes(frames: np.ndarray) -> None:
    with TemporaryDirectory() as folder:
        rows = "".join(f"{number},-1,{10 + number},10,20,40,1\n" for number in range(1, len(frames) + 1))
        (detections := Path(folder, "det.txt")).write_text(rows)
        extract_tracks(frames, objects=detections, fps=10)


@contextmanager
def _quiet() -> Iterator[None]:
    """The small jobs would warn of being small."""
    log = logging.getLogger("fastcdfg")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
