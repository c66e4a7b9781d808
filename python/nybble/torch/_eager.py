"""The shortest way from Python to the kernels, with autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import _kernels
from ._kernels import Plan, Running, Settings


def activate(y: Tensor, activation: int) -> Tensor:
    return (functional.relu, functional.silu)[activation - 1](y) if activation else y


def _by_pytorch(saved: Sequence[Tensor], settings: Settings) -> Tensor:
    x, weight, bias, statistics = saved
    if weight is None and bias is not None:  # PyTorch's backward fails on a bias alone.
        weight = torch.ones_like(bias)
    if settings.groups:
        y = torch.group_norm(x.contiguous(), settings.groups, weight, bias, settings.eps)
    elif settings.frozen:
        mean, inverse = statistics.detach().view(2, -1, *[1] * (x.dim() - 2))
        y = (x - mean) * inverse
        y = y if weight is None else y * weight.view_as(mean)
        y = (y if bias is None else y + bias.view_as(mean)).to(x.dtype)
    else:
        y = functional.batch_norm(x, None, None, weight, bias, True, eps=settings.eps)
    return activate(y, settings.activation)


def gradients_by_pytorch(
    dy: Tensor, saved: Sequence[Tensor], settings: Settings, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """For a double or batched backward: the forward pass again, and PyTorch's gradients of it."""
    is_differentiated = torch.is_grad_enabled()
    with torch.enable_grad():
        y = _by_pytorch(saved, settings)
    inputs = [tensor for tensor, is_wanted in zip(saved, wanted, strict=False) if is_wanted]
    found = iter(torch.autograd.grad(y, inputs, dy, create_graph=is_differentiated))
    return [next(found) if is_wanted else None for is_wanted in wanted]


class _Norm(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, rest: tuple[Any, ...]
    ) -> Tensor:
        plan, running = rest
        ctx.layout = plan, x.stride()
        statistics = x.new_empty(plan.statistics, dtype=torch.float32)
        ctx.save_for_backward(x, weight, bias, statistics)
        return _kernels.forward(plan, x, weight, bias, running, statistics)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad
        plan, strides = ctx.layout
        if torch.is_grad_enabled() or not _kernels.has_memory(dy):
            return *gradients_by_pytorch(dy, saved, plan.settings, wanted[:3]), None
        x = saved[0]
        if x.stride() != strides or x.is_neg():  # As a hook for saved tensors may give it back.
            saved = [x.new_empty_strided(x.shape, strides).copy_(x), *saved[1:]]
        return *_kernels.backward(plan, dy, saved, wanted), None


# Function.apply is this behind a preamble for torch.func, whose transforms never come here.
_apply = super(torch.autograd.Function, _Norm).apply


def normalize(
    plan: Plan, x: Tensor, weight: Tensor | None, bias: Tensor | None, running: Running
) -> Tensor:
    if torch.is_grad_enabled() and (
        x.requires_grad
        or (weight is not None and weight.requires_grad)
        or (bias is not None and bias.requires_grad)
    ):
        return _apply(x, weight, bias, (plan, running))
    return _kernels.forward(plan, x, weight, bias, running, None)
