"""The file of `enable_profiling`, in Chrome's trace format. It has one event for each run."""

from __future__ import annotations

import json
import os
import threading
import time
from pathlib import Path
from typing import Any


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self._events: list[dict[str, Any]] = []

    def add_run(self, start_ns: int) -> None:
        event = {"cat": "Session", "name": "model_run", "ph": "X", "args": {}}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        span = {
            "ts": (start_ns - self.start_ns) // 1000,
            "dur": (time.time_ns() - start_ns) // 1000,
        }
        self._events.append(event | place | span)

    def write(self) -> str:
        Path(self._path).write_text(json.dumps(self._events))
        return self._path
