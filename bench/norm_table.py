"""nybble.torch beside PyTorch on the CPU: single layers, and whole training steps."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
from torch import nn

import host_peers
from harness import BenchError, Comparison, Options, Run, alternate, host_turn, note, nybble_bench
from training import converted, measure_training

# Layer, shape, and whether channels are last.
LAYERS = {
    "group_norm_128x128x64x64_nchw": (nn.GroupNorm(32, 128), (128, 128, 64, 64), False),
    "group_norm_128x128x64x64_nhwc": (nn.GroupNorm(32, 128), (128, 128, 64, 64), True),
    "batch_norm_16x32x256x256_nchw": (nn.BatchNorm2d(32), (16, 32, 256, 256), False),
    "group_norm_2x8x4x4": (nn.GroupNorm(2, 8), (2, 8, 4, 4), False),
    "batch_norm_2x8x4x4": (nn.BatchNorm2d(8), (2, 8, 4, 4), False),
}


def both_passes(layer: Any, x: Any, dy: Any) -> Run:
    inputs = [x, *layer.parameters()]
    return lambda: torch.autograd.grad(layer(x), inputs, dy)


def forward_alone(layer: Any, x: Any) -> Run:
    plain = x.detach()
    layer = copy.deepcopy(layer).requires_grad_(False)
    return lambda: layer(plain)


def measure_layer(name: str, options: Options, table: Comparison, device: str = "cpu") -> None:
    original, shape, last = LAYERS[name]
    is_tiny = math.prod(shape) < 1000
    layout = torch.channels_last if last else torch.contiguous_format
    x, dy = (torch.randn(shape, device=device).contiguous(memory_format=layout) for _ in range(2))
    x.requires_grad_()
    layers = {"PyTorch": original.to(device), "nybble": converted(original)}
    if not is_tiny:
        layers["torch.compile"] = torch.compile(copy.deepcopy(original))
    runs = {side: both_passes(layer, x, dy) for side, layer in layers.items()}
    for ours, theirs in zip(runs["nybble"](), runs["PyTorch"](), strict=True):
        if not (ours - theirs).norm() <= 1e-3 * theirs.norm():
            raise BenchError(f"{name}: the gradients are not PyTorch's")
    rows = {f"{name}_both": runs}
    if is_tiny:
        rows[f"{name}_forward"] = {side: forward_alone(layer, x) for side, layer in layers.items()}
    for row, sides in rows.items():
        turns = {side: host_turn(run, least_runs=3) for side, run in sides.items()}
        table.add(row, alternate(turns, options.rounds))


def measure_against_copy(name: str, options: Options, table: Comparison) -> None:
    x, y = torch.randn(2, 128, 128, 64, 64)
    arguments = ["--suite", "norm", "--filter", name, "--backend", "cpu", "--iterations", 10]
    turns = {
        "a copy": host_turn(lambda: y.copy_(x)),
        "nybble": lambda: float(nybble_bench(options, *arguments)["cases"][0]["wall_us"]),
    }
    table.add(name, alternate(turns, options.rounds))


def measure(options: Options) -> str:
    table = Comparison()
    report = nybble_bench(options, "--case", "Relu(f32[64])", "--backend", "cpu")
    torch.set_num_threads(report["device"]["threads"])
    if options.wants(name := "group_norm_128x128x64x64_nchw_forward"):
        measure_against_copy(name, options, table)
    for name in filter(options.wants, LAYERS):
        note(name)
        measure_layer(name, options, table)
    measure_training(options, table, "cpu")
    return table.markdown(report, host_peers.versions(), options.rounds)
