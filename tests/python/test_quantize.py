"""The quantizer's output, judged by the ONNX checker and by ONNX Runtime."""

import itertools
import subprocess
import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import nybble
from graphs import (
    fused_operators,
    literal_session,
    make_model,
    normal,
    relative_error,
    with_functions,
)
from onnx_cases import node_cases

SCHEMES = ["static_int8", "dynamic_int8", "int4"]
LEAST_SNR = {"static_int8": 27, "dynamic_int8": 35, "int4": 16}


def typed_model(graph, opset=17, **initializers):
    model = make_model(graph, opset, **initializers)
    model.ir_version = 8
    del model.opset_import[1]
    return onnx.shape_inference.infer_shapes(model)


def classifier():
    return typed_model(
        """(float[N,3,12,12] x) => (float y) {
            [conv1] a = Conv<pads=[1,1,1,1]>(x, w1)
            [norm] b = BatchNormalization(a, scale, shift, mean, variance)
            c = Relu(b)
            [conv2] d = Conv<pads=[1,1,1,1]>(c, w2, b2)
            [add] e = Add(d, c)
            f = Relu(e)
            [pool] g = MaxPool<kernel_shape=[3,3], strides=[3,3]>(f)
            h = Flatten(g)
            [head] y = Gemm<transB=1>(h, w3, b3)
        }""",
        w1=normal(8, 3, 3, 3),
        w2=normal(8, 8, 3, 3) / 8,
        b2=normal(8),
        w3=normal(20, 128),
        b3=normal(20),
        scale=normal(8, seed=1),
        shift=normal(8, seed=2),
        mean=normal(8, seed=3),
        variance=normal(8, seed=4) ** 2 + 9,
    )


def images(count=8, seed=0):
    return [{"x": normal(2, 3, 12, 12, seed=seed + i)} for i in range(count)]


def product(weights):
    depth = weights.shape[0]
    return typed_model(f"(float[N,{depth}] x) => (float y) {{ y = MatMul(x, w) }}", w=weights)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.onnx"


