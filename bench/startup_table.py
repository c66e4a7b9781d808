"""ResNet-50's time to a first result and peak memory, each in a new process."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import host_peers
from harness import Options, Table, megabytes, nybble_bench


def first_result(side: str, model: str, backend: str, threads: str) -> None:
    """Prints milliseconds, imports aside, and the whole process's peak MiB."""
    feeds = {"input": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    runtime = __import__(side)
    start = time.perf_counter()
    if side == "nybble":
        session = runtime.Session(model, backend, int(threads), strict=True)
    else:
        session = host_peers.onnx_runtime_session(Path(model), int(threads))
    session.run(None, feeds)
    print(json.dumps([(time.perf_counter() - start) * 1e3, megabytes("VmHWM")]))


def in_new_process(cache: Path, *arguments: object) -> list[float]:
    env = {**os.environ, "NYBBLE_CACHE_DIR": str(cache)}
    output = subprocess.check_output([sys.executable, __file__, *map(str, arguments)], env=env)
    return list(json.loads(output))


def measure(options: Options) -> str:
    import onnxruntime  # noqa: F401  # For its version.

    import model_zoo

    report = nybble_bench(options, "--case", "Relu(f32[64])", "--backend", options.backend)
    table = Table("Model", "Runtime", "First result ms", "Peak MiB")
    sides = {"ONNX Runtime": "onnxruntime", "nybble": "nybble"}
    if options.backend == "vulkan":
        sides = {"nybble, cold pipeline cache": "nybble", "nybble, warm": "nybble"}
    for kind in filter(options.wants, ["fp32", "int8"]):
        model = model_zoo.vision_model("resnet50", kind == "int8", options.pretrained)
        figures: dict[str, list[list[float]]] = {label: [] for label in sides}
        for turn in range(options.rounds):
            for label, side in sides.items():
                arguments = (side, model, options.backend, report["device"]["threads"])
                figures[label].append(in_new_process(options.scratch / f"{kind}{turn}", *arguments))
        for label, turns in figures.items():
            medians = (f"{statistics.median(column):.0f}" for column in zip(*turns, strict=True))
            table.rows.append([f"resnet50_{kind}", label, *medians])
    return table.markdown(report, host_peers.versions(), options.rounds)


if __name__ == "__main__":
    first_result(*sys.argv[1:])
