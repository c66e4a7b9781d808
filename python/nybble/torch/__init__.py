"""GroupNorm and BatchNorm for PyTorch, on the CPU and CUDA, with an optional fused activation."""

from .functional import batch_norm, group_norm
from .modules import BatchNorm1d, BatchNorm2d, BatchNorm3d, GroupNorm, convert

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "batch_norm",
    "convert",
    "group_norm",
]
