"""Writes the node cases of the onnx package as folders for `nybble check --onnx-cases`.

./dev exec python examples/onnx_cases.py FOLDER
"""

from __future__ import annotations

import functools
import sys
import warnings
from pathlib import Path
from typing import Any

import onnx
from onnx.backend.test.case.node import collect_testcases


@functools.cache
def node_cases() -> dict[str, Any]:
    """By name. Generating them takes some seconds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some overflow on purpose.
        return {case.name: case for case in collect_testcases()}


def as_message(value: Any, info: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return value
    convert = {
        "tensor_type": onnx.numpy_helper.from_array,
        "sequence_type": onnx.numpy_helper.from_list,
        "optional_type": onnx.numpy_helper.from_optional,
    }
    return convert[info.type.WhichOneof("value")](value, info.name)


def write_case(case: Any, parent: Path) -> None:
    graph = case.model.graph
    for number, (inputs, outputs) in enumerate(case.data_sets):
        folder = parent / case.name / f"test_data_set_{number}"
        folder.mkdir(parents=True, exist_ok=True)
        for stem, values, infos in [
            ("input", inputs, graph.input),
            ("output", outputs, graph.output),
        ]:
            for i, (value, info) in enumerate(zip(values, infos, strict=False)):
                (folder / f"{stem}_{i}.pb").write_bytes(as_message(value, info).SerializeToString())
    onnx.save(case.model, parent / case.name / "model.onnx")


if __name__ == "__main__":
    for each in node_cases().values():
        write_case(each, Path(sys.argv[1]))