def forced(model, output, *arguments, **options):
    """For a call that may find nothing to quantize."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*quantized nothing")
        return quantized(model, output, *arguments, force=True, **options)


def quantized(model, output, *arguments, **options):
    report = nybble.quantize(model.SerializeToString(), output, *arguments, **options)
    onnx.checker.check_model(output, full_check=True)
    return report


def snr(model, output, samples):
    before, after = literal_session(model), literal_session(output)
    expected, actual = (
        np.concatenate([session.run(None, feeds)[0].ravel() for feeds in samples])
        for session in (before, after)
    )
    return -20 * np.log10(max(relative_error(actual, expected), 1e-20))


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def stored(path, name):
    tensors = {tensor.name: tensor for tensor in onnx.load(path).graph.initializer}
    return onnx.numpy_helper.to_array(tensors[name])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_output_is_smaller_and_as_accurate_as_reported(scheme, output):
    model = classifier()
    report = quantized(model, output, scheme, iter(images()))
    pairs = [snr(model, output, pair) for pair in itertools.combinations(images(), 2)]
    assert report.measured_samples == 2 and min(abs(report.snr_db - np.array(pairs))) < 0.1
    assert snr(model, output, images(seed=100)) > LEAST_SNR[scheme]
    assert report.bytes_before == model.ByteSize() > 1.7 * report.bytes_after
    assert report.bytes_after == output.stat().st_size
    assert report.calibration_samples == 8
    assert all(LEAST_SNR[scheme] < layer.snr_db < 60 for layer in report.layers)


def test_static_int8_runs_on_integer_kernels_here_and_in_onnxruntime(output, tmp_path):
    report = quantized(classifier(), output, "static_int8", images())
    assert [layer.name for layer in report.layers] == ["conv1", "conv2", "add", "pool", "head"]
    assert stored(output, "w2_scale").shape == (8,)
    assert stored(output, "w2_q").dtype == np.int8 and stored(output, "b2_q").dtype == np.int32
    kernels = fused_operators(nybble.Session(output, "cpu", strict=True))
    assert sum(kernel.startswith("Elementwise") for kernel in kernels) == 1  # The input's rounding.

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(output, options).run(None, images()[0])
    fused = operators(tmp_path / "fused.onnx")
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (2, 1, 1)


def test_methods_choose_different_ranges(output):
    samples = [{"x": normal(10_000, 100, seed=i)} for i in range(2)]
    samples[1]["x"][0, 0] = 40
    model = typed_model("(float[N,100] x) => (float y) { y = Tanh(x) }")
    tops, snrs = {}, {}
    for method, percentile in [("minmax", None), ("percentile", 99), ("mse", None)]:
        quantized(model, output, calibration=samples, method=method, percentile=percentile)
        tops[method] = (255.0 - stored(output, "x_zero")) * stored(output, "x_scale")
        snrs[method] = snr(model, output, samples)
    assert tops["minmax"] == pytest.approx(40, rel=0.01)
    assert tops["percentile"] == pytest.approx(2.326, rel=0.02)
    assert 4 < tops["mse"] < 30 and snrs["mse"] > snrs["minmax"] + 2


def test_calibration_does_not_depend_on_order_or_on_reused_buffers(output, tmp_path):
    def refilled():
        buffer = np.empty((2, 3, 12, 12), np.float32)
        for feeds in reversed(images()):
            buffer[...] = feeds["x"]
            yield buffer

    first = quantized(classifier(), output, calibration=images())
    second = quantized(classifier(), tmp_path / "other.onnx", calibration=refilled())
    assert stored(output, "c_scale") == stored(tmp_path / "other.onnx", "c_scale")
    assert first.snr_db == pytest.approx(second.snr_db, abs=0.05)


def test_bias_cancels_the_mean_error_of_the_weights(output):
    weights = np.full((64, 4), 0.4 / 127, np.float32)  # All round to 0.
    weights[0] = 1
    graph = "(float[N,64] x) => (float y) { y = Gemm(x, w, b) }"
    model = typed_model(graph, w=weights, b=np.zeros(4, np.float32))
    samples = [{"x": 1 + normal(50, 64) / 20}]
    quantized(model, output, calibration=samples)
    assert snr(model, output, samples) > 45  # It would be 15 dB.


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("group_size", [16, 32, 64, 128, 256])
def test_int4_search_beats_min_max(group_size, symmetric, output):
    weights = normal(600, 19)
    weights[:, 3], weights[:, 4] = 0, np.abs(weights[:, 4])
    model, identity = product(weights), [{"x": np.eye(600, dtype=np.float32)}]
    snrs = {}
    for method in ("minmax", "mse"):
        options = {"group_size": group_size, "symmetric": symmetric, "method": method}
        report = quantized(model, output, "int4", **options)
        snrs[method] = snr(model, output, identity)
        assert report.layers[0].snr_db == pytest.approx(snrs[method], abs=0.01)
    assert snrs["mse"] > snrs["minmax"] + 0.35 > 18
    (node,) = onnx.load(output).graph.node
    assert node.op_type == "MatMulNBits" and len(node.input) == (3 if symmetric else 4)
    assert onnx.helper.get_node_attr_value(node, "block_size") == group_size


def test_int4_spares_the_weights_of_large_inputs_when_calibrated(output):
    model, loudness = product(normal(256, 64)), np.where(np.arange(256) % 32 == 0, 30, 1)
    samples = [{"x": (normal(64, 256, seed=i) * loudness).astype(np.float32)} for i in range(2)]
    quantized(model, output, "int4")
    uncalibrated = snr(model, output, samples[1:])
    quantized(model, output, "int4", samples[:1])
    assert snr(model, output, samples[1:]) > uncalibrated + 2


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, w, b)",
        "y = Gemm<alpha=3.0>(x, w)",
        "t = Transpose(w) a = MatMul(x, t) y = Add(b, a)",
        "copy = Identity(w) a = MatMul(x, w) c = MatMul(x, copy) y = Mul(a, c)",
        "a = MatMul(x, w) y = Sub(a, w)",
        "x_q = Neg(x) x_dq = MatMul(x, w) w_scale = Neg(x_q) y = Sub(x_dq, w_scale)",
    ],
)
def test_forms_of_a_product(scheme, nodes, output):
    graph = f"(float[40,40] x) => (float y) {{ {nodes} }}"
    model, samples = typed_model(graph, w=normal(40, 40), b=normal(40)), [normal(40, 40, seed=1)]
    report = quantized(model, output, scheme, samples)
    assert report.layers and snr(model, output, [{"x": samples[0]}]) > LEAST_SNR[scheme]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("shape", [(40,), (40, 40, 40)])
def test_gemm_of_any_rank(scheme, transposed, shape, output):
    sizes = ",".join(map(str, shape))
    graph = f"(float[{sizes}] x) => (float y) {{ y = Gemm<transA={transposed}>(x, w, b) }}"
    x, w, b = normal(*shape), normal(40, 24), normal(24)
    report = forced(typed_model(graph, 29, w=w, b=b), output, scheme, [x])
    assert report.layers or transposed
    [y] = nybble.Session(output, "cpu").run(None, {"x": x})
    expected = (x.swapaxes(1, 2) if transposed and x.ndim > 1 else x) @ w + b
    assert -20 * np.log10(relative_error(y, expected) + 1e-20) > LEAST_SNR[scheme]


def onnx_case(case, constants):
    """One of ONNX's operator cases. With `constants`, all inputs but the first become weights."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.opset_import[0].version = min(model.opset_import[0].version, 26)  # For ONNX Runtime.
    model.ir_version = min(model.ir_version, 13)
    arrays = [np.asarray(array) for array in case.data_sets[0][0]]
    while constants and len(arrays) > 1:
        name = model.graph.input.pop().name
        model.graph.initializer.append(onnx.numpy_helper.from_array(arrays.pop(), name))
    return model, {info.name: array for info, array in zip(model.graph.input, arrays, strict=True)}


