"""Frame labels, from a table of events, UCSD's `.m` file, folders of masks or a file for each clip."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from fastcdfg.datasets.label_arrays import read_frame_flags, read_frame_labels
from fastcdfg.errors import InputError
from fastcdfg.support.layouts import entry_at, labels_in, layouts_at
from fastcdfg.support.listing import (
    ARRAY_SUFFIXES,
    LABEL_SUFFIXES,
    VIDEO_SUFFIXES,
    image_files,
    is_mask_folder,
    natural_key,
    visible_entries,
)
from fastcdfg.support.tables import LINE, read_table
from fastcdfg.video.clip import Clip
from fastcdfg.video.images import read_image

Labels = dict[str, np.ndarray]
"""For each clip, whether each frame is anomalous."""

_Event = tuple[str, int, int, int]  # clip, first frame, last frame, line of the file


def read_labels(path: Path, lengths: Mapping[str, int], other_clips: Collection[str] = ()) -> Labels:
    """Labels for the clips whose frame counts are in `lengths`, from a file or a folder of them.

    The labels may also cover the `other_clips`, whose events are skipped.
    """
    if path.is_dir():
        if script := _script_in(path):
            return read_labels(script, lengths, other_clips)
        files = _per_clip_labels(path)
        if not files:
            raise InputError(
                f"{path}: no labels (add labels.csv, a UCSD .m file, CLIP_gt mask folders, "
                "or a .mat or .npy file for each clip)"
            )
        return _read_per_clip(path, files, lengths)
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return _read_per_clip(path, [path], lengths)
    is_script = path.suffix.lower() == ".m"
    events = (_script_events if is_script else _table_events)(path, {*lengths, *other_clips})
    labels = {name: np.zeros(length, bool) for name, length in lengths.items()}
    for name, first, last, line in (event for event in events if event[0] in lengths):
        if not 1 <= first <= last <= lengths[name]:
            raise InputError(
                f"{path}, line {line}: frames {first} to {last} do not fit clip {name}, "
                f"whose frames are 1 to {lengths[name]}"
            )
        labels[name][first - 1 : last] = True
    return labels


def files_of_labels(path: Path) -> list[Path]:
    """The files that hold the labels at `path`. Those of a domain are protected without a list."""
    if layouts_at(path):
        return []
    labels = labels_in(path) or entry_at(path, "groundtruth") or path
    if not labels.is_dir():
        return [labels]
    files = [entry for entry in visible_entries(labels) if entry.suffix.lower() in LABEL_SUFFIXES]
    return files + [file for folder in (labels, *mask_folders(labels)) for file in image_files(folder)]


def refuse_events_past_a_gap(path: Path, clip: Clip, flags: np.ndarray) -> None:
    """Past a missing image, a frame's number could be its place or its file's."""
    has_numbers = _script_in(path) if path.is_dir() else path.suffix.lower() not in ARRAY_SUFFIXES
    if clip.gaps and has_numbers and flags[clip.gaps[0] :].any():
        raise InputError(
            f"{clip}: a frame is missing before {clip.files[clip.gaps[0]].name}, so later frame numbers in "
            f"{path} are ambiguous; restore it or copy its neighbour there, or number the images afresh"
        )


def require_both_classes(labels: np.ndarray, source: object) -> None:
    if labels.all() or not labels.any():
        kind = "anomalous" if labels.any() else "normal"
        raise InputError(f"{source}: every test frame is {kind}, and AUC and EER need both classes")


def unused_label_files(path: Path, names: Collection[str]) -> list[Path]:
    """The label files and mask folders in `path` that are for none of these clips."""
    files = _per_clip_labels(path) if path.is_dir() and not _script_in(path) else []
    used = set(files_by_clip(path, files, names).values())
    return [file for file in files if file not in used]


def files_by_clip(source: Path, files: list[Path], names: Collection[str]) -> dict[str, Path]:
    """The file or mask folder of each clip that has one: `1_label.mat`, `01_0014.npy` or `Test001_gt`."""
    found: dict[str, Path] = {}
    spellings, find_clip = set(map(_plain_name, names)), clip_finder(names)
    for file in files:
        name = file.name[:-3] if file.is_dir() else re.sub("(?i)_label$", "", file.stem)
        # One file that is named on its own, or a folder named GT, labels a lone clip of any name.
        if len(names) == 1 and (not name or (file == source and file.is_file())):
            [name] = names
        if _plain_name(name) in spellings and found.setdefault(clip := find_clip(name, file), file) != file:
            raise InputError(f"{file}: another file labels clip {clip} too; keep one")
    return found


def mask_folders(folder: Path) -> list[Path]:
    return [folder] if is_mask_folder(folder) else list(filter(is_mask_folder, visible_entries(folder)))


def array_files(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.suffix.lower() in ARRAY_SUFFIXES]


def _per_clip_labels(folder: Path) -> list[Path]:
    return mask_folders(folder) or array_files(folder)


def _script_in(folder: Path) -> Path | None:
    scripts = [entry for entry in visible_entries(folder) if entry.suffix.lower() == ".m"]
    if len(scripts) > 1:
        raise InputError(f"{folder}: both {scripts[0].name} and {scripts[1].name} could hold the labels")
    return scripts[0] if scripts else None


def _table_events(path: Path, names: Collection[str]) -> list[_Event]:
    table = read_table(path, {"clip": str, "first": int, "last": int})
    find_clip = clip_finder(names)
    return [
        (find_clip(clip, f"{path}, line {line}"), first, last, line)
        for clip, first, last, line in table.select("clip", "first", "last", LINE).iter_rows()
    ]


def clip_finder(names: Collection[str]) -> Callable[[str, object], str]:
    """A function from a name as it was written, and the place where it was, to the clip's own name."""
    by_spelling: dict[str, list[str]] = {}
    for name in sorted(names):
        by_spelling.setdefault(_plain_name(name), []).append(name)

    def find(clip: str, place: object) -> str:
        matches = [clip] if clip in names else by_spelling.get(_plain_name(clip), [])
        if len(matches) != 1:
            problem = f"could be {matches[0]} or {matches[1]}" if matches else "is not among the test clips"
            raise InputError(f"{place}: clip {clip!r} {problem}")
        return matches[0]

    return find


