"""Every backend against the reference with no pass run, on graphs that nobody thought of."""

import json
import os
import subprocess

import pytest

from random_graphs import RandomGraph

# Software Vulkan spends its time compiling shaders.
COUNTS = {"reference": 300, "cpu": 600, "vulkan": 15}
MORE = 20 if os.environ.get("NYBBLE_TEST_ALL") else 1


@pytest.mark.parametrize("flow", COUNTS)
def test_random_graphs(tmp_path, flow):
    count = COUNTS[flow] * MORE
    cases, report = tmp_path / "cases.txt", tmp_path / "report.json"
    cases.write_text("".join(f"test_graph_{i}: {RandomGraph(i).body()}\n" for i in range(count)))
    arguments = ["check", "--cases", cases, "--flow", flow, "--report", report]
    done = subprocess.run(["nybble", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(json.loads(report.read_text())["tests"]) == count
