"""The installed wheel on Windows. The working folder holds what models.py writes."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import nybble
from nybble import ort_plugin

MODEL = Path("resnet18.onnx").absolute()
FEEDS = {"input": np.load("cat.npy")}
CATS = range(281, 286)
COMMAND = Path(sys.prefix, "Scripts", "nybble.exe")


@pytest.fixture(scope="module")
def expected():
    return onnxruntime.InferenceSession(MODEL).run(None, FEEDS)[0]


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_a_real_model(backend, expected):
    [scores] = nybble.Session(MODEL, backend, strict=True).run(None, FEEDS)
    assert scores.argmax() in CATS
    np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_the_plugin(expected):
    onnxruntime.register_execution_provider_library("nybble", ort_plugin.get_library_path())
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == ort_plugin.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices([d for d in devices if d.ep_metadata["backend"] == "cpu"], {})
    session = onnxruntime.InferenceSession(MODEL, options, enable_fallback=False)
    assert session.get_providers()[0] == ort_plugin.get_ep_name()
    np.testing.assert_allclose(session.run(None, FEEDS)[0], expected, atol=1e-3)


def test_the_command_on_long_paths_with_accents(tmp_path):
    folder = tmp_path / ("a" * 150) / "modèles 日本" / ("b" * 150)
    os.makedirs(rf"\\?\{folder}\données")
    shutil.copy(MODEL, rf"\\?\{folder}\é.onnx")
    shutil.copy("cat.npy", rf"\\?\{folder}\données\chat.npy")
    words = ["quantize", folder / "é.onnx", "--calibration", folder / "données", "--external-data"]
    subprocess.run(
        [COMMAND, *words, "--scheme", "static_int8", "-o", folder / "ö.onnx"], check=True
    )
    assert nybble.Session(folder / "ö.onnx", "cpu").run(None, FEEDS)[0].argmax() in CATS
    words = [COMMAND, *words, "--scheme", "int4", "-o", folder / "É.ONNX"]
    refused = subprocess.run(words, capture_output=True, encoding="utf-8")
    assert refused.returncode == 1 and "É.ONNX would replace" in refused.stderr


def test_outputs_get_files_of_their_own(tmp_path):
    command = [COMMAND, "run", "names.onnx", "--input", "x=cat.npy", "--output", tmp_path]
    subprocess.run(command, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["Y_0_2.npy", "y_0.npy"]
    np.testing.assert_array_equal(np.load(tmp_path / "y_0.npy"), -FEEDS["input"])


def test_replacing_an_open_model_loses_nothing(tmp_path, expected):
    path = Path(shutil.copy(MODEL, tmp_path))
    session = nybble.Session(path, "cpu")
    try:
        nybble.quantize(MODEL, path, "int4", quick=True)
    except nybble.Error as error:
        assert "has it open" in str(error)
        assert path.read_bytes() == MODEL.read_bytes()
    assert list(tmp_path.iterdir()) == [path]
    np.testing.assert_allclose(session.run(None, FEEDS)[0], expected, atol=1e-3)


def test_the_cache_is_under_local_app_data(tmp_path, monkeypatch):
    monkeypatch.delenv("NYBBLE_CACHE_DIR", raising=False)
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / "Zoë"))
    monkeypatch.setenv("NYBBLE_WEIGHT_CACHE_FROM_MB", "1")
    for _ in range(2):
        assert nybble.Session(MODEL, "cpu").run(None, FEEDS)[0].argmax() in CATS
    stored = list((tmp_path / "Zoë/nybble/weights").iterdir())
    assert stored and not any(path.suffix for path in stored)


def test_ctrl_c_stops_a_run():
    session = nybble.Session(MODEL, "reference")
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    finished = []
    with pytest.raises(KeyboardInterrupt):
        # Python itself would notice only once the list has its item.
        finished.extend(map(session.run, [None], [{"input": FEEDS["input"].repeat(64, 0)}]))
    assert not finished
