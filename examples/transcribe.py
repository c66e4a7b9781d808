"""Transcribes a WAV file with whisper-tiny, thirty seconds at a time.

./dev exec python examples/transcribe.py SPEECH.wav
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import tokenizers
from numpy.typing import NDArray

import nybble
from model_zoo.whisper import (
    RATE,
    SECONDS,
    features_of,
    prompt_and_end,
    read_speech,
    whisper_folder,
)

MOST_TOKENS = 224


class Transcriber:
    def __init__(self, backend: str = "auto", language: str = "en", threads: int = 0) -> None:
        folder = whisper_folder()
        self.encoder = nybble.Session(folder / "encoder_model.onnx", backend, threads)
        self.decoder = nybble.Decoder(
            folder / "decoder_model_merged.onnx", backend, threads=threads
        )
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.prompt, self.end = prompt_and_end(folder, language)

    def __call__(self, samples: NDArray[np.float32]) -> str:
        [states] = self.encoder.run(None, {"input_features": features_of(samples)})
        self.decoder.set_context({"encoder_hidden_states": states})
        tokens = self.decoder.generate(self.prompt, MOST_TOKENS, temperature=0, stop=[self.end])
        return str(self.tokenizer.decode(list(tokens))).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--language", default="en")
    arguments = parser.parse_args()
    try:
        samples = read_speech(arguments.speech)
        transcribe = Transcriber(arguments.backend, arguments.language)
    except (OSError, ValueError) as error:
        parser.exit(1, f"transcribe: {error}\n")
    for start in range(0, len(samples), SECONDS * RATE):
        print(transcribe(samples[start : start + SECONDS * RATE]))


if __name__ == "__main__":
    main()
