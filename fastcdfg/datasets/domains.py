"""A domain is one camera: normal clips to train on, and labelled clips to test on."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fastcdfg.datasets.labels import (
    clip_finder,
    read_labels,
    refuse_events_past_a_gap,
    require_both_classes,
    unused_label_files,
)
from fastcdfg.datasets.overlap import refuse_identical_frames
from fastcdfg.datasets.single_video import VideoSplit, split_video, training_length
from fastcdfg.errors import InputError
from fastcdfg.support.checks import as_list
from fastcdfg.support.files import StrPath
from fastcdfg.support.layouts import DomainLayout, camera_of, layouts_below, only_layouts
from fastcdfg.support.redaction import without_secrets
from fastcdfg.support.skipping import may_skip, skip, skipped_so_far
from fastcdfg.video.clip import Clip, ClipPart
from fastcdfg.video.find import ClipSource, find_clips, require_distinct_names
from fastcdfg.video.folders import clip_places

log = logging.getLogger("fastcdfg")

TrainFrames = int | Mapping[str, int]


@dataclass(frozen=True)
class Domain:
    name: str
    folder: Path
    train: list[Clip]
    test: list[Clip]
    label_path: Path
    split: VideoSplit | None = None  # for a domain of one video
    other_clips: frozenset[str] = frozenset()  # labelled test clips that were skipped, or are other cameras'
    _labels: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    def skipping(self, unreadable: Mapping[Clip, Exception]) -> "Domain":
        """This domain less its unreadable clips. If it would lack a whole part, it is returned as it is."""
        train, test = ([clip for clip in part if clip not in unreadable] for part in (self.train, self.test))
        lost = [clip for clip in self.train + self.test if clip in unreadable]
        if not (train and test and lost):
            return self
        for clip in lost:
            skip(clip, unreadable[clip])
        others = self.other_clips | {clip.name for clip in self.test if clip in unreadable}
        return replace(self, train=train, test=test, other_clips=others, _labels={})

    def labels(self, lengths: Sequence[int]) -> np.ndarray:
        """Whether each test frame is anomalous, given how many frames each test clip has."""
        if tuple(lengths) not in self._labels:
            self._labels[tuple(lengths)] = self._read_labels(lengths)
        return self._labels[tuple(lengths)]

    def _read_labels(self, lengths: Sequence[int]) -> np.ndarray:
        if self.split:
            labels = self.split.labels()
            if len(labels) != lengths[0]:
                raise InputError(f"{self.label_path}: {len(labels)} masks for {lengths[0]} test frames")
        else:
            wanted = {clip.name: length for clip, length in zip(self.test, lengths, strict=True)}
            by_clip = read_labels(self.label_path, wanted, self.other_clips)
            for clip in self.test:
                refuse_events_past_a_gap(self.label_path, clip, by_clip[clip.name])
            labels = np.concatenate(list(by_clip.values()))
        require_both_classes(labels, f"{self.label_path}, for {self.name}")
        return labels

    def test_scores(self, table: pl.DataFrame, source: object = "the scores") -> np.ndarray:
        """The score of each test frame, of shape (frames,), from what `read_scores` read from `source`."""
        by_name = {name: rows["score"].to_numpy() for (name,), rows in table.group_by("clip")}
        if self.split and len(by_name) == 1:
            [scores] = by_name.values()
            return scores[self.split.tested_rows(len(scores), source)]
        find_clip = clip_finder([clip.name for clip in self.test])
        by_name = {find_clip(name, source): by_name[name] for name in by_name.keys() - self.other_clips}
        for clip in self.test:
            require_every_row(len(by_name.get(clip.name, ())), clip, source)
        return np.concatenate([by_name[clip.name] for clip in self.test])


def require_every_row(rows: int, clip: Clip, source: object) -> None:
    if rows != clip.length:
        raise InputError(f"{source}: {rows} rows of scores for the {clip.length} frames of {clip}")


def open_domains(
    folders: StrPath | Iterable[StrPath], fps: float | None = None, train_frames: TrainFrames | None = None
) -> list[Domain]:
    """Open and check the domains in some folders.

    A folder that holds domains, as the UCSD archive does, stands for all of them. `train_frames` says
    where the training part of a single video ends: one number, or one for each domain's name.
    """
    paths = [Path(folder) for folder in as_list(folders)]
    if not paths:
        raise InputError("no domain was given")
    domains: dict[str, Domain] = {}
    for layout in (layout for path in paths for layout in _require_layouts(path)):
        if layout.name in domains:
            raise InputError(f"{layout.folder}: two domains are both named {layout.name}; rename or drop one")
        count = train_frames.get(layout.name) if isinstance(train_frames, Mapping) else train_frames
        domain = _open_single_video(layout, fps, count) if layout.video else _open_split(layout, fps)
        if domain:
            domain.labels([clip.length for clip in domain.test])
            domains[layout.name] = domain
    if not domains:
        raise InputError(f"{paths[0]}: no camera has both training and test clips")
    single = {name for name, domain in domains.items() if domain.split}
    if train_frames and not (single >= set(train_frames) if isinstance(train_frames, Mapping) else single):
        raise InputError(_NO_SINGLE_VIDEO)
    refuse_identical_frames(
        [clip for domain in domains.values() for clip in domain.train],
        [clip for domain in domains.values() for clip in domain.test],
    )
    return list(domains.values())


def training_clips(
    sources: ClipSource | Iterable[ClipSource],
    fps: float | None = None,
    force_fps: float | None = None,
    *,
    train_frames: int | None = None,
    **options: Any,
) -> list[Clip]:
    """As `find_clips`, which gets the `options`, but a domain stands for its training clips."""
    listed = [(source, _one_layout(source)) for source in as_list(sources, np.ndarray)]
    if train_frames is not None and not any(layout and layout.video for _, layout in listed):
        raise InputError(_NO_SINGLE_VIDEO)
    parts: list[ClipSource] = []
    for source, layout in listed:
        if layout and layout.video and layout.masks:
            clip = _single_video(layout, fps)
            count = training_length(layout.masks, clip.length, train_frames, "--train-frames N")
            parts.append(ClipPart(clip, 0, count))
        else:
            parts += _required_clips(layout, layout.train, "training", fps) if layout else [source]
    return find_clips(parts, fps, force_fps, **options)


def test_clips(
    sources: ClipSource | Iterable[ClipSource], fps: float | None = None, force_fps: float | None = None
) -> list[Clip]:
    """As `find_clips`, but a domain stands for its test clips.

    A domain of one video stands for all of it, so that frames keep the numbers that their masks have.
    """
    parts: list[ClipSource] = []
    for source in as_list(sources, np.ndarray):
        layout = _one_layout(source)
        parts += _scored_clips(layout, fps) if layout and (layout.test or layout.video) else [source]
    return find_clips(parts, fps, force_fps)


def _scored_clips(layout: DomainLayout, fps: float | None) -> list[Clip]:
    return [_single_video(layout, fps)] if layout.video else _required_clips(layout, layout.test, "test", fps)


_NO_SINGLE_VIDEO = "training frames were given for a domain that is not a single video with a folder of masks"


def _one_layout(source: ClipSource) -> DomainLayout | None:
    layouts = only_layouts(Path(source)) if isinstance(source, str | os.PathLike) else []
    if len(layouts) > 1:
        example = layouts[0].folder / (layouts[0].camera or "")
        raise InputError(
            f"{source}: it holds {len(layouts)} cameras, and a model is for one; name one, such as {example}"
        )
    return layouts[0] if layouts else None


def _require_layouts(path: Path) -> list[DomainLayout]:
    if layouts := layouts_below(path):
        return layouts
    if not path.is_dir():
        cause = "a domain must be a folder" if path.exists() else "no such folder"
        raise InputError(f"{without_secrets(str(path))}: {cause}")
    raise InputError(f"{path}: not a domain, as it has no train and test folders, nor another known layout")


def _clips_in(
    folder: Path | None, camera: str | None, fps: float | None, *, probe: bool = True
) -> list[Clip]:
    clips = find_clips(folder, fps, probe=probe) if folder else []
    return [clip for clip in clips if camera is None or camera_of(clip.name) == camera]


def _required_clips(layout: DomainLayout, folder: Path | None, part: str, fps: float | None) -> list[Clip]:
    if not (clips := _clips_in(folder, layout.camera, fps)):
        raise InputError(f"{layout.folder}: {layout.name} has no {part} clips")
    return clips


def _open_split(layout: DomainLayout, fps: float | None) -> Domain | None:
    """None for a camera that lacks a part, as ShanghaiTech's thirteenth lacks test clips."""
    if layout.train is None or layout.test is None:
        lacking = "test" if layout.train else "train"
        raise InputError(f"{layout.folder}: not a domain, as it has no {lacking} folder")
    # A sweep's overlap check decodes every clip, and remembers that it could.
    train = _clips_in(layout.train, layout.camera, fps, probe=False)
    every_test = find_clips(layout.test, fps, probe=False)
    test = [clip for clip in every_test if layout.camera in (None, camera_of(clip.name))]
    if not train or not test:
        log.warning(
            "warning: %s is left out, as it has no %s clips", layout.name, "test" if train else "training"
        )
        return None
    require_distinct_names(every_test)
    labels, names = layout.find_labels(), [clip.name for clip in every_test]
    if skipped := skipped_so_far():
        names += [place.name for place in clip_places(layout.test) if str(place.path) in skipped]
    unused = [
        file for file in unused_label_files(labels, names) if layout.camera in (None, camera_of(file.name))
    ]
    if unused:
        log.info("%s: label files for clips that are not there: %d", layout.name, len(unused))
    others = frozenset(names) - {clip.name for clip in test}
    domain = Domain(layout.name, layout.folder, train, test, labels, other_clips=others)
    faults = {clip: fault for clip in train + test if (fault := _fault_of(clip))}
    domain = domain.skipping(faults) if may_skip() else domain
    if remaining := [faults[clip] for clip in domain.train + domain.test if clip in faults]:
        raise remaining[0]
    return domain


def _fault_of(clip: Clip) -> Exception | None:
    """What shows a clip to be unusable without decoding it. Its digest reads every one of its files."""
    try:
        return None if clip.length and clip.digest else InputError(f"{clip}: the clip is empty")
    except OSError as error:
        return error


def _single_video(layout: DomainLayout, fps: float | None) -> Clip:
    assert layout.video and layout.masks
    clip, *others = find_clips(layout.video, fps)
    if others:
        raise InputError(f"{layout.folder}: its masks could belong to {clip.name} or {others[0].name}")
    return clip


def _open_single_video(layout: DomainLayout, fps: float | None, train_frames: int | None) -> Domain:
    assert layout.masks
    clip = _single_video(layout, fps)
    count = training_length(layout.masks, clip.length, train_frames, f"--train-frames {layout.name}=N")
    split = split_video(layout.masks, clip.length, count)
    # An open end lets the labels show a video that has more frames than it declares.
    stop = split.tested.stop if split.tested.stop < clip.length else None
    test = ClipPart(clip, split.tested.start, stop)
    return Domain(layout.name, layout.folder, [ClipPart(clip, 0, count)], [test], layout.masks, split)
