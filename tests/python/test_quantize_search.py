"""What the quantizer does beyond rounding to keep a model good, and when it gives up."""

import numpy as np
import onnx
import onnxruntime
import pytest

import nybble
from decoders import TINY, VOCABULARY, fused_llama, unfused_export
from graphs import literal_session, make_model, normal, relative_error
from model_zoo.llama import llama_model, seeded_weights

pytestmark = pytest.mark.slow


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.onnx"


def snr_with(model, output, scheme, samples, **options):
    """On the last sample, which the quantizer is not given."""
    report = nybble.quantize(model.SerializeToString(), output, scheme, samples[:-1], **options)
    actual, expected = (
        literal_session(m).run(None, {"x": samples[-1]})[0] for m in (output, model)
    )
    [own] = nybble.Session(output, "cpu").run(None, {"x": samples[-1]})
    assert relative_error(own, actual) < 0.02
    onnxruntime.InferenceSession(output).run(None, {"x": samples[-1]})
    return -20 * np.log10(relative_error(actual, expected)), report


def test_loud_channels_are_smoothed_and_stay_in_int8(output):
    loudness = np.where(np.arange(64) % 16 == 0, 60, 1).astype(np.float32)
    graph = "(float[N,64] x) => (float y) { y = MatMul(x, w) }"
    model = make_model(graph, w=normal(64, 64) / loudness[:, None])
    samples = [normal(100, 64, seed=i) * loudness for i in range(9)]
    assert snr_with(model, output, "static_int8", samples, quick=True)[0] < 16
    snr, report = snr_with(model, output, "static_int8", samples)
    assert snr > 32 and report.int8_share == 1


def test_convolutions_are_equalised_without_another_node(output):
    graph = """(float[N,8,9,9] x) => (float y) {
        a = Conv(x, w1, b) r = Relu(a) y = Conv<group=8>(r, w2)
    }"""
    gains = np.float32([80, 1, 1, 1, 1, 1, 1, 1]).reshape(8, 1, 1, 1)
    weights = {"w1": normal(8, 8, 1, 1) * gains, "w2": normal(8, 1, 3, 3) / gains}
    model = make_model(graph, b=normal(8) * gains.ravel(), **weights)
    samples = [normal(4, 8, 9, 9, seed=i) for i in range(9)]
    assert snr_with(model, output, "static_int8", samples, quick=True)[0] < 18
    snr, report = snr_with(model, output, "static_int8", samples)
    assert snr > 28 and report.int8_share == 1
    assert "Mul" not in {node.op_type for node in onnx.load(output).graph.node}


def test_the_one_harmful_layer_among_many_is_found(output):
    """Its input rides on a large offset, which the layer after it takes off again."""
    nodes = [f"[layer{i}] h{i + 1} = MatMul(h{i}, w)" for i in range(40)]
    nodes[17] = "up = Sub(h17, far) [layer17] both = MatMul(up, w) h18 = Sub(both, back)"
    rotation = np.linalg.qr(normal(32, 32))[0]
    far = 100 * normal(50, 1) * np.ones(32, np.float32)
    graph = f"(float[50,32] x) => (float y) {{ h0 = Neg(x) {' '.join(nodes)} y = Neg(h40) }}"
    model = make_model(graph, w=rotation, far=far, back=-far @ rotation)
    samples = [normal(50, 32, seed=i) for i in range(1, 10)]
    with pytest.raises(nybble.InvalidArgumentError, match=r"ruins this model.*leaving out --quick"):
        snr_with(model, output, "static_int8", samples, quick=True)
    snr, report = snr_with(model, output, "static_int8", samples)
    assert snr > 20 and report.int8_share >= 0.5
    assert report.layers[17].kept_because == "the output is sensitive to it"


def test_a_ruined_model_is_written_only_by_force(output):
    graph = "(float[N,64] x) => (float y) { [culprit] h = MatMul(x, w) y = Sin(h) }"
    model = make_model(graph, w=100 * normal(64, 64)).SerializeToString()
    samples = [normal(8, 64, seed=i) for i in range(4)]
    output.write_text("old")
    for scheme in ("static_int8", "int4"):
        with pytest.raises(nybble.InvalidArgumentError, match=r"ruins.*'y'.*'culprit'.*--force"):
            nybble.quantize(model, output, scheme, samples)
    assert output.read_text() == "old"
    with pytest.warns(UserWarning, match="ruins this model"):
        assert nybble.quantize(model, output, "int4", samples, force=True).snr_db < 0
    assert len(onnx.load(output).graph.node) > 1


