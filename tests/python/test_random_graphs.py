"""Graphs that nobody thought of, against the reference with no pass run, and ONNX Runtime."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as peer_errors

from case_models import CaseModel
from graphs import literal_session, session_for
from random_graphs import RandomGraph

# Software Vulkan spends its time compiling shaders.
COUNTS = {"reference": 200, "cpu": 400, "vulkan": 10}
MORE = 20 if os.environ.get("NYBBLE_TEST_ALL") else 1
# Operators whose result for NaN or an infinity ONNX leaves open.
UNSPECIFIED = r"\b(MaxPool|ReduceMax|ReduceMin|Resize)\("


@pytest.mark.parametrize("wild", [False, True])
@pytest.mark.parametrize("flow", COUNTS)
def test_random_graphs(tmp_path, flow, wild):
    count = COUNTS[flow] * MORE
    cases, report = tmp_path / "cases.txt", tmp_path / "report.json"
    lines = (f"test_graph_{i}: {RandomGraph(i, wild).body()}\n" for i in range(count))
    cases.write_text("".join(lines))
    arguments = ["check", "--cases", cases, "--flow", flow, "--report", report]
    done = subprocess.run(["nybble", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(json.loads(report.read_text())["tests"]) == count


@pytest.mark.parametrize("wild", [False, True])
def test_random_graphs_match_onnxruntime(wild):
    """The reference shares the importer, so only another runtime can show a wrong lowering."""
    compared = 0
    for seed in range(200 * MORE):
        body = RandomGraph(seed, wild).body()
        if wild and re.search(UNSPECIFIED, body):
            continue
        case = CaseModel(body, seed)
        try:
            expected = literal_session(case.model).run(None, case.feeds)
        except peer_errors.NotImplemented:
            continue  # It lacks some types.
        except peer_errors.Fail as error:
            assert "in the Resize operator" in str(error)  # It scales only the usual axes.
            continue
        compared += 1
        for got, wanted in zip(
            session_for(case.model).run(None, case.feeds), expected, strict=True
        ):
            share = {"float16": 3e-2, "float32": 1e-3}.get(wanted.dtype.name, 0)
            typical = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
            np.testing.assert_allclose(
                got, wanted, share, share * typical, err_msg=f"seed {seed}: {body}", strict=True
            )
    assert compared >= (60 if wild else 170) * MORE
