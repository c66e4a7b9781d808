"""Compares nybble's quantizer with ONNX Runtime's: size, SNR on held-out data, and peak memory.

Usage: ./dev exec python bench/quantizer.py [resnet50] [minilm]
"""

from __future__ import annotations

import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
import model_zoo

Feeds = dict[str, Any]


HELD_OUT_PHOTOGRAPHS = ["chelsea", "hubble_deep_field", "immunohistochemistry", "retina", "brick"]
HELD_OUT_PHOTOGRAPHS += ["gravel", "moon", "clock", "page", "cell"]
SENTENCE_COUNT = 128


def sentences() -> list[str]:
    """From Python's own documentation, which every installation has."""
    from pydoc_data.topics import topics

    prose = " ".join(" ".join(topics.values()).split())
    plain = {s + "." for s in prose.split(". ") if s.replace(" ", "").replace(",", "").isalpha()}
    chosen = sorted(sentence for sentence in plain if 40 < len(sentence) < 200)
    return [chosen[i] for i in np.random.default_rng(0).permutation(len(chosen))[:SENTENCE_COUNT]]


def literal_session(model: Path | bytes) -> Any:
    """Computes each node as it is written. Fused, ONNX Runtime's int8 sums saturate on AVX2."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options)


def outputs(model: Path, samples: list[Feeds]) -> Any:
    session = literal_session(model)
    return np.concatenate([session.run(None, feeds)[0].ravel() for feeds in samples])


def activation_bytes(path: Path, feeds: Feeds) -> int:
    """Of every tensor that one run computes."""
    model = onnx.load(path)
    del model.graph.output[:]
    names = [node.output[0] for node in model.graph.node if node.op_type != "Constant"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return sum(x.nbytes for x in literal_session(model.SerializeToString()).run(None, feeds))


def peak_bytes(command: list[str | Path]) -> int:
    """A child's peak starts at its parent's, so a small process starts the command."""
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return 1024 * int(subprocess.check_output([sys.executable, "-S", "-c", launcher, *command]))


class Comparison:
    def __init__(self, source: Path, calibration: list[Feeds], held_out: list[Feeds], folder: Path):
        self.source, self.held_out, self.folder = source, held_out, folder
        self.output = folder / "quantized.onnx"
        for i, feeds in enumerate(calibration):
            np.savez(folder / f"{i:03}.npz", **feeds)
        self.expected = outputs(source, held_out).astype(np.float64)
        size = source.stat().st_size
        largest = max(calibration, key=lambda feeds: sum(x.size for x in feeds.values()))
        limit = 2 * size + activation_bytes(source, largest)
        print(f"{size / 1e6:.1f} MB; twice that and one run's activations is {limit / 1e6:.0f} MB")

    def report(self, label: str, peak: int = 0) -> None:
        noise = np.linalg.norm(outputs(self.output, self.held_out) - self.expected)
        snr = 20 * np.log10(np.linalg.norm(self.expected) / noise)
        memory = f"  peak {peak / 1e6:.0f} MB" if peak else ""
        size = self.output.stat().st_size / 1e6
        print(f"  {label:<62} {size:6.2f} MB {snr:5.1f} dB{memory}", flush=True)

    def nybble(self, options: str, calibrate: bool = False, exclude: tuple[str, ...] = ()) -> None:
        command: list[str | Path] = ["nybble", "quantize", self.source, "-o", self.output]
        command += options.split() + [f"--exclude={name}" for name in exclude]
        peak = peak_bytes([*command, "--calibration", self.folder] if calibrate else command)
        onnx.checker.check_model(self.output)
        notes = [", calibrated"] * calibrate + [", float embeddings"] * bool(exclude)
        self.report(f"nybble {options}{''.join(notes)}", peak)


def compare_resnet50(folder: Path) -> None:
    calibration, held_out = (
        [{"input": model_zoo.photograph(name)} for name in names]
        for names in (model_zoo.vision.CALIBRATION_PHOTOGRAPHS, HELD_OUT_PHOTOGRAPHS)
    )
    comparison = Comparison(model_zoo.vision_model("resnet50"), calibration, held_out, folder)
    for method in ("mse", "percentile", "minmax"):
        comparison.nybble(f"--scheme static_int8 --method {method}", calibrate=True)

    class Reader:
        def __init__(self) -> None:
            self.samples = iter(calibration)

        def get_next(self) -> Feeds | None:
            return next(self.samples, None)

    for method in ("MinMax", "Percentile", "Entropy"):
        quantization.quantize_static(
            comparison.source,
            comparison.output,
            Reader(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod[method],
        )
        comparison.report(f"ONNX Runtime {method}")


def compare_minilm(folder: Path) -> None:
    samples = [model_zoo.tokenize([sentence]) for sentence in sentences()]
    half = len(samples) // 2
    comparison = Comparison(model_zoo.minilm(), samples[:half], samples[half:], folder)
    for symmetric in (True, False):
        quantizer = MatMulNBitsQuantizer(
            onnx.load(comparison.source), block_size=32, is_symmetric=symmetric
        )
        quantizer.process()
        onnx.save(quantizer.model.model, comparison.output)
        comparison.report(f"ONNX Runtime {'symmetric' if symmetric else 'asymmetric'}")
        options = "--scheme int4" if symmetric else "--scheme int4 --asymmetric"
        comparison.nybble(options, exclude=("*embeddings/Gather",))
        comparison.nybble(options)
        comparison.nybble(options, calibrate=True)
    comparison.nybble("--scheme dynamic_int8")


def main() -> None:
    logging.disable(logging.WARNING)
    comparisons = {"resnet50": compare_resnet50, "minilm": compare_minilm}
    for name in sys.argv[1:] or comparisons:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: ", end="")
            comparisons[name](Path(folder))


if __name__ == "__main__":
    main()
