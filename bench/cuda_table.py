"""nybble.torch beside PyTorch on a GPU: single layers by their time there, and training steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import host_peers
import nybble.torch
from cuda_peers import graph_turn
from harness import BenchError, Comparison, Options, alternate, note, nybble_bench
from norm_table import measure_layer
from training import measure_training


@dataclass(frozen=True)
class Layer:
    kind: str
    shape: tuple[int, ...]
    dtype: Any = torch.float32
    last: bool = False
    silu: bool = False

    @property
    def name(self) -> str:
        sizes = "x".join(map(str, self.shape))
        traits = "_f16" * (self.dtype == torch.float16) + ("_nhwc" if self.last else "_nchw")
        return f"{self.kind}_norm{'_silu' * self.silu}_{sizes}{traits}"


LAYERS = [
    Layer("group", (256, 256, 128, 128)),
    Layer("group", (256, 256, 128, 128), last=True),
    Layer("group", (2, 320, 64, 64), torch.float16, True, True),
    Layer("group", (1, 128, 512, 512), torch.float16, silu=True),
    Layer("batch", (16, 256, 1, 1)),
    Layer("batch", (16, 32768, 1, 1)),
    Layer("batch", (16, 1536, 33, 33)),
    Layer("batch", (16, 32, 256, 256)),
    Layer("batch", (128, 256, 56, 56), torch.float16, True),
]


def sides_of(layer: Layer) -> dict[str, Callable[..., Any]]:
    """Each is a function of x, the weight and the bias."""
    running = [torch.ones(layer.shape[1], device="cuda") for _ in "mv"]

    def normalize(library: Any, x: Any, weight: Any, bias: Any, **more: Any) -> Any:
        if layer.kind == "group":
            return library.group_norm(x, 32, weight, bias, **more)
        return library.batch_norm(x, *running, weight, bias, True, **more)

    def by_pytorch(*operands: Any) -> Any:
        y = normalize(functional, *operands)
        return functional.silu(y) if layer.silu else y

    torch.compiler.reset()
    return {
        "PyTorch": by_pytorch,
        "torch.compile": torch.compile(by_pytorch, dynamic=False),
        "nybble": partial(normalize, nybble.torch, activation="silu" if layer.silu else None),
    }


def measure_row(layer: Layer, passes: str, options: Options) -> dict[str, float]:
    layout = torch.channels_last if layer.last else torch.contiguous_format
    x, dy = (
        torch.randn(layer.shape, device="cuda", dtype=layer.dtype).contiguous(memory_format=layout)
        for _ in range(2)
    )
    parameter_dtype = layer.dtype if layer.kind == "group" else torch.float32
    parameters = torch.randn(2, layer.shape[1], device="cuda", dtype=parameter_dtype)

    def run(side: Callable[..., Any], x: Any, dy: Any = None) -> list[Any]:
        inputs = [tensor.detach().requires_grad_(dy is not None) for tensor in (x, *parameters)]
        y = side(*inputs)
        return [y] if dy is None else [y.detach(), *torch.autograd.grad(y, inputs, dy)]

    operands = (x,) if passes == "forward" else (x, dy)
    runs = {name: partial(run, side) for name, side in sides_of(layer).items()}
    for ours, theirs in zip(runs["nybble"](*operands), runs["PyTorch"](*operands), strict=True):
        error, size = (t.norm(dtype=torch.float32) for t in (ours - theirs, theirs))
        if not error <= (1e-4 if layer.dtype == torch.float32 else 4e-3) * size:
            raise BenchError(f"{layer.name}: the results are not PyTorch's")
    turns = {name: graph_turn(function, *operands) for name, function in runs.items()}
    turns["a copy"] = graph_turn(torch.clone, x)
    return alternate(turns, options.rounds)


def measure(options: Options) -> str:
    table = Comparison()
    report = nybble_bench(options, "--case", "group_norm(channels=32, size=8)", "--backend", "cuda")
    for layer in LAYERS:
        for passes in ["forward", "both"] if layer.kind == "group" else ["both"]:
            if not options.wants(name := f"{layer.name}_{passes}"):
                continue
            note(name)
            table.add(name, measure_row(layer, passes, options))
    for name in filter(options.wants, ["group_norm_2x8x4x4", "batch_norm_2x8x4x4"]):
        measure_layer(name, options, table, "cuda")
    measure_training(options, table, "cuda")
    return table.markdown(report, host_peers.versions(), options.rounds)