def _plain_name(name: str) -> str:
    """People type a clip's extension or another letter case, and spreadsheets turn 007 into 7."""
    stem, dot, suffix = unicodedata.normalize("NFC", name).casefold().rpartition(".")
    plain = stem if dot + suffix in VIDEO_SUFFIXES else stem + dot + suffix
    return plain.lstrip("0") if plain.isdigit() else plain


def _script_events(path: Path, names: Collection[str]) -> list[_Event]:
    """One `gt_frame = [first:last, ...]` for each clip, in the clips' natural order. Nothing is run."""
    text = re.sub(r"%.*", "", path.read_text(encoding="utf-8-sig", errors="replace"))
    entries = list(re.finditer(r"(?:\{\s*(\d{1,9})\s*\}\s*\.\s*)?gt_frame\s*=\s*(\[[^\]=]*\]|[^;\n]*)", text))
    if len(entries) != len(names):
        raise InputError(f"{path}: it labels {len(entries)} clips, but there are {len(names)} test clips")
    events, line, counted = [], 1, 0
    for place, (name, entry) in enumerate(zip(sorted(names, key=natural_key), entries, strict=True), 1):
        line, counted = line + text.count("\n", counted, entry.start()), entry.start()
        if entry[1] and int(entry[1]) != place:
            raise InputError(
                f"{path}, line {line}: entry {entry[1]} stands in place {place}; put them in order"
            )
        spans = ":".join(part.strip() for part in entry[2].strip().strip("[]").replace("...", " ").split(":"))
        for span in re.findall(r"[^\s,;]+", spans):
            if not (bounds := re.fullmatch(r"(\d{1,12})(?::(\d{1,12}))?", span)):
                raise InputError(f"{path}, line {line}: {span[:40]!r} is not a frame or a range first:last")
            events.append((name, int(bounds[1]), int(bounds[2] or bounds[1]), line))
    return events


def _read_per_clip(source: Path, files: list[Path], lengths: Mapping[str, int]) -> Labels:
    """A frame is anomalous if its flag is set, or if its mask has any pixel that is not zero."""
    by_clip = files_by_clip(source, files, lengths)
    if missing := lengths.keys() - by_clip.keys():
        if files[0].is_dir():
            raise InputError(
                f"{source}: clip {min(missing)} has no mask folder, and there is no .m file to label it"
            )
        raise InputError(f"{source}: there are no labels for clip {min(missing)}")
    labels = {}
    for name, length in lengths.items():
        if (file := by_clip[name]).is_dir():
            labels[name] = np.array([mask.any() for mask in read_masks(file, name, length)], bool)
        else:
            labels[name] = read_frame_flags(file)
            _require_count(file, len(labels[name]), "labels", name, length)
    return labels


def read_masks(path: Path, clip: str, length: int) -> Iterator[np.ndarray]:
    """Which pixels of each frame are anomalous, from a folder of images or an array of masks."""
    if path.is_dir():
        files = image_files(path)
        _require_count(path, len(files), "masks", clip, length)
        return (read_grey_mask(file) > 0 for file in files)
    masks = read_frame_labels(path)
    _require_count(path, len(masks), "masks", clip, length)
    return (mask != 0 for mask in masks)


def _require_count(path: Path, count: int, what: str, clip: str, length: int) -> None:
    if count != length:
        raise InputError(f"{path}: {count} {what} for the {length} frames of clip {clip}")


def read_grey_mask(path: Path) -> np.ndarray:
    image = read_image(path)
    if image is None:
        raise InputError(f"{path}: the mask cannot be decoded")
    return image.max(axis=2) if image.ndim == 3 else image
