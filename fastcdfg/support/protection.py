"""Keeping an output from replacing part of a domain, which may be the only copy of its labels."""

import os
from contextlib import suppress
from pathlib import Path

from fastcdfg.errors import InputError
from fastcdfg.support.layouts import LABEL_FOLDERS, LABEL_TABLE, DomainLayout, layouts_at
from fastcdfg.support.listing import (
    IMAGE_SUFFIXES,
    LABEL_SUFFIXES,
    VIDEO_SUFFIXES,
    image_files,
    is_mask_folder,
    visible_entries,
)

_CLIP_SUFFIXES = VIDEO_SUFFIXES | IMAGE_SUFFIXES
_DATA_SUFFIXES = _CLIP_SUFFIXES | {*LABEL_SUFFIXES}
_RANGE_FILE = "temporalroi.txt"
_MAX_DEPTH = 7  # folders; a recorder's tree of five may lie in testing/videos/


def refuse_domain_file(output: Path) -> None:
    """Raise if `output` is a clip, a mask or the labels of a domain, whether or not the job reads it."""
    for file in {Path(os.path.abspath(output)), Path(os.path.realpath(output))}:  # noqa: PTH100 (it keeps links)
        # A new table would take the place of labels in another form, so that need not exist yet.
        is_data = file.suffix.lower() in _DATA_SUFFIXES and file.is_file()
        if not is_data and file.name.lower() not in (LABEL_TABLE, _RANGE_FILE):
            continue
        # Avenue's labels may lie beside their domain.
        if is_data and file.parent.name.lower() in LABEL_FOLDERS:
            raise InputError(f"{output}: the output would overwrite a domain's labels")
        for folder in file.parents[:_MAX_DEPTH]:
            is_part = False
            with suppress(InputError, PermissionError):  # A folder further up need not be a sound domain.
                is_part = any(_is_part(file, layout) for layout in layouts_at(folder))
            if is_part:
                raise InputError(f"{output}: the output would overwrite part of the domain {folder.name}")


def _is_part(file: Path, layout: DomainLayout) -> bool:
    """Earlier outputs may lie in a domain's folder, or in any folder named `test`, and may be replaced."""
    labels, name = layout.existing_labels(), file.name.lower()
    if name == _RANGE_FILE:
        return file.parent == layout.folder
    if name == LABEL_TABLE:
        return labels is not None and file.parent in (layout.folder, labels.parent)
    if file.suffix.lower() in LABEL_SUFFIXES:
        # A user's own features lie in train and test folders too, but with no clips beside them.
        return file.parent == labels and any(map(_holds_clips, filter(None, (layout.train, layout.test))))
    if layout.video == layout.folder:
        # MOTChallenge's sequences have a gt folder too, but no masks in it.
        is_near = layout.folder in file.parents[: 2 if file.suffix.lower() in IMAGE_SUFFIXES else 1]
        return is_near and labels is not None and bool(image_files(labels))
    parts = [layout.train, layout.test, layout.video, None if labels == layout.folder else labels]
    is_mask = labels == layout.folder == file.parent.parent and is_mask_folder(file.parent)
    return is_mask or (bool(labels or layout.train) and any(map(file.is_relative_to, filter(None, parts))))


def _holds_clips(folder: Path) -> bool:
    return folder.is_dir() and any(
        entry.suffix.lower() in _CLIP_SUFFIXES or entry.is_dir() for entry in visible_entries(folder)
    )