@pytest.mark.parametrize("constants", [False, True])
def test_onnx_operator_cases_still_run_in_optimised_onnxruntime(constants, output):
    covered = "add mul concat conv_ matmul_ gemm maxpool_2d averagepool_2d global relu clip prelu"
    covered += " leakyrelu sigmoid tanh hardswish gelu elu softplus"
    stems = tuple(f"test_{stem}" for stem in covered.split())
    count = 0
    for case in (case for name, case in node_cases().items() if name.startswith(stems)):
        model, feeds = onnx_case(case, constants)
        if len(model.graph.node) > 1 or len(model.graph.output) > 1:
            continue
        if case.name.startswith(("test_gemm_linear", "test_gemm_high_rank")):
            continue  # Only opset 29 has these.
        for scheme in SCHEMES:
            if forced(model, output, scheme, [feeds], method="minmax").layers:
                onnxruntime.InferenceSession(output).run(None, feeds)
                assert snr(model, output, [feeds]) > LEAST_SNR[scheme], (case.name, scheme)
                count += 1
    assert count > 90  # The schemes leave the rest untouched.


@pytest.mark.parametrize("scheme", SCHEMES)
def test_shared_weights_are_stored_once(scheme, output):
    graph = "(float[N,128] x) => (float y) { a = MatMul(x, w) y = MatMul(a, w) }"
    report = quantized(typed_model(graph, w=normal(128, 128)), output, scheme, [normal(4, 128)])
    assert report.bytes_after < 128 * 128 * 1.25


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize("scheme", ["dynamic_int8", "int4"])
def test_embeddings(scheme, dtype, output):
    stored_as = np.float32 if dtype == "float" else np.float16
    graph = f"(int64[N,S] ids) => ({dtype} y) {{ e = Gather(table, ids) y = MatMul(e, w) }}"
    arrays = {"table": normal(500, 64).astype(stored_as), "w": normal(64, 32).astype(stored_as)}
    model = typed_model(graph, **arrays)
    report = quantized(model, output, scheme)
    assert stored(output, "table_int8").dtype == np.int8
    assert report.calibration_samples == 0 and report.snr_db > LEAST_SNR[scheme]
    assert snr(model, output, [{"ids": np.arange(-500, 500).reshape(2, -1)}]) > LEAST_SNR[scheme]


