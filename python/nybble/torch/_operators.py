"""The kernels as PyTorch operators, which torch.compile and dispatch modes can follow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _kernels
from ._eager import gradients_by_pytorch
from ._kernels import Plan, Running, Settings

_VECTORS = "Tensor x, Tensor? weight, Tensor? bias"
_SETTINGS = "int groups, bool frozen, float eps, int activation"
_library = torch.library.Library("nybble", "DEF")
# An operator that autograd follows may not change its arguments, so it returns the new statistics.
_library.define(
    f"norm({_VECTORS}, Tensor? running_mean, Tensor? running_var, float momentum, {_SETTINGS})"
    " -> (Tensor, Tensor, Tensor)"
)
_library.define(
    f"norm_backward(Tensor dy, {_VECTORS}, Tensor statistics, bool[3] wanted, {_SETTINGS})"
    " -> (Tensor, Tensor, Tensor)"
)


def _contiguous(vector: Tensor | None) -> Tensor | None:
    return None if vector is None else vector.contiguous()


def _plan(x: Tensor, settings: Sequence[Any], *vectors: Tensor | None) -> Plan:
    dtype = next((vector.dtype for vector in vectors if vector is not None), None)
    return _kernels.plan_for(
        x.shape, x.is_contiguous(), x.dtype, dtype, x.get_device(), tuple(settings)
    )


def _empty_statistics(x: Tensor, groups: int) -> Tensor:
    return x.new_empty(_kernels.statistics_count(x.shape, groups), dtype=torch.float32)


def _stacked(x: Tensor, mean: Tensor | None, variance: Tensor | None) -> Tensor:
    return x.new_empty(0) if mean is None else torch.stack([mean, variance])


def _norm(x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    weight, bias, mean, variance, momentum, *rest = arguments
    x, running = _kernels.dense(x, rest[0]), _stacked(x, mean, variance)
    plan, statistics = _plan(x, rest, weight, bias, mean), _empty_statistics(x, rest[0])
    copies = (None, None, momentum) if mean is None else (running[0], running[1], momentum)
    y = _kernels.forward(plan, x, _contiguous(weight), _contiguous(bias), copies, statistics)
    return y, statistics, running


def _norm_shapes(x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    statistics = _empty_statistics(x, arguments[5])
    return (
        torch.empty_like(_kernels.dense(x, arguments[5])),
        statistics,
        _stacked(x, *arguments[2:4]),
    )


def _norm_backward(dy: Tensor, x: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    weight, bias, statistics, wanted, *rest = arguments
    x = _kernels.dense(x, rest[0])
    saved = [x, _contiguous(weight), _contiguous(bias), statistics.contiguous()]
    gradients = _kernels.backward(_plan(x, rest, weight, bias), dy, saved, wanted)
    return tuple(x.new_empty(0) if gradient is None else gradient for gradient in gradients)


def _norm_backward_shapes(dy: Tensor, x: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    weight, bias, _, wanted = arguments[:4]
    inputs = [_kernels.dense(x, arguments[4]), _contiguous(weight), _contiguous(bias)]
    return tuple(
        torch.empty_like(tensor) if is_wanted else x.new_empty(0)
        for tensor, is_wanted in zip(inputs, wanted, strict=True)
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3], output[1])
    ctx.mark_non_differentiable(*output[1:])
    ctx.settings = Settings(*inputs[6:])


def _differentiate(ctx: Any, dy: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    saved, wanted = ctx.saved_tensors, list(ctx.needs_input_grad[:3])
    if torch.is_grad_enabled():
        found = gradients_by_pytorch(dy, saved, ctx.settings, wanted)
    else:
        found = torch.ops.nybble.norm_backward(dy, *saved, wanted, *ctx.settings)
    kept = [gradient if asked else None for gradient, asked in zip(found, wanted, strict=True)]
    return *kept, *[None] * 7


for _device in ("CPU", "CUDA"):
    _library.impl("norm", _norm, _device)
    _library.impl("norm_backward", _norm_backward, _device)
torch.library.register_fake("nybble::norm", _norm_shapes)
torch.library.register_fake("nybble::norm_backward", _norm_backward_shapes)
torch.library.register_autograd("nybble::norm", _differentiate, setup_context=_save)


def normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, running: Running, settings: Settings
) -> Tensor:
    y, _, updated = torch.ops.nybble.norm(x, weight, bias, *running, *settings)
    mean, variance, _ = running
    if mean is not None and variance is not None and not settings.frozen:
        mean.copy_(updated[0])
        variance.copy_(updated[1])
    return y
