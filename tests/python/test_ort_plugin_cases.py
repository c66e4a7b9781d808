"""ONNX's node cases pass through the plugin wherever they pass on either runtime alone."""

import contextlib
import ctypes
import functools
import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.runner import Runner

import nybble
from installed import RUNS_SLOW_TESTS
from onnx_cases import node_cases
from ort_plugin_sessions import groups_of, plugin_session

pytestmark = pytest.mark.slow

# Bernoulli's few random outputs now and then equal the stored ones, on any runtime.
CASES = sorted(name for name in node_cases() if "bernoulli" not in name)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value if value is None or isinstance(value, list) else np.asarray(value)


def is_beyond_numpy(value):
    return isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2


def as_feed(value):
    """ONNX Runtime takes the types that NumPy lacks only as bits."""
    if not is_beyond_numpy(value):
        return value
    proto = onnx.numpy_helper.from_array(value)
    feed = onnxruntime.OrtValue.ortvalue_from_shape_and_type(value.shape, proto.data_type)
    ctypes.memmove(feed.data_ptr(), proto.raw_data, len(proto.raw_data))
    return feed


def from_bits(value, dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    assert value.data_type() == f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return as_array(onnx.TensorProto(dims=value.shape(), data_type=code, raw_data=raw))


def run_on(session, feeds, expected):
    if isinstance(session, nybble.Session):
        return session.run(None, feeds)
    feeds = {name: as_feed(value) for name, value in feeds.items()}
    if not any(map(is_beyond_numpy, expected)):
        return session.run(None, feeds)
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy
    values = {name: wrap(x) if isinstance(x, np.ndarray) else x for name, x in feeds.items()}
    results = session.run_with_ort_values(None, values)
    return [from_bits(y, wanted.dtype) for y, wanted in zip(results, expected, strict=True)]


def assert_passes(case, session):
    for inputs, outputs in case.data_sets:
        names = [info.name for info in case.model.graph.input]
        expected = list(map(as_array, outputs))
        results = run_on(session, dict(zip(names, map(as_array, inputs), strict=True)), expected)
        Runner.assert_similar_outputs(expected, results, case.rtol, case.atol)


def passes(case, open_session):
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_passes(case, open_session(case.model.SerializeToString()))
        return True
    return False


def open_alone(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options)


def is_out_of_reach(case, error):
    """ONNX Runtime refuses these before it asks any provider, or has no call for their outputs."""
    is_unknown = re.search("ValidateOpsetForDomain|is not a registered function/op", str(error))
    gives_a_sequence = case.model.graph.output[0].type.HasField("sequence_type")
    return is_unknown or (gives_a_sequence and "Could not find an implementation" in str(error))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "stride"), [("cpu", 1), ("vulkan", 1 if RUNS_SLOW_TESTS else 150)]
)
def test_node_cases(backend, stride):
    failures, taken = {}, 0
    for case in map(node_cases().get, CASES[::stride]):
        try:
            session = plugin_session(case.model, backend)
            assert_passes(case, session)
            taken += bool(groups_of(session))
        except Exception as error:
            on_nybble = passes(case, functools.partial(nybble.Session, backend=backend))
            if passes(case, open_alone) or (on_nybble and not is_out_of_reach(case, error)):
                failures[case.name] = str(error)
    assert failures == {}
    assert taken > 0.6 * len(CASES[::stride])