def test_masks_and_shape_arithmetic_stay_in_float(output):
    model = typed_model(
        """(float[N,16] x, float[N,16] mask) => (float y) {
            [scores] s = MatMul(x, w)
            [huge] m = Mul(mask, lowest)
            masked = Add(s, m)
            p = Softmax(masked)
            sizes = Shape(x) reals = Cast<to=1>(sizes) same = Mul(reals, one)
            back = Cast<to=7>(same)
            y = Reshape(p, back)
        }""",
        w=normal(16, 16) / 4,
        lowest=np.float32(-3e38),
        one=np.float32(1),
    )
    samples = [{"x": normal(9, 16), "mask": (normal(9, 16, seed=1) > 1).astype(np.float32)}]
    report = quantized(model, output, calibration=samples)
    assert [(layer.name, layer.snr_db is None) for layer in report.layers] == [
        ("scores", False),
        ("huge", True),
    ]
    assert snr(model, output, samples) > 30


def test_an_old_opset_is_raised(output):
    model = typed_model(
        """(float[N,4,6,6] x) => (float y) {
            a = Conv(x, w)
            large = Upsample<mode="linear">(a, scales)
            b = Clip<min=-2.0, max=6.0>(large)
            c = Slice<starts=[1], ends=[3], axes=[2]>(b)
            d = Pad<pads=[0,0,1,0,0,0,1,0], value=0.5>(c)
            e, f = Split<axis=1, split=[2,4]>(d)
            g = ReduceMean<axes=[1]>(f)
            h = ReduceSum<axes=[1]>(g)
            i = Squeeze<axes=[1]>(h)
            j = Unsqueeze<axes=[2]>(i)
            y = Softmax(j)
        }""",
        opset=9,
        w=normal(6, 4, 3, 3) / 6,
        scales=np.float32([1, 1, 2, 1]),
    )
    model.ir_version = 3
    for tensor in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
    samples = [{"x": normal(3, 4, 6, 6)}]
    quantized(model, output, calibration=samples)
    assert onnx.load(output).opset_import[0].version == 13
    assert snr(model, output, samples) > 35


@pytest.mark.parametrize("scales", [[0.6, 0.6], [0.6, 1.5], [1.5, 2]])
def test_an_old_resize_picks_the_same_elements(scales, output):
    model = typed_model(
        "(float[N,4,7,7] x) => (float y) { a = Conv(x, w) y = Resize(a, scales) }",
        opset=10,
        w=normal(6, 4, 1, 1),
        scales=np.float32([1, 1, *scales]),
    )
    samples = [{"x": normal(3, 4, 7, 7)}]
    quantized(model, output, calibration=samples)
    assert snr(model, output, samples) > 30


def test_an_old_opset_with_functions_is_refused(output):
    model = make_model(
        "(float[2,3] x) => (float y) { a = local.F0(x) y = MatMul(a, w) }", w=normal(3, 8)
    )
    model.functions.extend(with_functions([["Neg"]]).functions)
    for owner in (model, *model.functions):
        owner.opset_import[0].version = 11
    with pytest.raises(nybble.UnsupportedError, match="cannot raise the function F0"):
        nybble.quantize(model.SerializeToString(), output, calibration=[{"x": normal(2, 3)}])


@pytest.mark.parametrize("name", ["weights.onnx", "weights.onnx.data"])
def test_the_float_models_weights_are_never_replaced(name, tmp_path):
    source, data = tmp_path / "float.onnx", tmp_path / "weights.onnx.data"
    onnx.save(classifier(), source, save_as_external_data=True, location=data.name)
    before = data.read_bytes()
    with pytest.raises(nybble.InvalidArgumentError, match="would replace the float model"):
        nybble.quantize(source, tmp_path / name, "int4", external_data=True)
    assert data.read_bytes() == before and not (tmp_path / "weights.onnx").exists()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_metadata_is_kept(scheme, output):
    model = classifier()
    model.producer_name, model.doc_string, model.model_version = "trainer", "About it", 7
    model.graph.doc_string, model.graph.node[0].doc_string = "The graph", "The stem"
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    quantized(model, output, scheme, images(1))
    after = onnx.load(output)
    for field in ("producer_name", "doc_string", "model_version", "metadata_props"):
        assert getattr(after, field) == getattr(model, field)
    for field in ("name", "doc_string", "input", "output"):
        assert getattr(after.graph, field) == getattr(model.graph, field)
    assert {node.name: node.doc_string for node in after.graph.node}["conv1"] == "The stem"


