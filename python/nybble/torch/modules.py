"""Subclasses of torch.nn's norms, with the same state, and the same arguments plus `activation`."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..errors import UnsupportedError
from ._eager import activate
from ._small import BATCH_NORM, FROZEN_BATCH_NORM, GROUP_NORM, WITH_ACTIVATION, is_small
from .functional import Activation, activation_number, batch_norm, group_norm

# These build another layer from a norm's numbers, as does everything under torch.ao.
_REBUILDERS = {
    "convert_sync_batchnorm",
    "convert_frozen_batchnorm",
    "freeze_batch_norm_2d",
    "fuse_conv_and_bn",
    "fuse_conv_bn_eval",
    "fuse_linear_bn_eval",
}


class _Epsilon:
    """Whatever rebuilds a norm must read its `eps`, which is the one chance to stop it."""

    def __get__(self, layer: Norm | None, _: type) -> Any:
        if layer is None:
            return self
        if layer._fused_activation():
            caller = sys._getframe(1)
            name = caller.f_code.co_name
            if name in _REBUILDERS or caller.f_globals.get("__name__", "").startswith("torch.ao."):
                raise UnsupportedError(
                    f"{name} would drop the activation of {layer}; "
                    "use a norm without one, followed by a layer for the activation"
                )
        return layer.__dict__["eps"]

    def __set__(self, layer: Norm, value: float) -> None:
        layer.__dict__["eps"] = value


class Norm(nn.Module):  # type: ignore[misc]
    eps = _Epsilon()

    def __init__(self, *arguments: Any, activation: Activation = None, **options: Any) -> None:
        activation_number(activation)
        super().__init__(*arguments, **options)
        self.activation = activation
        self._stay_whole_in_fx()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "activation"):  # Version 0.1 gave a converted norm none.
            self.activation = None
        self._stay_whole_in_fx()

    def _stay_whole_in_fx(self) -> None:
        """Its tracers step into every layer whose `__module__` is not under torch.nn."""
        if type(self).__module__ == __name__:
            self.__dict__["__module__"] = "torch.nn"

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # TorchScript compiles only what follows.
            return self._normalize(input, self._fused_activation())
        y = self._scripted(input)
        if not hasattr(self, "_activation_is_unrelated"):  # noqa: SIM102
            if isinstance(self.activation, str):
                y = functional.relu(y) if self.activation == "relu" else functional.silu(y)
        return y

    def _fused_activation(self) -> Activation:
        state = self.__dict__
        return None if "_activation_is_unrelated" in state else state.get("activation")

    def extra_repr(self) -> str:
        activation = self._fused_activation()
        return f"{super().extra_repr()}{f', activation={activation!r}' if activation else ''}"


class GroupNormBase(Norm):
    def _normalize(self, input: Tensor, activation: Activation) -> Tensor:
        # Module.__getattr__ takes as long for these as a small norm does.
        try:
            weight, bias = self._parameters["weight"], self._parameters["bias"]
        except KeyError:  # Pruning, for one, puts them elsewhere.
            weight, bias = self.weight, self.bias
        groups, eps = self.num_groups, self.__dict__["eps"]
        # Of channels-last inputs, PyTorch takes the variance about zero, or changes the layout.
        if (
            is_small(input, WITH_ACTIVATION if activation else GROUP_NORM)
            and input.is_contiguous()
            and input.dim() > 1
            and input.numel() > groups > 0
        ):
            y = torch.group_norm(input, groups, weight, bias, eps)
            return activate(y, activation_number(activation)) if activation else y
        return group_norm(input, groups, weight, bias, eps, activation=activation)

    def _scripted(self, input: Tensor) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class BatchNormBase(Norm):
    def _normalize(self, input: Tensor, activation: Activation) -> Tensor:
        self._check_input_dim(input)
        try:
            parameters, buffers = self._parameters, self._buffers
            weight, bias = parameters["weight"], parameters["bias"]
            mean, variance = buffers["running_mean"], buffers["running_var"]
            batches = buffers["num_batches_tracked"]
        except KeyError:
            weight, bias = self.weight, self.bias
            mean, variance, batches = self.running_mean, self.running_var, self.num_batches_tracked
        training, momentum, eps = self.training, self.momentum, self.__dict__["eps"]
        if not training:
            training = mean is None and variance is None
        elif not self.track_running_stats:
            mean = variance = None
        elif batches is not None:
            batches.add_(1)
            if momentum is None:  # Every batch so far counts alike.
                momentum = 1 / float(batches)
        momentum = momentum or 0.0
        limits = WITH_ACTIVATION if activation else BATCH_NORM if training else FROZEN_BATCH_NORM
        if (
            is_small(input, limits)
            and eps > 0
            and not (training and input.numel() == input.size(1))
        ):
            cudnn = torch._C._get_cudnn_enabled()
            y = torch.batch_norm(
                input, weight, bias, mean, variance, training, momentum, eps, cudnn
            )
            return activate(y, activation_number(activation)) if activation else y
        return batch_norm(
            input, mean, variance, weight, bias, training, momentum, eps, activation=activation
        )

    def _scripted(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        momentum = 0.0 if self.momentum is None else self.momentum
        if self.training and self.track_running_stats:  # noqa: SIM102
            if self.num_batches_tracked is not None:
                self.num_batches_tracked.add_(1)
                if self.momentum is None:
                    momentum = 1.0 / float(self.num_batches_tracked)
        uses_running = self.track_running_stats or not self.training
        mean = self.running_mean if uses_running else None
        variance = self.running_var if uses_running else None
        training = self.training or (mean is None and variance is None)
        return functional.batch_norm(
            input, mean, variance, self.weight, self.bias, training, momentum, self.eps
        )


class GroupNorm(GroupNormBase, nn.GroupNorm):  # type: ignore[misc]
    pass


class BatchNorm1d(BatchNormBase, nn.BatchNorm1d):  # type: ignore[misc]
    pass


class BatchNorm2d(BatchNormBase, nn.BatchNorm2d):  # type: ignore[misc]
    pass


class BatchNorm3d(BatchNormBase, nn.BatchNorm3d):  # type: ignore[misc]
    pass


REPLACEMENTS: dict[type, type] = {
    nn.GroupNorm: GroupNorm,
    nn.BatchNorm1d: BatchNorm1d,
    nn.BatchNorm2d: BatchNorm2d,
    nn.BatchNorm3d: BatchNorm3d,
}
