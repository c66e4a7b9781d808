"""timm's norms, which hold their own dropout and activation as layers."""

from __future__ import annotations

import torch
from timm.layers import norm_act
from torch import Tensor, nn
from torch.nn.modules import module as hooks

from .functional import Activation
from .modules import BatchNormBase, GroupNormBase, Norm

_FUSED: dict[type, Activation] = {nn.Identity: None, nn.ReLU: "relu", nn.SiLU: "silu"}


def _is_watched(layer: nn.Module) -> bool:
    return bool(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
    )


def _forward(layer: Norm, x: Tensor) -> Tensor:
    drop, act = layer._modules["drop"], layer._modules["act"]
    if (
        type(drop) is nn.Identity
        and type(act) in _FUSED
        and not (_is_watched(drop) or _is_watched(act))
        and not (hooks._global_forward_hooks or hooks._global_forward_pre_hooks)
    ):
        return layer._normalize(x, _FUSED[type(act)])
    return act(drop(layer._normalize(x, None)))


class BatchNormAct2d(BatchNormBase, norm_act.BatchNormAct2d):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            is_usual = type(x) is Tensor and x.dim() == 4
            return _forward(self, x) if is_usual else norm_act.BatchNormAct2d.forward(self, x)
        return self.act(self.drop(self._scripted(x)))


class GroupNormAct(GroupNormBase, norm_act.GroupNormAct):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            is_usual = type(x) is Tensor and not self._fast_norm
            return _forward(self, x) if is_usual else norm_act.GroupNormAct.forward(self, x)
        return self.act(self.drop(self._scripted(x)))


REPLACEMENTS: dict[type, type] = {
    norm_act.BatchNormAct2d: BatchNormAct2d,
    norm_act.GroupNormAct: GroupNormAct,
}
