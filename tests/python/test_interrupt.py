"""Ctrl-C. Each job would take far longer than the test waits for it."""

import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import nybble
from graphs import make_model, session_for, slow_model, slow_to_load

PATIENCE = 10


def assert_interrupted(job, signal_number=signal.SIGINT, raised=KeyboardInterrupt):
    timer = threading.Timer(0.15, os.kill, [os.getpid(), signal_number])
    start = time.monotonic()
    try:
        with pytest.raises(raised):
            timer.start()
            job()
    finally:
        timer.cancel()
    assert time.monotonic() - start < PATIENCE


@pytest.fixture(autouse=True)
def ctrl_c_is_not_ignored():  # As it is in a shell's background job.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_python_stops_a_load():
    model = slow_to_load()
    assert_interrupted(lambda: session_for(model))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_python_stops_inside_one_long_kernel(backend):
    model = make_model("(float[1,1,A,B] x, float[1,1,C,D] w) => (float y) { y = Conv(x, w) }")
    if backend == "cpu":
        model = make_model(
            "(float[1,1,A,B] x, float[1,1,C,D] w) => (float y) { y = Attention(x, w, w) }", 23
        )
    session = session_for(model, backend, strict=True)
    sizes = [(300_000, 16)] * 2 if backend == "cpu" else [(1200, 1200), (300, 300)]
    x, w = (np.ones((1, 1, *size), np.float32) for size in sizes)
    assert_interrupted(lambda: session.run(None, {"x": x, "w": w}))
    small = np.ones((1, 1, 1, 1), np.float32)
    assert session.run(None, {"x": small, "w": small})[0].tolist() == [[[[1]]]]


def test_a_handler_that_does_not_raise_lets_the_run_go_on():
    heard = []

    def handler(*_):
        heard.append(True)
        if len(heard) == 2:
            raise TimeoutError
        os.kill(os.getpid(), signal.SIGUSR1)

    session, feeds = session_for(slow_model()), {"x": np.zeros((2000, 2000), np.float32)}
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        assert_interrupted(lambda: session.run(None, feeds), signal.SIGUSR1, TimeoutError)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_python_stops_quantizing_and_keeps_the_old_file(tmp_path):
    (output := tmp_path / "out.onnx").write_text("old")
    model, feeds = slow_model().SerializeToString(), {"x": np.zeros((2000, 2000), np.float32)}
    assert_interrupted(lambda: nybble.quantize(model, output, "static_int8", [feeds]))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def catches_ctrl_c(process):
    caught = Path(f"/proc/{process.pid}/status").read_text().split("SigCgt:")[1].split()[0]
    return int(caught, 16) >> (signal.SIGINT - 1) & 1


@pytest.mark.parametrize(
    "command",
    [
        "run slow.onnx --input x=x.npy --output out",
        "bench slow.onnx --shape x=2000x2000 --report out.json",
        "quantize slow.onnx -o out.onnx --scheme static_int8 --calibration x.npy",
    ],
)
def test_a_command_dies_of_ctrl_c_and_writes_nothing(command, tmp_path):
    onnx.save(slow_model(), tmp_path / "slow.onnx")
    np.save(tmp_path / "x.npy", np.zeros((2000, 2000), np.float32))
    with subprocess.Popen(
        ["nybble", *command.split(), "--backend", "cpu"], cwd=tmp_path
    ) as process:
        try:
            deadline = time.monotonic() + PATIENCE
            while not catches_ctrl_c(process):
                assert time.monotonic() < deadline
            time.sleep(0.15)
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == -signal.SIGINT
        finally:
            process.kill()
    assert sorted(os.listdir(tmp_path)) == ["slow.onnx", "x.npy"]
