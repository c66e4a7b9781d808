"""Runs a program with nybble in place of ONNX Runtime."""

import runpy
import sys
from pathlib import Path

from . import install

USAGE = "usage: python -m nybble.ort (SCRIPT | -m MODULE) [ARGUMENT...]"


def main() -> None:
    is_module = sys.argv[1:2] == ["-m"]
    del sys.argv[: 1 + is_module]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(USAGE)
    install()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
