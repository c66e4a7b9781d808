"""An int4 product repeated with other weights, so that none stay in the cache."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from harness import Feeds, Options, nybble_command


def repeat_product(model: onnx.ModelProto, copies: int) -> None:
    """Several sessions would do that too, but their thread pools would spin against each other."""
    graph = model.graph
    constants = list(graph.initializer)
    for copy in range(1, copies):
        node = graph.node.add()
        node.CopyFrom(graph.node[0])
        node.name = node.output[0] = graph.output.add(name=f"y{copy}").name
        node.input[1:] = [f"{name}{copy}" for name in node.input[1:]]
        for constant in constants:
            rolled = np.roll(onnx.numpy_helper.to_array(constant), copy, axis=0)
            graph.initializer.append(onnx.numpy_helper.from_array(rolled, f"{constant.name}{copy}"))


def chain_products(model: onnx.ModelProto) -> None:
    """Gives each product an input of its own, and makes it wait for the one before and add it."""
    graph = model.graph
    total = graph.node[0].output[0]
    for node in list(graph.node)[1:]:
        graph.input.add().CopyFrom(graph.input[0])
        node.input[0] = graph.input[-1].name = f"{node.name}.x"
        graph.node.append(onnx.helper.make_node("Add", [node.name, total], [f"{node.name}.sum"]))
        total = f"{node.name}.sum"
    del graph.output[:]
    graph.output.add(name=total)


def saved_case(suite: str, name: str, options: Options) -> tuple[Path, Feeds]:
    nybble_command("bench", "--suite", suite, "--filter", name, "--save", options.scratch)
    path = options.scratch / name / "model.onnx"
    return path, {"x": np.load(path.with_name("x.npy"))}
