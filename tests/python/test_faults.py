"""Machine faults: no memory, a lost device, a full disk, a damaged cache, a killed process."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import nybble
from graphs import make_model, normal, session_for

RUN = "run model.onnx --input x=x.npy --output out"
BENCH = "bench --case Neg(f32[8]) --backend reference --warmup 1 --iterations 1"
WRITERS = {
    "y.npy": f"{RUN} --backend cpu",
    "small.onnx": "quantize model.onnx --scheme dynamic_int8 -o out/small.onnx",
    "times.json": f"{BENCH} --report out/times.json",
    "results.html": "check model.onnx --backend cpu --report out/results.html",
}


@pytest.fixture
def folder(tmp_path):
    graph = "(float[N,16] x) => (float y) { p = MatMul(x, w) y = Softmax(p) }"
    onnx.save(make_model(graph, w=normal(16, 400)), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", normal(3, 16))
    (tmp_path / "out").mkdir()
    return tmp_path


def command(folder, arguments, prepare=None, **environment):
    return subprocess.run(
        ["nybble", *arguments.split()],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        preexec_fn=prepare,
    )


def with_room_for(size, when_full=signal.SIG_IGN):
    """A write that takes a file past `size` bytes fails there, or by default kills the process."""

    def prepare():
        signal.signal(signal.SIGXFSZ, when_full)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return prepare


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_or_a_kill_leaves_the_old_file_whole(folder, name):
    (folder / "out" / name).write_bytes(b"old")
    full = command(folder, WRITERS[name], with_room_for(200))
    assert full.returncode == 1 and f"cannot write out/{name}: File too large" in full.stderr
    assert contents_of(folder / "out") == {name: b"old"}
    killed = command(folder, WRITERS[name], with_room_for(200, signal.SIG_DFL))
    assert killed.returncode == -signal.SIGXFSZ
    assert (folder / "out" / name).read_bytes() == b"old"


def test_a_killed_writer_leaves_no_stray_file(folder):
    assert command(folder, WRITERS["y.npy"], with_room_for(200, signal.SIG_DFL)).returncode < 0
    assert contents_of(folder / "out") == {}


def test_new_weights_never_join_an_old_model(folder):
    model = onnx.load(folder / "model.onnx")
    model.doc_string = "long " * 300
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(normal(16, 64), "w"))
    onnx.save(model, folder / "model.onnx")
    arguments = WRITERS["small.onnx"] + " --external-data"
    assert command(folder, arguments).returncode == 0
    sizes = {name: len(data) for name, data in contents_of(folder / "out").items()}
    assert sizes["small.onnx.data"] < sizes["small.onnx"]
    for name in sizes:
        (folder / "out" / name).write_bytes(b"old")
    assert command(folder, arguments, with_room_for(sizes["small.onnx.data"])).returncode == 1
    assert contents_of(folder / "out") == dict.fromkeys(sizes, b"old")


def test_a_replaced_file_keeps_its_mode_and_a_pipe_is_not_replaced(folder):
    (folder / "out/y.npy").touch(0o600)
    assert command(folder, WRITERS["y.npy"]).returncode == 0
    assert (folder / "out/y.npy").stat().st_mode & 0o777 == 0o600
    os.mkfifo(folder / "out/small.onnx")
    assert "not a regular file" in command(folder, WRITERS["small.onnx"]).stderr
    assert (folder / "out/small.onnx").is_fifo()


def test_a_full_standard_output_is_an_error(folder):
    with open("/dev/full", "w") as full:
        arguments = ["nybble", "inspect", folder / "model.onnx", "--backend", "cpu"]
        done = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "cannot write to standard output" in done.stderr


def test_a_run_that_needs_too_much_memory_fails_and_the_next_works(any_backend):
    graph = "(float[N,1] a, float[1,M] b) => (float y) { y = Add(a, b) }"
    session = session_for(make_model(graph), any_backend)
    huge = np.zeros(1 << 23, np.float32)  # The sum would take more than the address space.
    with pytest.raises((MemoryError, nybble.DeviceError), match=r"out of (host |device )?memory"):
        session.run(None, {"a": huge[:, None], "b": huge[None, :]})
    a, b = normal(2, 1), normal(1, 3)
    np.testing.assert_array_equal(session.run(None, {"a": a, "b": b})[0], a + b)


def test_the_command_says_when_memory_runs_out(folder):
    np.save(folder / "x.npy", np.zeros((200_000, 16), np.float32))
    limit = lambda: resource.setrlimit(resource.RLIMIT_AS, (256 << 20, 256 << 20))  # noqa: E731
    done = command(folder, WRITERS["y.npy"] + " --threads 2", limit)
    assert done.returncode == 1 and "out of memory: cannot allocate 3200" in done.stderr
    assert contents_of(folder / "out") == {}


def test_each_vulkan_call_may_fail_and_the_device_may_be_lost(folder):
    loader = Path(shutil.which("nybble")).parents[1] / "tests/faults/libvulkan.so.1"
    script = Path(__file__).with_name("failing_device.py")
    done = subprocess.run(
        [sys.executable, script, loader, folder / "model.onnx"],
        env=os.environ | {"NYBBLE_CACHE_DIR": str(folder), "NYBBLE_VULKAN_VALIDATION": "0"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "recovered\n"), done.stderr


def test_no_state_of_the_pipeline_cache_changes_the_answer(folder):
    def answer(cache=folder / "cache", prepare=None):
        done = command(folder, f"{RUN} --backend vulkan", prepare, NYBBLE_CACHE_DIR=str(cache))
        assert (done.returncode, done.stderr) == (0, "")
        return (folder / "out/y.npy").read_bytes()

    expected = answer()
    [file] = (folder / "cache/vulkan").iterdir()
    sound = file.read_bytes()
    header, _, data = sound.partition(b"\n")
    foreign = header.replace(b"cache 1 ", b"cache 1 f") + b"\n" + data
    for damaged in [sound[:-1], sound[:-1] + bytes([sound[-1] ^ 1]), foreign]:
        file.write_bytes(damaged)
        assert answer() == expected
        assert file.read_bytes() != damaged
    # Permissions would not stop root, but nobody can write here.
    assert answer("/proc/self/nybble") == expected
    file.unlink()
    file.mkdir()
    assert answer() == expected
