"""Small models written in ONNX's text syntax, and ONNX Runtime's answers for them."""

import re

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import nybble


def make_model(graph, opset=21, **initializers):
    """`graph` reads `(float[N,3] x) => (float y) {
    y = Relu(x) }`; output shapes may be left out."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} model {graph}")
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for name, value in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def model_for(body, feeds, outputs="y", opset=21, varying=True, **initializers):
    """With inputs declared after `feeds`, and outputs of no declared type."""
    model = make_model(f"() => () {{ {body} }}", opset, **initializers)
    for name, x in feeds.items():
        code, sizes = (
            onnx.helper.np_dtype_to_tensor_dtype(x.dtype),
            [None] * x.ndim if varying else x.shape,
        )
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, sizes))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    return model


def session_for(model, backend="cpu", **options):
    return nybble.Session(model.SerializeToString(), backend=backend, **options)


def literal_session(model):
    """ONNX Runtime with no rewriting, so that it computes each node as the file spells it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(
        limits.min, limits.max, shape, dtype, True
    )


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    expected = expected.astype(np.float64)
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def assert_matches_onnxruntime(model, session, feeds, tolerance=1e-5):
    expected = literal_session(model).run(None, feeds)
    for actual, wanted in zip(session.run(None, feeds), expected, strict=True):
        assert actual.dtype == wanted.dtype
        if wanted.dtype.kind == "f":
            assert relative_error(actual, wanted) <= tolerance
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)


def assert_gives(backend, body, feeds, expected=None, tolerance=1e-5, strict=True, **options):
    """Element by element, with NaNs in the same places. ONNX Runtime is the default judge."""
    model = model_for(body, feeds, **options)
    expected = literal_session(model).run(None, feeds) if expected is None else expected
    session = session_for(model, backend, strict=strict)
    for actual, wanted in zip(session.run(None, feeds), expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)
    return session


def fused_operators(session):
    """The operators left after fusion, in order, without those that move no data."""
    operators = re.findall(r"= ([^(]+)\(", session._session.graph())
    return [name for name in operators if not name.startswith(("Input", "Reshape"))]


def with_functions(bodies):
    """Function i makes the calls in bodies[i], and the graph calls the first."""
    model = make_model("(float[2,3] x) => (float y) { y = local.F0(x) }")
    for index, calls in enumerate(bodies):
        names = [f"t{i}" for i in range(len(calls) + 1)]
        nodes = [
            onnx.helper.make_node(
                call, [names[i]], [names[i + 1]], domain="local" * (call != "Neg")
            )
            for i, call in enumerate(calls)
        ]
        model.functions.append(
            onnx.helper.make_function(
                "local", f"F{index}", names[:1], names[-1:], nodes, model.opset_import
            )
        )
    return model


def slow_to_load():
    """Its functions expand to a million nodes."""
    return with_functions([[f"F{i + 1}"] * 2 for i in range(20)] + [["Neg"]])


def slow_model():
    """Squares a matrix 2,000 times. With 1,000 rows, that takes far longer than a test waits."""
    squares = " ".join(f"s{i + 1} = MatMul(s{i}, s{i})" for i in range(2000))
    return make_model(
        f"(float[N,N] s0) => (float y) {{ {squares} y = Identity(s2000) }}".replace("s0", "x")
    )
