"""Calls the kernels on tensors' own memory. Arguments have been checked; autograd is not here."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native

DTYPES = {torch.float32: 1, torch.float16: 10, torch.bfloat16: 16}  # As ONNX numbers them.
PLAIN = (Tensor, torch.nn.Parameter)
ACTIVATIONS = {None: 0, "relu": 1, "silu": 2}


class Settings(NamedTuple):
    groups: int  # 0 for a BatchNorm.
    frozen: bool  # A BatchNorm that uses its running statistics.
    eps: float
    activation: int


def _share_threads() -> None:
    """A pool of our own would spin against PyTorch's, so the kernels run in its OpenMP regions."""
    region = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if region is not None and torch.backends.openmp.is_available():
        _native.run_norms_in(ctypes.cast(region, ctypes.c_void_p).value or 0)


_share_threads()


def has_memory(tensor: Tensor) -> bool:
    """Not so a subclass's stand-in, or a tensor that vmap has batched."""
    return type(tensor) in PLAIN and torch._C._has_storage(tensor)


def dense(x: Tensor) -> Tensor:
    """`x` itself if its channels are first or last, else a copy in the nearer of the two."""
    if x.is_contiguous():
        return x
    if x.dim() > 2 and x.stride(1) == 1:
        last = x.movedim(1, -1)
        return x if last.is_contiguous() else last.contiguous().movedim(-1, 1)
    return x.contiguous()


def empty_statistics(x: Tensor, settings: Settings) -> Tensor:
    """For the means, then the inverse deviations."""
    count = x.shape[0] * settings.groups if settings.groups else x.shape[1]
    return x.new_empty((2, count), dtype=torch.float32)


def describe(x: Tensor, parameter: Tensor | None, settings: Settings) -> _native.Norm:
    """`x` is dense, and `parameter` is any of its vectors."""
    parameter_dtype = 1 if parameter is None else DTYPES[parameter.dtype]
    layout = not x.is_contiguous()
    return _native.Norm(
        x.shape, layout, DTYPES[x.dtype], parameter_dtype, *settings, x.get_device()
    )


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else int(tensor.data_ptr())


def _workspace_and_queue(norm: _native.Norm, x: Tensor) -> tuple[Tensor | None, int]:
    if not x.is_cuda:
        return None, torch.get_num_threads()
    size = norm.cuda_workspace_bytes()
    workspace = x.new_empty(size, dtype=torch.uint8) if size else None
    return workspace, torch._C._cuda_getCurrentRawStream(x.get_device())


def forward(
    norm: _native.Norm,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running: tuple[Tensor | None, Tensor | None, float],
    statistics: Tensor | None,
) -> Tensor:
    """`running` is the mean and the variance, which are updated in place, and the momentum."""
    y = torch.empty_like(x)
    workspace, queue = _workspace_and_queue(norm, x)
    mean, variance, momentum = running
    norm.forward(
        x.data_ptr(),
        _address(weight),
        _address(bias),
        y.data_ptr(),
        _address(statistics),
        _address(mean),
        _address(variance),
        momentum,
        _address(workspace),
        queue,
    )
    return y


def backward(
    norm: _native.Norm, dy: Tensor, saved: Sequence[Tensor], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The wanted gradients of x, weight and bias. `saved` is those three, and the statistics."""
    x, weight, bias, statistics = saved
    if dy.stride() != x.stride():
        dy = dy.contiguous() if x.is_contiguous() else dy.movedim(1, -1).contiguous()
    dx = torch.empty_like(x) if wanted[0] else None
    dweight = torch.empty_like(weight) if wanted[1] else None
    dbias = torch.empty_like(bias) if wanted[2] else None
    workspace, queue = _workspace_and_queue(norm, x)
    norm.backward(
        x.data_ptr(),
        dy.data_ptr(),
        _address(weight),
        _address(bias),
        statistics.data_ptr(),
        _address(dx),
        _address(dweight),
        _address(dbias),
        _address(workspace),
        queue,
    )
    return [dx, dweight, dbias]
