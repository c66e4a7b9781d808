"""Tensors that stay on a device, runs in the background, `prepare` and metadata."""

import gc
import os
import pickle

import numpy as np
import onnx
import pytest

import nybble
from graphs import literal_session, make_model, normal, session_for

LAYER = make_model(
    "(float[N,5] x) => (float y) { p = MatMul(x, w) y = Tanh(p) }", w=normal(5, 5) / 3
)


def layer_of(x):
    return literal_session(LAYER).run(None, {"x": x})[0]


def test_sessions_hand_tensors_on(any_backend):
    first, second = session_for(LAYER, any_backend), session_for(LAYER, any_backend, device=0)
    for rows in (3, 3, 0, 70):
        x = first.to_device(given := normal(rows, 5))
        assert (x.shape, x.dtype, x.device) == ((rows, 5), np.float32, first.device)
        [y] = first.run(None, {"x": x}, on_device=True)
        [z] = second.run(None, {"x": y}, on_device=True)
        np.testing.assert_allclose(z.numpy(), layer_of(layer_of(given)), atol=1e-5)
        np.testing.assert_array_equal(second.run(None, {"x": y})[0], np.asarray(z))
        np.testing.assert_array_equal(x.numpy(), given)


def test_results_are_not_overwritten_and_outlast_the_session(backend):
    session = session_for(LAYER, backend)
    inputs = [normal(4, 5, seed=seed) for seed in range(12)]
    results = [session.run(None, {"x": x}, on_device=True)[0] for x in inputs]
    del session
    gc.collect()
    for x, y in zip(inputs, results, strict=True):
        np.testing.assert_allclose(y.numpy(), layer_of(x), atol=1e-5)


@pytest.mark.filterwarnings("ignore::nybble.FallbackWarning")
@pytest.mark.parametrize("inputs_on_device", [False, True])
@pytest.mark.parametrize("on_device", [False, True])
def test_every_kind_of_output_reaches_either_side(backend, inputs_on_device, on_device):
    model = make_model(
        """(float[N,3] x, int64[2] sizes, bool flag) => (float same, float fixed, int64 shape,
            float y, float twin, float wide, float back, int64 found, float shaped, float chosen) {
            same = Identity(x) fixed = Identity(w) shape = Shape(x) y = Neg(x) twin = Identity(y)
            d = Cast<to=11>(y) e = Exp(d) wide = Cast<to=1>(e) back = Add(wide, y)
            r = Relu(y) found = NonZero(r) shaped = Reshape(back, sizes)
            chosen = If(flag) <then_branch = a () => (float[?,?] t) { t = Concat<axis=0>(y, x) },
                               else_branch = b () => (float[?,?] u) { u = Identity(wide) }> }""",
        w=normal(2, 2),
    )
    session = session_for(model, backend)
    for flag in (True, False, True):
        feeds = {"x": normal(4, 3), "sizes": np.int64([2, 6]), "flag": np.array(flag)}
        given = {k: session.to_device(x) if inputs_on_device else x for k, x in feeds.items()}
        outputs = session.run(None, given, on_device=on_device)
        for output, expected in zip(outputs, literal_session(model).run(None, feeds), strict=True):
            assert isinstance(output, nybble.Tensor) == on_device
            np.testing.assert_allclose(np.asarray(output), expected, rtol=1e-5, strict=True)


def test_a_tensor_on_another_device_is_refused_also_through_a_future():
    cpu, vulkan = session_for(LAYER), session_for(LAYER, "vulkan")
    plain = session_for(LAYER, "vulkan", variant="baseline")
    for source, target, message in [
        (vulkan, cpu, "'x' is on vulkan device 0 .* but the session is on the host"),
        (cpu, vulkan, "'x' is on the host, but the session is on vulkan"),
        (vulkan, plain, "but the session is on vulkan device 0 .*baseline"),
    ]:
        x = source.to_device(given := normal(2, 5))
        with pytest.raises(nybble.InvalidArgumentError, match=message):
            target.run(None, {"x": x})
        with pytest.raises(nybble.InvalidArgumentError, match=message):
            target.run_async(None, {"x": x}).result()
        [y] = target.run(None, {"x": target.to_device(x)})
        np.testing.assert_allclose(y, layer_of(given), atol=1e-5)


def test_dlpack_shares_host_memory_only():
    x = session_for(LAYER).to_device(given := normal(2, 5))
    assert np.shares_memory(np.from_dlpack(x), x.numpy()) and not np.shares_memory(x, given)
    x = session_for(LAYER, "vulkan").to_device(given)
    with pytest.raises(BufferError, match="numpy"):
        x.__dlpack__()
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), given)
    with pytest.raises(TypeError, match="belongs to its process"):
        pickle.dumps(x)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_cannot_use_the_parents_tensor():
    session = session_for(LAYER, "vulkan")
    x = session.to_device(normal(2, 5))
    child = os.fork()
    if child == 0:
        try:
            with pytest.raises(nybble.DeviceError, match="not inherited through fork"):
                x.numpy()
            with pytest.raises(nybble.InvalidArgumentError, match="of the parent process"):
                session.run_async(None, {"x": x}).result(60)
            del x
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(x.numpy(), normal(2, 5))


def test_background_runs_take_their_inputs_at_once_and_outlast_the_session(backend):
    session, x = session_for(LAYER, backend), np.empty((6, 5), np.float32)
    futures = []
    for seed in range(20):
        x[:] = normal(6, 5, seed=seed)
        futures.append(session.run_async(None, {"x": x}, on_device=seed % 2))
    del session
    for seed, future in enumerate(futures):
        np.testing.assert_allclose(future.result()[0], layer_of(normal(6, 5, seed=seed)), atol=1e-5)


def test_a_failed_run_fails_only_its_own_future(backend):
    model = make_model("(int64[1] i) => (float y) { y = Gather(w, i) }", w=np.float32([5, 6]))
    session = session_for(model, backend)
    futures = [session.run_async(None, {"i": [i]}, on_device=True) for i in (0, 2, 1)]
    with pytest.raises(nybble.InvalidArgumentError, match="index 2 is out of range"):
        futures[1].result()
    assert [futures[i].result()[0].numpy().tolist() for i in (0, 2)] == [[5], [6]]


def test_prepare_compiles_and_checks_shapes(backend):
    model = make_model("(float[N,3] x, float[2,3] b) => (float y) { y = Add(x, b) }")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session = session_for(model, backend)
    with pytest.raises(nybble.InvalidArgumentError, match="placed at the first run"):
        session.placement()
    session.prepare({"x": (1, 3)})
    assert session.placement()[0]["backend"] == backend
    x, b = normal(1, 3), normal(2, 3)
    np.testing.assert_array_equal(session.run(None, {"x": x, "b": b})[0], x + b)
    for shapes, message in [
        ({"x": (5, 3)}, "do not fit node 'y'"),
        ({"x": (-1, 3)}, "needs every size given"),
        ({"z": (1,)}, "no input named 'z'"),
        ({}, "input 'x' .* is missing"),
    ]:
        with pytest.raises(nybble.InvalidArgumentError, match=message):
            session.prepare(shapes)


def test_metadata():
    model = onnx.ModelProto.FromString(LAYER.SerializeToString())
    model.producer_name, model.doc_string, model.model_version = "maker", "Größe", 7
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    metadata = session_for(model).metadata
    assert metadata == {"producer": "maker", "description": "Größe", "labels": "a,b"}
    assert (metadata.version, metadata.graph_name) == (7, "model")
    assert metadata.custom == literal_session(model).get_modelmeta().custom_metadata_map
