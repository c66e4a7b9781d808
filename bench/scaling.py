"""Load time and memory against the number of nodes, memory over many runs with changing shapes, and
the cost of single operators on large inputs.

./dev exec python bench/scaling.py [--backend vulkan] [--only GLOB]
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import large_inputs
import nybble
from harness import megabytes, same_work

T = TypeVar("T")

SIZES = (2_000, 20_000)
WIDTH = 16
ROUNDS = 7  # The sizes alternate, since a machine's speed drifts.
RUNS = 10_000
MODELS = 100
# Each is repeated until the graph has its size. It reads {p}, the last one's result, and makes {y}.
# Every w_{i} is a matrix of its own; `shared`, `half` and the rest serve the whole graph.
BLOCKS = {
    "chain": "a{i} = Tanh({p}) {y} = Add(a{i}, x)",
    "layers": "a{i} = MatMul({p}, w_{i}) b{i} = Relu(a{i}) c{i} = Add(b{i}, {p})"
    " {y} = LayerNormalization(c{i}, row)",
    "shared weights": "a{i} = MatMul({p}, shared) b{i} = Mul(a{i}, half) {y} = Tanh(b{i})",
    "quantized": "a{i} = QuantizeLinear({p}, half, zero) b{i} = DequantizeLinear(a{i}, half, zero)"
    " c{i} = DequantizeLinear(levels, half) {y} = MatMul(b{i}, c{i})",
    "convolutions": "a{i} = Reshape({p}, image) b{i} = Conv(a{i}, taps) c{i} = Relu(b{i})"
    " {y} = Flatten(c{i})",
    "shape arithmetic": "a{i} = Shape({p}) b{i} = Gather(a{i}, first)"
    " c{i} = Concat<axis=0>(b{i}, rest) d{i} = Reshape({p}, c{i})"
    " e{i} = Add(d{i}, mask) {y} = Softmax(e{i})",
    "wide concat": "{y} = Softmax(x)",
    "many outputs": "a{i} = Neg(x) {y} = Tanh(a{i})",
}


def write_model(name: str, nodes: int, path: Path) -> None:
    import onnx.parser  # Not in the processes that are measured.

    block = BLOCKS[name]
    count = nodes // block.count(" = ")
    names = ["x"] + [f"y{i}" for i in range(count)]
    body = " ".join(block.format(i=i, p=names[i], y=names[i + 1]) for i in range(count))
    outputs = names[1:] if name == "many outputs" else ["y"]
    body += f" y = Concat<axis=0>({', '.join(names[1:] if name == 'wide concat' else names[-1:])})"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[N,{WIDTH}] x, float[M,{WIDTH}] mask)'
        f" => ({', '.join('float ' + output for output in outputs)}) {{ {body} }}"
    )
    matrix = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / WIDTH
    constants: dict[str, Any] = {f"w_{i}": matrix for i in range(count) if "w_" in block}
    constants.update(shared=matrix, row=matrix[0], taps=matrix[:, :, None, None])
    constants.update(half=np.float32(0.5), zero=np.uint8(128), levels=(matrix * 99).astype(np.int8))
    constants.update(first=[0], rest=[WIDTH], image=[-1, WIDTH, 1, 1])
    for key, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), key))
    path.write_bytes(model.SerializeToString())


def run(session: nybble.Session, rows: int, mask_rows: int) -> None:
    x = np.ones((rows, WIDTH), np.float32)
    session.run(None, {"x": x, "mask": x[:mask_rows]})


def measure_load(small: Path, path: Path, backend: str) -> tuple[float, float]:
    """CPU seconds and peak memory up to the first results, with and without a broadcast mask."""

    def load_and_run(model: Path) -> None:
        session = nybble.Session(model, backend, threads=1)
        run(session, 2, 2)
        run(session, 2, 1)

    load_and_run(small)  # Opens the device and compiles the shaders.
    Path("/proc/self/clear_refs").write_text("5")  # Restarts the peak.
    before, start = megabytes("VmRSS"), time.process_time()
    load_and_run(path)
    return time.process_time() - start, megabytes("VmHWM") - before


def measure_runs(path: Path, backend: str) -> list[float]:
    """Resident memory after each tenth of the runs, over far more shapes than are kept."""
    session = nybble.Session(path, backend)
    resident = []
    for tenth in np.random.default_rng(0).integers(1, 1000, (10, RUNS // 10)):
        for rows in tenth:
            run(session, rows, rows if rows % 2 else 1)
        resident.append(megabytes("VmRSS"))
    return resident


def measure_after_huge(path: Path, backend: str) -> list[float]:
    """Resident memory before a huge input, after it, and after a few small ones."""
    session = nybble.Session(path, backend)
    resident = []
    for rows, runs in ((2, 1), (1_000_000, 1), (2, 10)):
        for _ in range(runs):
            run(session, rows, 1)
        resident.append(megabytes("VmRSS"))
    return resident


def measure_models(backend: str) -> list[float]:
    """Resident memory after each tenth of many models, each with an expression of its own."""
    import onnx.parser

    functions = itertools.product(["Tanh", "Sin", "Erf", "Neg", "Sigmoid"], repeat=3)
    resident = []
    for number, (f, g, h) in enumerate(itertools.islice(functions, MODELS), 1):
        graph = f"g (float[9] x) => (float y) {{ a = {f}(x) b = {g}(a) y = {h}(b) }}"
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
        nybble.Session(model.SerializeToString(), backend).run(None, {"x": np.ones(9, np.float32)})
        if number % (MODELS // 10) == 0:
            resident.append(megabytes("VmRSS"))
    return resident


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_large_inputs(names: list[str], path: Path, backend: str) -> None:
    print("\nEach figure is nybble's, and then ONNX Runtime's.\n")
    print("| Work | Size | MB | Loading and a first run, ms | A later run, ms |")
    print("|---|--:|--:|--:|--:|")
    for name, scale in itertools.product(names, large_inputs.SCALES):
        large_inputs.write_model(large_inputs.WORKS[name](scale), path)
        ours, peer = (
            in_new_process(large_inputs.measure, name, scale, path, side)
            for side in (backend, None)
        )
        same_work(peer.sample.copy, ours.sample)
        cells = [name if scale == 1 else "", str(scale)]
        cells.append(f"{ours.megabytes:.0f} / {peer.megabytes:.0f}")
        cells.append(f"{ours.first_ms:.0f} / {peer.first_ms:.0f}")
        cells.append(f"{ours.later_ms:.2f} / {peer.later_ms:.2f}")
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument(
        "--only", metavar="GLOB", action="append", help='of rows, or "runs" or "freeing"'
    )
    options = parser.parse_args()
    wanted = [
        name
        for name in [*BLOCKS, "runs", "freeing", *large_inputs.WORKS]
        if any(fnmatchcase(name, pattern) for pattern in options.only or ["*"])
    ]
    if not wanted:
        parser.error("no row fits --only")
    with tempfile.TemporaryDirectory() as folder:
        small, path = Path(folder, "small.onnx"), Path(folder, "model.onnx")
        print(f"| Graph | ms at {SIZES[0]:,} nodes | At {SIZES[1]:,} | Ratio | MB | MB | Ratio |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for name in (name for name in BLOCKS if name in wanted):
            write_model(name, 100, small)
            sized = {nodes: Path(folder, f"{nodes}.onnx") for nodes in SIZES}
            for nodes, file in sized.items():
                write_model(name, nodes, file)
            rounds = [
                [
                    in_new_process(measure_load, small, file, options.backend)
                    for file in sized.values()
                ]
                for _ in range(ROUNDS)
            ]
            (short, little), (long, much) = np.median(rounds, axis=0)
            ratio = np.median([large[0] / few[0] for few, large in rounds])
            times = f"{short * 1e3:.0f} | {long * 1e3:.0f} | {ratio:.1f}"
            print(
                f"| {name} | {times} | {little:.1f} | {much:.1f} | {much / little:.1f} |",
                flush=True,
            )
        for name in ["layers", "shape arithmetic"] if "runs" in wanted else []:
            write_model(name, 12, path)
            resident = in_new_process(measure_runs, path, options.backend)
            print(
                f"\n{name}, MB after each {RUNS // 10:,} runs:", *(f"{mb:.1f}" for mb in resident)
            )
        if "freeing" in wanted:
            write_model("layers", 12, path)
            resident = in_new_process(measure_after_huge, path, options.backend)
            print(
                "\nMB before a huge input, after it, and after small ones:", *map(round, resident)
            )
            resident = in_new_process(measure_models, options.backend)
            print(
                f"MB after each {MODELS // 10} models that are opened and closed:",
                *map(round, resident),
            )
        if large := [name for name in large_inputs.WORKS if name in wanted]:
            print_large_inputs(large, path, options.backend)
    return 0


if __name__ == "__main__":
    sys.exit(main())
