"""What nybble raises. Each class also derives from the built-in exception that fits it."""


class Error(Exception):
    """The base of all of nybble's errors."""


class InvalidArgumentError(Error, ValueError):
    """An option is wrong, or an input's name, shape, type or values."""


class InvalidModelError(Error, ValueError):
    """The file is not ONNX, or breaks its rules."""


class UnsupportedError(Error, NotImplementedError):
    """The model is valid, but beyond nybble or, under `strict`, beyond the chosen backend."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class DeviceError(Error, RuntimeError):
    """There is no driver or device, or the device failed."""


class FallbackWarning(UserWarning):
    """A node runs on another backend than the chosen one."""
