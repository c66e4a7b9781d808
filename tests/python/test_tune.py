"""`nybble tune`."""

import os
import subprocess

import onnx
import pytest

from graphs import make_model, normal

pytestmark = pytest.mark.slow


def test_it_times_each_candidate_and_stores_a_choice(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(
        make_model("(float[N,24] x) => (float y) { y = MatMul(x, w) }", w=normal(24, 20)), path
    )
    command = ["nybble", "tune", path, "--shape", "x=40x24", "--all", "--backend"]
    env = os.environ | {"NYBBLE_CACHE_DIR": str(tmp_path / "cache")}
    _, row, *candidates, _ = subprocess.check_output(
        [*command, "vulkan"], env=env, text=True
    ).splitlines()
    *_, before, after, choice = row.split()
    assert float(after) <= float(before)
    assert len(candidates) > 1 and choice in (line.split()[-1] for line in candidates)
    [stored] = (tmp_path / "cache").rglob("*.choices")
    assert choice in stored.read_text()
    refused = subprocess.run([*command, "cpu"], env=env, capture_output=True, text=True)
    assert refused.returncode == 1 and "nothing to tune" in refused.stderr
