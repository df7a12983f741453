"""The labels, masks and frame rates of scored clips, checked against the domain if there is one."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fastcdfg.datasets import labels as label_files
from fastcdfg.datasets.domains import require_every_row
from fastcdfg.datasets.label_arrays import holds_masks
from fastcdfg.datasets.single_video import is_cdnet, masked_length, split_video
from fastcdfg.errors import InputError
from fastcdfg.support.layouts import (
    PIXEL_MASKS,
    DomainLayout,
    camera_of,
    entry_at,
    labels_in,
    layouts_at,
    only_layouts,
)
from fastcdfg.support.listing import ARRAY_SUFFIXES, image_files
from fastcdfg.support.redaction import refuse_address
from fastcdfg.video.clip import Clip
from fastcdfg.video.find import open_clip
from fastcdfg.video.folders import clip_places

log = logging.getLogger("fastcdfg")

_LABEL_DEPTH = 3  # folders between a domain and its deepest labels, which are Avenue's

MaskReader = Callable[[], Iterator[np.ndarray]]


@dataclass(frozen=True)
class ClipTruth:
    rows: slice  # the clip's rows of scores that have a label
    labels: np.ndarray  # for each of those rows
    masks: MaskReader | None  # likewise
    fps: float | None
    video: Clip | None  # if the domain has it; its timestamps tell how long the gaps between alarms last


@dataclass(frozen=True)
class GroundTruth:
    clips: dict[str, ClipTruth]
    unused_label_files: int = 0
    unscored_clips: int = 0


def read_ground_truth(
    path: Path,
    lengths: Mapping[str, int],
    source: object,
    fps: float | None = None,
    train_frames: int | None = None,
) -> GroundTruth:
    """`path` is a domain or labels, and `lengths` has each clip's number of rows in the scores `source`."""
    refuse_address(path)
    layouts = only_layouts(path)
    if len({layout.folder for layout in layouts}) > 1:
        raise InputError(f"{path}: it holds several domains; name one, such as {layouts[0].folder}")
    labels = layouts[0].find_labels() if layouts else labels_in(path) or entry_at(path, "groundtruth") or path
    layouts = layouts or _layouts_around(labels)
    clips, unreadable = _test_clips(
        [each for each in layouts if each.camera in (None, *map(camera_of, lengths))], fps
    )
    has_cdnet_masks = is_cdnet(labels) and labels.is_dir() and image_files(labels)
    if has_cdnet_masks or (layouts and layouts[0].video and len(lengths) == 1):
        return _of_single_video(labels, clips, lengths, source, fps, train_frames)
    if train_frames is not None:
        raise InputError(f"{path}: training frames were given, but this is not a domain of one video")
    matched = _match(clips, lengths, source)
    skipped = [name for name in unreadable if name not in lengths]
    if unscored := [*(clip for clip in clips if clip not in matched.values()), *skipped]:
        log.warning(
            "warning: %s has no rows for %d test clips, such as %s", source, len(unscored), unscored[0]
        )
    flags = label_files.read_labels(labels, lengths, skipped)
    for name, clip in matched.items():
        label_files.refuse_events_past_a_gap(labels, clip, flags[name])
    if clips and (
        strangers := [name for name in lengths.keys() - {*matched, *unreadable} if not flags[name].any()]
    ):
        log.warning(
            "warning: %s: clip %s is not among the domain's test clips, and counts as normal",
            source,
            min(strangers),
        )
    masks = _find_masks(labels, layouts[0].test if layouts else None, lengths, source)
    rates = {name: clip.fps for name, clip in matched.items()}
    truths = {
        name: ClipTruth(
            slice(0, length), flags[name], masks.get(name), rates.get(name) or fps, matched.get(name)
        )
        for name, length in lengths.items()
    }
    return GroundTruth(truths, len(label_files.unused_label_files(labels, lengths)), len(unscored))


def _test_clips(layouts: list[DomainLayout], fps: float | None) -> tuple[list[Clip], list[str]]:
    """Those that can be read, and the names of the others. Labels serve without their video."""
    clips, unreadable = [], []
    for layout in layouts:
        places = []
        with suppress(InputError, OSError):
            places = clip_places(folder) if (folder := layout.video or layout.test) else []
        for place in places:
            try:
                if layout.camera in (None, camera_of(place.name)):
                    clips.append(open_clip(place, fps))
            except (InputError, OSError):
                unreadable.append(place.name)
    return clips, unreadable


def _layouts_around(labels: Path) -> list[DomainLayout]:
    """The domain whose own labels these are, if there is one."""
    labels = labels.absolute()
    for folder in labels.parents[:_LABEL_DEPTH]:
        with suppress(OSError, InputError):
            if layouts := layouts_at(folder):
                own = layouts[0].find_labels()
                if labels in (own, own.parent / PIXEL_MASKS) or (labels.parent == own and labels.is_file()):
                    return layouts
    return []


def _match(clips: list[Clip], lengths: Mapping[str, int], source: object) -> dict[str, Clip]:
    """The domain's clip for each name in the scores that has one. Each must have a row for every frame."""
    by_name, matched = {clip.name: clip for clip in clips}, {}
    find_clip = label_files.clip_finder(by_name)
    for name in lengths:
        with suppress(InputError):
            matched[name] = by_name[find_clip(name, source)]
    for name, clip in matched.items():
        require_every_row(lengths[name], clip, source)
    return matched


def _of_single_video(
    masks: Path,
    clips: list[Clip],
    lengths: Mapping[str, int],
    source: object,
    fps: float | None,
    train_frames: int | None,
) -> GroundTruth:
    if len(lengths) > 1:
        raise InputError(f"{source}: it has scores of {len(lengths)} clips, and {masks} labels one video")
    [(name, rows)] = lengths.items()
    video_length = clips[0].length if clips else masked_length(masks)
    if train_frames is not None and not 0 <= train_frames < video_length:
        raise InputError(f"the training frames must be fewer than the video's {video_length}")
    if train_frames is None and not is_cdnet(masks) and rows == masked_length(masks) < video_length:
        train_frames = video_length - rows
    split = split_video(masks, video_length, train_frames or 0)
    rate = clips[0].fps if clips else fps
    video = clips[0] if clips and rows == video_length else None
    return GroundTruth(
        {name: ClipTruth(split.tested_rows(rows, source), split.labels(), split.masks, rate, video)}
    )


def _find_masks(
    labels: Path, test: Path | None, lengths: Mapping[str, int], source: object
) -> dict[str, MaskReader]:
    """Masks may be the labels themselves, or lie beside the labels or the test clips."""
    home = labels if labels.is_dir() else labels.parent
    if labels.suffix.lower() in ARRAY_SUFFIXES and labels.is_file():
        candidates = [[labels]]
    else:
        candidates = [
            label_files.mask_folders(folder) for folder in (home, test) if folder and folder.is_dir()
        ]
        candidates += [label_files.array_files(labels)] if labels.is_dir() else []
    if pixel_masks := entry_at(home.absolute().parent, PIXEL_MASKS) if home.name != PIXEL_MASKS else None:
        candidates.append(label_files.array_files(pixel_masks))
    masks: dict[str, MaskReader] = {}
    for files in candidates:
        for name, file in label_files.files_by_clip(labels, files, lengths).items():
            if file.is_dir() and (count := len(image_files(file))) > lengths[name]:
                raise InputError(f"{source}: {lengths[name]} rows of scores for the {count} masks in {file}")
            if file.is_dir() or holds_masks(file):
                masks.setdefault(name, partial(label_files.read_masks, file, name, lengths[name]))
    return masks
