"""Packed weights on disk."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import nybble
from graphs import make_model, normal, relative_error

X = normal(3, 300)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NYBBLE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NYBBLE_WEIGHT_CACHE_FROM_MB", "0")
    return tmp_path / "cache" / "weights"


def save(path, seed=0):
    """Returns the right answer for X."""
    a, b = normal(300, 301, seed=seed), normal(301, 302, seed=seed)
    graph = "(float[N,300] x) => (float y) { h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }"
    onnx.save(make_model(graph, a=a, b=b), path)
    return np.maximum(X @ a, 0) @ b


def assert_gives(source, expected, **options):
    [y] = nybble.Session(source, "cpu", **options).run(None, {"x": X})
    assert relative_error(y, expected) < 1e-5


def inodes(cache):
    return {file.name: file.stat().st_ino for file in cache.glob("*")}


def test_a_second_load_maps_what_the_first_has_packed(cache, tmp_path):
    expected = save(path := tmp_path / "m.onnx")
    assert_gives(path, expected)
    written = inodes(cache)
    assert len(written) == 2 and cache.stat().st_mode & 0o077 == 0
    os.utime(path)
    session = nybble.Session(path, "cpu")
    with open("/proc/self/maps") as maps:
        assert maps.read().count(str(cache)) == 2
    assert relative_error(session.run(None, {"x": X})[0], expected) < 1e-5
    assert inodes(cache) == written
    assert_gives(path, expected, variant="baseline")


def test_new_weights_under_the_old_name_size_and_time_are_seen(cache, tmp_path):
    path = tmp_path / "m.onnx"
    for seed in range(3):
        expected = save(path, seed)
        os.utime(path, (1, 1))
        assert_gives(path, expected)


@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "longer", "swap", "header"])
def test_damaged_files_are_replaced(cache, tmp_path, damage):
    expected = save(path := tmp_path / "m.onnx")
    assert_gives(path, expected)
    file, other = sorted(cache.iterdir())
    sound = file.read_bytes()
    damaged = {
        "flip": sound[:99_003] + bytes([sound[99_003] ^ 64]) + sound[99_004:],
        "cut": sound[:-4096],
        "empty": b"",
        "longer": sound + b"x",
        "swap": other.read_bytes(),
        "header": bytes(64) + sound[64:],
    }
    file.write_bytes(damaged[damage])
    assert_gives(path, expected)
    assert file.read_bytes() == sound


def test_the_limit_and_the_off_switch(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("NYBBLE_WEIGHT_CACHE_MB", "0")
    assert_gives(tmp_path / "m.onnx", save(tmp_path / "m.onnx"))
    assert not cache.exists()
    monkeypatch.setenv("NYBBLE_WEIGHT_CACHE_MB", "2")
    for seed in range(5):
        before = inodes(cache)
        assert_gives(tmp_path / "m.onnx", save(tmp_path / "m.onnx", seed))
        assert len(inodes(cache).keys() - before.keys()) == 2
        assert sum(file.stat().st_size for file in cache.iterdir()) <= 2_000_000
    monkeypatch.setenv("NYBBLE_WEIGHT_CACHE_MB", "2 GB")
    with pytest.raises(nybble.InvalidArgumentError, match="whole number of megabytes"):
        nybble.Session(tmp_path / "m.onnx", "cpu")


def test_a_model_given_as_bytes_never_reaches_the_disk(cache, tmp_path):
    expected = save(path := tmp_path / "m.onnx")
    assert_gives(path.read_bytes(), expected)
    assert inodes(cache) == {}


def test_a_folder_that_cannot_be_written_is_no_error(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("NYBBLE_CACHE_DIR", "/proc/self/nybble")
    assert_gives(tmp_path / "m.onnx", save(tmp_path / "m.onnx"))


def test_processes_may_write_side_by_side(cache, tmp_path):
    expected = save(tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    words = ["-m", "nybble", "run", "m.onnx", "--backend", "cpu", "--input", "x=x.npy", "--output"]
    runs = [subprocess.Popen([sys.executable, *words, f"out{i}"], cwd=tmp_path) for i in range(4)]
    for i, run in enumerate(runs):
        assert run.wait() == 0
        assert relative_error(np.load(tmp_path / f"out{i}/y.npy"), expected) < 1e-5
    assert len(inodes(cache)) == 2
