"""The cache folder: features and converted networks, each under a hash of all that determines it."""

import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
import xxhash
from filelock import FileLock, Timeout

from fastcdfg.support.files import atomic_path, is_scratch, write_text

log = logging.getLogger("fastcdfg")

LARGE_FILE, MANY_FILES, SETTLED_SECONDS = 1 << 25, 32, 5.0
_ABANDONED = "unfinished write"


def cache_folder() -> Path:
    return Path(os.environ.get("FASTCDFG_CACHE") or platformdirs.user_cache_path("fastcdfg")).expanduser()


def content_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    return file_digests([path])[0]


def file_digests(paths: Sequence[Path]) -> list[str]:
    """Each file's SHA-256. Those of large or many files are remembered for as long as all are untouched."""
    statuses = [path.stat() for path in paths]
    if len(paths) < MANY_FILES and sum(status.st_size for status in statuses) < LARGE_FILE:
        return list(map(_sha256, paths))
    # No program can set the change time back. But it is coarse, so a file that is still fresh is not trusted.
    marks = [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]
    note = (
        cache_folder()
        / "digests"
        / content_key(str(paths[0].resolve()), [path.name for path in paths], marks)
    )
    is_settled = time.time() - max(status.st_ctime for status in statuses) > SETTLED_SECONDS
    with suppress(OSError, ValueError):
        if len(known := re.findall("^[0-9a-f]{64}$", note.read_text(), re.MULTILINE)) == len(paths):
            mark_used(note)
            return known
    digests = list(map(_sha256, paths))
    if is_settled and os.name == "posix":
        with suppress(OSError):
            write_text(note, "\n".join(digests))
    return digests


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached_network(key: str, build: Callable[[Path], None]) -> Path:
    """The ONNX file for `key`. If it is missing or damaged, one process builds it while any others wait."""
    path = cache_folder() / "networks" / f"{key}.onnx"
    if verified_note(path, is_quiet=True) is None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if verified_note(path) is None:
                with atomic_path(path) as scratch:
                    build(scratch)
                seal(path, {})
    return path


def seal(path: Path, note: Mapping[str, Any]) -> None:
    """Write the note that stands beside a finished entry, with a checksum of both."""
    write_text(path.with_suffix(".json"), json.dumps({**note, "checksum": _checksum(path, note)}))


def verified_note(path: Path, *, is_quiet: bool = False) -> dict[str, Any] | None:
    """The note of an entry that is as it was written; None if the entry is missing or damaged."""
    try:
        note = json.loads(path.with_suffix(".json").read_bytes())
        if note.pop("checksum") == _checksum(path, note):
            mark_used(path)
            return note
    except (OSError, KeyError):  # The entry is missing, or has no checksum to be verified by.
        return None
    except (ValueError, TypeError, AttributeError):
        pass
    if not is_quiet:
        log.warning("warning: the cache entry %s is damaged, so it is computed again", path)
    return None


def _checksum(path: Path, note: Mapping[str, Any]) -> str:
    """Every use reads the whole entry, so this is a hash that keeps up with memory."""
    digest = xxhash.xxh3_128(content_key(path.name, note).encode())
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest()


def mark_used(path: Path) -> None:
    """Pruning goes by this time. A cache that is read-only still serves."""
    with suppress(OSError):
        os.utime(path)


class CacheEntry(NamedTuple):
    path: Path
    kind: str
    clip: str
    size: int
    idle_days: float


def cache_entries() -> list[CacheEntry]:
    """The cache's own files, most recently used first. Any others in its folder are left out."""
    entries = []
    for path in [*cache_folder().glob("features/*"), *cache_folder().glob("networks/*")]:
        with suppress(FileNotFoundError):  # Another process may be pruning.
            status = path.stat()
            idle_days = (time.time() - status.st_mtime) / 86400
            if re.fullmatch(r"[0-9a-f]{32}\.(npy|onnx)", path.name):
                entries.append(CacheEntry(path, *_label(path), status.st_size, idle_days))
            elif _is_abandoned(path, idle_days):
                entries.append(CacheEntry(path, _ABANDONED, "", status.st_size, idle_days))
    return sorted(entries, key=lambda entry: entry.idle_days)


def _label(path: Path) -> tuple[str, str]:
    if path.suffix == ".onnx":
        return "network", ""
    try:
        note = json.loads(path.with_suffix(".json").read_bytes())
        precision = f" ({note['precision']})" if note["precision"] else ""
        return f"{note['descriptor']}{precision}", str(note["clip"])
    except (OSError, ValueError, LookupError, TypeError):
        return "features", ""


def prune_cache(*, older_than_days: float | None = None, keep_bytes: float | None = None) -> list[CacheEntry]:
    """Remove what is older or does not fit, and what killed runs left; return those entries."""
    removed, total = [], 0
    for entry in cache_entries():
        total += entry.size
        is_old = older_than_days is not None and entry.idle_days >= older_than_days
        if is_old or entry.kind == _ABANDONED or (keep_bytes is not None and total > keep_bytes):
            entry.path.unlink(missing_ok=True)
            entry.path.with_suffix(".json").unlink(missing_ok=True)
            removed.append(entry)
    _remove_leftovers(older_than_days if keep_bytes is None else 0)
    return removed


def _remove_leftovers(digest_days: float | None) -> None:
    """Locks that no one holds, notes with no entry, and remembered digests that were idle for so many days.

    A digest does not say which entries it served, and takes only seconds to find again.
    """
    for path in cache_folder().glob("*/*"):
        with suppress(FileNotFoundError, Timeout):  # Another process may be pruning, or building a network.
            idle_days = (time.time() - path.stat().st_mtime) / 86400
            place = f"{path.parent.name}/{path.name}"
            if re.fullmatch(r"networks/[0-9a-f]{32}\.lock", place):
                with FileLock(path, blocking=False):
                    path.unlink()
            elif re.fullmatch(r"(features|networks)/[0-9a-f]{32}\.json", place):
                if not path.with_suffix(".npy").exists() and not path.with_suffix(".onnx").exists():
                    path.unlink()
            elif path.parent.name == "digests":
                is_idle = digest_days is not None and idle_days >= digest_days
                if (is_idle and re.fullmatch("[0-9a-f]{32}", path.name)) or _is_abandoned(path, idle_days):
                    path.unlink()


def _is_abandoned(path: Path, idle_days: float) -> bool:
    """A scratch file that is younger than an hour may still be growing."""
    return is_scratch(path) and idle_days > 1 / 24
