"""SmolLM2-135M in int4: tokens a second beside ONNX Runtime, once their logits agree."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import host_peers
import nybble
from harness import (
    BenchError,
    Options,
    Table,
    Turn,
    alternate,
    megabytes,
    note,
    nybble_bench,
    wait_until_idle,
)
from model_zoo.llama import LlamaConfig, smollm2

MAX_LENGTH = 2048
PROMPT = 128
STEPS = 64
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


def turn_of(decoder: Any, start: int, steps: Sequence[Sequence[int]]) -> Turn:
    """Microseconds a token. The cache already holds the first `start`."""

    def turn() -> float:
        wait_until_idle()
        taken = []
        for _ in range(1 + 3 // len(steps)):
            decoder.rewind(start)
            for tokens in steps:
                began = time.perf_counter()
                decoder.step(tokens)
                taken.append((time.perf_counter() - began) * 1e6 / len(tokens))
        return statistics.median(taken)

    return turn


def largest_error(ours: Any, peer: PeerDecoder) -> float:
    errors = []
    for tokens in [TOKENS[:PROMPT], *([token] for token in TOKENS[PROMPT : PROMPT + STEPS])]:
        expected = peer.step(tokens)
        errors.append(np.linalg.norm(ours.step(tokens) - expected) / np.linalg.norm(expected))
    return float(np.max(errors))


def memory_while_generating(model: Path, options: Options) -> str:
    before = megabytes("VmRSS")
    decoder = nybble.Decoder(model, options.backend, MAX_LENGTH, options.threads, strict=True)
    marks = []
    for count, token in enumerate(TOKENS[:2000], 1):
        decoder.step([token])
        if count in (10, 1000, 2000):
            marks.append(f"{megabytes('VmRSS') - before:.1f}")
    return f"The decoder's resident MiB after 10, 1,000 and 2,000 tokens: {', '.join(marks)}."


def measure(options: Options) -> str:
    table = Table("Work", "Activations", "ONNX Runtime tokens/s", "nybble tokens/s", "Ratio")
    report = nybble_bench(options, "--case", "Relu(f32[64])", "--backend", options.backend)
    table.remarks.append(memory_while_generating(smollm2(True, options.pretrained), options))
    for kind in filter(options.wants, ["float32", "int8"]):
        note(f"{kind} activations")
        model = smollm2(kind == "int8", options.pretrained)
        ours = nybble.Decoder(
            model, options.backend, MAX_LENGTH, options.threads, strict=True, all_logits=True
        )
        peer = PeerDecoder(model, options.threads)
        error = largest_error(ours, peer)
        if not error <= (TOLERANCE if kind == "float32" else 0.2):  # Each rounds in its own way.
            raise BenchError(f"with {kind} activations, the logits differ by {error:.1e}")
        table.remarks.append(f"With {kind} activations, the logits differ by {error:.0e} at most.")

        for start, steps in [(0, [TOKENS[:PROMPT]]), (PROMPT, None), (1024, None), (1984, None)]:
            sides: dict[str, Any] = {"peer": peer, "nybble": ours}
            for decoder in sides.values() if start else ():
                decoder.rewind(0)
                decoder.step(TOKENS[:start])
            work = steps or [[token] for token in TOKENS[start : start + 24]]
            turns = {side: turn_of(decoder, start, work) for side, decoder in sides.items()}
            peer_us, ours_us = alternate(turns, options.rounds).values()
            name = f"decode after {start} tokens" if start else f"prompt of {PROMPT} tokens"
            rates = [f"{1e6 / peer_us:.0f}", f"{1e6 / ours_us:.0f}", f"{peer_us / ours_us:.2f}"]
            table.rows.append([name, kind, *rates])
    return table.markdown(report, host_peers.versions(), options.rounds)
