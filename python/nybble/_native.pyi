from typing import Any

from ._arrays import NativeArray
from .session import Device, NodePlacement

version: str

_Info = tuple[str, str, list[Any], bool, bool]  # Name, type, shape, is a sequence, is optional.
_Datum = NativeArray | list[NativeArray] | None

def devices() -> list[Device]: ...
def quantize(
    source: str | bytes, output: bytes, calibration: Any, count: int, options: dict[str, Any]
) -> dict[str, Any]: ...

class Decoder:
    def __init__(
        self,
        source: str | bytes,
        backend: str,
        device: int | None,
        threads: int,
        strict: bool,
        fast: bool,
        variant: str,
        max_length: int,
        all_logits: bool,
        warnings: list[str],
    ) -> None: ...
    def step(self, tokens: Any) -> NativeArray: ...
    def profile(self, tokens: Any) -> list[tuple[str, int, float]]: ...
    def rewind(self, length: int) -> None: ...
    def length(self) -> int: ...
    def max_length(self) -> int: ...
    def vocabulary_size(self) -> int: ...
    def placement(self) -> list[NodePlacement]: ...
    def device(self) -> Device: ...
    def graph(self) -> str: ...

def cuda_norm_refusal(device: int, /) -> str: ...
def run_norms_in(parallel_region: int, /) -> None: ...

class Norm:
    def __init__(
        self,
        shape: tuple[int, ...],
        channels_last: bool,
        dtype: int,
        parameter_dtype: int,
        groups: int,
        frozen: bool,
        epsilon: float,
        activation: int,
        device: int,
        /,
    ) -> None: ...
    def cuda_workspace_bytes(self) -> int: ...
    def forward(
        self,
        x: int,
        scale: int,
        bias: int,
        y: int,
        statistics: int,
        running_mean: int,
        running_variance: int,
        momentum: float,
        workspace: int,
        queue: int,
        /,
    ) -> None: ...
    def backward(
        self,
        x: int,
        dy: int,
        scale: int,
        bias: int,
        statistics: int,
        dx: int,
        dscale: int,
        dbias: int,
        workspace: int,
        queue: int,
        /,
    ) -> None: ...

class Session:
    def __init__(
        self,
        source: str | bytes,
        backend: str,
        device: int | None,
        threads: int,
        strict: bool,
        fast: bool,
        variant: str,
    ) -> None: ...
    def run(self, data: dict[str, _Datum], /) -> list[_Datum]: ...
    def take_warnings(self) -> list[str]: ...
    def model_bytes(self) -> bytes | None: ...
    def file_digests(self) -> list[str]: ...
    def placement(self) -> list[NodePlacement]: ...
    def device(self) -> Device: ...
    def graph(self) -> str: ...
    def inputs(self) -> list[_Info]: ...
    def optional_inputs(self) -> list[_Info]: ...
    def outputs(self) -> list[_Info]: ...
