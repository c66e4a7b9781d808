"""Runs libFuzzer on each reader."""

from __future__ import annotations

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .shell import DevError, announce, core_count

TARGETS = ["onnx", "npy", "npz", "cases", "baseline"]


def finding_of(build: Path, target: str, seconds: int, env: dict[str, str]) -> str:
    """The corpus stays under `build`, so that each run carries on from the one before."""
    corpus = build / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    log = corpus.with_suffix(".log")
    announce(f"Fuzzing {target} for {seconds} s; the log is {log}")
    fuzzer = [str(build / "bin/fuzzer"), f"--target={target}"]
    limits = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=60"]
    output = ["-print_final_stats=1", f"-artifact_prefix={corpus}-", f"--seeds={corpus}"]
    with log.open("w") as stream:
        done = subprocess.run([*fuzzer, *limits, *output, corpus], env=env, stderr=stream)
    report = log.read_text(errors="replace")
    runs = re.search(r"number_of_executed_units: (\d+)", report)
    if done.returncode != 0 or not runs:
        found = re.findall(r"Test unit written to (\S+)", report)[-1:]
        return f"a finding: see {log}, or rerun `{' '.join(fuzzer + found)}`"
    print(f"{target}: {int(runs[1]):,} inputs, no finding", flush=True)
    return ""


def fuzz(build: Path, targets: list[str], seconds: int, env: dict[str, str]) -> None:
    with ThreadPoolExecutor(core_count()) as pool:
        findings = list(pool.map(lambda target: finding_of(build, target, seconds, env), targets))
    if any(findings):
        raise DevError("\n".join(filter(None, findings)))
