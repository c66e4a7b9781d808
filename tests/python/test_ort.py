"""nybble.ort, held to what the installed ONNX Runtime does with the same calls."""

import inspect
import json
import queue
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import nybble
import nybble.ort as ort
from graphs import make_model, normal
from installed import output_of

X, W = normal(2, 3), normal(3, 4)
AFFINE = make_model("(float[N,3] x) => (float y, float z) { y = MatMul(x, w) z = Neg(x) }", w=W)
MODEL = AFFINE.SerializeToString()
CPU, VULKAN = "CPUExecutionProvider", "VulkanExecutionProvider"
HAS_GPU = any(d["kind"] == "gpu" and d["backend"] == "vulkan" for d in nybble.devices())


@pytest.fixture(params=[onnxruntime, ort], ids=["onnxruntime", "nybble"])
def runtime(request, monkeypatch):
    """The same test must pass on both."""
    monkeypatch.setenv("NYBBLE_ORT_BACKEND", "cpu")
    return request.param


def errors_of(runtime):
    return runtime.capi.onnxruntime_pybind11_state


def backend_of(session):
    return session._session.device["backend"]


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue"])
def test_methods_have_the_same_parameters(name):
    ours, theirs = getattr(ort, name), getattr(onnxruntime, name)
    methods = [method for method in vars(ours) if not method.startswith("_")]
    for method in methods + ["__init__"] * (name != "OrtValue"):
        own, other = (
            list(inspect.signature(getattr(c, method)).parameters) for c in (ours, theirs)
        )
        assert own == [parameter for parameter in other if parameter != "memory_info"], method


def test_options_enums_and_exceptions_are_the_same():
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, name)(), getattr(onnxruntime, name)()
        for field in dir(theirs):
            if not field.startswith("_") and not callable(value := getattr(theirs, field)):
                assert getattr(ours, field) == getattr(value, "value", value), field
        with pytest.raises(AttributeError):
            ours.misspelled = 1
    for name in (
        "GraphOptimizationLevel",
        "ExecutionMode",
        "ExecutionOrder",
        "OrtAllocatorType",
        "OrtMemType",
    ):
        numbers = {key: int(value) for key, value in getattr(onnxruntime, name).__members__.items()}
        assert dict(getattr(ort, name).__members__) == numbers
    for name, kind in vars(errors_of(onnxruntime)).items():
        if isinstance(kind, type) and issubclass(kind, Exception):
            assert issubclass(getattr(errors_of(ort), name), Exception)
    assert ort.__version__ == onnxruntime.__version__


@pytest.mark.parametrize(
    "graph",
    [
        "(float[N,3] x) => (float y) { y = Transpose(x) }",
        "(float[N,3] a, float[N,1] b) => (bool y) { y = Less(a, b) }",
        "(float[N] a, float[M] b) => (float y) { y = Add(a, b) }",
        "(float[N,3] x) => (int64 y) { y = NonZero(x) }",
        "(double[N,3] x) => (double y) { y = ReduceSum<keepdims=0>(x) }",
        "(float[?,3] x) => (float16 y) { y = Cast<to=10>(x) }",
        "(float[2] x) => (float8e4m3fn y) { y = Cast<to=17>(x) }",
    ],
)
def test_outputs_are_inferred(graph):
    model = make_model(graph)
    model.graph.output[0].ClearField("type")
    ours, theirs = (
        [(arg.name, arg.type, arg.shape) for arg in session.get_inputs() + session.get_outputs()]
        for session in (r.InferenceSession(model.SerializeToString()) for r in (ort, onnxruntime))
    )
    assert ours == theirs


def test_a_run_and_the_metadata(runtime, tmp_path):
    model = onnx.ModelProto.FromString(MODEL)
    model.producer_name, model.model_version = "me", 7
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    onnx.save(model, tmp_path / "m.onnx")
    session = runtime.InferenceSession(tmp_path / "m.onnx", None, [CPU], [{}])
    z, y = session.run(["z", "y"], {"x": X.tolist()})
    np.testing.assert_allclose(y, X @ W, atol=1e-5)
    np.testing.assert_array_equal(z, -X)
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version) == ("me", "model", 7)
    assert meta.custom_metadata_map == {"character": "a\nb"}
    assert session.get_providers() == [CPU] and session.get_provider_options() == {CPU: {}}
    assert session._model_path == str(tmp_path / "m.onnx")


