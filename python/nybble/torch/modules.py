"""Subclasses of torch.nn's norms, with the same state, and the same arguments plus `activation`."""

from __future__ import annotations

from typing import Any, TypeVar

from torch import Tensor, nn

from .functional import Activation, activation_number, batch_norm, group_norm

Module = TypeVar("Module", bound=nn.Module)


class _WithActivation(nn.Module):  # type: ignore[misc]
    activation: Activation = None

    def __init__(self, *arguments: Any, activation: Activation = None, **options: Any) -> None:
        activation_number(activation)
        super().__init__(*arguments, **options)
        self.activation = activation

    def extra_repr(self) -> str:
        own = f", activation={self.activation!r}" if self.activation else ""
        return f"{super().extra_repr()}{own}"


class GroupNorm(_WithActivation, nn.GroupNorm):  # type: ignore[misc]
    def forward(self, input: Tensor) -> Tensor:
        return group_norm(
            input, self.num_groups, self.weight, self.bias, self.eps, activation=self.activation
        )


class _BatchNorm(_WithActivation):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and (batches := self.num_batches_tracked) is not None:
            batches.add_(1)
            if momentum is None:  # Every batch so far counts alike.
                momentum = 1 / float(batches)
        training = self.training or (mean is None and variance is None)
        arguments = (mean, variance, self.weight, self.bias, training, momentum or 0.0, self.eps)
        return batch_norm(input, *arguments, activation=self.activation)


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):  # type: ignore[misc]
    pass


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):  # type: ignore[misc]
    pass


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):  # type: ignore[misc]
    pass


_REPLACEMENTS = {
    nn.GroupNorm: GroupNorm,
    nn.BatchNorm1d: BatchNorm1d,
    nn.BatchNorm2d: BatchNorm2d,
    nn.BatchNorm3d: BatchNorm3d,
}


def convert(module: Module) -> Module:
    """Makes every norm in `module` nybble's, in place, and returns it.

    The norms stay the same objects, so optimizers, hooks and shared parameters are unaffected.
    SyncBatchNorm and other subclasses, which have a meaning of their own, are left alone.
    """
    for layer in module.modules():
        if type(layer) in _REPLACEMENTS:
            layer.__class__ = _REPLACEMENTS[type(layer)]
    return module
