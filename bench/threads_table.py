"""Networks on the CPU at each number of threads, beside ONNX Runtime, and under `fast`."""

from __future__ import annotations

from functools import partial

import host_peers
import nybble
from gpu_models_table import Row, feeds_of, file_of
from harness import (
    BenchError,
    Options,
    Run,
    Table,
    alternate,
    host_turn,
    note,
    nybble_bench,
    same_work,
)
from models_table import error_of

ROWS = [
    Row("resnet50", "exact", (1,)),
    Row("resnet50", "int8", (1,)),
    Row("mobilenet_v2", "exact", (1,)),
    Row("encoder 12x768", "exact", (1, 128)),
]
LARGEST_FAST_ERROR = 2e-2


def measure_row(row: Row, threads: int, rounds: int) -> list[str]:
    note(f"{row.name} on {threads} threads")
    file, feeds = file_of(row.model, row.form), feeds_of(row)
    exact = partial(nybble.Session(file, "cpu", threads, True).run, None, feeds)
    fast = partial(nybble.Session(file, "cpu", threads, True, "fast").run, None, feeds)
    if not (error := error_of(fast(), exact())) <= LARGEST_FAST_ERROR:
        raise BenchError(f"{row.name}: under fast, its error is {error:.1e}")
    runs: dict[str, Run] = {
        "peer": same_work(host_peers.onnx_runtime(file, feeds, threads), exact()[0]),
        "exact": exact,
    }
    if error > 0:
        runs["fast"] = fast
    ms = {
        side: us / 1e3
        for side, us in alternate(
            {side: host_turn(run, least_runs=3) for side, run in runs.items()}, rounds
        ).items()
    }
    cells = [f"{ms['peer']:.2f}", f"{ms['exact']:.2f}", f"{ms['peer'] / ms['exact']:.2f}"]
    gain = (
        [f"{ms['fast']:.2f}", f"{ms['exact'] / ms['fast']:.2f}", f"{error:.0e}"]
        if error > 0
        else [""] * 3
    )
    return [row.name.replace("exact, ", ""), str(threads), *cells, *gain]


def measure(options: Options) -> str:
    if not (rows := [row for row in ROWS if options.wants(row.name)]):
        raise BenchError(f"no row matches; they are {'; '.join(row.name for row in ROWS)}")
    report = nybble_bench(options, "--case", "Relu(f32[64])", "--backend", "cpu")
    most = report["device"]["threads"]
    table = Table(
        "Model", "Threads", "ONNX Runtime ms", "nybble ms", "Ratio", "Fast ms", "Gain", "Error"
    )
    for row in rows:
        for threads in sorted({1, min(4, most), min(8, most), most}):
            table.rows.append(measure_row(row, threads, options.rounds))
    return table.markdown(report, host_peers.versions(), options.rounds)
