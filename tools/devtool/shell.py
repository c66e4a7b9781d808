"""Paths, progress messages and child processes."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nybble"


class DevError(Exception):
    """A failure whose message is all that the user needs."""


def announce(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def run(
    command: Sequence[str | Path], env: Mapping[str, str] | None = None, cwd: Path = ROOT
) -> None:
    words = [str(word) for word in command]
    status = subprocess.run(words, env=env, cwd=cwd, check=False).returncode
    if status != 0:
        raise DevError(f"`{' '.join(words[:3])}` failed with status {status}")


def core_count() -> int:
    return len(os.sched_getaffinity(0))
