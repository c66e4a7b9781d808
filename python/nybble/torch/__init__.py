"""GroupNorm and BatchNorm for PyTorch, on the CPU and CUDA, with an optional fused activation."""

from ._small import always_use_kernels
from .conversion import convert
from .functional import batch_norm, group_norm
from .modules import BatchNorm1d, BatchNorm2d, BatchNorm3d, GroupNorm

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "always_use_kernels",
    "batch_norm",
    "convert",
    "group_norm",
]
