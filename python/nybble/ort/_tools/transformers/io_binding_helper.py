"""Optimum asks this for the types of a session's inputs and outputs."""

from typing import Any

from nybble.ort._types import dtype_spelled, number_of


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_spelled(ort_type).type

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return number_of(dtype_spelled(ort_type))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, dtype_spelled(ort_type).name)
