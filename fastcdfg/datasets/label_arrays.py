"""One clip's labels as an array: ShanghaiTech's `.npy` and Avenue's `.mat`. Neither is ever unpickled."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.support.cache import cache_folder, content_key, file_digest, seal, verified_note
from fastcdfg.support.files import atomic_path

MAX_MAT_BYTES = 64 << 20  # masks compress a thousandfold, and the whole file is unpacked at once


def read_array(path: Path) -> np.ndarray:
    """A read-only map of a `.npy` file."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError:
        raise
    except Exception as error:  # A bad header fails in NumPy's checks or in Python's own parser.
        raise InputError(f"{path}: not a NumPy array of numbers, or one that was cut short") from error


def read_frame_labels(path: Path) -> np.ndarray:
    """A flag or a mask of (height, width) for each frame, along the first axis."""
    frames = _read_volume(path) if path.suffix.lower() == ".mat" else read_array(path)
    if frames.ndim == 2 and 1 in frames.shape:
        frames = frames.ravel()
    if frames.dtype == object:
        if not all(isinstance(m, np.ndarray) and m.dtype.kind in "buif" and m.ndim == 2 for m in frames):
            raise InputError(f"{path}: volLabel must hold a mask of numbers for each frame")
    elif frames.dtype.kind not in "buif" or frames.ndim not in (1, 3):
        raise InputError(
            f"{path}: expected a flag or a mask for each frame, not {frames.dtype} {frames.shape}"
        )
    elif frames.ndim == 1 and not np.isin(frames, (0, 1)).all():
        raise InputError(f"{path}: frame labels must be 0 for normal and 1 for anomalous")
    return frames


def read_frame_flags(path: Path) -> np.ndarray:
    """Whether each frame is anomalous. A `.mat` file is slow to unpack, so its flags are cached."""
    if path.suffix.lower() != ".mat":
        return _flags(path)
    _check_size(path)
    entry = cache_folder() / "features" / f"{content_key('frame flags', file_digest(path))}.npy"
    if verified_note(entry) is not None:
        return np.load(entry)
    flags = _flags(path)
    with suppress(OSError):  # A read-only cache costs only time.
        with atomic_path(entry) as scratch:
            np.save(scratch, flags)
        seal(entry, {"descriptor": "labels", "precision": None, "clip": str(path)})
    return flags


def _flags(path: Path) -> np.ndarray:
    return np.array([frame.any() for frame in read_frame_labels(path)], bool)


def holds_masks(path: Path) -> bool:
    return path.suffix.lower() == ".mat" or read_array(path).ndim == 3


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_MAT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_MAT_BYTES >> 20} MiB for a label file")


def _read_volume(path: Path) -> np.ndarray:
    from scipy.io import loadmat

    _check_size(path)
    with path.open("rb") as file:
        try:
            volume = loadmat(file, variable_names=["volLabel"]).get("volLabel")
        except Exception as error:  # SciPy's reader raises whatever its unpacking meets.
            raise InputError(
                f"{path}: not a MATLAB file up to version 7, or one that was cut short"
            ) from error
    if not isinstance(volume, np.ndarray) or volume.dtype != object:
        raise InputError(f"{path}: it holds no cell array named volLabel")
    return volume.ravel()
