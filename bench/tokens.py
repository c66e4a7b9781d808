"""Tokens a second of a language model under `fast`, beside llama.cpp on the same weights.

./dev exec python bench/tokens.py MODEL.onnx [--gguf MODEL.gguf] [--backend vulkan]
"""

from __future__ import annotations

import argparse
import json
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

import nybble
from harness import host_turn

# The long one comes first, so that it raises the clocks of a GPU for the peer.
PROMPTS = {"cpu": (256,), "vulkan": (4096, 512)}
CONTEXT, STEPS, BATCH = 128, 64, 16


def own_rates(model: Path, backend: str) -> dict[str, float]:
    decoder = nybble.Decoder(
        model, backend, max(PROMPTS[backend]), strict=True, precision="fast", batch=BATCH
    )
    tokens = np.random.default_rng(0).integers(0, decoder.vocabulary_size, max(PROMPTS[backend]))

    def read(count: int) -> None:
        decoder.reset()
        decoder.step(tokens[:count])

    def write(sequences: int) -> None:
        generation = nybble.Generation(decoder)
        for i in range(sequences):
            decoder.rewind(CONTEXT, i)
            generation.add(i, [tokens[i]], STEPS, temperature=0)
        list(generation)

    def rate(work: partial[None], count: int) -> float:
        for _ in range(0 if backend == "cpu" else 9):  # By then a shape has its own pipelines.
            work()
        return 1e6 / host_turn(work, count, least_runs=3, backend=backend)()

    rates = {f"prompt of {count}": rate(partial(read, count), count) for count in PROMPTS[backend]}
    decoder.reset()
    decoder.step_batch(dict.fromkeys(range(BATCH), tokens[:CONTEXT]))
    rates["decoding"] = rate(partial(write, 1), STEPS)
    return rates | {f"decoding {BATCH} sequences": rate(partial(write, BATCH), BATCH * STEPS)}


def peer_rates(gguf: Path, backend: str) -> dict[str, float]:
    """From llama-bench, which must be on PATH."""

    def tests(*arguments: object) -> list[float]:
        layers = 0 if backend == "cpu" else 999
        command = ["llama-bench", "-m", gguf, "-ngl", layers, "-fa", 1, "-o", "json", *arguments]
        report = json.loads(subprocess.check_output(list(map(str, command))))
        return [float(np.median(test["samples_ts"])) for test in report]

    prompts = tests("-p", ",".join(map(str, PROMPTS[backend])), "-n", 0, "-ub", 2048)
    rates = {
        f"prompt of {count}": rate for count, rate in zip(PROMPTS[backend], prompts, strict=True)
    }
    return rates | {"decoding": tests("-p", PROMPTS[backend][0], "-n", STEPS, "-d", CONTEXT)[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--gguf", type=Path)
    parser.add_argument("--backend", default="cpu", choices=PROMPTS)
    arguments = parser.parse_args()
    peers = peer_rates(arguments.gguf, arguments.backend) if arguments.gguf else {}
    print("| Work | nybble | llama.cpp | Ratio |\n|---|--:|--:|--:|")
    for work, ours in own_rates(arguments.model, arguments.backend).items():
        peer = f"{peers[work]:,.0f} | {ours / peers[work]:.2f}" if work in peers else "|"
        print(f"| {work} | {ours:,.0f} | {peer} |")


if __name__ == "__main__":
    main()
