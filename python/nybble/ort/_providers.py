"""Turns a list of execution providers into one of nybble's devices."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..session import Device, devices
from ._errors import EPFail, InvalidArgument, refusal, status

Providers = Sequence[str | tuple[str, dict[Any, Any]]]
Options = dict[str, str]

CPU = "CPUExecutionProvider"
VULKAN = "VulkanExecutionProvider"
_GPU_PROVIDERS = [
    VULKAN,
    "CUDAExecutionProvider",
    "DmlExecutionProvider",
    "MIGraphXExecutionProvider",
    "ROCMExecutionProvider",
    "WebGpuExecutionProvider",
]
# These get Vulkan too, but are not offered: programs that see them prepare for their compilers.
_GPU_COMPILERS = [
    "CoreMLExecutionProvider",
    "NvTensorRTRTXExecutionProvider",
    "TensorrtExecutionProvider",
]
# They change results, or the order of work on a stream, unless they are off.
_REFUSED_OPTIONS = ("trt_int8_enable", "user_compute_stream")
_OFF = ("", "0", "false")


@dataclass(frozen=True)
class Choice:
    device: Device | None  # None for the CPU.
    providers: dict[str, Options]  # Those in use, as the session reports them.
    is_fast: bool = False


def forced_backend() -> str:
    name = os.environ.get("NYBBLE_ORT_BACKEND", "")
    if name not in ("", "auto", "cpu", "vulkan"):
        problem = f"NYBBLE_ORT_BACKEND must be auto, cpu or vulkan, not {name!r}"
        raise status(InvalidArgument, problem)
    return name


@functools.cache
def _vulkan_devices() -> list[Device]:
    return [device for device in devices() if device["backend"] == "vulkan"]


def gpus(or_software: bool = False) -> list[Device]:
    """A software driver is far slower than the CPU, so it counts only where Vulkan is named."""
    real = [device for device in _vulkan_devices() if device["kind"] == "gpu"]
    return real or (_vulkan_devices() if or_software or forced_backend() == "vulkan" else [])


def gpu_numbered(number: object) -> Device:
    found = gpus(or_software=True)
    if not found:
        raise status(EPFail, "there is no Vulkan device")
    if str(number) not in map(str, range(len(found))):
        problem = f"device_id must be from 0 to {len(found) - 1}, not {number}"
        raise status(InvalidArgument, problem)
    return found[int(str(number))]


def get_all_providers() -> list[str]:
    return [*_GPU_PROVIDERS, *_GPU_COMPILERS, CPU]


def get_available_providers() -> list[str]:
    return [*_GPU_PROVIDERS, CPU] if gpus() else [CPU]


def get_device() -> str:
    return "GPU" if gpus() else "CPU"


def _requests(
    providers: Providers | None, options: Sequence[dict[Any, Any]] | None
) -> dict[str, Options]:
    if isinstance(providers, str) or not isinstance(providers, Sequence | None):
        raise ValueError("'providers' must be a list of names, or of (name, dict) tuples")
    entries: Sequence[Any] = providers or []
    if providers is not None and options is not None:
        if isinstance(options, dict) or len(options) != len(entries):
            raise ValueError("'provider_options' must be a list with a dict for each provider")
        entries = list(zip(entries, options, strict=True))
    requests: dict[str, Options] = {}
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), dict(given)):
                requests.setdefault(name, {str(key): str(value) for key, value in given.items()})
            case _:
                raise ValueError(f"a provider is a name with a dict of options, not {entry!r}")
    return requests


def _first_available(requests: dict[str, Options], warns: bool) -> str:
    for name in requests:
        if name in (CPU, VULKAN) or (name in get_all_providers() and gpus()):
            return name
        if warns and not forced_backend():
            message = f"{name} is not available; these are: {', '.join(get_available_providers())}"
            warnings.warn(message, stacklevel=5)
    return CPU if requests or not gpus() else VULKAN


def _is_fast(name: str, options: Options) -> bool:
    for key in _REFUSED_OPTIONS:
        if options.get(key, "").lower() not in _OFF:
            raise refusal(f"the option {key} of {name}")
    if options.get("precision", "exact") not in ("exact", "fast"):
        problem = f"precision must be exact or fast, not {options['precision']!r}"
        raise status(InvalidArgument, problem)
    allows_float16 = options.get("trt_fp16_enable", "").lower() not in _OFF
    return allows_float16 or options.get("precision") == "fast"


def choose(
    providers: Providers | None, provider_options: Sequence[dict[Any, Any]] | None, warns: bool
) -> Choice:
    requests = _requests(providers, provider_options)
    name, forced = _first_available(requests, warns), forced_backend()
    if forced == "cpu" or (forced == "auto" and not gpus()):
        name = CPU
    elif forced and name == CPU:
        name = VULKAN
    options = requests.get(name, {})
    if name == CPU:
        return Choice(None, {CPU: options}, _is_fast(name, options))
    options = {"device_id": "0"} | options
    in_use = {name: options, CPU: requests.get(CPU, {})}
    return Choice(gpu_numbered(options["device_id"]), in_use, _is_fast(name, options))