@pytest.mark.parametrize("external", [False, True])
def test_external_data_in_and_out(external, output, tmp_path):
    source = tmp_path / "source" / "model.onnx"
    source.parent.mkdir()
    onnx.save(classifier(), source, save_as_external_data=True, size_threshold=0)
    report = nybble.quantize(source, output, "int4", external_data=external)
    onnx.checker.check_model(output, full_check=True)
    written = sorted(tmp_path.glob("out.*"))
    assert [path.name for path in written] == ["out.onnx", "out.onnx.data"][: 1 + external]
    assert report.bytes_after == sum(path.stat().st_size for path in written)
    assert snr(classifier(), output, images(1)) > LEAST_SNR["int4"]


def test_weights_are_quantized_in_a_model_that_nybble_cannot_run(output):
    graph = """(float[N,32] x, int64 n) => (float[N,32] y) {
        a = MatMul(x, w)
        y = Loop<body = step (int64 i, bool go, float[N,32] h) => (bool on, float[N,32] next) {
            on = Identity(go) next = MatMul(h, w)
        }>(n, "", a)
        unused = made.up.Operator(x)
    }"""
    model = make_model(graph, w=normal(32, 32))
    report = nybble.quantize(model.SerializeToString(), output, "int4")
    assert report.snr_db is None and "made.up.Operator" in report.unmeasured_because
    assert operators(output)["MatMulNBits"] == 1
    assert [layer.name for layer in report.layers] == ["a", "next"]
    with pytest.raises(nybble.UnsupportedError, match="cannot measure"):
        nybble.quantize(model.SerializeToString(), output, "int4", min_snr=10)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantizing_twice_is_refused(scheme, output, tmp_path):
    quantized(product(normal(32, 32)), output, scheme, [normal(4, 32)])
    with pytest.raises(nybble.InvalidArgumentError, match="it is quantized already"):
        nybble.quantize(output, tmp_path / "again.onnx", scheme, [normal(4, 32)])
    again = forced(onnx.load(output), tmp_path / "again.onnx", scheme, [normal(4, 32)])
    assert again.layers == [] and operators(tmp_path / "again.onnx") == operators(output)


def test_exclude_by_name_and_glob(output):
    report = quantized(classifier(), output, calibration=images(), exclude=["conv*", "head"])
    kept = [layer.name for layer in report.layers if layer.kept_because == "excluded"]
    assert kept == ["conv1", "conv2", "head"]
    np.testing.assert_array_equal(stored(output, "w2"), normal(8, 8, 3, 3) / 8)
    assert operators(output)["BatchNormalization"] == 1


@pytest.mark.parametrize(("scheme", "wanted"), [("static_int8", 45), ("int4", 35)])
def test_min_snr_keeps_only_the_layer_that_matters(scheme, wanted, output):
    graph = """(float[N,64] x) => (float y) {
        [quiet] a = MatMul(x, small) [loud] b = MatMul(x, large) [hushed] c = MatMul(x, tiny)
        y = Sum(a, b, c)
    }"""
    weights = normal(3, 64, 64)
    model = typed_model(graph, small=weights[0] / 20, large=weights[1], tiny=weights[2] / 30)
    samples = [{"x": normal(32, 64)}]
    report = quantized(model, output, scheme, samples, min_snr=wanted)
    assert [layer.name for layer in report.layers if layer.kept_because] == ["loud"]
    assert wanted <= report.snr_db == pytest.approx(snr(model, output, samples), abs=0.1)
    report = forced(model, output, scheme, samples, min_snr=500)
    assert all(layer.kept_because for layer in report.layers) and report.snr_db == np.inf


GOOD = normal(2, 3, 12, 12)


@pytest.mark.parametrize(
    ("calibration", "complaint"),
    [
        (None, "needs calibration data"),
        ([], "has no samples"),
        ([GOOD, GOOD[0]], r"sample 1: input 'x': the shape is \[3,12,12\], but must fit"),
        ([GOOD[:0]], "arrays are empty"),
        ([GOOD, GOOD * np.nan], "sample 1: input 'x': element 0 is NaN"),
        ([GOOD * np.inf], "is infinite"),
        ([GOOD.astype(np.uint8)], "uint8, but must be float32"),
        ([{"image": GOOD}], "no input is named 'image'; the model's inputs are 'x'"),
        ([{}], "input 'x' .* is missing"),
    ],
)
def test_bad_calibration_data_leaves_no_file(calibration, complaint, output):
    with pytest.raises(nybble.InvalidArgumentError, match=complaint):
        quantized(classifier(), output, calibration=calibration)
    assert list(output.parent.iterdir()) == []


