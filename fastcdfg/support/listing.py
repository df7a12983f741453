"""Listing a folder, and telling kinds of file by their names. Nothing heavy is imported here."""

import re
from pathlib import Path

from fastcdfg.errors import InputError

_VIDEO_FORMATS = (
    "264 265 3gp asf avi dav flv h264 h265 hevc m2ts m4v mjpeg mjpg mkv mov mp4 mpeg mpg mts mxf ogv ts vob "
    "webm wmv y4m"
)
VIDEO_SUFFIXES = frozenset(f".{name}" for name in _VIDEO_FORMATS.split())
IMAGE_SUFFIXES = frozenset(
    [".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"]
)
ARRAY_SUFFIXES = (".mat", ".npy")
LABEL_SUFFIXES = (".m", *ARRAY_SUFFIXES)


def natural_key(name: str) -> list[str | int]:
    """Sorts `frame_2` before `frame_10`."""
    return [
        int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name.casefold()))
    ]


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in natural order, less what operating systems and unfinished writes leave there."""
    entries = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "@eaDir"))]
    return sorted(
        entries, key=lambda path: (natural_key(path.name if path.is_dir() else path.stem), path.name)
    )


def image_files(folder: Path) -> list[Path]:
    return [path for path in visible_entries(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def entry_named(folder: Path, name: str) -> Path | None:
    """In any letter case."""
    matches = [entry for entry in visible_entries(folder) if entry.name.lower() == name]
    if len(matches) > 1:
        raise InputError(f"{folder}: it holds both {matches[0].name} and {matches[1].name}; keep one")
    return matches[0] if matches else None


def is_mask_folder(path: Path) -> bool:
    name = path.name.lower()
    return (name.endswith("_gt") or name == "gt") and path.is_dir()
