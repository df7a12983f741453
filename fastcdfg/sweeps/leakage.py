"""Refusing a sweep whose training clips repeat its test footage in another encoding."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product

import numpy as np

from fastcdfg.datasets import overlap
from fastcdfg.datasets.domains import Domain
from fastcdfg.descriptors import Descriptor
from fastcdfg.descriptors.store import fill_cache_where_readable
from fastcdfg.errors import InputError
from fastcdfg.support.cache import cache_folder, content_key, mark_used
from fastcdfg.support.files import write_text
from fastcdfg.video import Clip

_BATCH = 64  # frames
_SHRUNK = (96, 128)  # pixels; decoders reach this quickly, and the thumbnail is averaged from it


class _Signatures(Descriptor):
    name, precision = "overlap check", None
    uses_workers = True

    def identity(self, clip: Clip) -> object:
        return self.name, overlap.REVISION

    def describe(self, clips: Sequence[Clip]) -> Iterator[tuple[int, np.ndarray]]:
        for index, clip in enumerate(clips):
            frames = (frame.pixels.luma(_SHRUNK) for frame in clip.frames())
            while batch := list(islice(frames, _BATCH)):
                yield index, overlap.signatures(batch)


def refuse_shared_footage(domains: Sequence[Domain], *, progress: bool = False) -> dict[Clip, InputError]:
    """Check that no training clip repeats a test clip. Clips that have passed together are not read again.

    The check decodes every clip, so it also returns the error of each one that cannot be read to its end.
    """
    train = [clip for domain in domains for clip in domain.train]
    test = [clip for domain in domains for clip in domain.test]
    key = content_key(
        "overlap", overlap.REVISION, *([(c.digest, c.fps) for c in part] for part in (train, test))
    )
    passed = cache_folder() / "digests" / key
    if passed.exists():
        mark_used(passed)
        return {}
    entries, unreadable = fill_cache_where_readable(_Signatures(), train + test, progress=progress)
    rows = {clip: entry.rows() for clip, entry in entries.items()}
    for trained, tested in product(filter(rows.__contains__, train), filter(rows.__contains__, test)):
        ratio = tested.fps / trained.fps if tested.fps and trained.fps else 1
        if shared := overlap.find_shared_footage(rows[trained], rows[tested], ratio):
            raise InputError(
                f"{trained}: this training clip shares its frames with the test clip {tested} (its frame "
                f"{shared.first + 1} is frame {shared.second + 1} there), and no fit may see test frames"
            )
    if not unreadable:
        with suppress(OSError):
            write_text(passed, "")
    return unreadable
