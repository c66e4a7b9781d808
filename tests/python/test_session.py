import dataclasses
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import nybble
from graphs import literal_session, make_model, normal, session_for
from nybble._arrays import to_native

MODEL = make_model("(float[batch,3] x, int64[?] i) => (float y, int64 j) { y = Neg(x) j = Abs(i) }")
FEEDS = {"x": normal(2, 3), "i": np.int64([-(2**62) - 1, 5])}


def test_inputs_and_outputs_are_described_as_onnxruntime_describes_them():
    described = [dataclasses.astuple(info) for info in session_for(MODEL).get_inputs()]
    assert described == [
        (info.name, info.type, info.shape) for info in literal_session(MODEL).get_inputs()
    ]
    assert [(info.name, info.type) for info in session_for(MODEL).get_outputs()] == [
        ("y", "tensor(float)"),
        ("j", "tensor(int64)"),
    ]


def test_outputs_come_in_the_order_asked_for_and_outlive_the_session(any_backend):
    session = session_for(MODEL, any_backend)
    j, y = session.run(["j", "y"], FEEDS)
    session.run(None, {"x": normal(2, 3, seed=1), "i": np.int64([0, 0])})
    del session
    gc.collect()
    assert j.tolist() == [2**62 + 1, 5] and y.flags.writeable
    np.testing.assert_array_equal(y, -FEEDS["x"])


@pytest.mark.parametrize("outputs", ["float y, float flat", "float flat, float y"])
def test_an_output_and_its_reshaped_twin_come_in_either_order(any_backend, outputs):
    model = make_model(f"(float[2,3] x) => ({outputs}) {{ y = Neg(x) flat = Flatten<axis=0>(y) }}")
    y, flat = session_for(model, any_backend).run(["y", "flat"], {"x": FEEDS["x"]})
    np.testing.assert_array_equal(y, -FEEDS["x"])
    np.testing.assert_array_equal(flat, y.reshape(1, 6))


def test_outputs_may_be_inputs_constants_or_each_other(any_backend):
    model = make_model(
        """(float[N] x) => (float same, float stored, int64 size, float y, float twin, float part) {
            same = Identity(x) stored = Identity(c) size = Size(x) y = Neg(x) twin = Identity(y)
            part = Slice(y, one, two) }""",
        c=normal(2),
        one=np.int64([1]),
        two=np.int64([2]),
    )
    session = session_for(model, any_backend)
    for seed in range(2):
        x = normal(4, seed=seed)
        outputs = session.run(None, {"x": x})
        for actual, expected in zip(outputs, [x, normal(2), 4, -x, -x, -x[1:2]], strict=True):
            np.testing.assert_array_equal(actual, expected)
            actual[...] = 0  # Must reach neither the input, another output nor the next run.


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: x.repeat(2, 1)[:, ::2],
        lambda x: x.tolist(),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
    ],
)
def test_arrays_in_any_layout(arrange):
    [y] = session_for(MODEL).run(["y"], FEEDS | {"x": arrange(FEEDS["x"])})
    np.testing.assert_array_equal(y, -FEEDS["x"], strict=True)


def test_a_dense_array_is_not_copied():
    assert np.shares_memory(to_native("x", FEEDS["x"])[1], FEEDS["x"])


def test_bfloat16_comes_and_goes_as_ml_dtypes(any_backend):
    x = normal(7).astype(ml_dtypes.bfloat16)
    [y] = session_for(
        make_model("(bfloat16[7] x) => (bfloat16 y) { y = Mul(x, x) }"), any_backend
    ).run(None, {"x": x})
    np.testing.assert_array_equal(y.view(np.uint16), (x * x).view(np.uint16))
    assert y.dtype == x.dtype


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({"x": FEEDS["x"]}, r"input 'i' \(int64\[\?\]\) is missing"),
        (FEEDS | {"z": FEEDS["x"]}, "no input named 'z'; its inputs are 'x', 'i'"),
        (FEEDS | {"x": normal(2, 4)}, r"'x' must be float32\[batch,3\], but is float32\[2,4\]"),
        (FEEDS | {"x": normal(3)}, r"but is float32\[3\]"),
        (FEEDS | {"x": np.zeros((2, 3))}, "but is float64"),
        (FEEDS | {"i": [0.5]}, "but is float64"),
        (FEEDS | {"x": np.array(["a"])}, "unsupported type"),
        (FEEDS | {"x": None}, "unsupported type object"),
    ],
)
def test_wrong_inputs(feeds, cause):
    with pytest.raises(ValueError, match=cause):
        session_for(MODEL).run(None, feeds)


