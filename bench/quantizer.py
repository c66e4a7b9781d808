"""Compares nybble's quantizer with ONNX Runtime's, on real data that calibration never saw.

ONNX Runtime runs every model, so that nybble is not its own judge. wav2vec2 needs espeak-ng.

Usage: ./dev exec python bench/quantizer.py [--no-peer] [--threads N] [MODEL ...]
"""

from __future__ import annotations

import argparse
import itertools
import logging
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import nybble
import quantizer_data as data
from quantizer_data import Feeds

STATIC_MODELS = ("wav2vec2", "dinov2", "vit", "resnet50", "mobilenetv3", "efficientnet")
PROSE_TOKENS, CONTEXT = 2048, 512
Score = Callable[[list[Any], list[Any]], str]  # From the actual and the expected outputs.


def first_outputs(model: Path, samples: list[Feeds], threads: int) -> list[Any]:
    """Computes each node as it is written. Fused, ONNX Runtime's int8 sums saturate on AVX2."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options)
    return [session.run([session.get_outputs()[0].name], feeds)[0][0] for feeds in samples]


def log_softmax(logits: Any) -> Any:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def divergence(actual: list[Any], expected: list[Any]) -> str:
    rows = []
    for a, e in zip(actual, expected, strict=True):
        wanted = log_softmax(e)
        rows.append((np.exp(wanted) * (wanted - log_softmax(a))).sum(-1))
    return f"KL {np.concatenate(rows).mean():.3f}"


def agreement(actual: list[Any], expected: list[Any]) -> str:
    return f"{np.mean(np.argmax(actual, -1) == np.argmax(expected, -1)):.1%} of top classes agree"


def cosine(actual: list[Any], expected: list[Any]) -> str:
    a, e = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (actual, expected))
    return f"cosine {(a * e).sum(-1).mean():.4f}"


def transcript(logits: Any) -> str:
    letters = data.speech_letters()
    spelled = "".join(letters[n] for n, _ in itertools.groupby(logits.argmax(-1)) if n != 0)
    return " ".join(spelled.replace("|", " ").split())


def edit_distance(a: str, b: str) -> int:
    row = list(range(len(b) + 1))
    for i, x in enumerate(a):
        above, row = row, [i + 1]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def character_errors(actual: list[Any], expected: list[Any]) -> str:
    wanted = [transcript(logits) for logits in expected]
    errors = sum(map(edit_distance, map(transcript, actual), wanted))
    return f"{errors / sum(map(len, wanted)):.1%} of characters differ"


@dataclass
class Comparison:
    source: Path
    output: Path
    held_out: list[Feeds]
    score: Score
    threads: int

    def __post_init__(self) -> None:
        self.expected = first_outputs(self.source, self.held_out, self.threads)

    def report(self, label: str, remark: str = "") -> None:
        result = self.score(first_outputs(self.output, self.held_out, self.threads), self.expected)
        size = self.output.stat().st_size / 1e6
        print(f"  {label:<28} {size:6.1f} MB  {result}{remark}", flush=True)

    def nybble(self, label: str, *arguments: Any, **options: Any) -> None:
        start = time.process_time()
        report = nybble.quantize(
            self.source, self.output, *arguments, threads=self.threads, **options
        )
        remark = f", {time.process_time() - start:.0f} s of CPU"
        if report.int8_share is not None:
            remark += f", {report.int8_share:.0%} of multiply-adds in int8"
        self.report(f"nybble {label}", remark)


def compare_static(name: str, output: Path, options: argparse.Namespace) -> None:
    if name == "wav2vec2":
        samples = data.speech(36)
        calibration, held_out = samples[:16], samples[16:]
    else:
        calibration = data.crops(data.CALIBRATION_PHOTOGRAPHS, 32, name)
        count = {"dinov2": 24, "vit": 60}.get(name, 120)
        held_out = data.crops(data.HELD_OUT_PHOTOGRAPHS, count, name)
    score = {"wav2vec2": character_errors, "dinov2": cosine}.get(name, agreement)
    comparison = Comparison(data.float_model(name), output, held_out, score, options.threads)
    comparison.nybble("static_int8", "static_int8", calibration)
    if options.no_peer:
        return

    class Reader:
        samples = iter(calibration)

        def get_next(self) -> Feeds | None:
            return next(self.samples, None)

    quantization.quantize_static(
        comparison.source,
        output,
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    comparison.report("ONNX Runtime")


def compare_smollm2(output: Path, options: argparse.Namespace) -> None:
    held_out = data.prose(PROSE_TOKENS, CONTEXT)
    source = data.float_model("smollm2")
    comparison = Comparison(source, output, held_out, divergence, options.threads)
    comparison.nybble("int4, quick", "int4", quick=True)
    comparison.nybble("int4", "int4")
    comparison.nybble("int4, at most 106 MB", "int4", max_size=106_000_000)
    if options.no_peer:
        return
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, output)
    comparison.report("ONNX Runtime")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", choices=["smollm2", *STATIC_MODELS])
    parser.add_argument("--no-peer", action="store_true", help="skip ONNX Runtime's quantizer")
    parser.add_argument("--threads", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in options.models or ["smollm2", *STATIC_MODELS]:
        print(name)
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "quantized.onnx"
            if name == "smollm2":
                compare_smollm2(output, options)
            else:
                compare_static(name, output, options)


if __name__ == "__main__":
    main()
