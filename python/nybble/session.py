"""Loading and running a model."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from . import _native, _pickling
from ._arrays import NativeArray, dtype_named, from_native, to_native
from .errors import FallbackWarning, InvalidArgumentError
from .metadata import Metadata
from .tensor import Tensor

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview


@dataclass(frozen=True)
class NodeArg:
    """An input or output, described as ONNX Runtime describes it."""

    name: str
    type: str  # As in "tensor(float)".
    shape: list[int | str | None]


class _Nested(TypedDict, total=False):
    body: list[NodePlacement]  # The nodes within a branch or loop that the data decides.


class NodePlacement(_Nested):
    """Where one node of the model runs."""

    name: str
    operator: str
    backend: str
    reason: str  # Why it left the chosen backend, or "folded away"; else empty.
    folded: bool  # It launches nothing when the model runs.


class Device(TypedDict):
    backend: str
    index: int
    kind: Literal["cpu", "gpu", "software"]
    name: str
    driver: str
    variants: list[str]


def devices() -> list[Device]:
    """Every device of every backend on this machine."""
    return _native.devices()


def native_source(model: ModelSource) -> str | bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"the model must be a path or bytes, not {type(model).__name__}")
    return os.fsdecode(model)


def is_fast(precision: str) -> bool:
    if precision not in ("exact", "fast"):
        raise InvalidArgumentError(f"precision must be 'exact' or 'fast', not {precision!r}")
    return precision == "fast"


class _Declaration(NamedTuple):
    name: str
    dtype: str
    shape: list[int | str | None]
    is_sequence: bool
    is_optional: bool

    def node_arg(self) -> NodeArg:
        onnx_names = {"float32": "float", "float64": "double"}
        kind = f"tensor({onnx_names.get(self.dtype, self.dtype.replace('_', ''))})"
        kind = f"seq({kind})" if self.is_sequence else kind
        kind = f"optional({kind})" if self.is_optional else kind
        return NodeArg(self.name, kind, [] if self.is_sequence else self.shape)

    def native(self, value: Any, device: Device) -> _native._Datum:
        if value is None and (self.is_optional or self.is_sequence):
            return None
        if self.is_sequence and isinstance(value, list | tuple):
            return [self._piece(piece, device) for piece in value]
        return self._piece(value, device)

    def _piece(self, value: Any, device: Device) -> NativeArray | _native.Tensor:
        if not isinstance(value, Tensor):
            return to_native(self.name, self._typed(value))
        if value._tensor.is_on_host() and device["kind"] != "cpu":
            raise InvalidArgumentError(
                f"input '{self.name}' is on the host, but the session is on {device['backend']} "
                f"device {device['index']}; pass its numpy(), or move it with to_device"
            )
        return value._tensor

    def _typed(self, value: Any) -> Any:
        """Lists and Python numbers have no type of their own, so they take the input's."""
        if type(value) not in (list, tuple, int, float, bool):
            return value
        given, wanted = np.asarray(value), dtype_named(self.dtype)
        converted = given.astype(wanted) if given.dtype.kind in "biuf" else given
        return converted if "float" in wanted.name or np.array_equal(converted, given) else given


def _node_args(infos: list[tuple[Any, ...]]) -> list[NodeArg]:
    return [_Declaration(*info).node_arg() for info in infos]


def _output_from(native: _native._Datum, device: Device) -> Any:
    if isinstance(native, tuple):
        return from_native(native)
    if isinstance(native, list):
        return [_output_from(piece, device) for piece in native]
    return None if native is None else Tensor(native, device)


def _snapshot(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_snapshot(piece) for piece in value]
    is_kept = isinstance(value, Tensor) or value is None or type(value) in (int, float, bool)
    return value if is_kept else np.array(value)


