"""The version, and the switches that hold for the whole process."""

from __future__ import annotations

from dataclasses import dataclass

from .. import _native

WARNING_SEVERITY = 2


@dataclass
class _Settings:
    log_severity: int = WARNING_SEVERITY
    is_seeded: bool = False


settings = _Settings()


def get_version_string() -> str:
    """The release of ONNX Runtime whose API this follows, which is what programs ask for."""
    return "1.32.0"


def get_build_info() -> str:
    return f"nybble {_native.version}, with the API of ONNX Runtime {get_version_string()}"


def set_default_logger_severity(severity: int, /) -> None:
    """From 3 up, later sessions give no warnings."""
    if severity not in range(5):
        raise RuntimeError(f"the logging severity must be from 0 to 4, not {severity!r}")
    settings.log_severity = severity


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """nybble has no verbose log."""


def disable_telemetry_events() -> None:
    """nybble has no telemetry."""


def enable_telemetry_events() -> None:
    """nybble has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """nybble needs none of these libraries."""


def set_seed(seed: int, /) -> None:
    """Later sessions refuse a model that draws random numbers, since nybble cannot seed them."""
    settings.is_seeded = True
