"""The real-model suite: networks as their publishers and PyTorch's exporters write them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import conversions, text
from .cache import cached, download
from .exporters import EXPORTERS, export_with, use_export_packages
from .vision import photograph, seeded_images, settle_statistics, torch_module

Feeds = Mapping[str, NDArray[Any]]

CLASSIFIERS = (
    "convnext_tiny",
    "densenet121",
    "efficientnet_b0",
    "googlenet",
    "mobilenet_v3_large",
    "regnet_y_800mf",
    "resnet18",
    "resnext50_32x4d",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
    "swin_t",
)
SEGMENTERS = ("deeplabv3_mobilenet_v3_large", "fcn_resnet50", "lraspp_mobilenet_v3_large")
MINILM_VARIANTS = ("fp16", "int8", "uint8", "quantized", "q4", "q4f16", "bnb4")
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
COCO_CAT = 17


@dataclass(frozen=True)
class Network:
    name: str
    file: Callable[[], Path]
    feeds: Callable[[], Feeds]
    strict: bool = False  # Every node must stay on the chosen backend.
    original: Callable[[], Path] | None = None  # The float32 model that this one approximates.
    optional: bool = False  # Not every mirror of the hub has it.
    # What the outputs mean, where that can be told: a complaint, or nothing.
    complaint: Callable[[Sequence[NDArray[Any]]], str] = lambda outputs: ""


@dataclass(frozen=True)
class Source:
    """A PyTorch module, and how to export it."""

    name: str
    module: Callable[[], Any]
    feeds: Callable[[], Feeds]
    call: Callable[..., Any] = lambda module, *inputs: module(*inputs)
    varying: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    exporters: Sequence[str] = EXPORTERS

    def networks(self, seeded: bool = False, **details: Any) -> Iterator[Network]:
        def write(exporter: str, path: Path) -> None:
            use_export_packages()
            export_with(exporter, self.module(), self.call, self.feeds(), self.varying, path)

        for exporter in self.exporters:
            stem = f"{self.name}-{exporter}{'-seeded' if seeded else ''}"
            file = partial(cached, stem, partial(write, exporter))
            yield Network(f"{self.name}/{exporter}", file, self.feeds, **details)


def _noise(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _images() -> Feeds:
    return {"input": seeded_images(1)}


def _cat() -> Feeds:
    return {"input": photograph("chelsea")}


def _tokens() -> Feeds:
    return text.seeded_tokens(2, 64)


def _mask_rcnn() -> Any:
    """Its files hold branches and a loop that the detections decide."""
    import torch
    import torchvision

    torch.manual_seed(0)
    limits = {"rpn_post_nms_top_n_test": 50, "box_detections_per_img": 5}
    module = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=4, min_size=224, max_size=224, **limits
    )
    settle_statistics(module.backbone)
    return module


def _torchvision() -> Iterator[Network]:
    for name in CLASSIFIERS:
        options = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
        module = partial(torch_module, name, False, **options)
        yield from Source(name, module, _images).networks(strict=True)
    for name in SEGMENTERS:
        module = partial(torch_module, name, False, weights_backbone=None)
        yield from Source(name, module, _images, lambda net, x: net(x)["out"]).networks()
    yield from Source(
        "maskrcnn_resnet50_fpn",
        _mask_rcnn,
        lambda: {"input": seeded_images(1)[0]},
        lambda net, image: tuple(net([image])[0].values()),
        exporters=["script"],
    ).networks(complaint=lambda outputs: "" if len(outputs[0]) else "it detects nothing")


def _transformer(kind: str, repository: str, pretrained: bool, **settings: Any) -> Any:
    """Seeded, it has its class's default sizes, which are those of `repository`."""
    import torch
    import transformers

    model = getattr(transformers, kind)
    if pretrained:
        for file in ("config.json", "model.safetensors"):
            download(repository, file)
        return model.from_pretrained(repository)
    torch.manual_seed(0)
    return model(model.config_class(**settings))


