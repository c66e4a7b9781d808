"""nybble as an execution provider, inside the installed ONNX Runtime."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import nybble
from graphs import literal_session, make_model, normal
from installed import ROOT, classifier, install_and_move, output_of
from ort_plugin_sessions import NYBBLE, groups_of, plugin_device, plugin_devices, plugin_session

X, W = normal(2, 8), normal(8, 8)
LAYER = make_model("(float[N,8] x) => (float y) { m = MatMul(x, w) y = Tanh(m) }", w=W)
NEGATION = make_model("(float[N,8] x) => (float y) { y = Neg(x) }")


def with_machine_learning(graph, **initializers):
    model = make_model(graph, **initializers)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    return model


def check(model, backend, *all_feeds):
    """Returns the groups that nybble took."""
    session, expected = plugin_session(model, backend, literal=True), literal_session(model)
    for feeds in all_feeds:
        for ours, theirs in zip(session.run(None, feeds), expected.run(None, feeds), strict=True):
            if np.asarray(theirs).dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)
    return groups_of(session)


def test_it_offers_the_cpu_and_each_vulkan_device():
    offered = [(d.ep_metadata["backend"], d.ep_metadata["kind"]) for d in plugin_devices()]
    own = [(d["backend"], d["kind"]) for d in nybble.devices() if d["backend"] in ("cpu", "vulkan")]
    assert offered == sorted(own, key=lambda d: ["gpu", "cpu", "software"].index(d[1]))
    is_gpu = [d.device.type == onnxruntime.OrtHardwareDeviceType.GPU for d in plugin_devices()]
    assert is_gpu == [kind == "gpu" for _, kind in offered]


def test_it_can_be_named_among_providers():
    plugin_devices()
    session = onnxruntime.InferenceSession(NEGATION.SerializeToString(), providers=[NYBBLE])
    assert session.get_providers()[0] == NYBBLE
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], -X)


def test_shapes_may_change(backend):
    feeds = [{"x": normal(rows, 8)} for rows in (1, 3, 0, 1)]
    assert check(LAYER, backend, *feeds) == [["MatMul", "Tanh"]]


def test_strings_and_classical_operators_stay_with_onnxruntime(backend):
    model = with_machine_learning("""(string[N] words, float[N] x) => (string label, float y) {
        n = ai.onnx.ml.LabelEncoder<keys_strings=["a", "b"], values_floats=[1.0, 2.0]>(words)
        a = Neg(x)  s = Add(a, n)  b = ai.onnx.ml.Binarizer(s)  y = Sub(s, b)
        whole = Cast<to=7>(y)  label = Cast<to=8>(whole) }""")
    feeds = {"words": np.array(["b", "a"], object), "x": np.array([-3, 5], np.float32)}
    assert check(model, backend, feeds) == [["Add", "Neg"], ["Cast", "Sub"]]


def test_a_node_is_judged_in_its_company():
    """Axes that are computed from data cannot be compiled, and sequences cannot leave a group."""
    model = make_model(
        """(float[2,8] x, float[2,5000] which) => (float y, float z, float[] s) {
        top = ReduceMax(which, one)  pair = Squeeze(top, one)  axes = ArgMax(pair)
        y = ReduceSum(x, axes)
        inner = SplitToSequence(x)  z = ConcatFromSequence<axis=1>(inner)
        s = SequenceConstruct(z) }""",
        one=np.array([1]),
    )
    model.graph.output[2].CopyFrom(onnx.helper.make_tensor_sequence_value_info("s", 1, None))
    feeds = [{"x": X, "which": sign * normal(2, 5000)} for sign in (1, -1)]
    [taken] = check(model, "cpu", *feeds)
    assert taken == ["ArgMax", "ConcatFromSequence", "ReduceMax", "SplitToSequence", "Squeeze"]


LOOP = """(float[2,8] x, int64 n) => (float y) {{ t = Tanh(x) y = Loop(n, yes, x) <body = step
    (int64 i, bool go, float[2,8] a) => (bool on, float[2,8] b) {{
        on = Identity(go)  m = MatMul(a, w)  c = {}(m)  b = Add(c, t) }}> }}"""


def test_a_loop_is_taken_whole():
    feeds = [{"x": X, "n": np.array(n)} for n in (0, 3)]
    assert check(make_model(LOOP.format("Sin"), w=W, yes=True), "cpu", *feeds) == [["Loop", "Tanh"]]


def test_parts_of_a_body_are_taken_where_the_loop_cannot_be(backend):
    model = with_machine_learning(LOOP.format("ai.onnx.ml.Binarizer"), w=W, yes=True)
    taken = sum(check(model, backend, {"x": X, "n": np.array(3)}), [])  # noqa: RUF017
    assert {"MatMul", "Add"} <= set(taken) and "Loop" not in taken


def test_beam_search_has_its_decoder_on_nybble_if_that_is_on_the_cpu(backend):
    graph = """(int32[1,2] ids) => (int32 y) {
        y = com.microsoft.BeamSearch(ids, longest, one, beams, one, penalty, penalty) <
            eos_token_id=99, pad_token_id=99, model_type=0, decoder = gpt (
                int32[B,S] input_ids, int32[B,S] position_ids, int32[B,T] attention_mask,
                float[2,B,1,P,8] past_0) => (float[B,S,8] logits, float[2,B,1,T,8] present_0) {
            rows = Gather(w, input_ids)  logits = Tanh(rows)
            key = Unsqueeze(rows, axes)  both = Concat<axis=0>(key, key)
            present_0 = Concat<axis=3>(past_0, both) }> }"""
    sizes = {name: np.int32([n]) for name, n in [("longest", 5), ("one", 1), ("beams", 2)]}
    model = make_model(graph, w=W, axes=np.array([0, 2]), penalty=np.float32([1]), **sizes)
    groups = check(model, backend, {"ids": np.int32([[3, 5]])})
    assert any("Tanh" in group for group in groups) == (backend == "cpu")


def test_an_initializer_can_be_overridden():
    model = make_model("(float[2,8] x, float[8,8] w) => (float y) { y = MatMul(x, w) }", w=W)
    assert check(model, "cpu", {"x": X}, {"x": X, "w": -W}) == [["MatMul"]]


def test_a_stale_shape_in_the_file_does_not_bind():
    model = with_machine_learning("""(float[N,8] x) => (float y) <float[1,8] b> {
        b = ai.onnx.ml.Binarizer(x)  y = Neg(b) }""")
    assert check(model, "cpu", {"x": X}, {"x": X[:1]}) == [["Neg"]]


MEMORY = """
import re, sys, numpy, nybble
from ort_plugin_sessions import groups_of, plugin_devices, plugin_session
plugin_devices()
def megabytes():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
before = megabytes()
session = plugin_session(sys.argv[1])
[y] = session.run(None, {"x": numpy.ones((1, 4096), "f")})
print(groups_of(session)[0][0], y[0, -1], megabytes() - before)
"""


def test_external_weights_are_in_memory_once(tmp_path, monkeypatch):
    model = make_model(
        "(float[1,4096] x) => (float y) { y = MatMul(x, w) }", w=np.ones((4096, 4096), np.float32)
    )
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    monkeypatch.setenv("NYBBLE_CACHE_DIR", str(tmp_path / "cache"))
    printed = output_of(
        sys.executable, "-c", MEMORY, tmp_path / "m.onnx", cwd=Path(__file__).parent
    )
    operator, total, megabytes = printed.split()
    assert (operator, total) == ("MatMul", "4096.0") and float(megabytes) < 1.5 * 64


def test_threads_share_a_session(backend):
    session, inputs = plugin_session(LAYER, backend), [normal(3, 8, seed=i) for i in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: session.run(None, {"x": x})[0], inputs))
    np.testing.assert_allclose(results, np.tanh(np.stack(inputs) @ W), atol=1e-4)


def on_vulkan(array):
    memory = plugin_device("vulkan").memory_info(onnxruntime.OrtDeviceMemoryType.DEFAULT)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(
        array.shape, array.dtype, memory_info=memory
    )
    onnxruntime.copy_tensors([onnxruntime.OrtValue.ortvalue_from_numpy(array)], [value])
    return value


def test_bound_values_stay_in_device_memory():
    session, x, y = plugin_session(NEGATION, "vulkan"), on_vulkan(X), on_vulkan(0 * X)
    binding = session.io_binding()
    assert x.device_name() != "cpu"
    for source, destination in [(x, y), (x, y), (y, x), (x, y), (y, x)]:
        binding.bind_ortvalue_input("x", source)
        binding.bind_ortvalue_output("y", destination)
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal([x.numpy(), y.numpy()], [X, -X])


def test_a_result_on_the_device_does_not_follow_the_callers_array():
    model = make_model("(float[N,8] x) => (float y, float z) { y = Identity(x)  z = Neg(x) }")
    session, x = plugin_session(model, "vulkan"), X.copy()
    binding, y = session.io_binding(), on_vulkan(0 * X)
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    [z] = session.run_with_ort_values(["y"], {"x": onnxruntime.OrtValue.ortvalue_from_numpy(x)})
    x.fill(0)
    np.testing.assert_array_equal([y.numpy(), z.numpy()], [X, X])


def test_a_loop_of_onnxruntimes_scans_results_from_the_device():
    model = with_machine_learning("""(float[3,8] x, float[8] s) => (float last, float all) {
        last, all = Scan(s, x) <num_scan_inputs=1, body = step (float[8] a, float[8] row) => (
            float[8] b, float[8] c) {
            m = ai.onnx.ml.Binarizer(a)  b = Add(m, row)  c = Neg(row) }> }""")
    assert check(model, "vulkan", {"x": normal(3, 8), "s": normal(8)}) == [["Add", "Neg"]]


def test_a_part_of_device_memory_can_be_bound():
    session, rows = plugin_session(NEGATION, "vulkan"), normal(4, 8)
    value, binding = on_vulkan(rows), session.io_binding()
    device = onnxruntime.OrtDevice.make(
        "gpu", 0, plugin_device("vulkan").device.vendor_id
    )._ort_device
    for source, destination in [(0, 1), (2, 0), (1, 2)]:
        first, second = (value.data_ptr() + 32 * row for row in (source, destination))
        binding._iobinding.bind_input("x", device, np.float32, [2, 8], first)
        binding._iobinding.bind_output("y", device, np.float32, [2, 8], second)
        session.run_with_iobinding(binding)
        rows[destination : destination + 2] = -rows[source : source + 2]
    np.testing.assert_array_equal(value.numpy(), rows)
    binding._iobinding.bind_input("x", device, np.float32, [2, 8], value.data_ptr() + 96)
    with pytest.raises(Exception, match="not within GPU memory"):
        session.run_with_iobinding(binding)


def test_a_failed_run_is_a_status_and_the_session_goes_on():
    session = plugin_session(make_model("(int64[N] i) => (float y) { y = Gather(w, i) }", w=W))
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    with pytest.raises(errors.InvalidArgument, match=f"(?s){NYBBLE}.*Gather"):
        session.run(None, {"i": np.array([8])})
    np.testing.assert_array_equal(session.run(None, {"i": np.array([7])})[0], W[7:])


@pytest.mark.parametrize("option", [{"threads": "many"}, {"precision": "low"}, {"speed": "1"}])
def test_a_wrong_option_is_named(option):
    with pytest.raises(Exception, match=next(iter(option))):
        plugin_session(LAYER, **option)


def test_the_wheel_holds_the_library(tmp_path):
    site = install_and_move(tmp_path, "--component", "wheel")
    script = "import nybble.ort, nybble.ort_plugin as p; print(p.get_library_path())"
    assert output_of(sys.executable, "-c", script, cwd=site).startswith(str(site))


def test_the_c_example(prefix, tmp_path, monkeypatch):
    """It runs on the oldest release that can load the plugin."""
    [plugin] = prefix.rglob("libnybble_ort_plugin.so")
    oldest = Path(os.environ["NYBBLE_ONNXRUNTIME_PREFIX"])
    [header] = oldest.rglob("onnxruntime_c_api.h")
    source, program = ROOT / "examples/onnxruntime_plugin.c", tmp_path / "example"
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-isystem", header.parent]
    output_of("cc", *flags, source, f"-L{oldest}/lib", "-lonnxruntime", "-o", program)
    onnx.save(classifier(), tmp_path / "model.onnx")
    [scores] = literal_session(classifier()).run(None, {"input": np.ones((1, 3, 224, 224), "f")})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(oldest / "lib"))
    printed = output_of(program, plugin, tmp_path / "model.onnx")
    assert f"class {scores.argmax()} " in printed and NYBBLE in printed
