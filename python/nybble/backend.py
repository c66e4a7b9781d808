"""The onnx.backend interface. It needs the `onnx` package, which nybble itself does not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from .errors import InvalidArgumentError, UnsupportedError
from .session import Session, devices

# ONNX knows one kind of accelerator, so "CUDA" stands for any real GPU.
_BACKENDS = {"CPU": "cpu", "CUDA": "vulkan"}


class PreparedModel(base.BackendRep):  # type: ignore[misc]
    def __init__(self, session: Session) -> None:
        self.session = session
        self._input_names = [info.name for info in session.get_inputs()]
        self._outputs = base.namedtupledict(
            "Outputs", [info.name for info in session.get_outputs()]
        )

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Takes a mapping by name, a list in the model's order, or one array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._input_names):
                raise InvalidArgumentError(
                    f"the model takes {len(self._input_names)} inputs, but was given {len(values)}"
                )
            inputs = dict(zip(self._input_names, values, strict=True))
        return self._outputs(*self.session.run(None, inputs))


def supports_device(device: str) -> bool:
    kind = device.partition(":")[0]
    return kind == "CPU" or (kind == "CUDA" and any(entry["kind"] == "gpu" for entry in devices()))


def prepare(model: Any, device: str = "CPU", **options: Any) -> PreparedModel:
    """`options` go to `Session`. Those that only ONNX's test runner means are dropped."""
    if not supports_device(device):
        raise InvalidArgumentError(f"there is no device {device!r}")
    kind, _, index = device.partition(":")
    settings = {"backend": _BACKENDS[kind], "device": int(index) if index else None}
    settings |= {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return PreparedModel(Session(source, **settings))  # type: ignore[arg-type]


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    try:
        return supports_device(device) and prepare(model, device, **options) is not None
    except UnsupportedError:
        return False


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> Any:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any, inputs: Sequence[Any], device: str = "CPU", outputs_info: Any = None, **options: Any
) -> Any:
    feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    helper = onnx.helper
    graph = helper.make_graph(
        [node],
        node.op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opset = helper.make_opsetid("", options.pop("opset_version", onnx.defs.onnx_opset_version()))
    return run_model(helper.make_model(graph, opset_imports=[opset]), feeds, device, **options)
