"""The little that array code needs beyond the standard: moving data, and cutting it into blocks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import numpy as np

Array = Any
"""A NumPy or CuPy array, or any other that follows the array API standard."""

BLOCK_VALUES = 1 << 22


def is_cupy_array(array: Array) -> bool:
    return type(array).__module__.partition(".")[0] == "cupy"


def array_namespace(array: Array) -> Any:
    """CuPy lacks parts of the standard, which an adapter supplies."""
    return import_module("array_api_compat.cupy") if is_cupy_array(array) else array.__array_namespace__()


def to_host(array: Array) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    return array.get() if is_cupy_array(array) else np.from_dlpack(array, device="cpu")


def read_only(array: np.ndarray) -> np.ndarray:
    """For a kernel whose arrays are sometimes lent or mapped, as it would compile again for each kind."""
    array = np.ascontiguousarray(array).view()
    array.flags.writeable = False
    return array


def beside(reference: Array, values: Any, dtype: Any = None) -> Array:
    """Host `values` as an array on the device of `reference`."""
    return array_namespace(reference).asarray(values, dtype=dtype, device=reference.device)


def as_double(array: Array) -> Array:
    xp = array_namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def cast_like(reference: Array, array: Array) -> Array:
    return array_namespace(array).astype(array, reference.dtype, copy=False)


def value_bytes(array: Array) -> int:
    return int(array_namespace(array).finfo(array.dtype).bits) // 8


def row_blocks(rows: int, width: int, values: int = BLOCK_VALUES, fewest: int = 256) -> Iterator[slice]:
    """Slices of about `values` values each, but of `fewest` rows at least: BLAS slows down on thin blocks."""
    step = max(fewest, values // max(width, 1))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def checked_linalg(array: Array) -> AbstractContextManager[Any]:
    """CuPy ignores the failures of its solvers unless it is told to raise them."""
    if not is_cupy_array(array):
        return nullcontext()
    import cupyx

    return cupyx.errstate(linalg="raise")
