"""Descriptions of clips, computed once and kept in the cache as plain `.npy` files."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, NamedTuple

import numba
import numpy as np

from fastcdfg.descriptors import Descriptor
from fastcdfg.errors import InputError
from fastcdfg.support.cache import cache_folder, content_key, seal, verified_note
from fastcdfg.support.files import StrPath, atomic_path
from fastcdfg.support.progress import Advance, progress_bar
from fastcdfg.support.runtime import Runtime, map_on_threads
from fastcdfg.support.workers import share_jobs
from fastcdfg.video import Clip
from fastcdfg.video.clip import report_warnings
from fastcdfg_kernels.arrays import Array, array_namespace, to_host

# Mapping a file spares a copy, but holds a file descriptor open, of which a process may have only 256.
_MAX_MAPPED_FILES, _ALWAYS_MAPPED_BYTES = 64, 1 << 24


def feature_key(descriptor: Descriptor, clip: Clip) -> str:
    return content_key(descriptor.identity(clip), clip.digest)


def describe_clips(
    descriptor: Descriptor, clips: Sequence[Clip], *, progress: bool = False, title: str | None = None
) -> list[Array]:
    """An array for each clip, from the cache. What a GPU has just computed stays on it instead."""
    entries = fill_cache(descriptor, clips, progress=progress, title=title)
    for clip, entry in zip(clips, entries, strict=True):
        report_warnings(clip, entry.warnings)
    return [entry.rows(mapped=len(entries) <= _MAX_MAPPED_FILES) for entry in entries]


class Entry(NamedTuple):
    """A clip's rows in a file of the cache, or already in the memory of the CPU or a GPU."""

    content: Path | Array
    warnings: list[str]

    def rows(self, *, mapped: bool = False) -> Array:
        if not isinstance(self.content, Path):
            return self.content
        is_large = self.content.stat().st_size > _ALWAYS_MAPPED_BYTES
        return np.load(self.content, mmap_mode="r" if mapped or is_large else None)


def fill_cache(
    descriptor: Descriptor, clips: Sequence[Clip], *, progress: bool = False, title: str | None = None
) -> list[Entry]:
    """Describe the clips that the cache lacks or holds damaged, and return every clip's entry."""
    if not descriptor.is_cached:
        return [Entry(rows, []) for _, rows in descriptor.describe(clips)]
    paths = [cache_folder() / "features" / f"{feature_key(descriptor, clip)}.npy" for clip in clips]
    distinct = list(dict.fromkeys(paths))
    entries = {
        path: entry for path, entry in zip(distinct, map_on_threads(_find, distinct), strict=True) if entry
    }
    missing = {path: clip for path, clip in zip(paths, clips, strict=True) if path not in entries}
    frames = sum(clip.length for clip in missing.values())
    with progress_bar(title or descriptor.title, frames, show=progress) as advance:
        stop = threading.Event()

        def describe(todo: Sequence[Path]) -> None:
            for index, batches in groupby(descriptor.describe([missing[p] for p in todo]), key=itemgetter(0)):
                path, rows = todo[index], _until(stop, map(itemgetter(1), batches))
                entries[path] = _write(path, descriptor, missing[path], rows, advance)

        if descriptor.uses_workers:
            jobs, runtime = list(missing.items()), Runtime(threads=numba.get_num_threads())
            sizes = [clip.length if clip.files else 0 for _, clip in jobs]
            described = share_jobs(partial(_describe_one, descriptor), jobs, sizes, runtime, advance)
            entries |= {jobs[index][0]: entry for index, entry in described}
        elif descriptor.is_thread_safe and len(missing) > 1:
            longest_first = sorted(missing, key=lambda path: -missing[path].length)
            _on_threads(describe, [[path] for path in longest_first], stop)
        elif missing:
            describe(list(missing))
    return [entries[path] for path in paths]


def fill_cache_where_readable(
    descriptor: Descriptor, clips: Sequence[Clip], *, progress: bool = False
) -> tuple[dict[Clip, Entry], dict[Clip, InputError]]:
    """The entries of the clips that can be described, and the error of each of the others."""
    with suppress(InputError):
        return dict(zip(clips, fill_cache(descriptor, clips, progress=progress), strict=True)), {}
    # The clips that were finished before the error are in the cache by now.
    entries, failures = {}, {}
    for clip in clips:
        try:
            [entries[clip]] = fill_cache(descriptor, [clip], progress=progress, title=clip.name)
        except InputError as error:
            failures[clip] = error
    return entries, failures


def _describe_one(descriptor: Descriptor, job: tuple[Path, Clip], _: Runtime, advance: Advance) -> Entry:
    path, clip = job
    return _write(path, descriptor, clip, map(itemgetter(1), descriptor.describe([clip])), advance)


def _on_threads(work: Callable[[Any], None], jobs: Sequence[Any], stop: threading.Event) -> None:
    """After an error or Ctrl-C, `stop` ends the jobs that are under way, which could otherwise take hours."""
    pool = ThreadPoolExecutor(numba.get_num_threads())
    try:
        for finished in as_completed([pool.submit(work, job) for job in jobs]):
            finished.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _until(stop: threading.Event, batches: Iterable[Array]) -> Iterator[Array]:
    for batch in batches:
        if stop.is_set():
            raise CancelledError
        yield batch


def write_rows(path: StrPath, batches: Iterable[np.ndarray]) -> None:
    """Join batches into one `.npy` file, without holding more than one of them."""
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        _append_all(file, batches)


def _append_all(file: IO[bytes], batches: Iterable[np.ndarray]) -> None:
    header, count = None, 0
    for batch in batches:
        batch = np.ascontiguousarray(batch)
        if header is None:
            header = np.lib.format.header_data_from_array_1_0(batch)
            np.lib.format.write_array_header_1_0(file, header)
        file.write(batch.data)
        count += len(batch)
    assert header is not None
    # NumPy pads a header so that the first axis can grow in place.
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *header["shape"][1:])})


def _write(
    path: Path, descriptor: Descriptor, clip: Clip, batches: Iterable[Array], advance: Advance
) -> Entry:
    on_device = []

    def checked() -> Iterator[np.ndarray]:
        done, first = 0, None
        for batch in batches:
            rows = to_host(batch)
            first = first or (rows.shape[1:], rows.dtype)
            if (rows.shape[1:], rows.dtype) != first:
                raise InputError(f"{clip}, frame {done + 1}: the features change their shape or type")
            if not _is_finite(rows):
                number = done + list(map(_is_finite, rows)).index(False) + 1
                raise InputError(f"{clip}, frame {number}: {descriptor.name} gave NaN or infinite features")
            if rows is not batch:
                on_device.append(batch)
            done += len(rows)
            advance(len(rows))
            yield rows

    write_rows(path, checked())
    note = {
        "descriptor": descriptor.name,
        "precision": descriptor.precision,
        "clip": str(clip),
        "warnings": clip.warnings,
    }
    seal(path, note)
    return Entry(array_namespace(on_device[0]).concat(on_device) if on_device else path, clip.warnings)


def _find(path: Path) -> Entry | None:
    """None for an entry that is missing or damaged, which is then computed again."""
    note = verified_note(path)
    return Entry(path, note["warnings"]) if note else None


def _is_finite(rows: np.ndarray) -> bool:
    if rows.dtype != np.float16:
        return bool(np.isfinite(rows.min()) and np.isfinite(rows.max()))
    # NumPy is slow with half floats. As integers, the bits of NaN and infinity are the largest of each sign.
    return bool(rows.view(np.int16).max() < 0x7C00 and rows.view(np.uint16).max() < 0xFC00)