def _misses_the_cat(outputs: Sequence[NDArray[Any]]) -> str:
    odds = np.exp(outputs[0][0])
    found = (odds[:, COCO_CAT] > 0.9 * odds.sum(axis=1)).any()
    return "" if found else "it does not detect the cat"


def _transformers(pretrained: bool) -> Iterator[Network]:
    load = partial(_transformer, pretrained=pretrained)
    seeded = not pretrained
    vit = partial(load, "ViTForImageClassification", "google/vit-base-patch16-224", num_labels=1000)
    yield from Source("vit", vit, _cat, lambda net, x: net(x).logits).networks(seeded, strict=True)
    yield from Source(
        "bert",
        partial(load, "BertModel", "google-bert/bert-base-uncased"),
        _tokens,
        lambda net, ids, mask, types: net(ids, mask, types).to_tuple(),
        dict.fromkeys(text.seeded_tokens(1, 1), ("batch", "sequence")),
    ).networks(seeded, strict=True)
    yield from Source(
        "detr",
        partial(load, "DetrForObjectDetection", "facebook/detr-resnet-50"),
        _cat,
        lambda net, x: net(x).to_tuple()[:2],
    ).networks(seeded, **({"complaint": _misses_the_cat} if pretrained else {}))

    whisper = partial(load, "WhisperForConditionalGeneration", "openai/whisper-tiny")
    yield from Source(
        "whisper_encoder",
        lambda: whisper().model.encoder,
        lambda: {"features": 0.3 * _noise(1, 80, 3000)},
        lambda net, x: net(x).last_hidden_state,
    ).networks(seeded)
    yield from Source(
        "whisper_decoder",
        whisper,
        lambda: {"ids": text.seeded_tokens(1, 16)["input_ids"], "audio": _noise(1, 1500, 384)},
        lambda net, ids, audio: net.proj_out(
            net.model.decoder(ids, ids >= 0, audio, use_cache=False).last_hidden_state
        ),
        {"ids": (None, "sequence")},
    ).networks(seeded)


def _stable_diffusion_vae() -> Any:
    import diffusers
    import torch

    torch.manual_seed(0)
    return diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
    )


def _phonemes() -> Feeds:
    ids = np.random.default_rng(0).integers(14, 60, (1, 41))
    ids[:, 1::2] = 0  # Piper puts a blank between phonemes.
    scales = np.array([0, 1, 0], np.float32)  # No noise, since no two runtimes draw the same.
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def _published() -> Iterator[Network]:
    yield Network("minilm", text.minilm, _tokens)
    for variant in MINILM_VARIANTS:
        file = partial(download, text.REPOSITORY, f"onnx/model_{variant}.onnx")
        yield Network(f"minilm_{variant}", file, _tokens, original=text.minilm, optional=True)
    yield Network("piper", partial(download, "rhasspy/piper-voices", PIPER_VOICE), _phonemes)


def _converted(pretrained: bool) -> Iterator[Network]:
    original = partial(text.minilm, pretrained=pretrained)
    for name, convert in conversions.BY_NAME.items():
        stem = f"minilm-{name}{'' if pretrained else '-seeded'}"
        file = partial(cached, stem, partial(conversions.write, convert, original))
        yield Network(f"minilm/{name}", file, _tokens, original=original)


def networks(pretrained: bool = True) -> list[Network]:
    """Without `pretrained` nothing is downloaded, and files that only the hub has are left out."""
    vae = Source(
        "vae_decoder",
        _stable_diffusion_vae,
        lambda: {"latent": _noise(1, 4, 16, 16)},
        lambda net, latent: net.decode(latent).sample,
    )
    return [
        *_torchvision(),
        *_transformers(pretrained),
        *vae.networks(strict=True),
        *_converted(pretrained),
        *(_published() if pretrained else ()),
    ]
