"""Domains of one video that begins with normal frames: CDnet's, and those of York's set."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastcdfg.datasets.labels import read_grey_mask
from fastcdfg.errors import InputError
from fastcdfg.support.listing import entry_named, image_files

# CDnet's grey levels. Its other two, 0 for background and 50 for shadow, are normal.
_FOREGROUND, _OUTSIDE_REGION, _UNKNOWN = 255, 85, 170


@dataclass(frozen=True)
class VideoSplit:
    """Which frames of one video are tested, and the masks of those."""

    video_length: int
    tested: range  # indices from 0
    mask_files: list[Path]

    def masks(self) -> Iterator[np.ndarray]:
        """For each tested frame, which pixels are anomalous."""
        return map(_read_foreground, self.mask_files)

    def labels(self) -> np.ndarray:
        return np.array([mask.any() for mask in self.masks()], bool)

    def tested_rows(self, count: int, source: object) -> slice:
        """Where the tested frames lie among `count` rows, which cover the video or begin at those frames."""
        if count == self.video_length:
            return slice(self.tested.start, self.tested.stop)
        if count in (len(self.tested), self.video_length - self.tested.start):
            return slice(0, len(self.tested))
        raise InputError(f"{source}: {count} rows of scores for the {self.video_length} frames of the video")


def is_cdnet(masks: Path) -> bool:
    return masks.name.lower() == "groundtruth"


def training_length(masks: Path, video_length: int, train_frames: int | None, advice: str) -> int:
    """How many of the video's first frames are for training. `advice` is the option that would say so."""
    stated = _temporal_range(masks, video_length) if is_cdnet(masks) else None
    count = stated.start if train_frames is None and stated else train_frames
    if not isinstance(count, int) or not 0 < count < video_length:
        raise InputError(
            f"{masks.parent}: say how many of the video's {video_length} frames are for training, "
            f"with {advice}"
        )
    if is_cdnet(masks):
        files = _numbered(masks) if masks.is_dir() else {}
        labelled = {index: file for index, file in files.items() if not stated or index in stated}
    else:
        listed = image_files(masks)
        labelled = dict(enumerate(listed)) if len(listed) == video_length else {}
    for index, file in labelled.items():
        if index < count and _read_foreground(file).any():
            raise InputError(f"{masks}: frame {index + 1} is anomalous, but among the training frames")
    return count


def split_video(masks: Path, video_length: int, train_frames: int) -> VideoSplit:
    """The tested frames are those after the training frames that have a label."""
    if not masks.is_dir():
        raise InputError(f"{masks}: no such folder, and the labels are missing")
    if not is_cdnet(masks):
        files = image_files(masks)
        if len(files) not in (video_length, video_length - train_frames):
            raise InputError(f"{masks}: {len(files)} masks for the {video_length} frames of the video")
        return VideoSplit(
            video_length, range(train_frames, video_length), files[train_frames - video_length :]
        )
    numbered = _numbered(masks)
    stated = _temporal_range(masks, video_length) or range(video_length)
    tested = range(max(stated.start, train_frames), stated.stop)
    if missing := [index for index in tested if index not in numbered]:
        raise InputError(f"{masks}: there is no mask for frame {missing[0] + 1}")
    # A mask with no known pixel says nothing, and so does not make its frame normal.
    while tested and _is_blank(numbered[tested[0]]):
        tested = tested[1:]
    while tested and _is_blank(numbered[tested[-1]]):
        tested = tested[:-1]
    if not tested:
        raise InputError(f"{masks}: no frame after the training frames has a label")
    return VideoSplit(video_length, tested, [numbered[index] for index in tested])


def masked_length(masks: Path) -> int:
    """The video's length as far as its masks show it."""
    return max(_numbered(masks), default=-1) + 1 if is_cdnet(masks) else len(image_files(masks))


def _temporal_range(masks: Path, video_length: int) -> range | None:
    """The indices of the frames that CDnet labels. Its file counts from 1, and includes the last."""
    path = entry_named(masks.absolute().parent, "temporalroi.txt")
    if path is None:
        return None
    with path.open("rb") as file:
        content = file.read(256)
    # Windows editors add a byte-order mark, or save UTF-16.
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    bounds = re.fullmatch(r"\s*([0-9]+)[\s,;]+([0-9]+)\s*", content.decode(encoding, "replace"))
    if not bounds:
        raise InputError(f"{path}: it must hold two numbers, the first and the last frame with a label")
    first, last = int(bounds[1]), int(bounds[2])
    if not 1 <= first <= last <= video_length:
        raise InputError(f"{path}: frames {first} to {last} do not fit the video's {video_length} frames")
    return range(first - 1, last)


def _numbered(masks: Path) -> dict[int, Path]:
    """CDnet's masks by their frame's index: `gt000001.png` has the index 0."""
    files: dict[int, Path] = {}
    for file in image_files(masks):
        if not (number := re.fullmatch(r"\D*([0-9]+)", file.stem)):
            raise InputError(f"{file}: a mask's name must end in its frame's number")
        if files.setdefault(int(number[1]) - 1, file) != file:
            raise InputError(f"{file}: frame {int(number[1])} has another mask too; keep one")
    return files


def _read_foreground(file: Path) -> np.ndarray:
    grey = read_grey_mask(file)
    return grey == _FOREGROUND if is_cdnet(file.parent) else grey > 0


def _is_blank(file: Path) -> bool:
    grey = read_grey_mask(file)
    return bool(((grey == _OUTSIDE_REGION) | (grey == _UNKNOWN)).all())
