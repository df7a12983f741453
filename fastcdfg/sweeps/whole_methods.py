"""Methods that a sweep cannot take apart: our own detector, and scores that a user has already made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from fastcdfg import detector
from fastcdfg.datasets.domains import Domain
from fastcdfg.descriptors import MOTION
from fastcdfg.errors import InputError
from fastcdfg.support.cache import content_key, file_digest
from fastcdfg.support.runtime import Runtime
from fastcdfg.sweeps.plan import ALL_FRAMES, REVISION, Cell, frame_columns, training_sets
from fastcdfg.sweeps.work import Outcome, Record
from fastcdfg.video.clip import Clip, ClipPart

DETECTOR = "detector"


@dataclass(frozen=True)
class DetectorJob:
    """What `fit TARGET --source SOURCE` and then `score` do."""

    key: str
    train: list[Clip]
    source: list[Clip]
    test: list[Clip]

    @property
    def clips(self) -> list[Clip]:
        return self.train + self.source + self.test

    def run(self, runtime: Runtime) -> Outcome:
        from fastcdfg.detector.detector import Detector

        outcome = Outcome()
        with outcome.stage(DETECTOR, [self.key]):
            fitted = Detector(threads=runtime.threads).fit(self.train, source=self.source or None)
            scores = [fitted.score(clip).score for clip in self.test]
            facts = {"test_lengths": list(map(len, scores))}
            outcome.records[self.key] = Record(np.concatenate(scores, dtype=np.float64), facts)
        return outcome


def detector_cells(
    domains: Sequence[Domain], target_frames: Sequence[int | None]
) -> Iterator[tuple[Cell, DetectorJob]]:
    for limit, source, target in product(target_frames, domains, domains):
        train = _first_frames(target.train, training_sets(source, target, limit)[1].frames)
        clips = train, [] if source is target else source.train, target.test
        inputs = [[(clip.digest, clip.timing) for clip in part] for part in clips]
        key = content_key(REVISION, DETECTOR, detector.REVISION, inputs)
        columns = {"descriptor": MOTION, "scorer": DETECTOR} | frame_columns(target, limit)
        yield Cell(key, source.name, target.name, columns), DetectorJob(key, *clips)


def _first_frames(clips: list[Clip], count: int) -> list[Clip]:
    if count == ALL_FRAMES:
        return clips
    kept = []
    for clip in clips:
        if count > 0:
            kept.append(clip if clip.length <= count else ClipPart(clip, 0, count))
        count -= clip.length
    return kept


@dataclass(frozen=True)
class ScoreFileJob:
    key: str
    file: Path
    target: Domain

    def run(self) -> Outcome:
        from fastcdfg.detector.score_table import read_scores

        outcome = Outcome()
        with outcome.stage("scores", [self.key]):
            if not self.file.is_file():
                raise InputError(f"{self.file}: no such file of scores")
            scores = self.target.test_scores(read_scores(self.file), self.file)
            facts = {"test_lengths": [clip.length for clip in self.target.test]}
            outcome.records[self.key] = Record(scores, facts)
        return outcome


def score_file_cells(
    name: str, folder: Path, domains: Sequence[Domain]
) -> Iterator[tuple[Cell, ScoreFileJob]]:
    """The cells of a finished method, from FOLDER/<source>/<target>.csv. A missing file fails its cell."""
    pairs = list(product(domains, domains))
    files = [folder / source.name / f"{target.name}.csv" for source, target in pairs]
    if not any(file.is_file() for file in files):
        raise InputError(f"{folder}: it holds no scores for these domains, such as {files[0]}")
    for (source, target), file in zip(pairs, files, strict=True):
        content = file_digest(file) if file.is_file() else str(file)
        key = content_key(REVISION, content, [(clip.name, clip.digest) for clip in target.test])
        yield Cell(key, source.name, target.name, {"scorer": name}), ScoreFileJob(key, file, target)
