"""The `nybble` command of a wheel: it hands the process to the program inside the package."""

import os
import signal
import subprocess
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:2] == ["chat"]:
        from ._chat_command import main as chat

        sys.exit(chat(sys.argv[2:]))
    if (
        sys.platform == "win32"
    ):  # It has no exec, so this process waits, and leaves Ctrl-C to the other.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call([Path(__file__).with_name("nybble.exe"), *sys.argv[1:]]))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("nybble"), ["nybble", *sys.argv[1:]])


if __name__ == "__main__":
    main()