def test_a_sound_that_only_changes_phase_is_not_ruined(output):
    graph = """(float[1,64] x, float[1,T] time) => (float y) {
        wobble = MatMul(x, w) pitch = Sub(wobble, low) phase = Mul(pitch, time) y = Sin(phase)
    }"""
    model = make_model(graph, w=normal(64, 1) / 200, low=np.float32(-0.5))
    time = np.arange(20_000, dtype=np.float32)[None]
    samples = [{"x": normal(1, 64, seed=i), "time": time} for i in range(8)]
    assert nybble.quantize(model.SerializeToString(), output, "int4", samples).snr_db < 1


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("nodes", ["y = MatMul(x, w)", "t = Transpose(w) y = Gemm<transB=1>(x, t)"])
def test_correlated_inputs_cancel_rounding_errors(nodes, symmetric, output):
    model = make_model(f"(float[N,200] x) => (float y) {{ {nodes} }}", w=normal(200, 70))
    mixing = normal(20, 200)
    samples = [normal(400, 20, seed=i) @ mixing + normal(400, 200, seed=i) / 4 for i in range(9)]
    plain, _ = snr_with(model, output, "int4", samples, symmetric=symmetric, quick=True)
    snr, report = snr_with(model, output, "int4", samples, symmetric=symmetric)
    assert snr > plain + 7 and report.snr_db == pytest.approx(snr, abs=0.5)


def test_layers_too_wide_to_calibrate_together(output):
    graph = """(float[N,T,3000] x) => (float y) {
        sizes = Shape(x) a = MatMul(x, down) b = MatMul(a, up) c = Reshape(b, sizes)
        d = Add(c, x) y = MatMul(d, last)
    }"""
    weights = {"down": normal(3000, 8) / 50, "up": normal(8, 3000), "last": normal(3000, 16)}
    mixing = normal(10, 3000)
    samples = [normal(1, 200 + i, 10, seed=i) @ mixing for i in range(4)]
    plain, _ = snr_with(make_model(graph, **weights), output, "int4", samples, quick=True)
    assert snr_with(make_model(graph, **weights), output, "int4", samples)[0] > plain + 2


def test_max_size_buys_bits_for_the_layer_that_matters(output):
    graph = """(float[N,256] x) => (float y) {
        [quiet] a = MatMul(x, small) [loud] b = MatMul(x, large) [hushed] c = MatMul(x, tiny)
        y = Sum(a, b, c)
    }"""
    weights = normal(3, 256, 256)
    model = make_model(graph, small=weights[0] / 20, large=weights[1], tiny=weights[2] / 30)
    samples = [normal(64, 256, seed=i) for i in range(5)]
    snr, report = snr_with(model, output, "int4", samples, max_size=150_000)
    assert [layer.bits for layer in report.layers] == [4, 8, 4] and snr > 38
    for limit in (150_000, 115_000, 108_000):
        snr_with(model, output, "int4", samples, max_size=limit)
        assert 0.95 * limit < output.stat().st_size <= limit
    with pytest.raises(nybble.InvalidArgumentError, match=r"is 90000 bytes, but .* needs 10\d{4}"):
        snr_with(model, output, "int4", samples, max_size=90_000)


@pytest.mark.parametrize(
    ("size", "int8_activations", "dtype"),
    [(1, False, "FLOAT16"), (1e-7, False, "FLOAT"), (1e6, False, "FLOAT"), (1, True, "FLOAT")],
)
def test_scales_are_float16_unless_that_would_lose_them(size, int8_activations, dtype, output):
    graph = "(float[N,256] x) => (float y) { y = MatMul(x, w) }"
    model, samples = make_model(graph, w=size * normal(256, 256)), [normal(4, 256)] * 2
    assert snr_with(model, output, "int4", samples, int8_activations=int8_activations)[0] > 20
    types = {tensor.name: tensor.data_type for tensor in onnx.load(output).graph.initializer}
    assert types["w_scale"] == getattr(onnx.TensorProto, dtype)


