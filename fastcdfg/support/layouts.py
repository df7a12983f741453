"""Recognizing a domain's folder by the names in it. Nothing is opened or decoded here."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from fastcdfg.errors import InputError
from fastcdfg.support.listing import (
    LABEL_SUFFIXES,
    VIDEO_SUFFIXES,
    entry_named,
    image_files,
    is_mask_folder,
    natural_key,
    visible_entries,
)

_SPLITS = (
    (("train",), ("test",)),
    (("training_videos",), ("testing_videos",)),
    (("training/videos", "training/frames"), ("testing/frames", "testing/videos")),
)
"""For each family of layouts, the places of its training clips and of its test clips."""

_FIRST_NAMES = {"input", "gt"} | {
    route.split("/")[0] for split in _SPLITS for part in split for route in part
}

PIXEL_MASKS = "test_pixel_mask"
_AVENUE_LABELS = "ground_truth_demo/testing_label_mask"
LABEL_TABLE, LABEL_FOLDERS = "labels.csv", ("test_frame_mask", PIXEL_MASKS, "testing_label_mask")
_NAMED_LABELS = (LABEL_TABLE, *LABEL_FOLDERS, _AVENUE_LABELS)
_CAMERA_PREFIX = re.compile(r"(\d+)_")
_SEARCH_DEPTH = 2  # folders; CDnet keeps its videos in categories


@dataclass(frozen=True)
class DomainLayout:
    """Where one camera's parts lie. A part that the folder lacks is None."""

    name: str
    folder: Path
    train: Path | None = None
    test: Path | None = None
    camera: str | None = None  # the prefix of its clips' names, where cameras share the folders
    video: Path | None = None  # one video for both parts, in place of `train` and `test`
    masks: Path | None = None  # of that video

    def find_labels(self) -> Path:
        """What `read_labels` needs. If nothing holds labels, that function says so."""
        return self.existing_labels() or self.test or self.folder

    def existing_labels(self) -> Path | None:
        if self.masks:
            return self.masks
        places = [self.folder, *([self.test.parent, self.test] if self.test else [])]
        return labels_in(*places) or entry_at(self.folder.absolute().parent, _AVENUE_LABELS)


def entry_at(folder: Path, *routes: str) -> Path | None:
    """The first of these paths below `folder` that exists, in any letter case."""
    for route in routes:
        entry: Path | None = folder
        for name in route.split("/"):
            entry = entry_named(entry, name) if entry and entry.is_dir() else None
        if entry:
            return entry
    return None


def labels_in(*folders: Path) -> Path | None:
    """Labels with a well-known name come first, and then a folder that holds label files or masks."""
    named = (entry_at(folder, *_NAMED_LABELS) for folder in folders)
    subfolders = [entry_at(folder, "labels") for folder in folders]
    # Test clips' own folder is the likelier home of labels, and the top one may hold other arrays.
    holders = (path for path in [*folders[::-1], *subfolders] if path and _holds_labels(path))
    return next(filter(None, named), None) or next(holders, None)


def _holds_labels(folder: Path) -> bool:
    return folder.is_dir() and any(
        entry.suffix.lower() in LABEL_SUFFIXES or is_mask_folder(entry) for entry in visible_entries(folder)
    )


def camera_of(clip_name: str) -> str | None:
    return prefix[1] if (prefix := _CAMERA_PREFIX.match(clip_name)) else None


def layouts_at(path: Path) -> list[DomainLayout]:
    """The domains that `path` itself is: none, one, or one for each of ShanghaiTech's cameras.

    `FOLDER/01` names camera 01 of such a folder.
    """
    if not path.exists() and path.name.isdecimal() and path.parent.is_dir():
        cameras = [layout for layout in layouts_at(path.parent) if layout.camera]
        chosen = [layout for layout in cameras if int(layout.camera or 0) == int(path.name)]
        if cameras and not chosen:
            names = ", ".join(str(layout.camera) for layout in cameras)
            raise InputError(f"{path}: there is no such camera; the cameras are {names}")
        return chosen
    # Most folders that are asked about hold frames, and thousands of those are slow to sort.
    if not path.is_dir() or _FIRST_NAMES.isdisjoint(map(str.lower, os.listdir(path))):  # noqa: PTH208
        return []
    plain = DomainLayout(Path(os.path.normpath(path.absolute())).name, path)
    splits = [replace(plain, train=entry_at(path, *a), test=entry_at(path, *b)) for a, b in _SPLITS]
    if tested := next((layout for layout in splits if layout.test), None):
        is_clip = (
            tested.test and not tested.train and len(_clip_entries(path)) > 1 and _has_frames(tested.test)
        )
        return [] if is_clip else _by_camera(tested)
    masks = entry_at(path, "groundtruth")
    if (video := entry_at(path, "input")) and (masks or entry_at(path, "temporalroi.txt")):
        return [replace(plain, video=video, masks=masks or path / "groundtruth")]
    if masks := entry_at(path, "gt"):
        return [replace(plain, video=path, masks=masks)] if masks.is_dir() else []
    # With no test beside it and among other clips, "Train" is just a clip's name, as in York's set.
    trained = next((layout for layout in splits if layout.train), None)
    if trained and (trained is not splits[0] or _clip_entries(path) == [trained.train]):
        return _by_camera(trained)
    return []


def layouts_below(path: Path, depth: int = _SEARCH_DEPTH) -> list[DomainLayout]:
    """The domains that `path` is or holds."""
    own = layouts_at(path)
    # The subfolders of a whole domain are its parts, whatever their names.
    if not depth or not path.is_dir() or any(each.video or (each.train and each.test) for each in own):
        return own
    folders = [entry for entry in visible_entries(path) if entry.is_dir()]
    inner = [layout for folder in folders for layout in layouts_at(folder)]
    if not inner and not own:
        inner = [layout for folder in folders for layout in layouts_below(folder, depth - 1)]
    return inner or own


def only_layouts(path: Path) -> list[DomainLayout]:
    """As `layouts_below`, but none for a folder that has clips of its own beside its domains."""
    layouts = layouts_below(path)
    if not layouts or layouts[0].folder in (path, path.parent):
        return layouts
    homes = {path / layout.folder.relative_to(path).parts[0] for layout in layouts}
    others = [entry for entry in _clip_entries(path) if entry not in homes]
    return [] if any(entry.name.lower() != "ground_truth_demo" for entry in others) else layouts


def _clip_entries(folder: Path) -> list[Path]:
    entries = visible_entries(folder) if folder.is_dir() else []
    return [entry for entry in entries if entry.suffix.lower() in VIDEO_SUFFIXES or entry.is_dir()]


def _has_frames(path: Path) -> bool:
    return path.is_dir() and bool(image_files(path))


def _by_camera(layout: DomainLayout) -> list[DomainLayout]:
    """ShanghaiTech keeps all its cameras in the same folders, and tells them apart by a prefix."""
    marks = ("training/videos", "testing/test_frame_mask", f"testing/{PIXEL_MASKS}")
    if not entry_at(layout.folder, *marks):
        return [layout]
    parts = filter(None, [layout.train, layout.test])
    cameras = {camera_of(entry.name) for part in parts for entry in _clip_entries(part)}
    if None in cameras or not cameras:
        return [layout]
    return [
        replace(layout, name=f"{layout.name}-{camera}", camera=camera)
        for camera in sorted(filter(None, cameras), key=natural_key)
    ]
