"""Calls the kernels on tensors' own memory. Arguments have been checked; autograd is not here."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from .. import _native

DTYPES = {torch.float32: 1, torch.float16: 10, torch.bfloat16: 16}  # As ONNX numbers them.
PLAIN = (Tensor, torch.nn.Parameter)
ACTIVATIONS = {None: 0, "relu": 1, "silu": 2}

# The mean and the variance, which are updated in place, and the momentum.
Running = tuple[Tensor | None, Tensor | None, float]


class Settings(NamedTuple):
    groups: int  # 0 for a BatchNorm.
    frozen: bool  # A BatchNorm that uses its running statistics.
    eps: float
    activation: int


class Plan(NamedTuple):
    """What follows from a call's sizes, types and settings, and so is worked out once."""

    norm: _native.Norm
    settings: Settings
    statistics: int  # The means and the inverse deviations together.
    device: int  # Negative for the CPU.
    workspace_bytes: int  # On a GPU.


def _share_threads() -> None:
    """A pool of our own would spin against PyTorch's, so the kernels run in its OpenMP regions."""
    region = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if region is not None and torch.backends.openmp.is_available():
        _native.run_norms_in(ctypes.cast(region, ctypes.c_void_p).value or 0)


_share_threads()


def has_memory(tensor: Tensor) -> bool:
    """Not so a subclass's stand-in, a tensor that vmap has batched, or autograd's lazy zeros."""
    return type(tensor) in PLAIN and torch._C._has_storage(tensor) and not tensor._is_zerotensor()


def dense(x: Tensor, groups: int) -> Tensor:
    """`x` or a copy, laid out as PyTorch lays out a norm's result, on which a `view` may depend."""
    if x.is_contiguous():
        return x
    if x.dim() == 4 and type(x) is Tensor:  # The usual case, in which the general rule is slow.
        _, channels, height, width = x.shape
        if x.stride() == (height * width * channels, 1, width * channels, channels):
            return x
    # Only its BatchNorm overlooks the strides of axes of size 1.
    if not groups and x.dim() in (4, 5) and x.movedim(1, -1).is_contiguous():
        return x
    return x.contiguous(memory_format=suggest_memory_format(x))


def statistics_count(shape: Sequence[int], groups: int) -> int:
    return 2 * (shape[0] * groups if groups else shape[1])


@functools.lru_cache(4096)
def plan_for(
    shape: tuple[int, ...],
    is_contiguous: bool,
    dtype: torch.dtype,
    parameter_dtype: torch.dtype | None,
    device: int,
    settings: tuple[int, bool, float, int],
) -> Plan:
    code, parameter_code = DTYPES[dtype], DTYPES[parameter_dtype or torch.float32]
    norm = _native.Norm(shape, not is_contiguous, code, parameter_code, *settings, device)
    workspace_bytes = 0 if device < 0 else norm.cuda_workspace_bytes()
    statistics = statistics_count(shape, settings[0])
    return Plan(norm, Settings(*settings), statistics, device, workspace_bytes)


def _workspace_and_queue(plan: Plan, x: Tensor) -> tuple[Tensor | None, int]:
    if plan.device < 0:
        return None, torch.get_num_threads()
    size = plan.workspace_bytes
    workspace = x.new_empty(size, dtype=torch.uint8) if size else None
    return workspace, torch._C._cuda_getCurrentRawStream(plan.device)


def forward(
    plan: Plan,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running: Running,
    statistics: Tensor | None,
) -> Tensor:
    y = torch.empty_like(x)
    workspace, queue = _workspace_and_queue(plan, x)
    mean, variance, momentum = running
    plan.norm.forward(
        x.data_ptr(),
        0 if weight is None else weight.data_ptr(),
        0 if bias is None else bias.data_ptr(),
        y.data_ptr(),
        0 if statistics is None else statistics.data_ptr(),
        0 if mean is None else mean.data_ptr(),
        0 if variance is None else variance.data_ptr(),
        momentum,
        0 if workspace is None else workspace.data_ptr(),
        queue,
    )
    return y


def backward(
    plan: Plan, dy: Tensor, saved: Sequence[Tensor], wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The wanted gradients of x, weight and bias. `saved` is those three, and the statistics."""
    x, weight, bias, statistics = saved
    if dy.stride() != x.stride():
        dy = dy.contiguous() if x.is_contiguous() else dy.movedim(1, -1).contiguous()
    if dy.is_neg():  # Its memory holds the opposite values.
        dy = dy.resolve_neg()
    dx = torch.empty_like(x) if wanted[0] else None
    dweight = torch.empty_like(weight) if wanted[1] else None
    dbias = torch.empty_like(bias) if wanted[2] else None
    workspace, queue = _workspace_and_queue(plan, x)
    plan.norm.backward(
        x.data_ptr(),
        dy.data_ptr(),
        0 if weight is None else weight.data_ptr(),
        0 if bias is None else bias.data_ptr(),
        statistics.data_ptr(),
        0 if dx is None else dx.data_ptr(),
        0 if dweight is None else dweight.data_ptr(),
        0 if dbias is None else dbias.data_ptr(),
        0 if workspace is None else workspace.data_ptr(),
        queue,
    )
    return dx, dweight, dbias
