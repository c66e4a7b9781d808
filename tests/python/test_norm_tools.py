"""The cuda backend under `nybble check`, and the norm cases of `nybble bench`."""

import csv
import json
import os
import subprocess

import pytest

import nybble
from installed import EMULATED_CUDA

HAS_GPU = any(device["backend"] == "cuda" for device in nybble.devices())
MODULES = [
    pytest.param(EMULATED_CUDA, id="emulated"),
    pytest.param({}, id="gpu", marks=pytest.mark.skipif(not HAS_GPU, reason="no NVIDIA GPU")),
]
QUICK = ["--warmup", "1", "--iterations", "1", "--cache-size", "1"]


def command(module, *arguments):
    words = ["nybble", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | module)


@pytest.mark.parametrize("module", MODULES)
def test_cuda_takes_norms_and_declines_the_rest(module, tmp_path):
    report = tmp_path / "report.csv"
    done = command(module, "check", "--flow", "cuda", "--filter", "*norm*", "--report", report)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = {row["Test ID"]: row for row in csv.DictReader(report.open())}
    for name in ("group_normalization_silu_float16", "batch_normalization_training_relu_float32"):
        assert rows[f"test_{name}_cuda"]["Result"] == "Success (Delegated)"
    declined = [row for name, row in rows.items() if name.startswith("test_layer_norm")]
    assert declined and all("whole models use vulkan" in str(row) for row in declined)


def test_a_missing_module_is_named():
    done = command(
        {"NYBBLE_CUDA_MODULE": "/none.so"}, "bench", "--case=Neg(f32[1])", "--backend=cuda"
    )
    assert done.returncode == 1 and "/none.so cannot be loaded" in done.stderr


CASES = """
group layout=nchw|nhwc pass=forward|both:
  group_norm(batch=3, channels=24, size=41, groups=4, activation=silu, layout=$layout, pass=$pass)
batch: batch_norm(batch=5, channels=24, size=37, dtype=bf16, activation=relu, pass=both)
"""


@pytest.mark.parametrize(
    ("backend", "module"),
    [("cpu", {}), ("vulkan", {}), ("cuda", EMULATED_CUDA)],
    ids=["cpu", "vulkan", "cuda"],
)
def test_bench_times_each_direction_that_a_backend_has(backend, module, tmp_path):
    (suite := tmp_path / "suite.txt").write_text(CASES)
    report = tmp_path / "report.json"
    done = command(
        module, "bench", "--suite", suite, "--backend", backend, "--report", report, *QUICK
    )
    assert done.returncode == 0, done.stderr
    cases = {case["name"]: case for case in json.loads(report.read_text())["cases"]}
    assert all(case["verified"] for case in cases.values())
    tensor_bytes = 3 * 24 * 41 * 41 * 4
    assert cases["group_nhwc_forward"]["bytes"] == pytest.approx(2 * tensor_bytes, rel=1e-3)
    if backend == "vulkan":
        assert len(cases) == 2 and "batch is left out: vulkan has no backward pass" in done.stderr
    else:
        assert len(cases) == 5 and cases["group_nchw_both"]["bytes"] == 5 * tensor_bytes
        assert cases["batch"]["kernels"][-1]["name"].startswith("backward")


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("group_norm(channels=10, groups=4)", "10 channels do not divide into 4 groups"),
        ("batch_norm(channels=4, layout=chwn)", "'layout' is one of nchw, nhwc, but not 'chwn'"),
        ("batch_norm(channels=4)", "more than one value a channel"),
        ("group_norm(batch=65536, channels=65536, size=256)", "over half of the memory"),
    ],
)
def test_a_bad_case_is_refused(case, cause):
    done = command({}, "bench", "--case", case, "--backend", "cpu", *QUICK)
    assert done.returncode == 1 and cause in done.stderr
