"""Runs libFuzzer on each reader in turn."""

from __future__ import annotations

import re
import resource
import subprocess
from pathlib import Path

from .shell import DevError, announce

TARGETS = ("onnx", "npy", "npz", "cases", "baseline")


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(build: Path, targets: list[str], seconds: int, env: dict[str, str]) -> None:
    """The corpus stays under `build`, so that each run carries on from the one before."""
    for target in targets:
        corpus = build / "corpus" / target
        corpus.mkdir(parents=True, exist_ok=True)
        log = corpus.with_suffix(".log")
        announce(f"Fuzzing {target} for {seconds} s; the log is {log}")
        fuzzer = [str(build / "bin/fuzzer"), f"--target={target}"]
        limits = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=60"]
        output = ["-print_final_stats=1", f"-artifact_prefix={corpus}-", f"--seeds={corpus}"]
        started = processor_seconds()
        with log.open("w") as stream:
            done = subprocess.run([*fuzzer, *limits, *output, corpus], env=env, stderr=stream)
        report = log.read_text(errors="replace")
        runs = re.search(r"number_of_executed_units: (\d+)", report)
        if done.returncode != 0 or not runs:
            found = re.findall(r"Test unit written to (\S+)", report)[-1:]
            raise DevError(f"a finding: see {log}, or rerun `{' '.join(fuzzer + found)}`")
        spent = processor_seconds() - started
        print(f"{target}: {int(runs[1]):,} inputs in {spent:.0f} s of CPU, no finding", flush=True)
