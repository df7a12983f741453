"""Which clips a folder holds, down through the tree of days and hours that a recorder makes."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fastcdfg.errors import InputError
from fastcdfg.support.listing import IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_mask_folder, visible_entries

log = logging.getLogger("fastcdfg")

_DOMAIN_PARTS = frozenset(
    ["train", "test", "training", "testing", "training_videos", "testing_videos", "gt", "groundtruth"]
)
_MAX_DEPTH = 12  # folders; a recorder's tree of camera, year, month, day and hour has five


class ClipPlace(NamedTuple):
    path: Path
    name: str
    images: list[Path] | None  # None for a video file


class _Listing:
    def __init__(self, folder: Path) -> None:
        entries = visible_entries(folder)
        # A folder of frames has thousands of entries, and only those without an image's name are looked at.
        self.images = [entry for entry in entries if entry.suffix.lower() in IMAGE_SUFFIXES]
        others = [entry for entry in entries if entry.suffix.lower() not in IMAGE_SUFFIXES]
        self.is_domain = any(entry.name.lower() in _DOMAIN_PARTS and entry.is_dir() for entry in others)
        self.entries = [
            entry
            for entry in others
            if (entry.suffix.lower() in VIDEO_SUFFIXES or entry.is_dir()) and not is_mask_folder(entry)
        ]
        self.has_videos = any(not entry.is_dir() for entry in self.entries)


def clip_places(folder: Path) -> list[ClipPlace]:
    """In natural order. A nested clip is named by its path below `folder`, less the extension."""
    top, domains = _Listing(folder), list[Path]()
    places = list(_search(top, (), frozenset([folder.resolve()]), domains))
    if top.images and all(place.images == [] for place in places):
        return [ClipPlace(folder, folder.name or folder.resolve().name, top.images)]
    if any(place.images is None for place in places):
        # Recorders keep folders of snapshots beside their videos.
        places = [place for place in places if place.images is None or "/" not in place.name]
    if not any(place.images for place in places):
        places = [place for place in places if place.images is None]  # An hour may have no recording.
    if not places:
        inner = ", ".join(entry.name for entry in top.entries[:3])
        hint = f"; name one of its subfolders ({inner})" if inner else ""
        raise InputError(f"{folder}: the folder holds no images or video files, and no clips{hint}")
    # A preview or two may lie among clips, but a run of images could be the clip that was meant.
    if len(top.images) > len(places):
        raise InputError(f"{folder}: the folder holds both frames and clips; move one kind elsewhere")
    for domain in domains:
        log.warning("warning: %s is left out, as it belongs to a domain; name it to use it", domain)
    return places


def _search(
    listing: _Listing, route: tuple[str, ...], above: frozenset[Path], domains: list[Path]
) -> Iterator[ClipPlace]:
    """A domain's training and test clips must not be mixed, so those go to `domains` unsearched."""
    for entry in listing.entries:
        if not entry.is_dir():
            yield ClipPlace(entry, "/".join([*route, entry.stem]), None)
            continue
        if entry.resolve() in above or len(route) > _MAX_DEPTH or entry.name == "lost+found":
            continue
        inner, name = _Listing(entry), "/".join([*route, entry.name])
        if inner.images and not inner.has_videos:
            yield ClipPlace(entry, name, inner.images)
        elif not inner.entries:
            yield from [] if route else [ClipPlace(entry, name, [])]
        elif inner.is_domain or listing.is_domain:
            domains.append(entry)
        else:
            yield from _search(inner, (*route, entry.name), above | {entry.resolve()}, domains)
