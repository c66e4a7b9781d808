"""Element types, as ONNX numbers and spells them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import dtype_named
from ._errors import refusal

# NumPy's names, at the positions of ONNX's numbers.
_NAMES = """undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32
    uint64 complex64 complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2
    float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu uint2 int2""".split()  # noqa: SIM905
_SUPPORTED = set(_NAMES) - {"undefined", "string", "complex64", "complex128"}
_SPELLINGS = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From ONNX's number, or from anything that NumPy takes for a type."""
    if isinstance(element_type, int):
        name = _NAMES[element_type] if element_type in range(len(_NAMES)) else str(element_type)
    else:
        name = np.dtype(element_type).name
    if name not in _SUPPORTED:
        raise refusal(f"the element type {name}")
    return dtype_named(name)


def number_of(dtype: np.dtype[Any]) -> int:
    return _NAMES.index(dtype.name)


def spelled(name: str) -> str:
    """From "float32" to "tensor(float)"."""
    return f"tensor({_SPELLINGS.get(name, name.replace('_', ''))})"


def dtype_spelled(spelling: str) -> np.dtype[Any]:
    for name in _SUPPORTED:
        if spelled(name) == spelling:
            return dtype_named(name)
    raise ValueError(f"{spelling} is not a type of tensor that nybble has")
