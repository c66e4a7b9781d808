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
from ._kernels import ACTIVATIONS, DTYPES, PLAIN, Running, Settings, dense, plan_for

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


def _by_kernels(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running: Running,
    settings: tuple[int, bool, float, int],
) -> Tensor | None:
    """None if the kernels do not cover the call."""
    is_compiling = _is_compiling()
    if is_compiling:
        if _is_exporting():  # An exported program should run where there is no nybble.
            return None
    elif (
        type(x) not in PLAIN
        or x.is_neg()
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ):
        return None
    dtype, device = x.dtype, x.device
    if dtype not in DTYPES or x.layout is not torch.strided or x.is_nested or x.dim() < 2:
        return None
    shape, first = x.shape, None
    channels = (shape[1],)
    for vector in (weight, bias, running[0], running[1]):
        if vector is None:
            continue
        if not is_compiling and (type(vector) not in PLAIN or vector.is_neg()):
            return None
        first = first or vector.dtype
        if vector.dtype is not first or vector.shape != channels or vector.device != device:
            return None
        if not vector.is_contiguous():
            return None
    groups, frozen, _, _ = settings
    if groups:
        fits = channels[0] % groups == 0 and x.numel() > groups
    else:
        fits = x.numel() > (0 if frozen else channels[0])
    index = -1 if x.is_cpu else device.index
    is_placed = x.is_cpu or (x.is_cuda and _has_kernels(index))
    if not (fits and is_placed and first in (None, dtype, torch.float32)):
        return None
    if is_compiling or torch._C._len_torch_dispatch_stack():
        return _operators.normalize(x, weight, bias, running, Settings(*settings))
    is_contiguous = x.is_contiguous()
    if not is_contiguous:
        x = dense(x, groups)
        is_contiguous = x.is_contiguous()
    plan = plan_for(shape, is_contiguous, dtype, first, index, settings)
    return _eager.normalize(plan, x, weight, bias, running)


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
    number = 0 if activation is None else activation_number(activation)
    y = None
    if isinstance(num_groups, int) and num_groups > 0:
        # There, PyTorch's own runs in float32.
        if torch.is_autocast_enabled() and isinstance(input, Tensor) and input.is_cuda:
            input, weight, bias = (
                t.float() if t is not None and t.dtype in DTYPES else t
                for t in (input, weight, bias)
            )
        y = _by_kernels(input, weight, bias, _NO_RUNNING, (num_groups, False, eps, number))
    if y is None:
        y = _eager.activate(functional.group_norm(input, num_groups, weight, bias, eps), number)
    return y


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
    number = 0 if activation is None else activation_number(activation)
    y = None
    if type(input) in PLAIN or _is_compiling():
        if running_mean is None or running_var is None:
            fits = training and running_mean is running_var
        else:
            fits = not (running_mean.requires_grad or running_var.requires_grad)
        if fits and eps > 0 and momentum is not None:
            running = (running_mean, running_var, momentum)
            y = _by_kernels(input, weight, bias, running, (0, not training, eps, number))
    if y is None:
        y = functional.batch_norm(
            input, running_mean, running_var, weight, bias, training, momentum, eps
        )
        y = _eager.activate(y, number)
    return y
