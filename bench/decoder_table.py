"""SmolLM2-135M in int4: tokens a second beside ONNX Runtime, once their logits agree."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

import host_peers
import nybble
from harness import (
    GPU_WARM_SECONDS,
    BenchError,
    Options,
    Table,
    Turn,
    alternate,
    host_turn,
    megabytes,
    note,
    nybble_bench,
    wait_until_idle,
)
from model_zoo.llama import LlamaConfig, smollm2
from models_table import SHARE_OF_PEERS_ERROR, error_of

MAX_LENGTH = 2048
PROMPT = 128
STEPS = 64
CHAIN = 400
TOLERANCE = 1e-3
TOKENS = np.random.default_rng(0).integers(0, LlamaConfig.vocabulary, MAX_LENGTH).tolist()


class PeerDecoder:
    """ONNX Runtime with past and present in one buffer, so that it copies no cache either."""

    def __init__(self, model: Path, threads: int) -> None:
        import onnxruntime

        self.session = host_peers.onnx_runtime_session(model, threads)
        self.binding, self.length = self.session.io_binding(), 0
        shape = (1, LlamaConfig.key_heads, MAX_LENGTH, LlamaConfig.head_size)
        self.caches = []
        self.binding.bind_output("logits")
        for past, present in zip(
            self.session.get_inputs()[2:], self.session.get_outputs()[1:], strict=True
        ):
            self.caches.append(onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, "f4")))
            self.binding.bind_ortvalue_input(past.name, self.caches[-1])
            self.binding.bind_ortvalue_output(present.name, self.caches[-1])

    def rewind(self, length: int) -> None:
        self.length = length

    def step(self, tokens: Sequence[int]) -> NDArray[Any]:
        self.length += len(tokens)
        feeds = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, self.length), np.int64),
        }
        for name, array in feeds.items():
            self.binding.bind_cpu_input(name, array)
        self.binding.bind_output("logits")
        self.session.run_with_iobinding(self.binding)
        return np.asarray(self.binding.get_outputs()[0].numpy()[0])


def turn_of(decoder: Any, start: int, steps: Sequence[Sequence[int]], warm_seconds: float) -> Turn:
    """Microseconds a token. The cache already holds the first `start`."""

    def times() -> list[float]:
        decoder.rewind(start)
        taken = []
        for tokens in steps:
            began = time.perf_counter()
            decoder.step(tokens)
            taken.append((time.perf_counter() - began) * 1e6 / len(tokens))
        return taken

    def turn() -> float:
        wait_until_idle()
        warm = time.perf_counter() + warm_seconds
        while time.perf_counter() < warm:
            times()
        return statistics.median(us for _ in range(1 + 3 // len(steps)) for us in times())

    return turn


def logits_of(decoder: Any) -> list[NDArray[Any]]:
    steps = [TOKENS[:PROMPT], *([token] for token in TOKENS[PROMPT : PROMPT + STEPS])]
    return [decoder.step(tokens) for tokens in steps]


def compare_logits(kind: str, ours: Any, peer: PeerDecoder, options: Options) -> str:
    """Rounding to int8 is chaotic, so then each side is judged by its distance from float32."""
    if kind == "float32":
        error = error_of(logits_of(ours), logits_of(peer))
        if not error <= TOLERANCE:
            raise BenchError(f"with float32 activations, the logits differ by {error:.1e}")
        return f"With float32 activations, no step's logits differ by more than {error:.0e}."
    exact = PeerDecoder(smollm2(False, options.pretrained), options.threads)
    truth, *sides = ([np.concatenate(logits_of(decoder))] for decoder in (exact, ours, peer))
    own, peers = (error_of(logits, truth) for logits in sides)
    remark = f"nybble's logits are {own:.1e} from those, and ONNX Runtime's {peers:.1e}"
    if not own <= SHARE_OF_PEERS_ERROR * peers:
        raise BenchError(f"with int8 activations in place of float32 ones, {remark}")
    return f"With int8 activations, {remark}."


def memory_while_generating(model: Path, options: Options) -> str:
    before = megabytes("VmRSS")
    decoder = nybble.Decoder(model, options.backend, MAX_LENGTH, options.threads, strict=True)
    marks = []
    for count, token in enumerate(TOKENS[:2000], 1):
        decoder.step([token])
        if count in (10, 1000, 2000):
            marks.append(f"{megabytes('VmRSS') - before:.1f}")
    return f"The decoder's resident MiB after 10, 1,000 and 2,000 tokens: {', '.join(marks)}."


def dispatch_costs_us(options: Options) -> tuple[float, float]:
    """Of a run of one trivial dispatch, and of each further one that waits for the last."""
    times = []
    for count in (1, CHAIN + 1):
        nodes = [helper.make_node("Gather", [f"x{i}", "i"], [f"x{i + 1}"]) for i in range(count)]
        ends = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [2]) for i in (0, count))
        swap = numpy_helper.from_array(np.array([1, 0]), "i")
        graph = helper.make_graph(nodes, "chain", [next(ends)], [next(ends)], [swap])
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 21)]
        ).SerializeToString()
        session = nybble.Session(model, options.backend, strict=True)
        times.append(
            host_turn(
                partial(session.run, None, {"x0": np.ones(2, "f4")}), backend=options.backend
            )()
        )
    return times[0], (times[1] - times[0]) / CHAIN


def step_bytes(length: int) -> float:
    """The weights of the products, with a scale for each 32, and the cache."""
    config = LlamaConfig()
    keys = config.key_heads * config.head_size
    columns = config.layers * (2 * config.width + 2 * keys + 3 * config.hidden) + config.vocabulary
    return config.width * columns * (0.5 + 4 / 32) + 4 * 2 * config.layers * keys * length


class Bound:
    """The least time of a step on a GPU: its dispatches, and one pass over weights and cache."""

    def __init__(self, options: Options, report: dict[str, Any]) -> None:
        self.run_us, self.dispatch_us = dispatch_costs_us(options)
        self.bytes_per_us = report["ceilings"]["memory_gb_per_s"] * 1e3

    def cells(self, decoder: Any, start: int, tokens: Sequence[int]) -> list[str]:
        """A prompt has no such bound, since its arithmetic counts too."""
        if len(tokens) > 1:
            return ["", ""]
        decoder.rewind(start)
        dispatches = len(decoder._decoder.profile(list(tokens))) - 2  # Less the transfers.
        least_us = (
            self.run_us
            + (dispatches - 1) * self.dispatch_us
            + step_bytes(start + 1) / self.bytes_per_us
        )
        return [str(dispatches), f"{1e6 / least_us:.0f}"]

    def remark(self) -> str:
        return (
            f"The bound takes {self.run_us:.0f} µs for a run, {self.dispatch_us:.1f} µs for each "
            f"further dispatch, and {self.bytes_per_us / 1e6:.1f} TB/s."
        )


def measure(options: Options) -> str:
    report = nybble_bench(options, "--case", "Relu(f32[64])", "--backend", options.backend)
    bound = Bound(options, report) if options.backend != "cpu" else None
    headings = ["Work", "Activations", "ONNX Runtime tokens/s", "nybble tokens/s", "Ratio"]
    table = Table(*headings, *(["Dispatches", "Bound tokens/s"] if bound else []))
    table.remarks.append(memory_while_generating(smollm2(True, options.pretrained), options))
    for kind in filter(options.wants, ["float32", "int8"]):
        note(f"{kind} activations")
        model = smollm2(kind == "int8", options.pretrained)
        ours = nybble.Decoder(
            model, options.backend, MAX_LENGTH, options.threads, strict=True, all_logits=True
        )
        peer = PeerDecoder(model, options.threads)
        table.remarks.append(compare_logits(kind, ours, peer, options))

        for start, steps in [(0, [TOKENS[:PROMPT]]), (PROMPT, None), (1024, None), (1984, None)]:
            for decoder in (peer, ours) if start else ():
                decoder.rewind(0)
                decoder.step(TOKENS[:start])
            work = steps or [[token] for token in TOKENS[start : start + 24]]
            turns = {
                "peer": turn_of(peer, start, work, 0),
                "nybble": turn_of(ours, start, work, GPU_WARM_SECONDS if bound else 0),
            }
            peer_us, ours_us = alternate(turns, options.rounds).values()
            name = f"decode after {start} tokens" if start else f"prompt of {PROMPT} tokens"
            rates = [f"{1e6 / peer_us:.0f}", f"{1e6 / ours_us:.0f}", f"{peer_us / ours_us:.2f}"]
            bounds = bound.cells(ours, start, work[0]) if bound else []
            table.rows.append([name, kind, *rates, *bounds])
    if bound:
        table.remarks.append(bound.remark())
    return table.markdown(report, host_peers.versions(), options.rounds)
