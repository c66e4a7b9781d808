"""Taking turns, asking `nybble bench`, and laying out the results."""

from __future__ import annotations

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
Run = Callable[[], Any]  # Returns the first output.
Turn = Callable[[], float]  # Warms up, times, and returns a median in microseconds.
T = TypeVar("T")

TURN_SECONDS = 0.1
GPU_WARM_SECONDS = 0.8  # An idle GPU takes about half of that to raise its clocks.
SAME_WORK_DB = 10  # Far below any rounding, and far above unrelated results.


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Options:
    pattern: str
    rounds: int
    threads: int
    pretrained: bool
    scratch: Path
    backend: str = "cpu"

    def wants(self, row: str) -> bool:
        return fnmatchcase(row, self.pattern)


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def megabytes(field: str) -> float:
    """Of this process: VmRSS now, or VmHWM at its peak."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def nybble_command(*arguments: object) -> str:
    done = subprocess.run(["nybble", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode != 0:
        raise BenchError(done.stderr.strip() or f"nybble ended with status {done.returncode}")
    return done.stdout


def nybble_listing(*arguments: object) -> dict[str, str]:
    """The body of each case, by name."""
    lines = nybble_command("bench", "--list", *arguments).splitlines()
    return {name: body.strip() for name, _, body in (line.partition(":") for line in lines)}


def nybble_bench(options: Options, *arguments: object) -> dict[str, Any]:
    """Its report. It fails unless every result is right."""
    path = options.scratch / "report.json"
    nybble_command("bench", *arguments, "--threads", options.threads, "--report", path)
    report: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    return report


def wait_until_idle() -> None:
    """Thread pools spin after their work, which must not fall into another side's turn."""
    for _ in range(200):
        start = time.process_time()
        time.sleep(0.012)
        if time.process_time() - start < 0.002:
            return
    note("warning: some threads never go idle")


def host_turn(run: Run, products: int = 1, least_runs: int = 10, backend: str = "cpu") -> Turn:
    """Times `run` from the host. It does the row's work `products` times."""

    def times(runs: int, seconds: float) -> list[float]:
        taken: list[float] = []
        end = time.perf_counter() + seconds
        while len(taken) < runs or time.perf_counter() < end:
            start = time.perf_counter()
            run()
            taken.append(time.perf_counter() - start)
        return taken

    def turn() -> float:
        wait_until_idle()
        times(max(least_runs // 3, 1), TURN_SECONDS / 4 if backend == "cpu" else GPU_WARM_SECONDS)
        return statistics.median(times(least_runs, TURN_SECONDS)) * 1e6 / products

    return turn


def alternate(turns: Mapping[str, Turn], rounds: int) -> dict[str, float]:
    """The median of each side's turns."""
    times = defaultdict(list)
    for _ in range(rounds):
        for side, turn in turns.items():
            times[side].append(turn())
    return {side: statistics.median(taken) for side, taken in times.items()}


def same_work(run: Run, ours: NDArray[Any]) -> Run:
    """Returns `run` if its output resembles ours."""
    expected = ours.astype(np.float64).ravel()
    noise = np.mean((np.asarray(run(), np.float64).ravel() - expected) ** 2)
    if not noise * 10 ** (SAME_WORK_DB / 10) <= expected.var():
        raise BenchError("its output is not nybble's")
    return run


def stolen_seconds() -> float:
    """For how long a hypervisor has kept this machine's cores waiting."""
    statistics_file = Path("/proc/stat")
    if not statistics_file.exists():
        return 0
    return int(statistics_file.read_text().split(maxsplit=9)[8]) / os.sysconf("SC_CLK_TCK")


class Table:
    def __init__(self, *headings: str) -> None:
        self.headings = headings
        self.rows: list[Sequence[str]] = []
        self.remarks: list[str] = []
        self._start = time.perf_counter(), stolen_seconds()

    def try_peer(self, peer: str, prepare: Callable[..., T], *arguments: Any) -> T | None:
        """A peer that is missing or broken costs its own rows, and is named under the table."""
        try:
            return prepare(*arguments)
        except Exception as error:  # Each peer has errors of its own.
            reason = (str(error).strip() or type(error).__name__).splitlines()[0]
            self.remarks.append(f"{peer} did not run: {reason}")
            return None

    def markdown(self, report: Mapping[str, Any], versions: Sequence[str], rounds: int) -> str:
        """`report` is any of this run's, for the device and the build."""
        device = report["device"]
        threads = f"{device['threads']} threads" if device["threads"] else ""
        machine = filter(None, [device["name"], device["driver"], device["variant"], threads])
        widths = [max(map(len, column)) for column in zip(self.headings, *self.rows, strict=True)]
        rule = ["-" * (w - 1) + ("-" if i < 2 else ":") for i, w in enumerate(widths)]
        software = "; ".join([report["build"], *versions])
        lines = [f"{', '.join(machine)}. {software}. Rounds: {rounds}.", ""]
        stolen = (stolen_seconds() - self._start[1]) / (time.perf_counter() - self._start[0])
        if stolen >= 0.02:
            lines[0] += f" The hypervisor took {stolen:.0%} of a core."
        for row in (self.headings, rule, *self.rows):
            cells = [(c.ljust if i < 2 else c.rjust)(widths[i]) for i, c in enumerate(row)]
            lines.append(f"| {' | '.join(cells)} |")
        return "\n".join([*lines, *(f"\n{remark}" for remark in dict.fromkeys(self.remarks)), ""])


class Comparison(Table):
    """Times of single pieces of work, each beside those of its peers."""

    def __init__(self) -> None:
        super().__init__("Work", "Peer", "Peer µs", "nybble µs", "Ratio")

    def add(self, work: str, times_us: Mapping[str, float]) -> None:
        ours = times_us["nybble"]
        peers = [(peer, us) for peer, us in times_us.items() if peer != "nybble"]
        for i, (peer, us) in enumerate(peers):
            self.rows.append(
                ["" if i else work, peer, f"{us:.1f}", f"{ours:.1f}", f"{us / ours:.2f}"]
            )
        if not peers:
            self.rows.append([work, "", "", f"{ours:.1f}", ""])
