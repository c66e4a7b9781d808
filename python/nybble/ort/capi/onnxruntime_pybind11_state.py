"""The exceptions, and the classes that ONNX Runtime defines in C++."""

# ruff: noqa: F401, F403
from .._environment import set_default_logger_severity, set_default_logger_verbosity
from .._errors import *
from .._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from .._providers import get_all_providers, get_available_providers, get_device
from .._session import ModelMetadata, NodeArg