def test_wrong_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"lost\.onnx"):
        nybble.Session(tmp_path / "lost.onnx")
    with pytest.raises(OSError, match="directory"):
        nybble.Session(tmp_path)
    with pytest.raises(TypeError, match="path or bytes"):
        nybble.Session(MODEL)
    with pytest.raises(ValueError, match="no output named 'z'"):
        session_for(MODEL).run(["z"], FEEDS)
    for name, value in [("backend", "abacus"), ("precision", "sloppy"), ("threads", -1)]:
        with pytest.raises(ValueError, match=str(value)):
            session_for(MODEL, **{name: value})


def test_auto_never_takes_software_vulkan():
    has_gpu = any(device["kind"] == "gpu" for device in nybble.devices())
    assert session_for(MODEL, "auto").device["kind"] == ("gpu" if has_gpu else "cpu")


def test_a_fallback_is_reported_once_and_refused_under_strict():
    model = make_model(
        "(float[3] x) => (float y) { a = Neg(x) p = Cast<to=11>(a) "
        "r = Sqrt(p) b = Cast<to=1>(r) y = Softmax(b) }"
    )
    with pytest.raises(
        nybble.UnsupportedError, match=r"strict: node .* cannot run on vulkan: .*float64"
    ):
        session_for(model, "vulkan", strict=True)
    with pytest.warns(nybble.FallbackWarning, match="float64.*using cpu") as caught:
        session = session_for(model, "vulkan")
        [y] = session.run(None, {"x": np.float32([-1, -4, -9])})
    assert len(caught) == 1
    np.testing.assert_allclose(y, np.exp([1, 2, 3]) / np.exp([1, 2, 3]).sum(), rtol=1e-5)
    placed = {node["operator"]: node for node in session.placement()}
    assert placed["Sqrt"]["backend"] == "cpu" and "float64" in placed["Sqrt"]["reason"]
    assert placed["Softmax"]["backend"] == "vulkan" and not placed["Softmax"]["reason"]


def test_a_refused_node_goes_to_the_cpu_in_parts():
    model = make_model("(double[2,5] x) => (double y) { y = Softmax(x) }")
    with pytest.warns(nybble.FallbackWarning):
        session = session_for(model, "vulkan")
        [y] = session.run(None, {"x": np.zeros((2, 5))})
    np.testing.assert_allclose(y, 0.2)
    assert [node["backend"] for node in session.placement()] == ["cpu"]


def test_threads_share_a_session(backend):
    model = make_model(
        "(float[N,64] x) => (float y) { p = MatMul(x, w) s = Softmax(p) y = MatMul(s, w) }",
        w=normal(64, 64),
    )
    session = session_for(model, backend)

    def answer(rows):
        return session.run(None, {"x": normal(rows, 64)})[0].tobytes()

    sizes = list(range(1, 200, 13)) * 4
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answer, sizes)) == list(map(answer, sizes))


def test_run_releases_the_gil():
    # With switching all but off, this thread gets to run only if the worker lets go by itself.
    session = session_for(
        make_model("(float[300,300] x) => (float y) { y = MatMul(x, x) }"), "reference"
    )
    feeds, finished = {"x": normal(300, 300)}, []
    session.run(None, feeds)
    worker = threading.Thread(
        target=lambda: finished.extend(session.run(None, feeds) for _ in range(10))
    )
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        runs_seen = len(finished)
    finally:
        sys.setswitchinterval(interval)
        worker.join()
    assert runs_seen < len(finished) == 10