def test_errors_have_the_same_classes(runtime, tmp_path):
    errors, session = errors_of(runtime), runtime.InferenceSession(MODEL)
    with pytest.raises(errors.NoSuchFile):
        runtime.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        runtime.InferenceSession(b"<html>")
    with pytest.raises(ValueError, match="Required inputs"):
        session.run(None, {})
    for names, feeds in [(["q"], {"x": X}), (None, {"x": W}), (None, {"x": X, "q": X})]:
        with pytest.raises(errors.InvalidArgument, match="INVALID_ARGUMENT"):
            session.run(names, feeds)


def test_a_size_is_overridden_by_name(runtime):
    options = runtime.SessionOptions()
    options.add_free_dimension_override_by_name("N", 2)
    session = runtime.InferenceSession(MODEL, options)
    assert [session.get_inputs()[0].shape, session.get_outputs()[0].shape] == [[2, 3], [2, 4]]
    assert session.run(None, {"x": X})[0].shape == (2, 4)
    with pytest.raises(errors_of(runtime).InvalidArgument):
        session.run(None, {"x": X[:1]})


def test_terminate_ends_a_run(runtime):
    endless = """(float[4] x) => (float y) { y = Loop(n, yes, x) <body = step
        (int64 i, bool go, float[4] a) => (bool on, float[4] b) {
            on = Identity(go) b = Sin(a) }> }"""
    model = make_model(endless, n=np.int64(2**40), yes=True)
    session, options = runtime.InferenceSession(model.SerializeToString()), runtime.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    for _ in range(2):  # During the run, and before it.
        with pytest.raises(errors_of(runtime).Fail, match="terminate flag"):
            session.run(None, {"x": normal(4)}, options)


def test_run_async_calls_back(runtime):
    options, calls = runtime.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = runtime.InferenceSession(MODEL, options)
    session.run_async(["z"], {"x": X}, lambda *arguments: calls.put(arguments), "mine")
    [z], data, error = calls.get(timeout=60)
    assert (z == -X).all() and data == "mine" and error == ""


def test_values_and_bindings_share_host_memory(runtime):
    session, x, y = runtime.InferenceSession(MODEL), X.copy(), np.zeros((2, 4), np.float32)
    value = runtime.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr()) == ("cpu", x.ctypes.data)
    assert (session.run_with_ort_values(["z"], {"x": value})[0].numpy() == -X).all()
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    value.update_inplace(2 * X)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(y, 2 * X @ W, atol=1e-5)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], -2 * X)
    assert [output.shape() for output in binding.get_outputs()] == [[2, 3], [2, 4]]


def test_files_that_options_ask_for_are_written(runtime, tmp_path):
    options = runtime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = runtime.InferenceSession(MODEL, options)
    [y] = session.run(["y"], {"x": X})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["name"] for event in events].count("model_run") == 1
    saved = runtime.InferenceSession(tmp_path / "saved.onnx")
    np.testing.assert_array_equal(saved.run(["y"], {"x": X})[0], y)


def test_values_stay_on_vulkan():
    session = ort.InferenceSession(MODEL, providers=[VULKAN])
    x = ort.OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("z", "cuda")
    x.update_inplace(2 * X)
    session.run_with_iobinding(binding)
    [z] = binding.get_outputs()
    assert z.device_name() == "cuda" and z._data.device["backend"] == "vulkan"
    binding.bind_ortvalue_input("x", z)
    binding.bind_ortvalue_output("z", x)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(x.numpy(), 2 * X)
    on_cpu = ort.InferenceSession(MODEL, providers=[CPU])
    np.testing.assert_array_equal(on_cpu.run(["z"], {"x": z})[0], 2 * X)
    with pytest.raises(errors_of(ort).NotImplemented, match="cuda memory of another library"):
        binding.bind_input("x", "cuda", 0, np.float32, X.shape, X.ctypes.data)


