"""The Python interface to N-ary trees."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.geometry import Size
from fastcdfg.support.checks import MAX_MAGNITUDE, positive
from fastcdfg.support.files import StrPath, check_output, input_files
from fastcdfg.support.runtime import Runtime
from fastcdfg.tracks import storage
from fastcdfg.tracks.evaluation import Figures, evaluate, evaluate_split
from fastcdfg.tracks.first_fit import compiling_for_fit
from fastcdfg.tracks.inputs import TrackedClip, files_of, tracked_if_video
from fastcdfg.tracks.model import TrackModel
from fastcdfg.tracks.reading import read_tracks
from fastcdfg.tracks.stream import TrackStream
from fastcdfg.tracks.thresholds import RunningThresholds
from fastcdfg.tracks.trackset import Tracks
from fastcdfg.tracks.training import fit_model, learn_marks
from fastcdfg.tracks.unit_checks import check_units, zone_for
from fastcdfg.tracks.units import Units, parse_frame_size

MAX_FPS = 1e6  # frames a second; beyond it, Unix times would no longer count frames exactly

log = logging.getLogger("fastcdfg")


class NaryTreeClassifier:
    """Calls each track normal, unusual or abnormal, before it reaches a restricted zone.

    Wherever a method takes `tracks`, give a CSV, MOTChallenge or CVAT file, a Polars or pandas data frame,
    a mapping of columns, a list of mappings, or an array with the columns frame, id, x and y. A video
    serves too: its objects are tracked as `extract_tracks` does by default.

    Parameters
    ----------
    slice_frames : the length of a time slice; chosen from the tracks by default.
    paper : use the paper's literal rules, which call most real tracks abnormal.
    false_alarm_rate : the target, as a share from 0 to 1. It applies separately to the `abnormal` and
        `unusual` verdicts.
    anchor : the point of a box that stands for the object, "centre" or "bottom".
    frame_size : the width and height in pixels of the picture that the tracks come from. Coordinates from
        0 to 1 are multiplied by it, and a model that was fitted with one converts tracks of another.
    fps : the tracks' frame rate. A model that was fitted with one converts tracks of another.
    seed : the same seed gives the same model, at any number of threads.
    threads : all usable cores by default.
    """

    def __init__(
        self,
        *,
        slice_frames: int | None = None,
        paper: bool = False,
        false_alarm_rate: float = 0.03,
        anchor: str = "centre",
        frame_size: Size | str | None = None,
        fps: float | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.slice_frames = slice_frames
        self.paper = paper
        self.false_alarm_rate = false_alarm_rate
        self.anchor = "centre" if anchor == "center" else anchor
        self.frame_size = frame_size
        self.fps = fps
        self.seed = seed
        self.threads = threads
        self._model: TrackModel | None = None
        self._path: StrPath | None = None
        self._fitted_on: Sequence[StrPath] = ()

    @property
    def model_(self) -> TrackModel:
        if self._model is None:
            raise InputError("this NaryTreeClassifier is not fitted; call fit or load first")
        return self._model

    @property
    def slice_frames_(self) -> int:
        return self.model_.slicer.slice_frames

    @property
    def n_clusters_(self) -> list[int]:
        """The number of clusters in each layer."""
        return np.diff(self.model_.layers.starts).tolist()

    def _units(self, model: TrackModel | None, frame_size: Any = None, fps: float | None = None) -> Units:
        size, fps = parse_frame_size(frame_size or self.frame_size), self.fps if fps is None else fps
        fps = None if fps is None else positive("fps", fps, MAX_FPS)
        return (
            Units(size, fps)
            if model is None
            else Units(size, fps, model.frame_size, model.fps, model.frame_step)
        )

    def _tabular(self, tracks: Any) -> Any:
        tracks = tracked_if_video(tracks, self.fps, self.threads)
        return tracks.tracks(self.anchor) if isinstance(tracks, TrackedClip) else tracks

    def _read_for_fitting(self, tracks: Any) -> Tracks:
        return read_tracks(self._tabular(tracks), anchor=self.anchor, units=self._units(None))

    def read(self, tracks: Any, *, alarms: bool = False) -> Tracks:
        """The tracks in the model's units, which other methods then take without reading them again."""
        found = read_tracks(
            self._tabular(tracks), anchor=self.anchor, alarms=alarms, units=self._units(self.model_)
        )
        if found.checked_for is not self.model_.layers:
            model = self.model_.at_frame_rate(found.fps)
            check_units(model, found)
            model.slicer.require_columns(found.rows, found.source)
            model.slicer.warn_of_unknown_types(found.rows, found.source, set())
        return replace(found, checked_for=self.model_.layers)

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        with compiling_for_fit(runtime := Runtime(threads=self.threads)), runtime.limited():
            yield

    def _fit(self, tracks: Tracks, zone: Any) -> TrackModel:
        frames = self.slice_frames
        if frames is not None and not (isinstance(frames, Integral) and 1 <= frames <= MAX_MAGNITUDE):
            raise InputError(f"a slice must be a whole number of frames, at least 1, not {frames!r}")
        if not 0 < self.false_alarm_rate < 1:
            raise InputError(
                f"false_alarm_rate must be a share between 0 and 1, not {self.false_alarm_rate!r}"
            )
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"the seed must be a whole number, at least 0, not {self.seed!r}")
        return fit_model(
            tracks,
            zone,
            slice_frames=None if frames is None else int(frames),
            paper=self.paper,
            false_alarm_rate=self.false_alarm_rate,
            seed=int(self.seed),
        )

    def fit(self, tracks: Any, zones: Any = None) -> Self:
        """Learn from tracks. Those that enter `zones`, or that an `alarm` column flags, are abnormal.

        `zones` is a supervision, LabelMe or GeoJSON file, its parsed JSON, Shapely shapes, or corners.
        """
        with self._fitting():
            found = self._read_for_fitting(tracks)
            self._model = self._fit(found, zone_for(zones, found))
        self._fitted_on = input_files(
            [*files_of(tracks), *(zones if isinstance(zones, list | tuple) else [zones])]
        )
        return self

    def classify(self, tracks: Any) -> pl.DataFrame:
        """A row for each track, in order of id: its verdict, its scores, its node and the reason in words."""
        with Runtime(threads=self.threads).limited():
            found = self.read(tracks)
            return self.model_.at_frame_rate(found.fps).classify(found)

    def explain(self, tracks: Any) -> pl.DataFrame:
        """`classify`, with each node's path written out."""
        verdicts = self.classify(tracks)
        nodes, places = np.unique(verdicts["node"].to_numpy(), return_inverse=True)
        names = pl.Series("path", [self.model_.path_name(node) for node in nodes.tolist()], pl.String)
        return verdicts.insert_column(verdicts.columns.index("reason"), names.gather(places))

    def nodes(self) -> pl.DataFrame:
        """The tree, a row for each node: its parent, its counts and the paper's P_ab."""
        tree = self.model_.tree
        counts = {"normal": tree.normal, "abnormal": tree.abnormal, "p_ab": tree.p_abnormal}
        return pl.DataFrame(
            {"node": np.arange(len(tree)), "parent": tree.parents, "cluster": tree.clusters} | counts
        )

    def stream(
        self,
        *,
        forget_after: int | None = None,
        fps: float | None = None,
        frame_size: Size | str | None = None,
        camera: str | None = None,
        fixed_thresholds: bool = False,
    ) -> TrackStream:
        """Judge rows as they arrive, by the rules of `classify`.

        A track ends after `forget_after` frames with no row. `fps` and `frame_size` describe the rows, and
        `camera` names their source. Unless `fixed_thresholds` is set, the thresholds rise while recent
        safe tracks exceed them far more often than the false-alarm rate allows.
        """
        units = self._units(self.model_, frame_size, fps)
        model, thresholds = self.model_.at_frame_rate(units.fps), None
        if model.scene is not None and not fixed_thresholds:
            fitted, knows_safe = model.scene.thresholds[0], model.zone is not None
            thresholds = RunningThresholds(fitted, self.false_alarm_rate, knows_safe=knows_safe)
        return TrackStream(model, self.anchor, units, forget_after, camera, thresholds)

    def review(self, tracks: Any, marks: Mapping[Any, str]) -> Self:
        """Learn an operator's `marks`, which map track ids to "normal" or "abnormal".

        Where several videos share an id, the key is a pair of the video and the id.
        A mark that agrees with the track's present verdict teaches nothing, and is skipped.
        """
        if wrong := [mark for mark in marks.values() if mark not in ("normal", "abnormal")]:
            raise InputError(f"a mark must be normal or abnormal, not {wrong[0]!r}")
        found = self.read(tracks)
        self._fitted_on = [*self._fitted_on, *input_files(files_of(tracks))]
        given = np.full(len(found), "", object)
        given[found.find(marks, "to mark")] = list(marks.values())
        found, given = found.select(given != ""), given[given != ""]
        new = given != self.classify(found)["verdict"].to_numpy()
        if new.any():
            self._model = learn_marks(self.model_, found.select(new), given[new] == "abnormal")
        if unmoved := (given != self.classify(found)["verdict"].to_numpy()).sum():
            log.warning(
                "warning: %d marked tracks keep another verdict: a zone or their path's counts decide it",
                unmoved,
            )
        return self

    def evaluate(self, tracks: Any, *, unusual: Any = None) -> Figures:
        """Early-warning figures on tracks that the model was not fitted on.

        With `unusual`, the ids of tracks known to be anomalous, also how well those are found.
        """
        with Runtime(threads=self.threads).limited():
            found = self.read(tracks, alarms=True)
            return evaluate(self.model_.at_frame_rate(found.fps), found, unusual)

    def evaluate_split(
        self, tracks: Any, zones: Any = None, *, unusual: Any = None, fold: int = 0
    ) -> Figures:
        """Fit these settings on two thirds of the tracks, and `evaluate` on the third numbered `fold`."""
        with self._fitting():
            zone = zone_for(zones, found := self._read_for_fitting(tracks))
            return evaluate_split(lambda part: self._fit(part, zone), found, zone, unusual, fold)

    def report(
        self, tracks: Any, out: StrPath, *, background: StrPath | None = None, video: StrPath | None = None
    ) -> None:
        """Write an HTML page of tracks, verdicts, paths, dwell times and occupancy, with CSV files beside it.

        `background` is a picture or a video of the scene, and `video` an MP4 file to draw the tracks in.
        """
        from fastcdfg.tracks.reporting.page import check_report, write_report

        check_report(out, video, tracks, background, self._path, *self._fitted_on)
        tracks = tracked_if_video(tracks, self.fps, self.threads)
        found, tracked = self.read(tracks), tracks if isinstance(tracks, TrackedClip) else None
        write_report(
            out, self.model_, found, self.classify(found), tracked=tracked, background=background, video=video
        )

    def save(self, path: StrPath) -> None:
        """Write the model file. That may replace the one that it was loaded from, but no other input."""
        check_output(path, self._fitted_on)
        settings = {
            "anchor": self.anchor,
            "seed": int(self.seed),
            "false_alarm_rate": float(self.false_alarm_rate),
        }
        storage.save(path, self.model_, settings)

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        frame_size: Size | str | None = None,
        fps: float | None = None,
        threads: int | None = None,
    ) -> Self:
        """`frame_size` and `fps` describe the tracks to come, where those differ from the training tracks."""
        model, file = storage.load(path)
        classifier = cls(
            slice_frames=model.slicer.slice_frames,
            paper=model.scene is None,
            false_alarm_rate=file.setting("false_alarm_rate", float),
            anchor=file.setting("anchor", str),
            seed=file.setting("seed", int),
            frame_size=frame_size,
            fps=fps,
            threads=threads,
        )
        file.require(0 < classifier.false_alarm_rate < 1, "false_alarm_rate")
        classifier._model, classifier._path = model, os.path.realpath(path)
        return classifier
