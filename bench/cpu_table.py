"""The CPU's rows. Every side is timed through its Python call, on the same threads."""

from __future__ import annotations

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
    Feeds,
    Options,
    Table,
    alternate,
    host_turn,
    note,
    nybble_bench,
    nybble_command,
    same_work,
)

CEILING_SHARE = 0.85  # The target where the ratio would need more than the machine has.
ONNX_RUNTIME = "ONNX Runtime"


@dataclass(frozen=True)
class Row:
    name: str  # A case of a built-in suite, or a network.
    suite: str  # Empty for a network.
    target: float  # ONNX Runtime's time over ours.
    target_without_vnni: float | None = None


ROWS = [
    Row("conv3x3_64to64_128", "conv", 1.15),
    Row("conv1x1_128to128_128", "conv", 1.0, 0.8),
    Row("conv5x5_128to128_128_s2_g4", "conv", 1.0),
    Row("depthwise3x3_128_128", "conv", 1.2),
    Row("resnet50_fp32", "", 1.15),
    Row("resnet50_int8", "", 1.0),
    Row("mobilenet_v2_int8", "", 1.15),
    Row("int4_1x4096x4096_g32", "int4", 1.6),
    Row("int4_1x4096x4096_g32_float", "int4", 2.0),
    Row("int4_16x4096x4096_g32", "int4", 1.8),
    Row("int4_128x2048x2048_g32", "int4", 2.0),
    Row("minilm_int4_128_tokens", "", 1.3),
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


def floor_us(row: Row, report: dict[str, Any]) -> float:
    """The least time that the machine allows. Only the int4 rows read from beyond the cache."""
    case, ceilings = report["cases"][0], report["ceilings"]
    is_float = row.name.endswith(("fp32", "float"))
    floor = case["flops"] / ceilings["float32_gop_per_s" if is_float else "int8_gop_per_s"]
    if row.suite == "int4":
        floor = max(floor, case["bytes"] / ceilings["memory_gb_per_s"])
    return float(floor) / 1e3


def measure_row(row: Row, options: Options, table: Table) -> dict[str, Any]:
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
    peers = {ONNX_RUNTIME: lambda: same_work(host_peers.onnx_runtime(model, feeds, threads), ours)}
    if row.name == "resnet50_fp32":
        peers["PyTorch"] = lambda: same_work(
            host_peers.torch_vision("resnet50", options.pretrained, feeds["input"], threads), ours
        )
    turns = {"nybble": host_turn(lambda: session.run(None, feeds), copies)}
    for peer, prepare in peers.items():
        if run := table.try_peer(peer, prepare):
            turns[peer] = host_turn(run, copies)
    times = alternate(turns, options.rounds)

    ours_us = times.pop("nybble")
    has_vnni = "vnni" in report["device"]["variant"]
    ratio = row.target if has_vnni else row.target_without_vnni or row.target
    target, met = "", False
    if ONNX_RUNTIME in times:
        floor = floor_us(row, report)
        # A floor that either side has beaten was measured in a slow moment, and excuses nothing.
        capped = times[ONNX_RUNTIME] / ratio < floor <= min(times[ONNX_RUNTIME], ours_us)
        ratio = times[ONNX_RUNTIME] * CEILING_SHARE / floor if capped else ratio
        target = f"{ratio:.2f}{' (ceiling)' if capped else ''}"
        met = times[ONNX_RUNTIME] / ours_us >= ratio
    table.add(row.name, ours_us, times, target, met)
    return report


def measure(options: Options) -> str:
    table = Table("Work", "Peer", "Peer µs", "nybble µs", "Ratio", "Target ratio", "Met")
    rows = [row for row in ROWS if options.wants(row.name)]
    if not rows:
        raise BenchError(f"no row matches; they are {', '.join(row.name for row in ROWS)}")
    for number, row in enumerate(rows, 1):
        note(f"{number}/{len(rows)} {row.name}")
        report = measure_row(row, options, table)
    return table.markdown(report, host_peers.versions(), options.rounds)
