"""Unmodified libraries, end to end, on ONNX Runtime and on nybble.ort."""

from __future__ import annotations

import contextlib
import time
from functools import partial

import numpy as np
import onnxruntime

from harness import BenchError, Options, Table, alternate, note, nybble_bench
from model_zoo.onnxruntime_users import LIBRARIES, Worker


def turn_of(worker: Worker) -> float:
    time.sleep(0.2)  # The other side's threads spin for a while after their work.
    return worker.run()[0] * 1e6


def measure_library(library: str, rounds: int) -> list[str]:
    with (
        contextlib.closing(Worker(library, "onnxruntime")) as peer,
        contextlib.closing(Worker(library, "nybble")) as ours,
    ):
        (*_, expected, due), (*_, answer, numbers) = peer.run(), ours.run()
        if answer != expected or not np.allclose(numbers, due, atol=1e-3):
            raise BenchError(f"{library} gives another answer on nybble")
        turns = {"peer": partial(turn_of, peer), "nybble": partial(turn_of, ours)}
        peer_us, ours_us = alternate(turns, rounds).values()
    return [f"{peer_us / 1e3:.1f}", f"{ours_us / 1e3:.1f}", f"{peer_us / ours_us:.2f}"]


def measure(options: Options) -> str:
    if options.threads or options.backend != "cpu":
        raise BenchError("each library chooses its threads and provider; see NYBBLE_ORT_BACKEND")
    report = nybble_bench(options, "--case", "Relu(f32[64])", "--backend", "cpu")
    table = Table("Library", "Work", "ONNX Runtime ms", "nybble ms", "Ratio")
    for library in filter(options.wants, LIBRARIES):
        cells = measure_library(library, options.rounds)
        note(f"{library}: {' '.join(cells)}")
        table.rows.append([library, LIBRARIES[library].__doc__ or "", *cells])
    return table.markdown(report, [f"ONNX Runtime {onnxruntime.__version__}"], options.rounds)
