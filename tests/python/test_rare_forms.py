"""Old operators, and forms that few exporters write, against ONNX Runtime or ONNX's reference."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import nybble
from graphs import assert_gives, fused_operators, integers, model_for, normal, session_for

f32, i32, i64, u8 = np.float32, np.int32, np.int64, np.uint8
pytestmark = pytest.mark.filterwarnings("ignore::nybble.FallbackWarning")


@pytest.mark.parametrize(
    "node",
    [
        "ImageScaler<scale=0.5, bias=[1.0,2.0,3.0]>(x)",
        "Affine<alpha=2.0, beta=0.5>(x)",
        "Scale<scale=3.0>(x)",
        "ScaledTanh<alpha=2.0, beta=0.5>(x)",
        "ParametricSoftplus<alpha=2.0, beta=0.5>(x)",
        "Crop<border=[1,0,2,1]>(x)",
        "Crop<border=[1,2,0,0], scale=[2,3]>(x)",
        "DynamicSlice(x, one, three, three)",
        "MeanVarianceNormalization(x)",
        "MeanVarianceNormalization<across_channels=1, normalize_variance=0>(x)",
        "BatchNormalization<spatial=0>(x, each, each, each, each)",
        "MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, boxes)",
        "com.microsoft.ExpandDims(x, axis)",
        "com.microsoft.Trilu<upper=0>(x, one)",
        "com.microsoft.TransposeMatMul<transB=1>(x, x)",
    ],
)
def test_operators_of_old_exports(node):
    boxes = f32([[1, 0, 1, 7, 6], [0, 3, 3, 30, 4], [1, 20, 20, 30, 30]])
    constants = {
        "one": [1],
        "three": [3],
        "axis": i32(1),
        "each": abs(normal(3, 4, 5)),
        "boxes": boxes,
    }
    assert_gives("cpu", f"y = {node}", {"x": normal(2, 3, 4, 5)}, opset=8, **constants)


def test_the_batched_scan_of_opset_8():
    body = """y, z = Scan<num_scan_inputs=1, directions=[1], body = b (float[2] s, float[2] v) =>
        (float[2] t, float[2] o) { t = Add(s, v) o = Neg(t) }>(lengths, first, x)"""
    feeds = {"first": normal(3, 2), "x": normal(3, 4, 2)}
    assert_gives("cpu", body, feeds, outputs="y z", opset=8, varying=False, lengths=[4, 2, 3])


@pytest.mark.parametrize(
    ("node", "gates", "attributes"),
    [
        ("LSTM", 4, '["HardSigmoid", "Tanh", "Tanh"]'),
        ("LSTM", 4, '["HardSigmoid", "Elu", "Softsign"], activation_alpha=[0.3,0.7],'
         ' activation_beta=[0.4]'),
        ("GRU", 3, '["Sigmoid", "ScaledTanh"], activation_alpha=[1.7], activation_beta=[0.6]'),
        ("GRU", 3, '["Sigmoid", "LeakyRelu", "HardSigmoid", "Affine"], direction="bidirectional",'
         " activation_alpha=[0.1,0.2,0.3], activation_beta=[0.4,0.5]"),
        ("RNN", 1, '["Softplus"]'),
    ],
)  # fmt: skip
def test_recurrent_activations(node, gates, attributes):
    count = 2 if "bidirectional" in attributes else 1
    body = f'y, h = {node}<hidden_size=4, activations={attributes}>(x, w, r, "", lengths, first)'
    feeds = {"x": normal(5, 3, 2), "lengths": i32([5, 0, 2]), "first": normal(count, 3, 4)}
    assert_gives(
        "cpu",
        body,
        feeds,
        outputs="y h",
        w=normal(count, 4 * gates, 2),
        r=normal(count, 4 * gates, 4) / 2,
    )


@pytest.mark.parametrize(
    "activation",
    [
        '"Selu", activation_alpha=1.5, activation_gamma=2.0',
        '"Elu", activation_alpha=0.3',
        '"Softplus"',
    ],
)
def test_a_fused_activation_does_not_take_the_products_alpha(activation):
    body = f"y = com.microsoft.FusedGemm<alpha=0.5, activation={activation}>(x, w)"
    assert_gives("cpu", body, {"x": normal(5, 7)}, w=normal(7, 3))


GROUPS = {
    "in order": np.arange(128) // 32,
    "scattered": np.random.default_rng(0).permutation(128) // 32,
    "uneven": np.arange(128) % 5 % 4,
}


@pytest.mark.parametrize("zeros", ['""', "z"])
@pytest.mark.parametrize("groups", GROUPS)
def test_gptq_reorders_its_groups(backend, groups, zeros):
    """ONNX Runtime is no judge here: with both zero points and an order, it is wrong."""

    def nibbles(packed):
        return np.stack([packed & 15, packed >> 4], -1).reshape(8, -1).astype(f32)

    body = f"y = com.microsoft.MatMulNBits<K=128, N=8, bits=4, block_size=32>(x, w, s, {zeros}, g)"
    x, g = normal(3, 128), i32(GROUPS[groups])
    w, s, z = integers(u8, 8, 4, 16), normal(8, 4), integers(u8, 8, 2)
    weights = (nibbles(w) - (nibbles(z)[:, g] if zeros == "z" else 8)) * s[:, g]
    session = assert_gives(backend, body, {"x": x}, [x @ weights.T], 1e-4, w=w, s=s, z=z, g=g)
    assert fused_operators(session)[-1].startswith(
        "MatMul" if groups == "uneven" else "QuantizedMatMul"
    )


@pytest.mark.parametrize("rows", [0, 8])
def test_grouped_weights_that_are_given_at_run_time(rows):
    body = 'y = com.microsoft.MatMulNBits<K=40, N=8, bits=4, block_size=32>(x, w, s, z, "", b)'
    feeds = {
        "x": normal(3, 40),
        "w": integers(u8, rows, 2, 16),
        "s": normal(rows, 2),
        "z": integers(u8, rows, 1),
    }
    assert_gives("cpu", body, feeds, None, 1e-4, varying=False, b=normal(8))


@pytest.mark.parametrize(("gathered", "blocked"), [(0, 2), (0, 1), (1, 1), (2, 1), (1, 2)])
@pytest.mark.parametrize(
    "dtype", [ml_dtypes.int4, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn]
)
def test_quantized_tables_on_any_axes(dtype, gathered, blocked):
    blocks = [2 if axis == blocked else size for axis, size in enumerate((3, 20, 18))]
    constants = {"table": (3 * normal(3, 20, 18)).clip(-6, 6).astype(dtype), "s": normal(*blocks)}
    constants["z"] = normal(*blocks).astype(ml_dtypes.int4)
    attributes = f"block_size=16, gather_axis={gathered}, quantize_axis={blocked}"
    inputs = "table, ids, s" + ", z" * (dtype is ml_dtypes.int4)
    body = f"y = com.microsoft.GatherBlockQuantized<{attributes}>({inputs})"
    assert_gives("cpu", body, {"ids": i64([[2, 0], [-1, 1]])}, opset=23, **constants)


def test_a_float8_table_with_one_scale(backend):
    body = "y = com.microsoft.GatherBlockQuantized<block_size=0>(table, ids, s)"
    table = (20 * normal(4, 33)).astype(ml_dtypes.float8_e5m2)
    assert_gives(backend, body, {"ids": i64([3, 1])}, opset=23, table=table, s=f32([[0.5]]))


@pytest.mark.parametrize(
    "node",
    [
        "NhwcMaxPool<kernel_shape=[2,3], strides=[2,1]>(x)",
        "QLinearConv<channels_last=1, pads=[1,0,1,0]>(x, s, z, w, s, z, t, z)",
    ],
)
def test_channels_last_operators(node):
    constants = {"w": integers(u8, 4, 3, 3, 2), "s": f32(0.125), "t": f32(16.01), "z": u8(120)}
    assert_gives("cpu", f"y = com.microsoft.{node}", {"x": integers(u8, 2, 5, 6, 3)}, **constants)


def test_a_convolution_over_four_axes():
    assert_gives(
        "cpu",
        "y = Conv<strides=[1,2,1,1]>(x, w)",
        {"x": normal(2, 2, 3, 5, 3, 4)},
        w=normal(3, 2, 2, 2, 2, 2),
    )


def test_products_of_narrow_integers():
    feeds = {"a": integers(np.int16, 3, 2) // 2, "b": integers(np.int16, 2, 4)}
    assert_gives("cpu", "y = com.microsoft.MatMulInteger16(a, b)", feeds, strict=False)


def test_mel_filters():
    constants = {"bins": 40, "length": 512, "rate": 16000, "low": f32(20), "high": f32(7600)}
    assert_gives("cpu", "y = MelWeightMatrix(bins, length, rate, low, high)", {}, **constants)


def test_dropout_in_training():
    feeds = {"x": np.ones(20000, f32)}
    model = model_for(
        "y, mask = Dropout<seed=3>(x, ratio, yes)", feeds, "y mask", ratio=f32(0.75), yes=True
    )
    y, mask = session_for(model).run(None, feeds)
    assert (y == 4 * mask).all() and abs(mask.mean() - 0.25) < 0.02


def test_multinomial_follows_its_odds():
    feeds = {"x": f32([[0, -np.inf, np.log(3)], [-np.inf, 5, -np.inf]])}
    [y] = session_for(model_for("y = Multinomial<sample_size=9000, seed=1.0>(x)", feeds)).run(
        None, feeds
    )
    shares = [np.bincount(row, minlength=3) / 9000 for row in y]
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75], [0, 1, 0]], rtol=0.08)


def assert_matches_reference(body, feeds, **options):
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model_for(body, feeds, opset=29, **options)).run(None, feeds)
    assert_gives("cpu", body, feeds, expected, 1e-6, opset=29, **options)


@pytest.mark.parametrize("words", [2, 12])
@pytest.mark.parametrize(
    ("coding", "radix"),
    [("bits=7", 128), ("radix=3, group_size=39", 3), ("radix=200, group_size=4", 200)],
)
def test_codes_that_straddle_words(coding, radix, words):
    body = f"p = Pack<{coding}, axis=1, output_type={words}>(x) y = Unpack<{coding}, axis=1>(p, n)"
    assert_matches_reference(body, {"x": integers(u8, 2, 101, 3) % radix}, outputs="p y", n=101)


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_gguf_blocks(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    body = f'y = DequantizePacked<format="{name}", shape=[3,{2 * elements}]>(x)'
    feeds = {"x": integers(u8, 6 * size)}
    if name[5:8] in ("iq1", "iq2", "iq3"):  # They need large codebooks.
        with pytest.raises(nybble.UnsupportedError, match=name):
            session_for(model_for(body, feeds, opset=29))
    else:
        assert_matches_reference(body, feeds)


def test_scattering_over_the_whole_tensor():
    feeds = {"x": normal(2, 3), "at": np.zeros((4, 0), i32), "updates": normal(4, 2, 3)}
    expected = (feeds["x"] + feeds["updates"].sum(0)) / 5
    assert_gives(
        "cpu",
        'y = ScatterND<reduction="mean">(x, at, updates)',
        feeds,
        [expected],
        opset=29,
        varying=False,
    )
