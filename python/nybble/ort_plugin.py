"""nybble as an execution provider, for ONNX Runtime's `register_execution_provider_library`."""

import sys
from pathlib import Path

from .errors import MissingFileError


def get_library_path() -> str:
    name = "nybble_ort_plugin.dll" if sys.platform == "win32" else "libnybble_ort_plugin.so"
    path = Path(__file__).with_name(name)
    if not path.exists():
        raise MissingFileError(
            f"{path} is missing: nybble was built without ONNX Runtime's headers"
        )
    return str(path)


def get_ep_name() -> str:
    return "NybbleExecutionProvider"


def get_ep_names() -> list[str]:
    return [get_ep_name()]
