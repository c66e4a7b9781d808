"""Whisper as optimum exports it, and the steps from a WAV file to its input."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cache import FOLDER
from .families import run_exporter

RATE, WINDOW, HOP, BANDS, SECONDS = 16_000, 400, 160, 80, 30


def whisper_folder(name: str = "openai/whisper-tiny") -> Path:
    folder = FOLDER / name.replace("/", "--")
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            task = "--task=automatic-speech-recognition-with-past"
            run_exporter(True, "optimum.exporters.onnx", "--model", name, task, f"{scratch}/model")
            Path(scratch, "model").replace(folder)
    return folder


def read_speech(path: Path) -> NDArray[np.float32]:
    """One channel at Whisper's rate."""
    from scipy.io import wavfile
    from scipy.signal import resample_poly

    rate, samples = wavfile.read(path)
    if samples.dtype.kind != "f":
        half = 2 ** (8 * samples.itemsize - 1)
        samples = samples / half - (samples.dtype.kind == "u")
    mono = samples.reshape(len(samples), -1).mean(1)
    return np.asarray(resample_poly(mono, RATE, rate), np.float32)


def mel_filters() -> NDArray[np.float32]:
    """Slaney's scale: even up to 1 kHz, which is 15 mels, and logarithmic above."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / growth, BANDS + 2)[:, None]
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * growth))
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    slopes = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return np.asarray(slopes.clip(0) * 2 / (high - low), np.float32)


def features_of(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """The log-mel spectrogram of up to 30 seconds."""
    padded = np.pad(np.pad(samples, (0, SECONDS * RATE - len(samples))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1].astype(np.float32))) ** 2
    # Not a matrix product, after which NumPy's threads would spin against the model's.
    levels = np.log10(np.einsum("bf,tf->bt", mel_filters(), power).clip(1e-10))
    return np.asarray((levels.clip(levels.max() - 8)[None] + 4) / 4, np.float32)


def prompt_and_end(folder: Path, language: str) -> tuple[list[int], int]:
    settings: dict[str, Any] = json.loads((folder / "generation_config.json").read_bytes())
    if f"<|{language}|>" not in settings["lang_to_id"]:
        raise ValueError(f"Whisper knows no language {language!r}")
    prompt = [
        settings["decoder_start_token_id"],
        settings["lang_to_id"][f"<|{language}|>"],
        settings["task_to_id"]["transcribe"],
        settings["no_timestamps_token_id"],
    ]
    return prompt, settings["eos_token_id"]
