"""The peers that take and return arrays on the host. Each function returns a call to time."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from harness import BenchError, Feeds, Run

PACKAGES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "torch": "PyTorch"}


def versions() -> list[str]:
    """Of the peers that have been used."""
    used = [module for module in PACKAGES if module in sys.modules]
    return [
        f"{PACKAGES[module]} {sys.modules[module].__version__.partition('-')[0]}" for module in used
    ]


def onnx_runtime_session(model: Path, threads: int) -> Any:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


def onnx_runtime_with_plugin(model: Path, plugin: Any, device: Any, options: dict[str, str]) -> Any:
    """`plugin` is a package's module, and `device` picks among the devices that it offers."""
    import onnxruntime

    name = plugin.get_ep_name()
    if all(offered.ep_name != name for offered in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(name, plugin.get_library_path())
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == name and device(d)]
    if not devices:
        raise BenchError(f"{name} offers no such device")
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    settings.add_provider_for_devices(devices[:1], options)
    session = onnxruntime.InferenceSession(model, settings, enable_fallback=False)
    if session.get_providers()[0] != name:
        raise BenchError(f"{name} did not start")
    return session


def onnx_runtime(model: Path, feeds: Feeds, threads: int) -> Run:
    session = onnx_runtime_session(model, threads)
    return lambda: session.run(None, feeds)[0]


def openvino(model: Path, feeds: Feeds, threads: int) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would phone home.
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True)[0]


def torch_network(name: str, pretrained: bool) -> Any:
    """As it would be deployed: batch norms folded, channels last."""
    import torch
    from torch.fx.experimental.optimization import fuse

    from model_zoo.vision import torch_module

    module = fuse(torch_module(name, pretrained).eval()).requires_grad_(False)
    return module.to(memory_format=torch.channels_last)


def torch_vision(name: str, pretrained: bool, images: NDArray[Any], threads: int) -> Run:
    import torch

    torch.set_num_threads(threads)
    module = torch_network(name, pretrained)
    x = torch.from_numpy(images).contiguous(memory_format=torch.channels_last)
    return lambda: module(x).numpy()


def webgpu_session(model: Path) -> Any:
    import onnxruntime_ep_webgpu

    return onnx_runtime_with_plugin(model, onnxruntime_ep_webgpu, lambda _: True, {})


def webgpu(model: Path, feeds: Feeds) -> Run:
    session = webgpu_session(model)
    return lambda: session.run(None, feeds)[0]
