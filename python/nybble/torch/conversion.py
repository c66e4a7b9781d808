"""Changing a model's norms into nybble's, and keeping PyTorch's own tools able to use them."""

from __future__ import annotations

import importlib
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from torch import nn

from ..errors import UnsupportedError
from .modules import REPLACEMENTS, Norm

Module = TypeVar("Module", bound=nn.Module)

_ORIGINALS = {ours: theirs for theirs, ours in REPLACEMENTS.items()}


def convert(module: Module, *, quiet: bool = False) -> Module:
    """Makes the norms in `module` nybble's, in place, and returns it.

    The norms stay the same objects, so optimizers, hooks and shared parameters are unaffected.
    timm's BatchNormAct2d and GroupNormAct are covered. SyncBatchNorm and other subclasses, which
    have a meaning of their own, are left alone. Unless `quiet`, standard error gets the counts.
    """
    replacements = REPLACEMENTS
    if "timm.layers.norm_act" in sys.modules:
        replacements = replacements | importlib.import_module("._timm", __package__).REPLACEMENTS
    changed, left = 0, Counter[str]()
    for layer in module.modules():
        if type(layer) in replacements:
            _adopt(layer, replacements[type(layer)])
            changed += 1
        elif isinstance(layer, nn.GroupNorm | nn.modules.batchnorm._BatchNorm):
            left[type(layer).__name__] += not isinstance(layer, Norm)
    if not quiet:
        others = "".join(f"; left {count} {name} alone" for name, count in left.items() if count)
        print(f"nybble: converted {changed} norm{'s' * (changed != 1)}{others}", file=sys.stderr)
    return module


def _adopt(layer: Any, replacement: type) -> None:
    if hasattr(layer, "activation"):
        layer._activation_is_unrelated = True
    else:
        layer.activation = None
    layer.__class__ = replacement
    layer._stay_whole_in_fx()


def _fuse_as_pytorchs(fuse: Callable[..., nn.Module], is_qat: bool, *layers: Any) -> nn.Module:
    for layer in layers:
        if type(layer) not in _ORIGINALS:
            continue
        if layer._fused_activation():
            raise UnsupportedError(f"fusing would drop the activation of {layer}")
        layer.__class__ = _ORIGINALS[type(layer)]
        del layer.__dict__["__module__"]
    return fuse(is_qat, *layers)


def _register_for_quantization() -> None:
    """torch.ao.quantization, which later versions may lack, finds layers by their exact types."""
    try:
        from torch.ao.quantization import fuser_method_mappings, quantization_mappings
    except ImportError:
        return
    fusers = fuser_method_mappings._DEFAULT_OP_LIST_TO_FUSER_METHOD
    for types, fuse in list(fusers.items()):
        if (ours := tuple(REPLACEMENTS.get(kind, kind) for kind in types)) != types:
            fusers[ours] = partial(_fuse_as_pytorchs, fuse)
    quantized = quantization_mappings.DEFAULT_STATIC_QUANT_MODULE_MAPPINGS
    quantized |= {ours: quantized[kind] for kind, ours in REPLACEMENTS.items() if kind in quantized}


_register_for_quantization()
