"""nybble.torch beside PyTorch on the CPU: single layers, and whole training steps."""

from __future__ import annotations

import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import nn

import host_peers
import nybble.torch
from harness import BenchError, Options, Run, Table, alternate, host_turn, note, nybble_bench

TRAINING_STEPS = 50
# Layer, shape, whether channels are last, and the target over eager PyTorch.
LAYERS = {
    "group_norm_128x128x64x64_nchw": (nn.GroupNorm(32, 128), (128, 128, 64, 64), False, 1.3),
    "group_norm_128x128x64x64_nhwc": (nn.GroupNorm(32, 128), (128, 128, 64, 64), True, 2.0),
    "batch_norm_16x32x256x256_nchw": (nn.BatchNorm2d(32), (16, 32, 256, 256), False, 1.5),
    "group_norm_2x8x4x4": (nn.GroupNorm(2, 8), (2, 8, 4, 4), False, 0),
    "batch_norm_2x8x4x4": (nn.BatchNorm2d(8), (2, 8, 4, 4), False, 0),
}


def converted(module: Any) -> Any:
    return nybble.torch.convert(copy.deepcopy(module))


def both_passes(layer: Any, x: Any, dy: Any) -> Run:
    inputs = [x, *layer.parameters()]
    return lambda: torch.autograd.grad(layer(x), inputs, dy)


def forward_alone(layer: Any, x: Any) -> Run:
    plain = x.detach()
    layer = copy.deepcopy(layer).requires_grad_(False)
    return lambda: layer(plain)


def measure_layer(name: str, options: Options, table: Table) -> None:
    original, shape, last, target = LAYERS[name]
    layout = torch.channels_last if last else torch.contiguous_format
    x, dy = (torch.randn(shape).contiguous(memory_format=layout) for _ in range(2))
    x.requires_grad_()
    layers = {"PyTorch": original, "nybble": converted(original)}
    if target:
        layers["torch.compile"] = torch.compile(copy.deepcopy(original))
    runs = {side: both_passes(layer, x, dy) for side, layer in layers.items()}
    for ours, theirs in zip(runs["nybble"](), runs["PyTorch"](), strict=True):
        if not (ours - theirs).norm() <= 1e-3 * theirs.norm():
            raise BenchError(f"{name}: the gradients are not PyTorch's")
    rows = {f"{name}_both": runs}
    if not target:
        rows[f"{name}_forward"] = {side: forward_alone(layer, x) for side, layer in layers.items()}
    for row, sides in rows.items():
        turns = {side: host_turn(run, least_runs=3) for side, run in sides.items()}
        times = alternate(turns, options.rounds)
        ours_us = times.pop("nybble")
        table.add(
            row,
            ours_us,
            times,
            f"{target:.2f}" * bool(target),
            times["PyTorch"] >= target * ours_us,
        )


def measure_against_copy(name: str, options: Options, table: Table) -> None:
    x, y = torch.randn(2, 128, 128, 64, 64)
    arguments = ["--suite", "norm", "--filter", name, "--backend", "cpu", "--iterations", 10]
    turns = {
        "a copy": host_turn(lambda: y.copy_(x)),
        "nybble": lambda: float(nybble_bench(options, *arguments)["cases"][0]["wall_us"]),
    }
    times = alternate(turns, options.rounds)
    ours_us = times.pop("nybble")
    table.add(name, ours_us, times, "0.80", ours_us <= 1.25 * times["a copy"])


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


def measure_training(make: Callable[[], tuple[Any, Callable[[Any], Any]]], table: Table) -> None:
    torch.manual_seed(0)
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
            times[side].append((time.perf_counter() - start) * 1e6)
            losses[side].append(loss.item())
    theirs, ours = (torch.tensor(curve) for curve in losses.values())
    gap = float(((ours - theirs) / theirs).abs().max())
    if not (gap < 0.01 and theirs[-1] < theirs[0]):
        raise BenchError(f"{make.__name__}: the losses are {ours}, and PyTorch's {theirs}")
    peer_us, ours_us = map(statistics.median, times.values())
    table.add(f"{make.__name__}_training_step", ours_us, {"PyTorch": peer_us}, "", False)
    table.remarks.append(
        f"Over {TRAINING_STEPS} steps, the loss of {make.__name__} falls from {theirs[0]:.3f} to "
        f"{theirs[-1]:.3f}, and the converted model's stays within {gap:.0e} of it, relatively."
    )


def measure(options: Options) -> str:
    table = Table("Work", "Peer", "Peer µs", "nybble µs", "Ratio", "Target ratio", "Met")
    report = nybble_bench(options, "--case", "Relu(f32[64])", "--backend", "cpu")
    torch.set_num_threads(report["device"]["threads"])
    if options.wants(name := "group_norm_128x128x64x64_nchw_forward"):
        measure_against_copy(name, options, table)
    for name in filter(options.wants, LAYERS):
        note(name)
        measure_layer(name, options, table)
    for make in (resnet50, diffusion_decoder):
        if options.wants(make.__name__):
            note(make.__name__)
            measure_training(make, table)
    return table.markdown(report, host_peers.versions(), options.rounds)
