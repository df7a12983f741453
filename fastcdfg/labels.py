"""Frame labels, from a table of events, UCSD's `.m` file or folders of masks."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.frames.find import VIDEO_SUFFIXES, is_mask_folder
from fastcdfg.frames.images import image_files, natural_key, read_image, visible_entries
from fastcdfg.tables import LINE, read_table

Labels = dict[str, np.ndarray]
"""For each clip, whether each frame is anomalous."""

_Event = tuple[str, int, int, int]  # clip, first frame, last frame, line of the file


def read_labels(path: Path, lengths: Mapping[str, int]) -> Labels:
    """Labels for the clips whose frame counts are in `lengths`, from a file or a UCSD test folder."""
    if path.is_dir():
        scripts = [entry for entry in visible_entries(path) if entry.suffix.lower() == ".m"]
        if len(scripts) > 1:
            raise InputError(f"{path}: both {scripts[0].name} and {scripts[1].name} could hold the labels")
        return read_labels(scripts[0], lengths) if scripts else _read_masks(path, lengths)
    events = _script_events(path, lengths) if path.suffix.lower() == ".m" else _table_events(path, lengths)
    labels = {name: np.zeros(length, bool) for name, length in lengths.items()}
    for name, first, last, line in events:
        if not 1 <= first <= last <= lengths[name]:
            raise InputError(
                f"{path}, line {line}: frames {first} to {last} do not fit clip {name}, "
                f"whose frames are 1 to {lengths[name]}"
            )
        labels[name][first - 1 : last] = True
    return labels


def require_both_classes(labels: np.ndarray, source: object) -> None:
    if labels.all() or not labels.any():
        kind = "anomalous" if labels.any() else "normal"
        raise InputError(f"{source}: every test frame is {kind}, and AUC and EER need both classes")


def _table_events(path: Path, lengths: Mapping[str, int]) -> list[_Event]:
    table = read_table(path, {"clip": str, "first": int, "last": int})
    by_spelling: dict[str, list[str]] = {}
    for name in lengths:
        by_spelling.setdefault(_plain_name(name), []).append(name)
    events = []
    for clip, first, last, line in table.select("clip", "first", "last", LINE).iter_rows():
        matches = [clip] if clip in lengths else by_spelling.get(_plain_name(clip), [])
        if len(matches) != 1:
            problem = f"could be {matches[0]} or {matches[1]}" if matches else "is not among the test clips"
            raise InputError(f"{path}, line {line}: clip {clip!r} {problem}")
        events.append((matches[0], first, last, line))
    return events


def _plain_name(name: str) -> str:
    """People type a clip's extension or another letter case, and spreadsheets turn 007 into 7."""
    stem, dot, suffix = unicodedata.normalize("NFC", name).casefold().rpartition(".")
    plain = stem if dot + suffix in VIDEO_SUFFIXES else stem + dot + suffix
    return plain.lstrip("0") if plain.isdigit() else plain


def _script_events(path: Path, lengths: Mapping[str, int]) -> list[_Event]:
    """One `gt_frame = [first:last, ...]` for each clip, in the clips' natural order. Nothing is run."""
    text = re.sub(r"%.*", "", path.read_text(encoding="utf-8-sig", errors="replace"))
    entries = list(re.finditer(r"(?:\{\s*(\d{1,9})\s*\}\s*\.\s*)?gt_frame\s*=\s*(\[[^\]=]*\]|[^;\n]*)", text))
    if len(entries) != len(lengths):
        raise InputError(f"{path}: it labels {len(entries)} clips, but there are {len(lengths)} test clips")
    events, line, counted = [], 1, 0
    for place, (name, entry) in enumerate(zip(sorted(lengths, key=natural_key), entries, strict=True), 1):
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


def _read_masks(folder: Path, lengths: Mapping[str, int]) -> Labels:
    """A frame is anomalous if its mask in `CLIP_gt` has any pixel that is not zero."""
    folders = {entry.name[:-3]: entry for entry in visible_entries(folder) if is_mask_folder(entry)}
    if not folders:
        raise InputError(f"{folder}: no labels (add labels.csv, a UCSD .m file or CLIP_gt mask folders)")
    if unknown := folders.keys() - lengths.keys():
        raise InputError(f"{folders[min(unknown)]}: these masks belong to no test clip")
    if missing := lengths.keys() - folders.keys():
        raise InputError(
            f"{folder}: clip {min(missing)} has no mask folder, and there is no .m file to label it"
        )
    labels = {}
    for name, length in lengths.items():
        masks = image_files(folders[name])
        if len(masks) != length:
            raise InputError(f"{folders[name]}: {len(masks)} masks for the {length} frames of clip {name}")
        labels[name] = np.array([read_mask(mask).any() for mask in masks])
    return labels


def read_mask(path: Path) -> np.ndarray:
    """Which pixels of an image are not zero."""
    image = read_image(path)
    if image is None:
        raise InputError(f"{path}: the mask cannot be decoded")
    return image.any(axis=2) if image.ndim == 3 else image > 0
