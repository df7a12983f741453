"""Writing files whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fastcdfg.errors import InputError

StrPath = str | os.PathLike[str]


def check_writable(path: StrPath) -> None:
    """Make the folder for a file, so that a bad output path fails before the long work and not after it."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "is a folder, but a file name is needed", str(path))
    if path.parent.is_file():
        raise NotADirectoryError(errno.ENOTDIR, "is a file, but a folder is needed", str(path.parent))
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(errno.EACCES, "the folder cannot be written to", str(path.parent))


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` when the block ends without an error."""
    path = Path(path)
    check_writable(path)
    # The suffix stays last, because writers choose the format by it.
    scratch = path.with_name(f".partial-{secrets.token_hex(6)}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def is_scratch(path: Path) -> bool:
    """Whether `atomic_path` made this file. One outlives its write only if the process was killed."""
    return path.name.startswith(".partial-")


def write_text(path: StrPath, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def refuse_overwriting(output: StrPath, inputs: Iterable[StrPath | None]) -> None:
    """Raise if `output` is one of the files that the job reads."""
    if Path(output).exists() and any(p and Path(p).exists() and Path(p).samefile(output) for p in inputs):
        raise InputError(f"{output}: the output would overwrite an input; choose another name")
