"""Every scheme reaches weights wherever they are, and says so when it cannot."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import nybble
from graphs import literal_session, make_model, normal, relative_error

SCHEMES = ["static_int8", "dynamic_int8", "int4"]
WORST_ERROR = {"static_int8": 0.04, "dynamic_int8": 0.03, "int4": 0.2}
W = normal(128, 128) / 11


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.onnx"


def assert_quantized(model, output, scheme, samples, most_bytes):
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    report = nybble.quantize(model.SerializeToString(), output, scheme, samples)
    onnx.checker.check_model(output, full_check=True)
    assert report.bytes_after < most_bytes
    for feeds in samples:
        [expected] = literal_session(model).run(None, feeds)
        for session in (literal_session(output), nybble.Session(output, "cpu")):
            assert relative_error(session.run(None, feeds)[0], expected) < WORST_ERROR[scheme]
    return report


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("stored", ["outside", "in each branch"])
def test_branches_share_one_quantized_copy(scheme, stored, output):
    graph = """(float[N,128] x, bool first) => (float y) {
        y = If<then_branch = a () => (float[N,128] p) { [early] p = MatMul(x, w) },
               else_branch = b () => (float[N,128] q) { n = Neg(x) [late] q = MatMul(n, w) }>(first)
    }"""
    model = make_model(graph, **({"w": W} if stored == "outside" else {}))
    for branch in model.graph.node[0].attribute if stored != "outside" else ():
        branch.g.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    samples = [{"x": normal(4, 128), "first": np.array(first)} for first in (True, False)]
    report = assert_quantized(model, output, scheme, samples, 1.3 * W.size)
    assert [layer.name for layer in report.layers] == ["early", "late"]
    report = nybble.quantize(model.SerializeToString(), output, scheme, samples, exclude="late")
    assert [layer.kept_because for layer in report.layers] == ["", "excluded"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_weights_that_a_loop_computes(scheme, output):
    graph = """(float[N,128] x, int64 n) => (float y) {
        y = Loop<body = step (int64 i, bool go, float[N,128] h) => (bool on, float[N,128] next) {
            on = Identity(go) t = Transpose(w) next = MatMul(h, t)
        }>(n, "", x)
    }"""
    samples = [{"x": normal(4, 128), "n": np.array(2)}]
    assert_quantized(make_model(graph, w=W), output, scheme, samples, 1.3 * W.size)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_weights_in_and_through_functions(scheme, output):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "local": 1]>
        model (float[N,128] x) => (float y) {
            [one] h = local.Block<slope=0.5>(x, w)
            [two] y = local.Block(h, w)
        }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Block<slope: float = 0.9>(x, w) => (y) {
            h = local.Linear(x, w) y = LeakyRelu<alpha: float = @slope>(h)
        }
        <domain: "local", opset_import: ["": 21]>
        Linear(x, w) => (y) {
            h = MatMul(x, w) own = Constant<value = float {0}>() y = MatMul(h, own)
        }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    rotation = np.linalg.qr(W)[0]
    model.functions[1].node[1].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(rotation))
    report = assert_quantized(model, output, scheme, [{"x": normal(8, 128)}], 2.7 * W.size)
    assert sum(layer.operator == "MatMul" for layer in report.layers) == 4


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_narrow_floats(scheme, dtype, output):
    name = np.dtype(dtype).name
    graph = f"""({name}[N,128] x) => ({name} y) {{
        h = Gemm<alpha=2.0>(x, w, b) r = Relu(h) y = MatMul(r, w)
    }}"""
    x, w, b = (array.astype(dtype) for array in (normal(16, 128), W, normal(128)))
    model = make_model(graph, w=w, b=b)
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    report = nybble.quantize(model.SerializeToString(), output, scheme, [x])
    onnx.checker.check_model(output, full_check=True)
    [y] = nybble.Session(output, "cpu").run(None, {"x": x})
    expected = np.maximum(2 * np.float32(x) @ np.float32(w) + np.float32(b), 0) @ np.float32(w)
    assert y.dtype == dtype and relative_error(np.float32(y), expected) < WORST_ERROR[scheme]
    assert report.bytes_after < 1.3 * W.size


@pytest.mark.parametrize(
    ("scheme", "nodes", "options", "reason"),
    [
        ("int4", "y = Tanh(x)", {}, "no MatMul, Gemm or embedding"),
        ("static_int8", "y = Neg(x)", {}, "no Conv, MatMul, Gemm"),
        ("dynamic_int8", "y = MatMul(x, w)", {"exclude": "*"}, r"such as 'y' \(excluded\)"),
    ],
)
def test_quantizing_nothing_is_an_error(scheme, nodes, options, reason, output):
    model = make_model(f"(float[N,128] x) => (float y) {{ {nodes} }}", w=W).SerializeToString()
    with pytest.raises(nybble.InvalidArgumentError, match=f"quantized nothing.*{reason}"):
        nybble.quantize(model, output, scheme, [normal(2, 128)], **options)
    assert not output.exists()
    with pytest.warns(UserWarning, match="quantized nothing"):
        nybble.quantize(model, output, scheme, [normal(2, 128)], force=True, **options)
    assert output.exists()


def test_the_report_is_of_samples_that_did_not_calibrate(output):
    """Sample i is loud in input i alone, which is clipped if it was held out."""
    inputs = ", ".join(f"float[N,128] x{i}" for i in range(4))
    nodes = " ".join(f"h{i} = MatMul(x{i}, w)" for i in range(4))
    model = make_model(f"({inputs}) => (float y) {{ {nodes} y = Sum(h0, h1, h2, h3) }}", w=W)
    samples = [
        {f"x{i}": normal(8, 128, seed=i + 4 * j) * (4 if i == j else 1) for i in range(4)}
        for j in range(4)
    ]
    report = nybble.quantize(model.SerializeToString(), output, calibration=samples, force=True)
    before, after = literal_session(model), literal_session(output)
    errors = [relative_error(after.run(None, x)[0], before.run(None, x)[0]) for x in samples]
    worst, *others = sorted(-20 * np.log10(errors))
    assert (report.measured_on, report.measured_samples) == ("held_out", 1)
    assert report.snr_db == pytest.approx(worst, abs=0.1) and worst < min(others) - 10


def test_the_report_is_of_the_logits_and_not_of_a_cache(output):
    graph = """(float[N,128] x) => (float present_key, float logits) {
        [cache] c = MatMul(x, other) present_key = Sin(c) [head] logits = MatMul(x, w)
    }"""
    model, x = make_model(graph, w=3 * W, other=100 * W.T), normal(200, 128)
    report = nybble.quantize(model.SerializeToString(), output, "int4", [x], min_snr=15)
    assert report.output == "logits" and not any(layer.kept_because for layer in report.layers)
    logits = [literal_session(m).run(["logits"], {"x": x})[0] for m in (model, output)]
    p, q = (np.exp(y) / np.exp(y).sum(1, keepdims=True) for y in logits)
    assert report.kl_divergence == pytest.approx((p * np.log(p / q)).sum(1).mean(), rel=0.01)
    assert report.top_agreement == pytest.approx(np.mean(p.argmax(1) == q.argmax(1)), abs=0.006)
