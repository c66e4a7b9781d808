"""Runs quantized ONNX models on any CPU, and on any GPU with Vulkan."""

import importlib
from types import ModuleType

from ._native import version as __version__
from .chat import Chat
from .decoder import Decoder
from .errors import (
    DeviceError,
    Error,
    FallbackWarning,
    FileError,
    InvalidArgumentError,
    InvalidModelError,
    MissingFileError,
    UnsupportedError,
)
from .generation import Generation
from .metadata import Metadata
from .quantization import LayerReport, QuantizationReport, quantize
from .session import Device, NodeArg, NodePlacement, Session, devices
from .tensor import Tensor

__all__ = [
    "Chat",
    "Decoder",
    "Device",
    "DeviceError",
    "Error",
    "FallbackWarning",
    "FileError",
    "Generation",
    "InvalidArgumentError",
    "InvalidModelError",
    "LayerReport",
    "Metadata",
    "MissingFileError",
    "NodeArg",
    "NodePlacement",
    "QuantizationReport",
    "Session",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "devices",
    "quantize",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("backend", "ort", "ort_plugin", "torch"):  # On first use: some need other packages.
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
