"""PyTorch's two exporters, and the packages that the larger networks need."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .cache import installed_apart

EXPORTERS = ("script", "dynamo")


def use_export_packages() -> None:
    """Installs them once, in a folder of their own, and makes them importable."""
    folder = installed_apart("export-packages.txt", "transformers, diffusers and onnxscript")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def export_with(
    exporter: str,
    module: Any,
    call: Callable[..., Any],
    example: Mapping[str, Any],
    varying: Mapping[str, Sequence[str | None]],
    path: Path,
) -> None:
    """Writes `call(module, *inputs)`. `varying` names the leading axes that may change."""
    import torch

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, *inputs: Any) -> Any:
            return call(self.module, *inputs)

    axes = {
        name: {axis: size for axis, size in enumerate(varying.get(name, ())) if size}
        for name in example
    }
    options: dict[str, Any] = {"dynamo": False, "opset_version": 17, "dynamic_axes": axes}
    if exporter == "dynamo":
        options = {"external_data": False, "verbose": False}
        if varying:
            options["dynamic_shapes"] = (tuple(axes.values()),)
    inputs = tuple(torch.from_numpy(array) for array in example.values())
    with torch.no_grad():
        torch.onnx.export(Wrapper().eval(), inputs, str(path), input_names=list(example), **options)
