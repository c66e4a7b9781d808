"""Whole models on the GPU, beside PyTorch on CUDA and ONNX Runtime's WebGPU plugin."""

from __future__ import annotations

import copy
import functools
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

import cuda_peers
import host_peers
import model_zoo
import nybble
from harness import (
    BenchError,
    Feeds,
    Options,
    Table,
    Turn,
    alternate,
    host_turn,
    note,
    nybble_bench,
    same_work,
)
from model_zoo import conversions
from model_zoo.cache import cached
from model_zoo.encoder import PreNormEncoder
from model_zoo.vision import torch_module
from models_table import error_of

ENCODERS = {"encoder 12x768": (12, 768, 12), "encoder 4x1024": (4, 1024, 8)}
# From PyTorch's float32 result, as a share of its norm.
LARGEST_ERRORS = {"exact": 1e-4, "fast": 5e-3, "float16": 5e-3, "dynamic int8": 5e-2, "int8": 0.2}


@dataclass(frozen=True)
class Row:
    model: str
    form: str
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        sizes = (
            "x".join(map(str, self.shape)) if self.model in ENCODERS else f"batch {self.shape[0]}"
        )
        return f"{self.model}, {self.form}, {sizes}"


BASE = "encoder 12x768"
ROWS = [
    *(Row(BASE, "fast", shape) for shape in [(1, 128), (32, 128), (1, 1500)]),
    Row(BASE, "float16", (32, 128)),
    Row("encoder 4x1024", "fast", (1, 4096)),
    *(Row(BASE, "exact", shape) for shape in [(32, 128), (1, 1500)]),
    *(Row(BASE, "dynamic int8", shape) for shape in [(1, 128), (32, 128)]),
    *(Row("resnet50", form, (batch,)) for batch in (1, 32) for form in ("fast", "int8")),
    *(Row(name, "fast", (32,)) for name in ("convnext_tiny", "efficientnet_b0")),
]


@functools.cache
def module_of(model: str) -> Any:
    module = PreNormEncoder(*ENCODERS[model]) if model in ENCODERS else torch_module(model, False)
    return module.eval().requires_grad_(False)


def file_of(model: str, form: str) -> Path:
    if model not in ENCODERS:
        return model_zoo.vision_model(model, form == "int8", pretrained=False)
    stem = model.replace(" ", "-")
    if steps := {"float16": "fp16", "dynamic int8": "uint8"}.get(form):
        original = functools.partial(file_of, model, "exact")
        return cached(
            f"{stem}-{steps}",
            functools.partial(conversions.write, conversions.BY_NAME[steps], original),
        )

    def export(path: Path) -> None:
        example, axes = (torch.ones(2, 8, dtype=torch.int64),), {"input": [0, 1]}
        options = {"input_names": ["input"], "dynamic_axes": axes, "opset_version": 20}
        torch.onnx.export(module_of(model), example, str(path), dynamo=False, **options)

    return cached(stem, export)


def feeds_of(row: Row) -> Feeds:
    if row.model in ENCODERS:
        return {"input": np.random.default_rng(0).integers(0, 1000, row.shape)}
    return {"input": model_zoo.seeded_images(row.shape[0])}


def torch_turn(row: Row, feeds: Feeds) -> Turn:
    """Float16, or float32 for an exact row."""
    dtype = torch.float32 if row.form == "exact" else torch.float16
    module = copy.deepcopy(module_of(row.model))
    if row.model == "resnet50":
        module = host_peers.torch_network(row.model, False)
    return host_turn(cuda_peers.replayed(module, feeds["input"], dtype), backend="vulkan")


def measure_row(row: Row, options: Options, table: Table) -> None:
    note(row.name)
    file, feeds = file_of(row.model, row.form), feeds_of(row)
    precision: Literal["exact", "fast"] = "fast" if row.form == "fast" else "exact"
    session = nybble.Session(file, "vulkan", strict=True, precision=precision)
    [ours] = session.run(None, feeds)
    expected = module_of(row.model)(torch.from_numpy(feeds["input"][:1])).numpy()
    if not (error := error_of([ours[:1]], [expected])) <= LARGEST_ERRORS[row.form]:
        raise BenchError(f"{row.name}: its error is {error:.1e}")

    def webgpu_turn() -> Turn:
        halves = (
            file_of(row.model, "float16") if row.model in ENCODERS and row.form == "fast" else file
        )
        return host_turn(
            same_work(host_peers.webgpu(halves, feeds), ours), least_runs=3, backend="vulkan"
        )

    turns = {"nybble": host_turn(functools.partial(session.run, None, feeds), backend="vulkan")}
    for peer, prepare in {"PyTorch": lambda: torch_turn(row, feeds), "WebGPU": webgpu_turn}.items():
        if turn := table.try_peer(peer, prepare):
            turns[peer] = turn
    times = alternate(turns, options.rounds)
    cells = [
        f"{times[side] / 1e3:.2f}" if side in times else ""
        for side in ("nybble", "PyTorch", "WebGPU")
    ]
    table.rows.append([row.name, f"{error:.0e}", *cells])


def measure(options: Options) -> str:
    warnings.simplefilter("ignore", DeprecationWarning)
    rows = [row for row in ROWS if options.wants(row.name)]
    if not rows:
        raise BenchError(f"no row matches; they are {'; '.join(row.name for row in ROWS)}")
    report = nybble_bench(options, "--case", "Relu(f32[64])", "--backend", "vulkan")
    table = Table("Model", "Error", "nybble ms", "PyTorch ms", "WebGPU ms")
    for row in rows:
        measure_row(row, options, table)
    return table.markdown(report, host_peers.versions(), options.rounds)
