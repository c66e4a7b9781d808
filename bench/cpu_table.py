"""The CPU's rows. Every side is timed through its Python call, on the same threads."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import host_peers
import model_zoo
import nybble
from harness import (
    BenchError,
    Comparison,
    Feeds,
    Options,
    alternate,
    host_turn,
    note,
    nybble_bench,
    nybble_command,
    same_work,
)


@dataclass(frozen=True)
class Row:
    name: str  # A case of a built-in suite, or a network.
    suite: str = ""  # Empty for a network.
    has_busy_core: bool = False  # Another process keeps one core loaded.


ROWS = [
    Row("conv3x3_64to64_128", "conv"),
    Row("conv1x1_128to128_128", "conv"),
    Row("conv5x5_128to128_128_s2_g4", "conv"),
    Row("depthwise3x3_128_128", "conv"),
    Row("resnet50_fp32"),
    Row("resnet50_int8"),
    Row("mobilenet_v2_fp32"),
    Row("mobilenet_v2_int8"),
    Row("mobilenet_v3_large_fp32"),
    Row("efficientnet_b0_fp32"),
    Row("resnext50_32x4d_fp32"),
    Row("mobilenet_v2_fp32", has_busy_core=True),
    Row("int4_1x4096x4096_g32", "int4"),
    Row("int4_1x4096x4096_g32_float", "int4"),
    Row("int4_16x4096x4096_g32", "int4"),
    Row("int4_128x2048x2048_g32", "int4"),
    Row("minilm_int4_128_tokens"),
]


def network(name: str, pretrained: bool) -> tuple[Path, Feeds]:
    if name.startswith("minilm"):
        model = model_zoo.minilm(int4=True, pretrained=pretrained, accuracy_level=4)
        return model, model_zoo.seeded_tokens(1, 128)
    stem, _, kind = name.rpartition("_")
    model = model_zoo.vision_model(stem, kind == "int8", pretrained and stem == "resnet50")
    return model, {"input": model_zoo.seeded_images(1)}


def repeat_product(model: onnx.ModelProto, copies: int) -> None:
    """Repeats an int4 product with other weights, so that none stay in the cache.

    Several sessions would do that too, but their thread pools would spin against each other.
    """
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


def saved_case(row: Row, copies: int, options: Options) -> tuple[Path, Feeds]:
    nybble_command("bench", "--suite", row.suite, "--filter", row.name, "--save", options.scratch)
    path = options.scratch / row.name / "model.onnx"
    if copies > 1:
        model = onnx.load(path)
        repeat_product(model, copies)
        onnx.save(model, path)
    return path, {"x": np.load(path.with_name("x.npy"))}


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            os.sched_setaffinity(process.pid, [max(os.sched_getaffinity(0))])
            yield
        finally:
            process.kill()


def measure_row(row: Row, options: Options, table: Comparison) -> dict[str, Any]:
    checking = ["--backend", "cpu", "--strict", "--warmup", 3, "--iterations", 10]
    copies = 1
    if row.suite:
        report = nybble_bench(options, "--suite", row.suite, "--filter", row.name, *checking)
        copies = report["cases"][0]["copies"] if row.suite == "int4" else 1
        model, feeds = saved_case(row, copies, options)
    else:
        model, feeds = network(row.name, options.pretrained)
        for name, array in feeds.items():
            np.save(options.scratch / f"{name}.npy", array)
            checking += ["--input", f"{name}={options.scratch / name}.npy"]
        report = nybble_bench(options, model, *checking)

    threads = report["device"]["threads"]
    session = nybble.Session(model, "cpu", threads, strict=True)
    ours = session.run(None, feeds)[0]
    peers = {
        "ONNX Runtime": lambda: same_work(host_peers.onnx_runtime(model, feeds, threads), ours)
    }
    if not row.suite and "int4" not in row.name:
        peers["OpenVINO"] = lambda: same_work(host_peers.openvino(model, feeds, threads), ours)
    if row.name == "resnet50_fp32":
        peers["PyTorch"] = lambda: same_work(
            host_peers.torch_vision("resnet50", options.pretrained, feeds["input"], threads), ours
        )
    turns = {"nybble": host_turn(lambda: session.run(None, feeds), copies)}
    for peer, prepare in peers.items():
        if run := table.try_peer(peer, prepare):
            turns[peer] = host_turn(run, copies)
    with busy_core() if row.has_busy_core else nullcontext():
        times = alternate(turns, options.rounds)
    table.add(row.name + ", one core busy" * row.has_busy_core, times)
    return report


def measure(options: Options) -> str:
    table = Comparison()
    rows = [row for row in ROWS if options.wants(row.name)]
    if not rows:
        raise BenchError(f"no row matches; they are {', '.join(row.name for row in ROWS)}")
    for number, row in enumerate(rows, 1):
        note(f"{number}/{len(rows)} {row.name}")
        report = measure_row(row, options, table)
    return table.markdown(report, host_peers.versions(), options.rounds)
