"""IOBinding: inputs and outputs that are named once, and may stay on the GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ._errors import InvalidArgument, status
from ._options import RunOptions
from ._value import OrtValue, check_device_type, value_at

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._inputs: dict[str, OrtValue] = {}
        # A value to fill, or the device on which each run makes a new one.
        self._outputs: dict[str, OrtValue | tuple[str, int]] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = value_at(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            check_device_type(device_type)
            self._outputs[name] = device_type, device_id
        elif element_type is None or shape is None:
            raise ValueError("with buffer_ptr, element_type and shape must be given too")
        else:
            self.bind_ortvalue_output(name, value_at(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = self._results[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return [self._results.get(name) or OrtValue(None) for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Any]:
        values = self.get_outputs()
        return [value.numpy().copy() if value.is_tensor() else value._data for value in values]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Copies have ended when they return."""

    def synchronize_outputs(self) -> None:
        """Runs have ended when they return."""

    def _run(self, session: InferenceSession, run_options: RunOptions | None) -> None:
        if not self._outputs:
            raise status(InvalidArgument, "no output is bound")
        places = [t._place if isinstance(t, OrtValue) else t for t in self._outputs.values()]
        on_device = any(device_type != "cpu" for device_type, _ in places)
        results = session._run(list(self._outputs), self._inputs, run_options, on_device)
        for (name, target), result in zip(self._outputs.items(), results, strict=True):
            if isinstance(target, OrtValue):
                target._assign(result, f"output {name!r}")
            else:
                self._results[name] = OrtValue(result, *target)
