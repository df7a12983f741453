"""Model files: a kind, a version, JSON settings and arrays, in a safetensors container.

Loading one never runs code. A checksum finds damage; each model checks that its own arrays agree,
through `ModelFile.array` and `ModelFile.require`.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import DTypeLike

from fastcdfg.errors import InputError, NewerFormatError
from fastcdfg.support.files import StrPath, atomic_path
from fastcdfg.support.redaction import refuse_address

MAX_MODEL_BYTES = 4 << 30

_KEY = "fastcdfg"
_Setting = TypeVar("_Setting")


@dataclass(frozen=True)
class ModelFile:
    """The contents of a model file, with checked access to them."""

    path: str
    version: int
    metadata: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def require(self, condition: object, what: str) -> None:
        """Refuse the file unless `condition` holds. `what` names the part that is checked."""
        if not condition:
            raise InputError(f"{self.path}: the model is inconsistent ({what}); fit it again")

    def setting(self, name: str, kind: type[_Setting]) -> _Setting:
        """The metadata entry `name`, which must be exactly of type `kind`."""
        self.require(type(self.metadata.get(name)) is kind, name)
        return self.metadata[name]

    def array(self, name: str, dtype: DTypeLike, shape: tuple[int | None, ...]) -> np.ndarray:
        """The array `name`, which must be finite and of this type and shape. None matches any length."""
        self.require(name in self.arrays, f"{name} is missing")
        array = self.arrays[name]
        self.require(array.dtype == dtype and array.ndim == len(shape), f"type of {name}")
        fits = all(wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True))
        self.require(fits, f"shape of {name}")
        self.require(np.isfinite(array).all(), f"values of {name}")
        return array


def _checksum(metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def save_model(
    path: StrPath, kind: str, version: int, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Write a model whole or not at all. The same model always gives the same bytes."""
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    if sum(array.nbytes for array in tensors.values()) > MAX_MODEL_BYTES:
        raise InputError(f"{path}: the model would exceed the limit of {MAX_MODEL_BYTES >> 30} GiB")
    stored = json.loads(json.dumps(metadata))
    header = {"kind": kind, "version": version, "metadata": stored, "sha256": _checksum(stored, tensors)}
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(tensors, {_KEY: json.dumps(header, sort_keys=True)}))


def load_model(path: StrPath, kind: str, newest_version: int) -> ModelFile:
    """Read a model of this `kind`, in any version from 1 to `newest_version`."""
    refuse_address(path)
    with Path(path).open("rb") as file:
        if file.seek(0, 2) > MAX_MODEL_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_MODEL_BYTES >> 30} GiB for a model")
    try:
        with safetensors.safe_open(Path(path), framework="numpy") as container:
            header = json.loads((container.metadata() or {})[_KEY])
            found_kind, version, metadata = header["kind"], int(header["version"]), dict(header["metadata"])
            checksum, names = header["sha256"], container.keys()
            arrays = {name: container.get_tensor(name) for name in names}
    except (
        safetensors.SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"{path}: not a fastcdfg model, or one that was cut short") from error
    if found_kind != kind:
        raise InputError(f"{path}: this is a {found_kind!r} model, and a {kind!r} model is needed")
    if not 1 <= version <= newest_version:
        raise NewerFormatError(
            f"{path}: the model has format version {version}, and this release reads up to version "
            f"{newest_version}; upgrade fastcdfg"
        )
    if checksum != _checksum(metadata, arrays):
        raise InputError(f"{path}: the model is damaged (its checksum does not match); copy or fit it again")
    return ModelFile(str(path), version, metadata, arrays)
