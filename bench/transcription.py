"""The time of examples/transcribe.py on a WAV file, beside the same loop on ONNX Runtime.

./dev exec python bench/transcription.py SPEECH.wav
"""

from __future__ import annotations

import argparse
import os
import sys
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))

import numpy as np
from numpy.typing import NDArray

from harness import alternate, host_turn
from host_peers import onnx_runtime_session
from model_zoo.whisper import RATE, SECONDS, features_of, read_speech, whisper_folder
from transcribe import MOST_TOKENS, Transcriber


class Peer:
    """With optimum's two separate decoders, which spare it the merged file's copies."""

    def __init__(self, ours: Transcriber) -> None:
        self.ours = ours
        self.encoder, self.first, self.later = (
            onnx_runtime_session(
                whisper_folder() / f"{name}_model.onnx", len(os.sched_getaffinity(0))
            )
            for name in ("encoder", "decoder", "decoder_with_past")
        )

    def __call__(self, samples: NDArray[np.float32]) -> str:
        [states] = self.encoder.run(None, {"input_features": features_of(samples)})
        feeds = {"input_ids": np.array([self.ours.prompt]), "encoder_hidden_states": states}
        session, tokens = self.first, list[int]()
        while len(tokens) < MOST_TOKENS:
            logits, *presents = session.run(
                None, {x.name: feeds[x.name] for x in session.get_inputs()}
            )
            if (token := int(logits[0, -1].argmax())) == self.ours.end:
                break
            for output, present in zip(session.get_outputs()[1:], presents, strict=True):
                feeds[output.name.replace("present", "past_key_values")] = present
            feeds["input_ids"] = np.array([[token]])
            feeds["cache_position"] = np.array([len(self.ours.prompt) + len(tokens)])
            tokens.append(token)
            session = self.later
        return str(self.ours.tokenizer.decode(tokens)).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--backend", default="cpu")
    arguments = parser.parse_args()
    samples = read_speech(arguments.speech)[: SECONDS * RATE]
    ours = Transcriber(arguments.backend)
    peer = Peer(ours)
    if (text := ours(samples)) != peer(samples):
        sys.exit(f"the transcripts differ:\n{text}\n{peer(samples)}")
    turns = {
        "nybble": host_turn(partial(ours, samples), least_runs=2),
        "ONNX Runtime": host_turn(partial(peer, samples), least_runs=2),
    }
    print(f"{len(samples) / RATE:.1f} s of speech: {text}")
    for side, microseconds in alternate(turns, 5).items():
        print(f"{side}: {microseconds / 1e3:.0f} ms")


if __name__ == "__main__":
    main()
