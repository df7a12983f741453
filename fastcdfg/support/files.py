"""Writing files whole or not at all, and never over an input or a part of a domain."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from fastcdfg.errors import InputError
from fastcdfg.support.protection import refuse_domain_file
from fastcdfg.support.redaction import refuse_address

StrPath = str | os.PathLike[str]

_SCRATCH_PREFIX, _LOCK_SUFFIX = ".partial-", ".lock"


def check_output(output: StrPath | None, inputs: Iterable[object] = ()) -> None:
    """As `check_outputs`, for one."""
    check_outputs([output], inputs)


def check_outputs(outputs: Iterable[StrPath | None], inputs: Iterable[object] = ()) -> None:
    """Raise, before the long work, if an output cannot be written, or would replace data.

    That is one of the job's `inputs`, a domain's clips or labels, or another output. Inputs that are not the
    paths of files, such as arrays and addresses, are passed over. The outputs' folders are made.
    """
    paths = [Path(output) for output in outputs if output is not None]
    existing = {identity: path for path in paths if (identity := _identity(path))}
    for each in inputs if existing else ():
        if replaced := existing.get(_identity(each) or ()):
            raise InputError(f"{replaced}: the output would overwrite an input; choose another name")
    seen = set()
    for path in paths:
        if _target(path) in seen:
            raise InputError(f"{path}: two outputs have this name; they need different names")
        seen.add(_target(path))
        _prepare_folder(path)
        refuse_domain_file(path)


def input_files(sources: Iterable[Any]) -> list[Path]:
    """The files among `sources`, to be kept for a later `check_output`, whatever folder is current then."""
    return [Path(source).absolute() for source in sources if _identity(source)]


def _identity(file: object) -> tuple[int, ...] | None:
    """What all the names of one file have in common."""
    if isinstance(file, str | os.PathLike):
        with suppress(OSError, ValueError):
            status = Path(file).stat()
            return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
    return None


def _prepare_folder(path: Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "is a folder, but a file name is needed", str(path))
    if _is_stream(path):
        raise InputError(f"{path}: outputs are written whole, so name a file, and not a device or a stream")
    if path.parent.is_file():
        raise NotADirectoryError(errno.ENOTDIR, "is a file, but a folder is needed", str(path.parent))
    if not path.parent.is_dir():
        refuse_address(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(folder := _target(path).parent, os.W_OK):
        raise PermissionError(errno.EACCES, "the folder cannot be written to", str(folder))


def _is_stream(path: Path) -> bool:
    """/dev/stdout may lead to a plain file, but one that the shell is holding open."""
    folder = _target(path.parent)
    is_descriptor = folder in (Path("/dev"), Path("/dev/fd")) or folder.is_relative_to("/proc")
    return str(path) == "-" or is_descriptor or (path.exists() and not path.is_file())


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` when the block ends without an error.

    As with a plain write, a link is followed, and a file keeps its permissions.
    """
    check_output(path)
    target = _target(Path(path))
    _remove_abandoned(target.parent)
    # The suffix stays last, because writers choose the format by it.
    scratch = target.with_name(f"{_SCRATCH_PREFIX}{secrets.token_hex(6)}{Path(path).suffix}")
    with _claimed(scratch, blocking=True):
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # There may be no file yet, or no permissions on this kind of disk.
            shutil.copymode(target, scratch)
        scratch.replace(target)


@contextmanager
def _claimed(scratch: Path, *, blocking: bool) -> Iterator[None]:
    """Hold a scratch file's lock, which the system frees if the process is killed, and then remove both."""
    from filelock import FileLock

    lock = scratch.with_name(scratch.name + _LOCK_SUFFIX)
    with FileLock(lock, blocking=blocking):
        try:
            yield
        finally:
            scratch.unlink(missing_ok=True)
            with suppress(PermissionError):  # Windows removes it on release.
                lock.unlink(missing_ok=True)


@lru_cache(256)
def _remove_abandoned(folder: Path) -> None:
    """Remove what killed writers left in a folder. It may be large, so each process looks only once."""
    for lock in folder.glob(f"{_SCRATCH_PREFIX}{'[0-9a-f]' * 12}*{_LOCK_SUFFIX}"):
        # A lock that is held raises a Timeout, which is an OSError.
        with suppress(OSError), _claimed(lock.with_suffix(""), blocking=False):
            pass


def is_scratch(path: Path) -> bool:
    """Whether `atomic_path` made this file. One outlives its write only if the process was killed."""
    return path.name.startswith(_SCRATCH_PREFIX)


def write_text(path: StrPath, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
