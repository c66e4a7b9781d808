"""ImageNet classifiers, from `input` [batch,3,224,224] to `logits` [batch,1000]."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cache import cached, download, export

Images = NDArray[np.float32]

SIZE = 224
CALIBRATION_PHOTOGRAPHS = ("astronaut", "coffee", "rocket", "camera", "coins", "grass")


def photograph(name: str) -> Images:
    """One of scikit-image's sample photographs, cropped and normalised, as a batch of one."""
    from skimage import color, data, transform

    pixels = getattr(data, name)()
    pixels = color.gray2rgb(pixels) if pixels.ndim == 2 else pixels
    side = min(pixels.shape[:2])
    top, left = (pixels.shape[0] - side) // 2, (pixels.shape[1] - side) // 2
    square = transform.resize(pixels[top : top + side, left : left + side], (SIZE, SIZE))
    normalised = (square - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(normalised.transpose(2, 0, 1)[None], dtype=np.float32)


def photographs(*names: str) -> Images:
    return np.concatenate([photograph(name) for name in names])


def seeded_images(count: int, seed: int = 0) -> Images:
    """Noise with both coarse and fine detail."""
    random = np.random.default_rng(seed)
    coarse = random.standard_normal((count, 3, 14, 14)).repeat(16, axis=2).repeat(16, axis=3)
    return (coarse + 0.3 * random.standard_normal(coarse.shape)).astype(np.float32)


def imagenet_labels() -> list[str]:
    labels = json.loads(download("microsoft/resnet-50", "config.json").read_text())["id2label"]
    return [labels[str(i)].split(",")[0] for i in range(len(labels))]


def torch_module(name: str, pretrained: bool, **options: Any) -> Any:
    import torch
    import torchvision
    from safetensors.torch import load_file

    torch.manual_seed(0)
    module = torchvision.models.get_model(name, **options)
    if pretrained:
        module.load_state_dict(load_file(download(f"timm/{name}.a1_in1k", "model.safetensors")))
    else:
        settle_statistics(module)
    return module


def settle_statistics(module: Any) -> None:
    """Without real ones, seeded activations would vanish or explode, and so would any error."""
    import torch

    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.2, 0.6)
            torch.nn.init.normal_(layer.bias, 0.3, 0.2)
        if hasattr(layer, "layer_scale"):  # ConvNeXt starts with its blocks switched off.
            torch.nn.init.uniform_(layer.layer_scale, 0.2, 0.6)
    with torch.no_grad():
        module.train()(torch.from_numpy(seeded_images(4, seed=1)))


def _quantize_with_onnxruntime(source: Path, images: Images, path: Path) -> None:
    from onnxruntime import quantization

    class Batches:
        feeds = iter([{"input": image[None]} for image in images])

        def get_next(self) -> dict[str, Images] | None:
            return next(self.feeds, None)

    quantization.quantize_static(
        source, path, Batches(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def vision_model(name: str, int8: bool = False, pretrained: bool = True) -> Path:
    """A torchvision network such as "resnet50". Only ResNet-18 and ResNet-50 come pretrained."""
    stem = name if pretrained else f"{name}-seeded"
    if not int8:
        example = {"input": seeded_images(1)}
        return cached(
            stem,
            lambda path: export(torch_module(name, pretrained), example, "logits", ["batch"], path),
        )

    def quantize(path: Path) -> None:
        source = vision_model(name, pretrained=pretrained)
        images = photographs(*CALIBRATION_PHOTOGRAPHS) if pretrained else seeded_images(4, seed=2)
        _quantize_with_onnxruntime(source, images, path)

    return cached(f"{stem}-int8", quantize)
