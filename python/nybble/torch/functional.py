"""torch.nn.functional's norms. What the kernels do not cover, and bad arguments, go to PyTorch."""

from __future__ import annotations

import functools
import warnings
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional

from .. import _native
from ..errors import FallbackWarning, InvalidArgumentError
from . import _eager, _operators
from ._eager import Running
from ._kernels import ACTIVATIONS, DTYPES, PLAIN, Settings

Activation = Literal["relu", "silu"] | None

_NO_RUNNING = (None, None, 0.0)
_is_compiling = torch.compiler.is_compiling


def activation_number(activation: Activation) -> int:
    if activation not in ACTIVATIONS:
        raise InvalidArgumentError(f"activation must be None, 'relu' or 'silu', not {activation!r}")
    return ACTIVATIONS[activation]


@functools.cache
def _opens(device: int) -> bool:
    refusal = (
        "this is not NVIDIA's CUDA" if torch.version.hip else _native.cuda_norm_refusal(device)
    )
    if refusal:
        warnings.warn(f"{refusal}; using PyTorch's norms instead", FallbackWarning, stacklevel=2)
    return not refusal


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_kernels(device: int) -> bool:
    return _opens(device)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Not traced, since PyTorch 2.11 takes that call to be true under `torch.compile` too."""
    return bool(getattr(torch.compiler, "is_exporting", bool)())


def _covers(x: Tensor, vectors: tuple[Tensor | None, ...]) -> bool:
    if _is_compiling():
        if _is_exporting():  # An exported program should run where there is no nybble.
            return False
    elif (
        type(x) not in PLAIN
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ):
        return False
    dtype, device = x.dtype, x.device
    if dtype not in DTYPES or x.layout is not torch.strided or x.is_nested or x.dim() < 2:
        return False
    shape, first = x.shape[1:2], None
    for vector in vectors:
        if vector is None:
            continue
        if type(vector) not in PLAIN and not _is_compiling():
            return False
        first = first or vector.dtype
        if vector.dtype is not first or vector.shape != shape or vector.device != device:
            return False
        if not vector.is_contiguous():
            return False
    is_placed = x.is_cpu or (x.is_cuda and _has_kernels(device.index))
    return is_placed and first in (None, dtype, torch.float32) and x.numel() > 0


def _normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, running: Running, settings: Settings
) -> Tensor:
    if _is_compiling() or torch._C._len_torch_dispatch_stack():
        return _operators.normalize(x, weight, bias, running, settings)
    parameter = weight if weight is not None else bias if bias is not None else running[0]
    return _eager.normalize(x, weight, bias, running, parameter, settings)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    activation: Activation = None,
) -> Tensor:
    """`torch.nn.functional.group_norm`, then `activation`. A channels-last input stays so."""
    number = activation_number(activation)
    if not (
        _covers(input, (weight, bias))
        and isinstance(num_groups, int)
        and num_groups > 0
        and input.shape[1] % num_groups == 0
        and input.numel() > num_groups
    ):
        return _eager.activate(functional.group_norm(input, num_groups, weight, bias, eps), number)
    if input.is_cuda and torch.is_autocast_enabled():  # There, PyTorch's own runs in float32.
        input, weight, bias = (t if t is None else t.float() for t in (input, weight, bias))
    return _normalize(input, weight, bias, _NO_RUNNING, Settings(num_groups, False, eps, number))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    activation: Activation = None,
) -> Tensor:
    """`torch.nn.functional.batch_norm`, then `activation`. A channels-last input stays so.

    As there, `momentum` weights the batch, and the running variance follows the unbiased one.
    """
    number = activation_number(activation)
    if running_mean is None or running_var is None:
        fits = training and running_mean is running_var
    else:
        fits = not (running_mean.requires_grad or running_var.requires_grad)
    if not (
        fits
        and _covers(input, (weight, bias, running_mean, running_var))
        and eps > 0
        and momentum is not None
        and (not training or input.numel() > input.shape[1])
    ):
        arguments = (running_mean, running_var, weight, bias, training, momentum, eps)
        return _eager.activate(functional.batch_norm(input, *arguments), number)
    running = (running_mean, running_var, momentum)
    return _normalize(input, weight, bias, running, Settings(0, not training, eps, number))
