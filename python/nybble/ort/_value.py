"""OrtValue: an array on the host, or a tensor on a Vulkan device."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arrays import to_native
from ..session import Device
from ..tensor import Tensor
from ._errors import InvalidArgument, refusal, status
from ._providers import forced_backend, gpu_numbered, gpus
from ._types import dtype_of, number_of, spelled

_GPU_NAMES = ("cuda", "dml", "gpu", "vulkan", "webgpu")

# Vulkan memory has no address, so `data_ptr` gives a number by which the value is found again.
_by_handle: weakref.WeakValueDictionary[int, OrtValue] = weakref.WeakValueDictionary()


@functools.cache
def _memory_of(index: int, process: int) -> _native.VulkanMemory:
    return _native.VulkanMemory(index)  # By process, since a forked child opens the device again.


def is_on(tensor: Tensor, device: Device) -> bool:
    own = tensor.device
    return own["backend"] == device["backend"] and own["index"] == device["index"]


def check_device_type(device_type: str) -> None:
    if device_type not in ("cpu", *_GPU_NAMES):
        raise refusal(f"the device type {device_type!r}", f"use cpu, {', '.join(_GPU_NAMES)}")


def _placed(data: Any, device_type: str, device_id: int) -> Any:
    """An array or a Tensor, moved if it is elsewhere."""
    check_device_type(device_type)
    if not isinstance(data, np.ndarray | Tensor):
        return data if data is None else [_placed(piece, "cpu", 0) for piece in data]
    forced = forced_backend()
    if device_type == "cpu" or forced == "cpu" or (forced == "auto" and not gpus()):
        return data.numpy() if isinstance(data, Tensor) else data
    device = gpu_numbered(device_id)
    if isinstance(data, Tensor) and is_on(data, device):
        return data
    memory = _memory_of(device["index"], os.getpid())
    return Tensor(memory.upload(to_native("array", data)), device)


class OrtValue:
    """Make one with the static methods. On the host it shares its array's memory."""

    def __init__(self, data: Any, device_type: str = "cpu", device_id: int = 0) -> None:
        self._place = device_type, device_id
        self._data = _placed(data, *self._place)

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        array = np.asarray(numpy_obj, dtype_of(numpy_obj.dtype), order="C")
        return OrtValue(array if device_type == "cpu" else array.copy(), device_type, device_id)

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(
        data: NDArray[Any], /, onnx_element_type: int
    ) -> OrtValue:
        """Takes the array's bits for elements of another type."""
        dtype = dtype_of(onnx_element_type)
        _require_whole_bytes(dtype)
        if dtype.itemsize != data.itemsize:
            raise status(InvalidArgument, f"an array of {data.dtype} cannot hold {dtype}")
        return OrtValue.ortvalue_from_numpy(data.view(dtype))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue(np.zeros(shape, dtype_of(element_type)), device_type, device_id)

    @staticmethod
    def from_dlpack(data: Any, /) -> OrtValue:
        return OrtValue.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        return np.asarray(self._tensor())

    def data_ptr(self) -> int:
        """On a GPU it is no address, and serves only for `IOBinding`."""
        if self._place[0] == "cpu":
            return int(self.numpy().ctypes.data)
        _by_handle[id(self)] = self
        return id(self)

    def device_name(self) -> str:
        return self._place[0]

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({spelled(self._data[0].dtype.name if self._data else 'undefined')})"
        return spelled(self._tensor().dtype.name)

    def element_type(self) -> int:
        return number_of(self._tensor().dtype)

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * self._tensor().dtype.itemsize

    def has_value(self) -> bool:
        return self._data is not None

    def is_tensor(self) -> bool:
        return isinstance(self._data, np.ndarray | Tensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._data, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        self._assign(data._tensor() if isinstance(data, OrtValue) else data, "the new data")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

    def _tensor(self) -> NDArray[Any] | Tensor:
        if not isinstance(self._data, np.ndarray | Tensor):
            raise RuntimeError("this OrtValue does not hold a tensor")
        return self._data

    def _assign(self, data: NDArray[Any] | Tensor, subject: str) -> None:
        own = self._tensor()
        if (own.dtype, own.shape) != (data.dtype, data.shape):
            given, held = f"{data.dtype}{list(data.shape)}", f"{own.dtype}{list(own.shape)}"
            raise status(InvalidArgument, f"{subject} is {given}, but its place is for {held}")
        if isinstance(own, Tensor):
            self._data = _placed(data, *self._place)
        else:
            np.copyto(own, np.asarray(data))


def _require_whole_bytes(dtype: np.dtype[Any]) -> None:
    if dtype.name in ("int2", "int4", "uint2", "uint4", "float4_e2m1fn"):
        raise refusal(f"packed memory of {dtype}", "pass an ml_dtypes array")


def value_at(device_type: str, element_type: Any, shape: Sequence[int], pointer: int) -> OrtValue:
    """The caller's memory, without a copy."""
    check_device_type(device_type)
    dtype, sizes = dtype_of(element_type), [int(size) for size in shape]
    if device_type != "cpu":
        value = _by_handle.get(pointer)
        if value is None:
            raise refusal(f"{device_type} memory of another library", "use an OrtValue")
        if (value._tensor().dtype, value.shape()) != (dtype, sizes):
            raise refusal("binding an OrtValue's GPU memory with another type or shape")
        return value
    _require_whole_bytes(dtype)
    if min(sizes, default=0) < 0:
        raise status(InvalidArgument, f"the shape {sizes} has a negative size")
    if 0 in sizes:
        return OrtValue(np.empty(sizes, dtype))
    if not pointer:
        raise status(InvalidArgument, "buffer_ptr is null")
    memory = (ctypes.c_char * (math.prod(sizes) * dtype.itemsize)).from_address(pointer)
    return OrtValue(np.frombuffer(memory, dtype).reshape(sizes))