def logits_of(model, tokens):
    session = literal_session(model)
    feeds = {x.name: np.zeros((1, 2, 0, 16), np.float32) for x in session.get_inputs()}
    feeds |= {"input_ids": tokens[None], "attention_mask": np.ones_like(tokens)[None]}
    if "position_ids" in feeds:
        feeds["position_ids"] = np.arange(len(tokens))[None]
    if "use_cache_branch" in feeds:
        feeds["use_cache_branch"] = np.array([False])
    return session.run(["logits"], feeds)[0]


TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=2000)


@pytest.mark.parametrize("make", [fused_llama, unfused_export])
def test_a_language_model_calibrates_itself_or_takes_plain_tokens(make, output):
    model = make()

    def error_with(*calibration, **options):
        report = nybble.quantize(model.SerializeToString(), output, "int4", *calibration, **options)
        assert report.output == "logits" and 0 < report.kl_divergence < 0.1
        error = relative_error(logits_of(output, TOKENS[:200]), logits_of(model, TOKENS[:200]))
        return error, report.measured_on

    plain, measured_on = error_with(quick=True)
    assert measured_on == "generated_inputs"
    error, measured_on = error_with()
    assert measured_on == "generated_text" and error < plain
    written = output.read_bytes()
    assert error_with()[0] == error and output.read_bytes() == written
    text = TOKENS[200:]
    for tokens in (text, text.tolist(), [text.tolist()], [{"input_ids": text.reshape(6, -1)}]):
        error, measured_on = error_with(tokens)
        assert measured_on == "held_out" and error < plain


@pytest.mark.parametrize("scheme", ["dynamic_int8", "int4"])
def test_a_tied_embedding_is_stored_once(scheme, output):
    table, others = normal(VOCABULARY, 64) / 8, seeded_weights()
    model = llama_model(
        TINY, lambda name, shape: table if shape == table.shape else others(name, shape)
    )
    report = nybble.quantize(model.SerializeToString(), output, scheme)
    assert (report.layers[0].bits, report.layers[-1].bits) == (8, 8)
    stored = [t.name for t in onnx.load(output).graph.initializer if VOCABULARY in t.dims]
    assert stored == ["lm_head.weight_int8", "lm_head.weight_scale"]
    expected = logits_of(output, TOKENS[:20])
    assert relative_error(expected, logits_of(model, TOKENS[:20])) < (
        0.3 if scheme == "int4" else 0.05
    )
    logits = nybble.Decoder(output, "cpu").step(TOKENS[:20])
    assert relative_error(logits.ravel(), expected[0, -1]) < 0.03


def test_a_merged_decoder_is_quantized_once_for_both_branches(output):
    model, plain = fused_llama(), output.with_name("plain.onnx")
    nybble.quantize(model.SerializeToString(), plain, "int4", quick=True)
    branches = {}
    for branch in ("then_branch", "else_branch"):
        body = onnx.helper.make_graph(model.graph.node, branch, [], model.graph.output)
        made = {name for node in body.node for name in node.output if name}
        for names in (names for node in body.node for names in (node.input, node.output)):
            names[:] = [f"{branch}.{name}" if name in made else name for name in names]
        for result in body.output:
            result.name = f"{branch}.{result.name}"
        branches[branch] = body
    results = [result.name for result in model.graph.output]
    del model.graph.node[:]
    model.graph.node.append(onnx.helper.make_node("If", ["use_cache_branch"], results, **branches))
    flag = onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    model.graph.input.append(flag)
    report = nybble.quantize(model.SerializeToString(), output, "int4")
    assert report.measured_on == "generated_text" and report.kl_divergence < 0.1
    stored = [onnx.load(path).graph.initializer for path in (output, plain)]
    assert sorted(t.dims[:2] for t in stored[0]) == sorted(t.dims[:2] for t in stored[1])
    assert relative_error(logits_of(output, TOKENS[:20]), logits_of(model, TOKENS[:20])) < 0.3
