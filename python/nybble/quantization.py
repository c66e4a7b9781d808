"""Quantizing a float model."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import _native
from ._arrays import NativeArray, to_native
from .session import ModelSource, native_source

Calibration = str | os.PathLike[str] | Iterable[Any]


@dataclass(frozen=True)
class LayerReport:
    """A node that the scheme covers, with the bias, batch norm and clamp that follow it."""

    name: str
    operator: str
    snr_db: float | None  # Of its own rounding alone; None if it stays in float.
    kept_because: str  # Why it stays in float; else empty.
    spared: str  # What stays in float, if it is quantized only in part; else empty.
    bits: int | None  # Of its weights; None if it stays in float.


@dataclass(frozen=True)
class QuantizationReport:
    bytes_before: int
    bytes_after: int
    snr_db: float | None  # Of the worst output that is not a cache, against the float model's.
    unmeasured_because: str  # Why `snr_db` is None; else empty.
    calibration_samples: int  # All that were given, with those that were held out.
    layers: list[LayerReport]
    output: str  # The one that `snr_db` is of.
    kl_divergence: float | None  # Of the logits, if the model has them, as is the next.
    top_agreement: float | None
    int8_share: float | None  # Of static_int8's multiply-adds.
    measured_samples: int
    measured_on: Literal["held_out", "calibration", "generated_text", "generated_inputs"]


def _reader(samples: Iterable[Any]) -> Callable[[], dict[str, NativeArray] | None]:
    feeds = (sample if isinstance(sample, Mapping) else {"arr_0": sample} for sample in samples)
    arrays = ({name: to_native(name, x) for name, x in feed.items()} for feed in feeds)
    return lambda: next(arrays, None)


def _is_one_text(calibration: object) -> bool:
    if isinstance(calibration, np.ndarray):
        return calibration.ndim == 1 and calibration.dtype.kind in "iu"
    return isinstance(calibration, list | tuple) and {type(x) for x in calibration} == {int}


def quantize(
    model: ModelSource,
    output: str | os.PathLike[str],
    scheme: Literal["static_int8", "dynamic_int8", "int4"] = "static_int8",
    calibration: Calibration | None = None,
    *,
    method: Literal["minmax", "percentile", "mse"] = "mse",
    percentile: float | None = None,
    group_size: int | None = None,
    symmetric: bool | None = None,
    int8_activations: bool = False,
    min_snr: float | None = None,
    max_size: int | None = None,
    quick: bool = False,
    force: bool = False,
    exclude: str | Iterable[str] = (),
    external_data: bool = False,
    backend: str = "cpu",
    threads: int = 0,
    progress: bool = True,
) -> QuantizationReport:
    """Writes a quantized copy of `model`, a path or bytes, to `output`.

    `calibration` is read once. It is an iterable of feeds, as `Session.run` takes them, or of bare
    arrays if the model has one input; or else a tree of .npy or .npz files. A language model also
    takes plain token ids. `static_int8` needs it, and `int4` is more accurate with it; a language
    model that is given none writes its own, unless `quick` is set. `max_size` is in bytes.
    `min_snr` keeps the most sensitive layers in float until the output's SNR is that many dB;
    `exclude` does so by node name or glob. The other options are those of `nybble quantize`.

    A ruined or unchanged model is an error unless `force` is set. A failure leaves `output` as it
    was.
    """
    if _is_one_text(calibration):
        calibration = [calibration]
    samples: Any = calibration
    if isinstance(calibration, str | os.PathLike):
        samples = os.fsencode(calibration)
    elif isinstance(calibration, Mapping):
        raise TypeError("calibration must be an iterable of feeds; put a single one in a list")
    elif calibration is not None:
        samples = _reader(calibration)
    options = {
        "scheme": scheme,
        "method": method,
        "percentile": percentile,
        "group_size": group_size,
        "symmetric": None if symmetric is None else bool(symmetric),
        "int8_activations": bool(int8_activations),
        "min_snr": min_snr,
        "max_size": None if max_size is None else int(max_size),
        "quick": bool(quick),
        "force": bool(force),
        "exclude": [exclude] if isinstance(exclude, str) else list(exclude),
        "external_data": bool(external_data),
        "backend": backend,
        "threads": threads,
        "progress": bool(progress),
    }
    count = len(calibration) if isinstance(calibration, Sized) else 0
    report = _native.quantize(native_source(model), os.fsencode(output), samples, count, options)
    report["layers"] = [LayerReport(*layer) for layer in report["layers"]]
    return QuantizationReport(**report)
