"""The classes that ONNX Runtime defines in Python."""

from .._binding import IOBinding
from .._session import InferenceSession
from .._value import OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
