"""Small programs on libraries that import onnxruntime, each run in a process of its own."""

from __future__ import annotations

import os
import pickle
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .cache import FOLDER, download, installed_apart
from .text import REPOSITORY

# Gives what must be equal on any runtime, and numbers that must be close.
Job = Callable[[], tuple[Any, Any]]

SENTENCES = [
    "The ferry leaves the harbour at a quarter past nine.",
    "Bread needs flour, water, salt and a good deal of patience.",
    "A quantized model stores each of its weights in eight bits or fewer.",
    "It rained.",
]


def _minilm_folder() -> str:
    folder = FOLDER / "minilm-folder"
    names = ["config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]
    if not (folder / "model.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for name in [*names, "onnx/model.onnx"]:
            shutil.copy(download(REPOSITORY, name), folder / "partial")
            (folder / "partial").replace(folder / Path(name).name)
    return str(folder)


def rapidocr() -> Job:
    """Reads a scanned page"""
    import skimage.data
    from rapidocr import RapidOCR

    reader, page = RapidOCR(params={"Global.log_level": "error"}), skimage.data.page()

    def job() -> tuple[Any, Any]:
        result = reader(page)
        return result.txts, result.scores

    return job


def magika() -> Job:
    """Identifies five files"""
    from magika import Magika

    identifier = Magika()
    root = Path(__file__).parents[2]
    names = ["README.md", "dev", "pyproject.toml", "include/nybble/nybble.h", "CMakePresets.json"]

    def job() -> tuple[Any, Any]:
        results = identifier.identify_paths([root / name for name in names])
        return [str(result.output.label) for result in results], [r.score for r in results]

    return job


def piper() -> Job:
    """Speaks two sentences"""
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(download("rhasspy/piper-voices", f) for f in (file, f"{file}.json")))
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def job() -> tuple[Any, Any]:
        chunks = voice.synthesize(" ".join(SENTENCES[:2]), without_noise)
        sound = np.concatenate([chunk.audio_float_array for chunk in chunks])
        return len(sound), sound

    return job


def silero_vad() -> Job:
    """Finds the speech in a recording"""
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    path = FOLDER / "speech.npy"  # Kept, so that every runtime hears the same.
    if not path.exists():
        speech = piper()()[1]
        at_16_khz = np.interp(np.arange(0, len(speech), 22050 / 16000), range(len(speech)), speech)
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.save(path, np.tile(np.pad(at_16_khz, 16000), 2).astype(np.float32))
    sound, model = torch.from_numpy(np.load(path)), load_silero_vad(onnx=True)
    return lambda: (get_speech_timestamps(sound, model), model.audio_forward(sound, 16000).numpy())


def fastembed() -> Job:
    """Embeds 32 sentences"""
    from fastembed import TextEmbedding

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = TextEmbedding(name, specific_model_path=_minilm_folder())

    def job() -> tuple[Any, Any]:
        vectors = np.stack(list(model.embed(SENTENCES * 8)))
        return vectors.shape, vectors

    return job


def optimum() -> Job:
    """Encodes four sentences, without and with IOBinding"""
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(_minilm_folder())
    model = ORTModelForFeatureExtraction.from_pretrained(_minilm_folder())

    def job() -> tuple[Any, Any]:
        tokens, states = tokenizer(SENTENCES, padding=True, return_tensors="pt"), []
        for binds in (False, True):
            model.use_io_binding = binds
            states.append(model(**tokens).last_hidden_state.numpy())
        return states[0].shape, np.stack(states)

    return job


LIBRARIES = {f.__name__: f for f in (rapidocr, magika, piper, silero_vad, fastembed, optimum)}


class Worker:
    """One library's job in another process, on `runtime`: "onnxruntime" or "nybble"."""

    def __init__(self, library: str, runtime: str) -> None:
        packages = installed_apart("onnxruntime-user-packages.txt", "six users of onnxruntime")
        folders = [packages, Path(__file__).parents[1], os.environ.get("PYTHONPATH", "")]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        switch = ["-m", "nybble.ort"] if runtime == "nybble" else []
        command = [sys.executable, *switch, "-m", __name__, library]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env)

    def run(self) -> tuple[float, str, Any, Any]:
        """The job's seconds, the module that it had for onnxruntime, and its two results."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(b"\n")
        self._process.stdin.flush()
        reply: tuple[float, str, Any, Any] = pickle.load(self._process.stdout)
        return reply

    def close(self) -> None:
        self._process.communicate()


def _serve(library: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the libraries print must not mix with the replies.
    warnings.simplefilter("ignore", FutureWarning)
    job = LIBRARIES[library]()
    for _ in sys.stdin:
        start = time.perf_counter()
        results = job()
        seconds = time.perf_counter() - start
        pickle.dump((seconds, sys.modules["onnxruntime"].__name__, *results), replies)
        replies.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
