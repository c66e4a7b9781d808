"""Eager norms and training steps by the host's clock, converted beside PyTorch's own."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torchvision
from torch import nn

import host_peers
from harness import Options, Run, Table, alternate, host_turn, note, nybble_bench
from norm_table import both_passes, forward_alone
from nybble.torch import always_use_kernels
from training import converted

# On both sides of the sizes at which nybble.torch starts to use its own kernels.
SHAPES = {
    "cpu": [(2, 8, 4, 4), (4, 64, 16, 16), (8, 64, 32, 32), (32, 512, 7, 7)],
    "cuda": [(2, 8, 4, 4), *((batch, 256, 32, 32) for batch in (4, 16, 32, 64))],
}
CALLS = {"cpu": 1, "cuda": 50}  # Between waits for a GPU.


@contextmanager
def kernels_at_any_size() -> Iterator[None]:
    always_use_kernels()
    try:
        yield
    finally:
        always_use_kernels(False)


def add_row(
    name: str,
    run_of: Callable[[Any], Run],
    original: Any,
    calls: int,
    options: Options,
    table: Table,
) -> None:
    def turn_of(module: Any) -> Callable[[], float]:
        run = run_of(module)

        def on_cuda() -> None:
            for _ in range(calls):
                run()
            torch.cuda.synchronize()

        return host_turn(run if options.backend == "cpu" else on_cuda, calls, 5)

    note(name)
    ours = turn_of(converted(original))
    turns = {"PyTorch": turn_of(original), "nybble": ours, "kernels": kernels_at_any_size()(ours)}
    times = alternate(turns, options.rounds)
    ratios = (f"{times['PyTorch'] / times[side]:.2f}" for side in ("nybble", "kernels"))
    table.rows.append([name, *(f"{times[side]:.1f}" for side in ("PyTorch", "nybble")), *ratios])


def training_step(images: Any, model: Any) -> Run:
    model = copy.deepcopy(model)

    def step() -> None:
        model.zero_grad()
        with torch.autocast("cuda", torch.float16):
            model(images).float().square().mean().backward()

    return step


def measure(options: Options) -> str:
    device = options.backend
    table = Table("Work", "PyTorch µs", "nybble µs", "Ratio", "Ratio with kernels at any size")
    report = nybble_bench(options, "--case", "group_norm(channels=32, size=8)", "--backend", device)
    if device == "cpu":
        torch.set_num_threads(report["device"]["threads"])
    layouts = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
    for shape in SHAPES[device]:
        layers = {"group_norm": nn.GroupNorm(4, shape[1]), "batch_norm": nn.BatchNorm2d(shape[1])}
        layers["frozen_batch_norm"] = nn.BatchNorm2d(shape[1]).eval()
        for kind, layer in layers.items():
            for layout, memory_format in layouts.items():
                x, dy = (
                    torch.randn(shape, device=device).contiguous(memory_format=memory_format)
                    for _ in range(2)
                )
                runs = {
                    "forward": partial(forward_alone, x=x),
                    "both": partial(both_passes, x=x.requires_grad_(), dy=dy),
                }
                for passes, run_of in runs.items():
                    name = f"{kind}_{'x'.join(map(str, shape))}_{layout}_{passes}"
                    if options.wants(name):
                        add_row(name, run_of, layer.to(device), CALLS[device], options, table)
    for batch in (8, 32, 128) if device == "cuda" else ():
        if options.wants(name := f"resnet50_{batch}x224x224_f16_training_step"):
            last: dict[str, Any] = {"device": device, "memory_format": torch.channels_last}
            images = torch.randn(batch, 3, 224, 224).to(**last)
            model = torchvision.models.resnet50().to(**last)
            add_row(name, partial(training_step, images), model, 2, options, table)
    return table.markdown(report, host_peers.versions(), options.rounds)
