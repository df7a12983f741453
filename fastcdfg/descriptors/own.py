"""A user's own features: computed by a Python function, or read from a file for each clip."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcdfg.descriptors.base import Descriptor
from fastcdfg.errors import InputError
from fastcdfg.support.cache import file_digest
from fastcdfg.support.fingerprint import fingerprint
from fastcdfg.support.profiling import stage
from fastcdfg.video import Clip
from fastcdfg_kernels.arrays import Array, is_cupy_array, to_host

if TYPE_CHECKING:
    from fastcdfg.datasets.domains import Domain

MAX_CALL_BYTES = 1 << 30
"""The most pixels that a function is given at once. A longer clip comes in consecutive pieces."""


def _as_rows(array: np.ndarray, frames: int, what: str) -> np.ndarray:
    """(frames, features), in float64 if they were and otherwise in float32."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must be real numbers, not {array.dtype}")
    if array.shape[:1] != (frames,) or not array.size:
        raise InputError(f"{what} must have a row for each of {frames} frames, not the shape {array.shape}")
    is_double = array.dtype.kind == "f" and array.dtype.itemsize >= 8
    return np.ascontiguousarray(array.reshape(frames, -1), np.float64 if is_double else np.float32)


class FunctionDescriptor(Descriptor):
    """The function takes a clip as uint8 (frames, height, width), with a last axis of RGB if `colour`."""

    precision = None

    def __init__(self, name: str, function: Callable[..., Any], colour: bool) -> None:
        self.name, self._function, self._colour = name, function, colour
        self._fingerprint = fingerprint(function, f"descriptor {name}")

    def identity(self, clip: Clip) -> object:
        return "function", self._fingerprint, self._colour, MAX_CALL_BYTES

    def describe(self, clips: Sequence[Clip]) -> Iterator[tuple[int, Array]]:
        for index, clip in enumerate(clips):
            images = (frame.pixels.rgb() for frame in clip.frames()) if self._colour else clip.grey_frames()
            for first in images:
                piece = chain([first], islice(images, max(0, MAX_CALL_BYTES // first.nbytes - 1)))
                yield index, self._call(np.fromiter(piece, np.dtype((np.uint8, first.shape))), clip)

    def _call(self, frames: np.ndarray, clip: Clip) -> np.ndarray:
        try:
            with stage("descriptor", len(frames)):
                result = self._function(frames)
        except Exception as error:  # It is the user's code, so its failure is the failure of some cells.
            raise InputError(f"{clip}: {self.name} raised {type(error).__name__}: {error}") from error
        if hasattr(result, "detach"):  # torch converts neither a gradient nor a GPU's tensor by itself.
            result = result.detach().cpu()
        try:
            array = to_host(result) if is_cupy_array(result) else np.asarray(result)
        except (TypeError, ValueError) as error:
            raise InputError(f"{clip}: {self.name} must return an array ({error})") from error
        return _as_rows(array, len(frames), f"{clip}: the features from {self.name}")


class FeatureFolder(Descriptor):
    """Features in FOLDER/<domain>/{train,test}/<clip>.npy."""

    precision = None
    is_cached = False

    def __init__(self, folder: Path, domains: Sequence["Domain"]) -> None:
        if not domains:
            raise InputError(f"{folder}: a folder of features serves as a descriptor only in a sweep")
        self.name = str(folder)
        self._files = {
            (str(clip), clip.digest): _feature_file(folder.absolute() / domain.name / part, clip)
            for domain in domains
            for part, clips in (("train", domain.train), ("test", domain.test))
            for clip in clips
        }
        self._digests = {file: file_digest(file) for file in self._files.values()}

    def _file(self, clip: Clip) -> Path:
        return self._files[str(clip), clip.digest]

    def identity(self, clip: Clip) -> object:
        return "file", self._digests[self._file(clip)]

    def describe(self, clips: Sequence[Clip]) -> Iterator[tuple[int, Array]]:
        for index, clip in enumerate(clips):
            file = self._file(clip)
            if not file.is_file() or file_digest(file) != self._digests[file]:
                raise InputError(f"{file}: the file is not what it was when the sweep began")
            rows = _as_rows(np.array(_mapped(file)), clip.length, f"{file}: the features")
            if not (is_finite := np.isfinite(rows).all(axis=1)).all():
                raise InputError(f"{file}: the row of frame {is_finite.argmin() + 1} holds NaN or infinity")
            yield index, rows


def _feature_file(folder: Path, clip: Clip) -> Path:
    """The clip's file, whose header is checked at once, so that a mistake shows before the long work."""
    file = folder / f"{clip.name}.npy"
    if not file.is_file():
        raise InputError(f"{file}: no such file; it should hold the features of {clip}")
    if (shape := _mapped(file).shape)[:1] != (clip.length,):
        raise InputError(
            f"{file}: {clip} has {clip.length} frames, and each needs a row, but the shape is {shape}"
        )
    return file


def _mapped(file: Path) -> np.ndarray:
    from tokenize import TokenError

    try:
        return np.lib.format.open_memmap(file, mode="r")
    except (ValueError, OverflowError, TypeError, SyntaxError, TokenError) as error:
        raise InputError(f"{file}: not a whole .npy file of numbers; save it with numpy.save") from error
