"""The real models and data on which bench/quantizer.py judges the quantizers."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
import model_zoo
from model_zoo import llama
from model_zoo.cache import cached, download, export
from model_zoo.exporters import use_export_packages

Feeds = dict[str, Any]

TIMM = {"mobilenetv3": "mobilenetv3_large_100.ra_in1k", "efficientnet": "efficientnet_b0.ra_in1k"}
TRANSFORMERS = {
    "vit": ("ViTForImageClassification", "google/vit-base-patch16-224", "logits"),
    "dinov2": ("Dinov2Model", "facebook/dinov2-small", "pooler_output"),
    "wav2vec2": ("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", "logits"),
}
VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
CALIBRATION_PHOTOGRAPHS = ("astronaut", "rocket", "motorcycle", "coins", "grass", "retina")
HELD_OUT_PHOTOGRAPHS = ("chelsea", "coffee", "camera", "clock", "brick", "hubble_deep_field")


def _export_transformer(name: str, path: Path) -> None:
    use_export_packages()
    import torch
    import transformers

    kind, repository, output = TRANSFORMERS[name]

    class OneOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.inner = getattr(transformers, kind).from_pretrained(
                repository, attn_implementation="eager"
            )

        def forward(self, x: Any) -> Any:
            return self.inner(x)[output]

    is_audio = name == "wav2vec2"
    example = np.ones((1, 16000) if is_audio else (1, 3, 224, 224), np.float32)
    with torch.no_grad():
        export(OneOutput(), {"input": example}, output, ["batch", "time"][: 1 + is_audio], path)


def _export_timm(name: str, path: Path) -> None:
    use_export_packages()
    import timm
    from safetensors.torch import load_file

    module = timm.create_model(TIMM[name])
    module.load_state_dict(load_file(download(f"timm/{TIMM[name]}", "model.safetensors")))
    export(module, {"input": model_zoo.seeded_images(1)}, "logits", ["batch"], path)


def float_model(name: str) -> Path:
    if name == "resnet50":
        return model_zoo.vision_model(name)
    if name == "smollm2":
        return cached(
            "smollm2-float",
            lambda path: onnx.save(
                llama.llama_model(llama.LlamaConfig(), llama._smollm2_weights()), path
            ),
        )
    write = _export_timm if name in TIMM else _export_transformer
    return cached(f"{name}-pretrained", lambda path: write(name, path))


def crops(names: tuple[str, ...], count: int, model: str) -> list[Feeds]:
    """Seeded square parts of scikit-image's photographs, half of them mirrored."""
    from PIL import Image
    from skimage import data

    random = np.random.default_rng(0)
    pictures = [
        Image.fromarray(data.stereo_motorcycle()[0] if n == "motorcycle" else getattr(data, n)())
        for n in names
    ]
    mean, spread = (0.5, 0.5) if model == "vit" else ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    samples = []
    for i in range(count):
        picture = pictures[i % len(pictures)].convert("RGB")
        side = int(min(picture.size) * random.uniform(0.6, 1))
        left, top = (int(random.integers(size - side + 1)) for size in picture.size)
        square = picture.resize((224, 224), box=(left, top, left + side, top + side))
        pixels = (np.asarray(square)[:, :: random.choice([-1, 1])] / 255 - mean) / spread
        samples.append({"input": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)})
    return samples


def sentences(count: int, longest: int = 200) -> list[str]:
    """From Python's own documentation, which every installation has."""
    from pydoc_data.topics import topics

    prose = " ".join(" ".join(topics.values()).split())
    plain = {s + "." for s in prose.split(". ") if s.replace(" ", "").replace(",", "").isalpha()}
    chosen = sorted(sentence for sentence in plain if 40 < len(sentence) < longest)
    return [chosen[i] for i in np.random.default_rng(0).permutation(len(chosen))[:count]]


def phonemes(sentence: str) -> Feeds:
    """The Piper voice's inputs, without its noise. This needs the program espeak-ng."""
    ids = json.loads(download(VOICE[0], VOICE[1] + ".json").read_text())["phoneme_id_map"]
    spelled = subprocess.check_output(["espeak-ng", "-q", "--ipa", "-v", "en-us", sentence])
    letters = [c for c in " ".join(spelled.decode().split()) + "." if c in ids]
    numbers = [ids[c][0] for c in f"^_{'_'.join(letters)}_$"]
    return {
        "input": np.array([numbers]),
        "input_lengths": np.array([len(numbers)]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def heard(sound: Any) -> Feeds:
    """The voice's output as wav2vec2's input."""
    from scipy.signal import resample_poly

    sound = resample_poly(sound.ravel(), 16000, 22050)
    return {"input": ((sound - sound.mean()) / sound.std())[None].astype(np.float32)}


def speech(count: int) -> list[Feeds]:
    voice = onnxruntime.InferenceSession(download(*VOICE))
    return [heard(voice.run(None, phonemes(text))[0]) for text in sentences(count, longest=75)]


def speech_letters() -> dict[int, str]:
    numbers = json.loads(download(TRANSFORMERS["wav2vec2"][1], "vocab.json").read_text())
    return {number: letter for letter, number in numbers.items()}


def prose(count: int, context: int) -> list[Feeds]:
    """English that no calibration sees: the plain paragraphs of Python's documentation."""
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    paragraphs = (p for name in sorted(topics) for p in topics[name].split("\n\n"))
    plain = (" ".join(p.split()) for p in paragraphs if len(p) > 300 and not set(p) & set('"*=>|'))
    tokenizer = Tokenizer.from_file(str(download(llama.SMOLLM2, "tokenizer.json")))
    tokens = np.array(tokenizer.encode("\n\n".join(dict.fromkeys(plain))).ids[:count])
    config = llama.LlamaConfig()
    empty = np.zeros((1, config.key_heads, 0, config.head_size), np.float32)
    pasts = {
        f"past_key_values.{layer}.{part}": empty
        for layer in range(config.layers)
        for part in ("key", "value")
    }
    return [
        {"input_ids": row, "attention_mask": np.ones_like(row), **pasts}
        for row in tokens.reshape(-1, 1, context)
    ]
