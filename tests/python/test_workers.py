"""A session in other processes."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import nybble
from graphs import make_model, normal, session_for

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

FEEDS = {"x": normal(300, 64)}  # Enough for the CPU's threads to start.


def model():
    return make_model("(float[N,64] x) => (float y) { y = MatMul(x, w) }", w=normal(64, 64))


def assert_right(outputs):
    np.testing.assert_allclose(outputs[0], FEEDS["x"] @ normal(64, 64), atol=1e-4)


def test_a_pickle_holds_the_model_and_the_options(tmp_path, any_backend):
    onnx.save(model(), path := tmp_path / "model.onnx")
    session = nybble.Session(path, any_backend, strict=True)
    pickled = pickle.dumps(session)
    path.unlink()
    for other in (pickle.loads(pickled), copy.deepcopy(session)):
        assert other.device == session.device
        assert pickle.dumps(other) == pickled
        assert_right(other.run(None, FEEDS))


def test_a_model_with_external_data_is_pickled_by_its_path(tmp_path, monkeypatch):
    onnx.save(model(), tmp_path / "model.onnx", save_as_external_data=True)
    monkeypatch.chdir(tmp_path)
    session = nybble.Session("model.onnx")
    monkeypatch.chdir("/")
    pickled = pickle.dumps(session)
    assert_right(pickle.loads(pickled).run(None, FEEDS))
    (tmp_path / "model.onnx").unlink()
    with pytest.raises(FileNotFoundError, match=r"model\.onnx"):
        pickle.loads(pickled)


def test_a_rewritten_file_is_not_pickled(tmp_path):
    onnx.save(model(), path := tmp_path / "model.onnx")
    session = nybble.Session(path)
    path.write_text("")
    with pytest.raises(nybble.FileError, match="changed since"):
        pickle.dumps(session)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_get_sessions_and_return_errors(method):
    sessions = [session_for(model(), backend, threads=2) for backend in ("cpu", "vulkan")]
    with multiprocessing.get_context(method).Pool(1) as pool:
        for session in sessions:
            session.run(None, FEEDS)
            assert_right(pool.apply_async(session.run, (None, FEEDS)).get(60))
        with pytest.raises(nybble.InvalidArgumentError, match=r"'x' .* is missing"):
            pool.apply_async(sessions[0].run, (None, {})).get(60)


def test_a_forked_child_uses_and_frees_inherited_sessions(backend):
    sessions = [session_for(model(), backend, threads=2) for _ in range(2)]
    for session in sessions:
        session.run(None, FEEDS)
    del session

    def work():
        assert_right(sessions[0].run(None, FEEDS))
        sessions.clear()

    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    for session in sessions:
        assert_right(session.run(None, FEEDS))


def test_the_batch_example(tmp_path):
    onnx.save(model(), tmp_path / "model.onnx")
    rows = {f"{seed}.npy": normal(1, 64, seed=seed) for seed in range(5)}
    for name, row in rows.items():
        np.save(tmp_path / name, row)
    example = Path(__file__).parents[2] / "examples" / "batch.py"
    printed = subprocess.check_output([sys.executable, example, tmp_path / "model.onnx", tmp_path])
    expected = [f"{name} {(row @ normal(64, 64)).argmax()}" for name, row in rows.items()]
    assert printed.decode().splitlines() == expected
