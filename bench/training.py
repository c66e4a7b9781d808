"""Networks that train beside their converted copies: the loss curves and the time of a step."""

from __future__ import annotations

import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import nn

import nybble.torch
from harness import BenchError, Comparison, Options, note

TRAINING_STEPS = 50


def converted(module: Any) -> Any:
    return nybble.torch.convert(copy.deepcopy(module), quiet=True)


class Residual(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


def diffusion_decoder() -> tuple[Any, Callable[[Any], Any]]:
    """Residual blocks of GroupNorm, SiLU and convolution, which enlarge a latent to an image."""

    def stage(inputs: int, outputs: int) -> list[Any]:
        return [nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)]

    layers = [nn.Conv2d(4, 128, 3, padding=1)]
    for width in (128, 64):
        layers += [Residual(*stage(width, width), *stage(width, width)), *stage(width, 64)]
        layers.append(nn.Upsample(scale_factor=2))
    latents = torch.randn(8, 4, 16, 16)
    images = nn.functional.interpolate(latents[:, :3], scale_factor=4, mode="bilinear")
    model = nn.Sequential(*layers, *stage(64, 3))
    return model, lambda net: nn.functional.mse_loss(net(latents), images)


def resnet50() -> tuple[Any, Callable[[Any], Any]]:
    images, labels = torch.randn(8, 3, 96, 96), torch.randint(10, (8,))
    model = torchvision.models.resnet50(num_classes=10, zero_init_residual=True)
    return model, lambda net: nn.functional.cross_entropy(net(images), labels)


def train(
    make: Callable[[], tuple[Any, Callable[[Any], Any]]], table: Comparison, device: str
) -> None:
    torch.manual_seed(0)
    with torch.device(device):
        original, loss_of = make()
    original.to(memory_format=torch.channels_last)
    models = {"PyTorch": original, "nybble": converted(original)}
    optimizers = {side: torch.optim.SGD(net.parameters(), 0.005) for side, net in models.items()}
    losses: dict[str, list[float]] = {side: [] for side in models}
    times: dict[str, list[float]] = {side: [] for side in models}
    for _ in range(TRAINING_STEPS):
        for side, net in models.items():
            start = time.perf_counter()
            optimizers[side].zero_grad()
            (loss := loss_of(net)).backward()
            optimizers[side].step()
            losses[side].append(loss.item())  # Waits for a GPU.
            times[side].append((time.perf_counter() - start) * 1e6)
    theirs, ours = (torch.tensor(curve) for curve in losses.values())
    gap = float(((ours - theirs) / theirs).abs().max())
    if not (gap < 0.01 and theirs[-1] < theirs[0]):
        raise BenchError(f"{make.__name__}: the losses are {ours}, and PyTorch's {theirs}")
    peer_us, ours_us = map(statistics.median, times.values())
    table.add(f"{make.__name__}_training_step", {"nybble": ours_us, "PyTorch": peer_us})
    table.remarks.append(
        f"Over {TRAINING_STEPS} steps, the loss of {make.__name__} falls from {theirs[0]:.3f} to "
        f"{theirs[-1]:.3f}, and the converted model's stays within {gap:.0e} of it, relatively."
    )


def measure_training(options: Options, table: Comparison, device: str) -> None:
    torch.backends.cudnn.allow_tf32 = False  # Its rounding would part the curves.
    for make in (resnet50, diffusion_decoder):
        if options.wants(make.__name__):
            note(make.__name__)
            train(make, table, device)
