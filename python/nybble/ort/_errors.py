"""ONNX Runtime's exceptions, and which of them each of nybble's becomes."""

from __future__ import annotations

from .. import errors


class Fail(Exception):
    """A run was terminated, or failed for a reason that has no class of its own."""


class InvalidArgument(Exception):
    """An input's or output's name, shape, type or values are wrong."""


class NoSuchFile(Exception):
    """The model or its external data does not exist."""


class InvalidProtobuf(Exception):
    """The file is not ONNX."""


class InvalidGraph(Exception):
    """The model breaks ONNX's rules."""


class NotImplemented(Exception):
    """The model or an option is beyond nybble."""


class EPFail(Exception):
    """The device failed."""


# nybble raises none of the rest, but programs name them in `except`.
class DeviceReset(Exception): ...


class EngineError(Exception): ...


class ModelLoadCanceled(Exception): ...


class ModelLoaded(Exception): ...


class ModelRequiresCompilation(Exception): ...


class NoModel(Exception): ...


class NotFound(Exception): ...


class RuntimeException(Exception): ...


# Programs look for these in messages.
_CODES: dict[type[Exception], str] = {
    Fail: "1 : FAIL",
    InvalidArgument: "2 : INVALID_ARGUMENT",
    NoSuchFile: "3 : NO_SUCHFILE",
    InvalidProtobuf: "7 : INVALID_PROTOBUF",
    NotImplemented: "9 : NOT_IMPLEMENTED",
    InvalidGraph: "10 : INVALID_GRAPH",
    EPFail: "11 : EP_FAIL",
}
_COUNTERPARTS: dict[type[Exception], type[Exception]] = {
    errors.InvalidArgumentError: InvalidArgument,
    errors.MissingFileError: NoSuchFile,
    errors.InvalidModelError: InvalidGraph,
    errors.UnsupportedError: NotImplemented,
    errors.DeviceError: EPFail,
}


def status(kind: type[Exception], message: object) -> Exception:
    return kind(f"[ONNXRuntimeError] : {_CODES[kind]} : {message}")


def refusal(option: str, reason: str = "") -> Exception:
    return status(NotImplemented, f"nybble does not support {option}{reason and '; '}{reason}")


def translated(error: errors.Error) -> Exception:
    kind = _COUNTERPARTS.get(type(error), Fail)
    is_unreadable = kind is InvalidGraph and "not an ONNX model" in str(error)
    return status(InvalidProtobuf if is_unreadable else kind, error)
