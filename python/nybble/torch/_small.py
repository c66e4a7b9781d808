"""Which of a layer's eager calls are done sooner by PyTorch's own operator.

That has no Python in its backward pass, so the kernels must first save some tens of microseconds.
`bench/compare.py overhead` times both ways on either side of each limit.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

_SHORT_PLANE = 128  # Below it, the CPU kernels' work for each channel outweighs that on its values.
_SHORT_PLANES_LIMIT = 1 << 23  # From here on, their huge pages make up for that.
_CUDNN_LIMIT = 1 << 27  # Where cuDNN fills the GPU, the kernels are only a tenth or two faster.
_CUDNN_CHANNELS = 512  # That it needs for this in contiguous float16.

_is_compiling = torch.compiler.is_compiling
_is_tracing = torch._C._is_tracing
_is_enabled = True


@dataclass(frozen=True)
class Limits:
    """In elements."""

    cpu: int
    cuda: int
    minds_short_planes: bool = False
    minds_cudnn: bool = False


GROUP_NORM = Limits(cpu=1 << 19, cuda=1 << 20, minds_short_planes=True)
BATCH_NORM = Limits(cpu=1 << 16, cuda=1 << 23, minds_cudnn=True)
FROZEN_BATCH_NORM = Limits(cpu=1 << 19, cuda=1 << 23, minds_short_planes=True)
WITH_ACTIVATION = Limits(cpu=1 << 16, cuda=1 << 22)


def always_use_kernels(always: bool = True) -> None:
    """Makes the layers use nybble's kernels for small inputs too, as suits a CUDA graph."""
    global _is_enabled
    _is_enabled = not always


def _suits_cudnn(x: Tensor) -> bool:
    if x.is_contiguous():
        return bool(x.dtype == torch.float16 and x.dim() == 4 and x.size(1) >= _CUDNN_CHANNELS)
    return bool(x.dtype != torch.bfloat16 and x.is_contiguous(memory_format=torch.channels_last))


def is_small(x: Tensor, limits: Limits) -> bool:
    if type(x) is not Tensor or _is_compiling() or _is_tracing() or not _is_enabled:
        return False
    count = x.numel()
    if not x.is_cpu:
        return bool(
            count < limits.cuda or (limits.minds_cudnn and count < _CUDNN_LIMIT and _suits_cudnn(x))
        )
    return bool(
        count < limits.cpu
        or (
            limits.minds_short_planes
            and count < _SHORT_PLANES_LIMIT
            and x.is_contiguous()
            and 1 < x.shape[2:].numel() < _SHORT_PLANE
        )
    )
