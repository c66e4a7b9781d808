"""Tensors that stay on a device between runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._arrays import dtype_named, from_native

if TYPE_CHECKING:
    from .session import Device

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_VULKAN = 1, 2, 7


class Tensor:
    """Memory on a session's device, which any session on that device takes without a copy.

    `Session.to_device` and `Session.run(..., on_device=True)` make them. They outlast the session.
    """

    def __init__(self, native: _native.Tensor, device: Device) -> None:
        self._tensor, self._device = native, device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape()

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(self._tensor.dtype())

    @property
    def device(self) -> Device:
        return self._device

    def numpy(self) -> NDArray[Any]:
        """A copy from a GPU, or the tensor's own memory on the CPU."""
        return from_native(self._tensor.to_array())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and not self._tensor.is_on_host():
            raise ValueError(f"a tensor on {self._device['backend']} must be copied to the host")
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        wants_a_copy = (
            options.get("dl_device") == (_DLPACK_CPU, 0) and options.get("copy") is not False
        )
        if not (self._tensor.is_on_host() or wants_a_copy):
            raise BufferError(f"memory on {self._device['backend']} cannot be shared; use numpy()")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        kinds = {"vulkan": _DLPACK_VULKAN, "cuda": _DLPACK_CUDA}
        return kinds.get(self._device["backend"], _DLPACK_CPU), self._device["index"]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a nybble.Tensor belongs to its process; pickle its numpy() instead")

    def __repr__(self) -> str:
        place = f"{self._device['backend']}:{self._device['index']}"
        return f"nybble.Tensor({self.dtype}{list(self.shape)} on {place})"