class Session:
    """An ONNX model, compiled for one backend. Several threads may run it at once.

    `backend` is "auto" (the faster of a GPU and the CPU), "cpu", "vulkan" or "reference".
    `threads` of 0 takes every core that is allowed. `strict` turns each `FallbackWarning` into an
    error. `precision="fast"` allows float16, and int8 activations against int4 weights. `device`
    and `variant` pick from what `devices()` lists.

    A pickled session holds the options and the model, or its path if it has external data, and is
    compiled again where it is unpickled.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        backend: str = "auto",
        threads: int = 0,
        strict: bool = False,
        precision: Literal["exact", "fast"] = "exact",
        *,
        device: int | None = None,
        variant: str = "",
    ) -> None:
        fast, source = is_fast(precision), native_source(path_or_bytes)
        self._session = _native.Session(
            source, backend, device, threads, bool(strict), fast, variant
        )
        self._path = Path(source).absolute() if isinstance(source, str) else None
        self._options: dict[str, Any] = {
            "backend": backend,
            "threads": threads,
            "strict": strict,
            "precision": precision,
            "device": device,
            "variant": variant,
        }
        self._device = self._session.device()
        self._workers: dict[
            int, ThreadPoolExecutor
        ] = {}  # By process, since a fork has no threads.
        inputs = self._session.inputs() + self._session.optional_inputs()
        self._inputs = {info[0]: _Declaration(*info) for info in inputs}
        self._output_positions = {info[0]: i for i, info in enumerate(self._session.outputs())}
        self._warn()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: None = None,
        *,
        on_device: bool = False,
    ) -> list[Any]:
        """Returns the named outputs, or all of them for None. The GIL is released meanwhile.

        A tensor is an array, a sequence a list of arrays, and an optional without a value None.
        A `Tensor` on the session's device serves as an array, and `on_device` gives such.
        """
        if run_options is not None:
            raise InvalidArgumentError("run_options must be None")
        return self._run(output_names, input_feed, bool(on_device))

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        on_device: bool,
        stop: _native.StopFlag | None = None,
    ) -> list[Any]:
        if isinstance(output_names, str):
            raise TypeError("output_names must be a list of names, or None")
        if not all(isinstance(name, str) for name in input_feed):
            raise TypeError("the keys of input_feed must be names")
        positions = [self._output_position(name) for name in output_names or ()]
        natives = {
            name: self._inputs[name].native(value, self._device) if name in self._inputs else None
            for name, value in input_feed.items()
        }
        results = self._session.run(natives, on_device, stop)
        outputs = [_output_from(result, self._device) for result in results]
        self._warn(depth=4)
        return [outputs[i] for i in positions] if positions else outputs

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        on_device: bool = False,
    ) -> Future[list[Any]]:
        """Starts `run` on the session's own thread, which takes its runs in order.

        Arrays are copied first, so the caller may reuse them at once. The future holds any error.
        """
        feeds = {name: _snapshot(value) for name, value in input_feed.items()}
        worker = self._workers.setdefault(os.getpid(), ThreadPoolExecutor(1, "nybble"))
        return worker.submit(self.run, output_names, feeds, on_device=on_device)

    def prepare(self, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        """Plans and compiles ahead for inputs of these shapes, so that their first run is quick.

        An input of one declared shape need not be named.
        """
        sizes = {name: [operator.index(n) for n in shape] for name, shape in (shapes or {}).items()}
        self._session.prepare(sizes)
        self._warn()

    def to_device(self, array: Any) -> Tensor:
        """Copies an array, or a `Tensor` on another device, to the session's device."""
        given = array._tensor if isinstance(array, Tensor) else to_native("array", array)
        return Tensor(self._session.to_device(given), self._device)

    @property
    def metadata(self) -> Metadata:
        return Metadata(*self._session.metadata())

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that `run` needs."""
        return _node_args(self._session.inputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a stored default."""
        return _node_args(self._session.optional_inputs())

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._session.outputs())

    def placement(self) -> list[NodePlacement]:
        """One entry for each node of the model, in the file's order."""
        return self._session.placement()

    @property
    def device(self) -> Device:
        """The device of the chosen backend."""
        return self._session.device()

    def __getstate__(self) -> dict[str, Any]:
        return {**_pickling.model_state(self._session, self._path), "options": self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Session.__init__(self, state["model"], **state["options"])
        _pickling.require_same_model(self._session, state)

    def _output_position(self, name: str) -> int:
        if name not in self._output_positions:
            known = ", ".join(map(repr, self._output_positions))
            raise InvalidArgumentError(f"the model has no output named {name!r}; it has {known}")
        return self._output_positions[name]

    def _warn(self, depth: int = 3) -> None:
        for message in self._session.take_warnings():
            warnings.warn(message, FallbackWarning, stacklevel=depth)
