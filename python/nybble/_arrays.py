"""Arrays cross to C++ as a type's name and a view of plain bits, which covers types NumPy lacks."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InvalidArgumentError

NativeArray = tuple[str, NDArray[Any]]

_BITS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    if hasattr(np, name) or name == "bool":
        return np.dtype(name)
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # Computed afresh on each access, which takes microseconds.


def to_native(name: str, value: Any) -> NativeArray:
    """Copies only what is not already dense, aligned and in the machine's byte order."""
    array = np.asarray(value)
    if array.dtype.hasobject or array.itemsize not in _BITS:
        raise InvalidArgumentError(f"input {name!r} has the unsupported type {array.dtype}")
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned and array.dtype.isnative):
        array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    return _name_of(array.dtype), array.view(_BITS[array.itemsize])


def from_native(native: NativeArray) -> NDArray[Any]:
    return native[1].view(dtype_named(native[0]))
