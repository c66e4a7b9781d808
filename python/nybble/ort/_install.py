"""Puts nybble.ort where `import onnxruntime` looks."""

from __future__ import annotations

import importlib.machinery
import importlib.metadata
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._environment import get_version_string

_NAME = "onnxruntime"


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {get_version_string()}\n"
        return fields if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return Path(__file__).parent / path


class _DistributionFinder:
    """Libraries ask importlib.metadata whether onnxruntime is there, and in which version."""

    def find_spec(self, *arguments: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if context is not None and context.name == _NAME:
            yield _Distribution()


def install() -> None:
    """From now on, `import onnxruntime` gives nybble.ort. Earlier imports keep what they got."""
    package = sys.modules[__name__.rpartition(".")[0]]
    if sys.modules.get(_NAME) is package:
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    for name, module in list(sys.modules.items()):
        if name == package.__name__ or name.startswith(f"{package.__name__}.capi"):
            sys.modules[_NAME + name.removeprefix(package.__name__)] = module
    # An installed onnxruntime still provides its tools in Python, such as `quantization`.
    real = importlib.machinery.PathFinder.find_spec(_NAME)
    tools = real.submodule_search_locations if real and real.origin else None
    package.__path__.extend(tools or [str(Path(__file__).with_name("_tools"))])
    sys.meta_path.append(_DistributionFinder())