def test_a_bound_output_must_fit():
    binding = (session := ort.InferenceSession(MODEL, providers=[CPU])).io_binding()
    binding.bind_cpu_input("x", X[:1])
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32))
    with pytest.raises(errors_of(ort).InvalidArgument, match=r"'z' is float32\[1, 3\]"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    ("forced", "asked", "backend", "reported"),
    [
        ("", CPU, "cpu", CPU),
        ("", VULKAN, "vulkan", VULKAN),
        ("vulkan", CPU, "vulkan", VULKAN),
        ("vulkan", "CUDAExecutionProvider", "vulkan", "CUDAExecutionProvider"),
        ("cpu", "CUDAExecutionProvider", "cpu", CPU),
    ],
)
def test_providers_and_the_variable_choose_the_backend(
    forced, asked, backend, reported, monkeypatch
):
    monkeypatch.setenv("NYBBLE_ORT_BACKEND", forced)
    session = ort.InferenceSession(MODEL, providers=[CPU])
    session.set_providers([(asked, {}), CPU])
    assert (backend_of(session), session.get_providers()[0]) == (backend, reported)


def test_a_gpu_provider_gets_a_real_gpu_or_a_warning(monkeypatch, recwarn):
    monkeypatch.delenv("NYBBLE_ORT_BACKEND", raising=False)
    session = ort.InferenceSession(MODEL, providers=["CUDAExecutionProvider", CPU])
    assert backend_of(session) == ("vulkan" if HAS_GPU else "cpu")
    assert ("CUDAExecutionProvider" in ort.get_available_providers()) == HAS_GPU
    assert ort.get_device() == ("GPU" if HAS_GPU else "CPU")
    assert any("CUDAExecutionProvider is not" in str(w.message) for w in recwarn) != HAS_GPU


def test_options_that_change_results_are_refused_by_name(monkeypatch):
    errors, options = errors_of(ort), ort.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "0")
    with pytest.raises(errors.NotImplemented, match="set_denormal_as_zero"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    for method in ("add_initializer", "add_external_initializers", "register_custom_ops_library"):
        with pytest.raises(errors.NotImplemented, match=method):
            getattr(options, method)("w")
    with pytest.raises(errors.NotImplemented, match="user_compute_stream"):
        ort.InferenceSession(MODEL, options, [(VULKAN, {"user_compute_stream": 5})])
    with pytest.raises(errors.InvalidArgument, match="device_id"):
        ort.InferenceSession(MODEL, options, [(VULKAN, {"device_id": 99})])
    monkeypatch.setattr(ort._environment.settings, "is_seeded", False)  # Restored afterwards.
    ort.set_seed(1)
    assert len(ort.InferenceSession(MODEL, options, [CPU]).run(None, {"x": X})) == 2
    noise = make_model("(float[2,3] x) => (float y) { y = RandomNormalLike(x) }")
    with pytest.raises(errors.NotImplemented, match="set_seed"):
        ort.InferenceSession(noise.SerializeToString(), options, [CPU]).run(None, {"x": X})


IMPORTS = """
import importlib.metadata, importlib.util, sys
import onnxruntime, nybble.ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert onnxruntime is nybble.ort and InvalidArgument is nybble.ort._errors.InvalidArgument
assert importlib.util.find_spec("onnxruntime")
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
print(*sys.argv[1:], importlib.util.find_spec("onnxruntime.transformers").origin)
"""


def test_an_unedited_program_gets_nybble_and_the_installed_tools(tmp_path):
    (tmp_path / "program.py").write_text(f"{IMPORTS}import onnxruntime.quantization")
    printed = output_of(sys.executable, "-m", "nybble.ort", tmp_path / "program.py", "--flag")
    assert printed.startswith(f"--flag {Path(onnxruntime.__file__).parent}")


def test_onnxruntime_need_not_be_installed(tmp_path):
    for package in (nybble, np):
        (tmp_path / package.__name__).symlink_to(Path(package.__file__).parent)
    script = f"import nybble.ort; nybble.ort.install()\n{IMPORTS}"
    assert "_tools" in output_of(sys.executable, "-S", "-E", "-c", script, cwd=tmp_path)
