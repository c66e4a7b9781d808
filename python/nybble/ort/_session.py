"""InferenceSession, and what it says of its model."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import errors
from ..session import Session
from ..tensor import Tensor
from ._binding import IOBinding
from ._environment import WARNING_SEVERITY, settings
from ._errors import Fail, InvalidArgument, refusal, status, translated
from ._options import RunOptions, SessionOptions
from ._profile import Profile
from ._providers import Providers, choose
from ._types import spelled
from ._value import OrtValue, is_on

_RANDOM_OPERATORS = ("Bernoulli", "Multinomial", "Random")
_TERMINATED = "the run ended because the terminate flag was set"


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class _QuietSession(Session):
    def _warn(self, depth: int = 3) -> None:
        self._session.take_warnings()


def _draws_random_numbers(nodes: Sequence[Any]) -> bool:
    return any(
        node["operator"].startswith(_RANDOM_OPERATORS)
        or _draws_random_numbers(node.get("body", ()))
        for node in nodes
    )


class InferenceSession:
    """A model on the CPU or on Vulkan, as `providers` and NYBBLE_ORT_BACKEND decide."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"the model must be a path or bytes, not {type(path_or_bytes)}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be nybble.ort's, not {type(sess_options)}")
        if kwargs.get("read_config_from_model"):
            raise refusal("read_config_from_model")
        # Libraries read these three, by ONNX Runtime's names.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = options = sess_options or SessionOptions()
        self._sizes = dict(options._sizes)
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self._outputs: list[Any] | None = None
        self._open(providers, provider_options)
        self._required = frozenset(arg.name for arg in self.get_inputs() if not _is_optional(arg))
        if options.optimized_model_filepath:
            self._save(Path(options.optimized_model_filepath))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        if not input_feed.keys() >= self._required:
            missing = sorted(self._required - input_feed.keys())
            raise ValueError(f"Required inputs {missing} are missing from {list(input_feed)}")
        return self._run(output_names, input_feed, run_options, False)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread. `error` may be empty."""

        def work(feeds: dict[str, Any]) -> None:
            try:
                outputs, problem = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                outputs, problem = [], str(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(y) for y in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return self._node_args(self._session._session.inputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._node_args(self._session._session.optional_inputs())

    def get_outputs(self) -> list[NodeArg]:
        if self._outputs is None:
            self._outputs = self._session._session.inferred_outputs(self._sizes)
        return self._node_args(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        m = self._session.metadata
        return ModelMetadata(
            m.producer,
            m.graph_name,
            m.domain,
            m.description,
            m.graph_description,
            m.version,
            m.custom,
        )

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._providers.items()}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
    ) -> None:
        """Compiles the model again. If that fails, the session stays as it was."""
        self._open(providers, provider_options)

    def disable_fallback(self) -> None:
        """A failed run is never tried again on another device."""

    def enable_fallback(self) -> None:
        """A failed run is never tried again on another device."""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def end_profiling(self) -> str:
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""

    def _open(self, providers: Providers | None, provider_options: Any) -> None:
        options = self._sess_options
        severity = options.log_severity_level
        warns = (settings.log_severity if severity < 0 else severity) <= WARNING_SEVERITY
        choice = choose(providers, provider_options, warns)
        try:
            session = (Session if warns else _QuietSession)(
                self._model_path or self._model_bytes or b"",
                "vulkan" if choice.device else "cpu",
                threads=max(options.intra_op_num_threads, 0),
                strict=options._entries.get("session.disable_cpu_ep_fallback") == "1",
                precision="fast" if choice.is_fast else "exact",
                device=choice.device["index"] if choice.device else None,
            )
        except errors.Error as error:
            raise translated(error) from None
        self._session, self._providers = session, choice.providers
        self._is_seeded = settings.is_seeded

    def _save(self, path: Path) -> None:
        """nybble rewrites a graph as it loads it, so the model itself is the best file to keep."""
        model = self._session._session.model_bytes()
        if model is None or path.suffix == ".ort":
            raise refusal("optimized_model_filepath with external data or the ORT format")
        if not (self._model_path and path.exists() and path.samefile(self._model_path)):
            path.write_bytes(model)

    def _node_args(self, infos: Sequence[Any]) -> list[NodeArg]:
        args = []
        for name, dtype, shape, is_sequence, is_optional in infos:
            kind = f"seq({spelled(dtype)})" if is_sequence else spelled(dtype)
            sizes = [] if is_sequence else [self._sizes.get(size, size) for size in shape]
            args.append(NodeArg(name, f"optional({kind})" if is_optional else kind, sizes))
        return args

    def _data_of(self, value: OrtValue) -> Any:
        data = value._data
        is_elsewhere = isinstance(data, Tensor) and not is_on(data, self._session._device)
        return data.numpy() if is_elsewhere else data

    def _check_overridden_sizes(self, feeds: Mapping[str, Any]) -> None:
        for arg in self.get_inputs():
            if arg.name not in feeds or not arg.shape:
                continue
            shape = list(np.shape(feeds[arg.name]))
            if any(isinstance(a, int) and a != b for a, b in zip(arg.shape, shape, strict=False)):
                raise status(InvalidArgument, f"input {arg.name!r} is {shape}, not {arg.shape}")

    def _run(
        self,
        names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        run_options: RunOptions | None,
        on_device: bool,
    ) -> list[Any]:
        stop = None if run_options is None else run_options._stop
        if stop is not None and stop.is_set:
            raise status(Fail, _TERMINATED)
        if OrtValue in map(type, feeds.values()):
            feeds = {k: self._data_of(v) if type(v) is OrtValue else v for k, v in feeds.items()}
        if self._sizes:
            self._check_overridden_sizes(feeds)
        start_ns = time.time_ns() if self._profile else 0
        try:
            outputs = self._session._run(names, feeds, on_device, stop)
        except errors.Error as error:
            raise translated(error) from None
        except RuntimeError as error:
            if "cancelled" not in str(error):
                raise
            raise status(Fail, _TERMINATED) from None
        if self._profile:
            self._profile.add_run(start_ns)
        if self._is_seeded:  # Only after a run is every graph sure to be compiled.
            if _draws_random_numbers(self._session.placement()):
                raise refusal("set_seed", "this model's random numbers would not follow it")
            self._is_seeded = False
        return outputs


def _is_optional(arg: NodeArg) -> bool:
    return arg.type.startswith("optional")
