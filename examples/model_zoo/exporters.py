"""PyTorch's two exporters, and the packages that the larger networks need."""

from __future__ import annotations

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .cache import FOLDER

EXPORTERS = ("script", "dynamo")
PACKAGES = Path(__file__).resolve().parents[2] / "tools" / "export-packages.txt"


def use_export_packages() -> None:
    """Installs them once, in a folder of their own, and makes them importable."""
    folder = FOLDER.parent / f"export-{hashlib.sha256(PACKAGES.read_bytes()).hexdigest()[:10]}"
    if not folder.exists():
        print(f"Installing transformers, diffusers and onnxscript into {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            target = Path(scratch) / "packages"
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
            options = ["--no-deps", "--no-compile", f"--target={target}", f"-r{PACKAGES}"]
            subprocess.run([*pip, *options], check=True)
            target.replace(folder)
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
