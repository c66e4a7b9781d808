"""Single operators on large inputs, beside ONNX Runtime. bench/scaling.py prints the table."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness import Feeds, megabytes

SCALES = (1, 10)


@dataclass
class Work:
    """Nodes in ONNX's text syntax. Every axis of the feeds is declared to vary, unless `fixed`."""

    nodes: str
    feeds: Feeds
    constants: dict[str, Any] = field(default_factory=dict)
    outputs: str = "y"
    fixed: bool = False


def noise(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def roi_align(scale: int) -> Work:
    corners = np.random.default_rng(0).uniform(0, 1, (1000 * scale, 4)) * [54, 36, 14, 14]
    boxes = np.hstack([corners[:, :2], corners[:, :2] + corners[:, 2:]], dtype=np.float32)
    boxes[0] = [0, 0, 68, 50]
    feeds = {"x": noise(1, 256, 50, 68), "boxes": boxes, "images": np.zeros(len(boxes), np.int64)}
    return Work("y = RoiAlign<output_height=7, output_width=7>(x, boxes, images)", feeds)


def camera_frame(scale: int) -> Work:
    nodes = """f = Cast<to=1>(x) t = Transpose<perm=[0,3,1,2]>(f)
        r = Resize<mode="linear">(t, "", "", size) c = Sub(r, mean) y = Div(c, deviation)"""
    frames = np.random.default_rng(0).integers(0, 256, (scale, 1080, 1920, 3), np.uint8)
    mean, deviation = np.array([[124, 116, 104], [58, 57, 57]], np.float32).reshape(2, 3, 1, 1)
    constants = {"size": [scale, 3, 224, 224], "mean": mean, "deviation": deviation}
    return Work(nodes, {"x": frames}, constants, fixed=True)


def shared_weight(dtype: str, scale: int) -> Work:
    size = int((6.4 * scale * 2**20 / np.dtype(dtype).itemsize) ** 0.5)
    nodes = "a = MatMul(x, w) b = MatMul(a, w) c = MatMul(b, w) y = MatMul(c, w)"
    weights = (noise(size, size) / size**0.5).astype(dtype)
    return Work(nodes, {"x": noise(1, size).astype(dtype)}, {"w": weights})


def windowed_attention(scale: int) -> Work:
    tokens = 2000 * scale
    nodes = """y, pk, pv = com.microsoft.GroupQueryAttention
        <num_heads=2, kv_num_heads=1, local_window_size=128>(q, k, k, "", "", last, total)"""
    lengths = {"last": np.array([tokens - 1], np.int32), "total": np.int32(tokens)}
    return Work(nodes, {"q": noise(1, tokens, 32), "k": noise(1, tokens, 16)}, lengths, "y", True)


# Each makes its work at a multiple of the size in its name.
WORKS: dict[str, Callable[[int], Work]] = {
    "RoiAlign, 1,000 boxes on 256x50x68": roi_align,
    "MaxPool 5x5 with indices, 8x632x632": lambda scale: Work(
        "y, at = MaxPool<kernel_shape=[5,5]>(x)", {"x": noise(1, 8 * scale, 632, 632)}, {}, "y at"
    ),
    "Resize of 2 million samples, linear": lambda scale: Work(
        'y = Resize<mode="linear">(x, "", scales)',
        {"x": noise(1, 1, 1, 2_000_000 * scale)},
        {"scales": np.array([1, 1, 1, 2], np.float32)},
    ),
    "Resize of a uint8 1080p frame to 224x224": camera_frame,
    "Attention over 2,000 tokens, window 128": windowed_attention,
    "One float32 weight of 6.4 MiB in four products": partial(shared_weight, "float32"),
    "One float16 weight of 6.4 MiB in four products": partial(shared_weight, "float16"),
    "DFT of 16,000 points": lambda scale: Work("y = DFT(x)", {"x": noise(1, 16_000 * scale, 1)}),
    "STFT, 100 frames of 8,192 points": lambda scale: Work(
        'y = STFT(x, hop, "", length)',
        {"x": noise(1, 2048 * (100 * scale + 3), 1)},
        {"hop": 2048, "length": 8192},
    ),
    "Pad of 2 million samples, reflecting": lambda scale: Work(
        'y = Pad<mode="reflect">(x, pads)',
        {"x": noise(1, 2_000_000 * scale)},
        {"pads": [0, 200, 0, 200]},
    ),
}


def write_model(work: Work, path: Path) -> None:
    import onnx.parser  # Not in the processes that are measured.

    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g () => () {{ {work.nodes} }}")
    for name, x in work.feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        sizes = x.shape if work.fixed else [None] * x.ndim
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, sizes))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in work.outputs.split())
    for name, value in work.constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    path.write_bytes(model.SerializeToString())


@dataclass
class Cost:
    megabytes: float  # At the peak of loading and the first run.
    first_ms: float  # Of those.
    later_ms: float  # The least of the next runs.
    sample: Any  # Of the first output.


def measure(name: str, scale: int, path: Path, backend: str | None) -> Cost:
    """In a process of its own. Without a backend, of ONNX Runtime."""
    import onnxruntime

    import nybble

    feeds = WORKS[name](scale).feeds
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    Path("/proc/self/clear_refs").write_text("5")  # Restarts the peak.
    before, start = megabytes("VmRSS"), time.perf_counter()
    session = (
        nybble.Session(path, backend) if backend else onnxruntime.InferenceSession(path, options)
    )
    y: Any = session.run(None, feeds)[0]
    first, peak = time.perf_counter() - start, megabytes("VmHWM") - before
    sample = y.ravel()[:1000].copy()
    del y
    later: list[float] = []
    while sum(later) < 0.2:
        start = time.perf_counter()
        session.run(None, feeds)
        later.append(time.perf_counter() - start)
    return Cost(peak, first * 1e3, min(later) * 1e3, sample)
