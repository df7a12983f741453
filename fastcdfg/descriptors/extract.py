"""Features on their own, for use outside a sweep."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from fastcdfg.descriptors import Descriptor, DescriptorChoice, needs_onnx, open_descriptor
from fastcdfg.descriptors.store import Entry, fill_cache, fill_cache_where_readable, write_rows
from fastcdfg.errors import InputError
from fastcdfg.support.files import StrPath, check_output, write_text
from fastcdfg.support.runtime import Runtime
from fastcdfg.support.skipping import may_skip, skip, skipped_so_far
from fastcdfg.video import Clip, ClipSource, find_clips
from fastcdfg.video.clip import report_warnings
from fastcdfg_kernels.arrays import row_blocks, to_host


def features(
    clips: ClipSource | Iterable[ClipSource],
    descriptor: DescriptorChoice | Mapping[str, DescriptorChoice] = "vgg19",
    *,
    out: StrPath | None = None,
    colour: bool = False,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    fps: float | None = None,
    force_fps: float | None = None,
    weights: StrPath | None = None,
    progress: bool = False,
) -> np.ndarray:
    """A row for every frame of the clips, in order, of shape (frames, features).

    `motion` gives a grid for each frame instead. The cache is the one that sweeps use. With `out`, the rows
    are streamed to that `.npy` file, and the result is a read-only map of it. A clip that cannot be read is
    an InputError, as the rows would otherwise not line up with the clips.
    """
    if isinstance(descriptor, Mapping):
        if len(descriptor) != 1:
            raise InputError(f"features takes one descriptor, not {len(descriptor)}")
        [descriptor] = descriptor.values()
    found = find_clips(clips, fps, force_fps)
    if out is not None:
        network = None if callable(descriptor) else descriptor
        check_output(out, [network, weights, *(file for clip in found for file in clip.files)])
    runtime = Runtime(device, precision, threads, weights).with_chosen_device(
        needs_onnx=needs_onnx(descriptor)
    )
    with runtime.limited():
        # Nothing keeps the descriptor, so its network is freed before the rows are copied.
        batches = _batches(_described(open_descriptor(descriptor, runtime, colour=colour), found, progress))
        if out is None:
            return np.concatenate(list(batches))
        # An array cannot say what it lacks, so a note stands beside it for as long as it is incomplete.
        note = Path(f"{out}.skipped.txt")
        if skipped := skipped_so_far():
            write_text(note, "".join(f"{clip}\n" for clip in skipped))
        write_rows(out, batches)
    if not skipped:
        note.unlink(missing_ok=True)
    return np.load(out, mmap_mode="r")


def _described(descriptor: Descriptor, clips: list[Clip], progress: bool) -> list[tuple[Clip, Entry]]:
    if not may_skip() or len(clips) == 1:
        return list(zip(clips, fill_cache(descriptor, clips, progress=progress), strict=True))
    entries, failures = fill_cache_where_readable(descriptor, clips, progress=progress)
    if not entries:
        raise failures[clips[0]]
    for clip, error in failures.items():
        skip(clip, error)
    return [(clip, entries[clip]) for clip in clips if clip in entries]


def _batches(described: list[tuple[Clip, Entry]]) -> Iterator[np.ndarray]:
    """The rows of all the clips, with one clip's loaded at a time."""
    first = None
    for clip, entry in described:
        report_warnings(clip, entry.warnings)
        rows = entry.rows()
        first = first or (rows.shape[1:], rows.dtype)
        if (rows.shape[1:], rows.dtype) != first:
            raise InputError(
                f"{clip}: its features have another shape or type than those of {described[0][0]}"
            )
        yield from (to_host(rows[block]) for block in row_blocks(len(rows), rows[0].size))