def test_an_error_in_the_iterable_leaves_the_old_file(output):
    def failing():
        yield GOOD
        raise KeyError("no more")

    output.write_text("old")
    with pytest.raises(KeyError, match="no more"):
        quantized(classifier(), output, calibration=failing())
    assert [path.read_text() for path in output.parent.iterdir()] == ["old"]


@pytest.fixture
def command(tmp_path):
    onnx.save(classifier(), tmp_path / "model.onnx")
    (tmp_path / "data").mkdir()

    def run(arguments):
        words = ["nybble", "quantize", "model.onnx", *arguments.split()]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_command_reads_each_kind_of_file_and_reports(command, output, tmp_path):
    samples = images(3)
    np.save(tmp_path / "data/a.npy", np.asfortranarray(samples[0]["x"], np.float64))
    np.savez(tmp_path / "data/b.npz", **samples[1])
    np.savez_compressed(tmp_path / "data/c.npz", **samples[2])
    (tmp_path / "data/README").write_text("not a sample")
    result = command("-o out.onnx --scheme static_int8 --calibration data --exclude head")
    assert result.returncode == 0, result.stderr
    report = quantized(classifier(), tmp_path / "same.onnx", calibration=samples, exclude="head")
    assert output.read_bytes() == (tmp_path / "same.onnx").read_bytes()
    worst = min(report.layers[:-1], key=lambda layer: layer.snr_db)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert f"after {report.bytes_after / 1e3:.1f} kB {report.snr_db:.1f} dB out.onnx" in lines
    assert lines[6] == f"{worst.name} {worst.operator} {worst.snr_db:.1f} dB"
    assert lines[-1] == "head Gemm excluded"


def test_every_damaged_npz_is_refused_or_read_rightly(output, tmp_path):
    model, archive = product(normal(4, 4)), tmp_path / "sample.npz"
    np.savez_compressed(archive, x=normal(2, 4))
    whole = archive.read_bytes()
    quantized(model, output, calibration=archive)
    right, refused = output.read_bytes(), 0
    for i in range(len(whole)):
        for damaged in (whole[:i], whole[:i] + bytes([whole[i] ^ 0xFF]) + whole[i + 1 :]):
            archive.write_bytes(damaged)
            try:
                nybble.quantize(model.SerializeToString(), output, calibration=archive)
                assert output.read_bytes() == right
            except nybble.InvalidArgumentError:
                refused += 1
    assert refused > 1.5 * len(whole)


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        ("--scheme static_int8", 2, "needs calibration data"),
        ("--scheme static_int8 --calibration nowhere", 1, "nowhere: No such file"),
        ("--scheme static_int8 --calibration data", 1, "has no .npy or .npz files"),
        ("--scheme static_int8 --calibration nan.npy", 1, "nan.npy: input 'x': element 0 is NaN"),
        ("--scheme static_int8 --calibration data --group-size 32", 2, "no group size"),
        ("--scheme int4 --group-size 48", 2, "must be 16, 32"),
        ("--scheme int4 --max-size 2parsecs", 2, "must be like 106MB"),
        ("--scheme dynamic_int8 --max-size 2MB", 2, "only int4"),
        ("--scheme int4 --max-size 1.5kB", 1, "the largest size is 1500 bytes"),
        ("--scheme int4 --exclude *", 1, "quantized nothing in model.onnx"),
        ("--scheme int4 --exclude conv9", 1, "no node has such a name"),
    ],
)
def test_command_errors(arguments, status, complaint, command, output, tmp_path):
    np.save(tmp_path / "nan.npy", GOOD * np.nan)
    result = command(f"-o out.onnx {arguments}")
    assert (result.returncode, result.stdout) == (status, "")
    assert complaint in result.stderr and result.stderr.count("\n") == 1
    assert not output.exists()


def test_command_keeps_the_float_model(command):
    assert "would replace the float model" in command("-o ./model.onnx --scheme int4").stderr
