"""Against ONNX Runtime: its own operators, and attributes that ONNX's cases leave out."""

import math

import ml_dtypes
import numpy as np
import onnx.parser
import pytest

from graphs import assert_matches_onnxruntime, integers, make_model, normal, session_for

f32, i32, i64, u8 = np.float32, np.int32, np.int64, np.uint8


def check(node, feeds, backend="cpu", outputs="float y", opset=21, tolerance=2e-5, **initializers):
    """Every axis of the feeds is declared to vary."""
    declared = [
        x.dtype.name.removesuffix("32" if x.dtype == f32 else "")
        + (f"[{','.join('?' * x.ndim)}]" if x.ndim else "")
        + f" {name}"
        for name, x in feeds.items()
    ]
    model = make_model(
        f"({', '.join(declared)}) => ({outputs}) {{ {node} }}", opset, **initializers
    )
    assert_matches_onnxruntime(
        model, session_for(model, backend, strict=backend == "cpu"), feeds, tolerance
    )


@pytest.mark.parametrize(
    ("attributes", "x", "w"),
    [
        ("strides=[8], pads=[4,4]", (2, 6, 11), (6, 3, 16)),
        (
            "strides=[2,3], group=2, pads=[1,0,2,1], output_padding=[1,2]",
            (2, 4, 5, 3),
            (4, 3, 3, 2),
        ),
        ("strides=[2,1], dilations=[2,3]", (1, 2, 4, 4), (2, 5, 3, 2)),
        ('strides=[2,2], auto_pad="SAME_LOWER"', (1, 2, 4, 5), (2, 2, 3, 4)),
        ("strides=[2,1,2], pads=[1,0,0,0,1,1]", (2, 2, 3, 4, 3), (2, 3, 3, 2, 2)),
    ],
)
def test_conv_transpose(backend, attributes, x, w):
    check(f"y = ConvTranspose<{attributes}>(x, w)", {"x": normal(*x)}, backend, w=normal(*w))


@pytest.mark.parametrize(
    "attributes",
    [
        "strides=[2,1,2], pads=[1,0,1,2,1,0], group=1",
        'auto_pad="SAME_UPPER", strides=[2,2,1]',
        "dilations=[2,1,1]",
    ],
)
def test_conv_3d(backend, attributes):
    check(
        f"y = Conv<{attributes}>(x, w, b)",
        {"x": normal(2, 3, 7, 5, 6)},
        backend,
        w=normal(4, 3, 3, 2, 3),
        b=normal(4),
    )


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
)
def test_resize_between_convolutions(mode, coordinates):
    attributes = (
        f'mode="{mode}", coordinate_transformation_mode="{coordinates}", nearest_mode="floor"'
    )
    body = f"a = Conv(x, w) r = Resize<{attributes}>(a, empty, scales) y = Conv(r, w)"
    check(
        body,
        {"x": normal(2, 3, 6, 8)},
        w=normal(3, 3, 1, 1),
        empty=f32([]),
        scales=f32([1, 1, 2, 0.75]),
    )


def test_resize_does_not_blend_the_value_it_extrapolates(backend):
    model = make_model(
        """(float[1,1,4,4] x) => (float y) {
            y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize",
                       extrapolation_value=1.0>(x, region, "", sizes) }""",
        region=np.float32([0, 0, -0.3, -0.3, 1, 1, 1.2, 1.2]),
        sizes=np.array([1, 1, 5, 5]),
    )
    model.graph.node[0].attribute[-1].f = np.inf
    [y] = session_for(model, backend).run(None, {"x": np.ones((1, 1, 4, 4), np.float32)})
    np.testing.assert_allclose(y[0, 0], np.pad(np.ones((3, 3)), 1, constant_values=np.inf), 1e-6)


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [("RNN", 1, ""), ("GRU", 3, ""), ("GRU", 3, ", linear_before_reset=1"), ("LSTM", 4, "")],
)
def test_bidirectional_recurrence_over_ragged_sequences(operator, gates, attributes):
    check(
        (
            f'y, h = {operator}<hidden_size=4, direction="bidirectional"{attributes}>(x, w, r, b, '
            f"lengths, first)"
        ),
        {"x": normal(5, 3, 2), "lengths": i32([5, 2, 3]), "first": normal(2, 3, 4)},
        outputs="float y, float h",
        w=normal(2, 4 * gates, 2),
        r=normal(2, 4 * gates, 4),
        b=normal(2, 8 * gates),
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("...ij,j->...i", [(2, 3, 4), (4,)]),
        ("iji,k->kj", [(3, 2, 3), (4,)]),
    ],
)
def test_einsum(equation, shapes):
    feeds = {f"x{i}": normal(*shape) for i, shape in enumerate(shapes)}
    check(f'y = Einsum<equation="{equation}">({", ".join(feeds)})', feeds)


@pytest.mark.parametrize(
    "operator", ["Atan", "Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
)
def test_composed_functions_keep_their_precision(operator):
    x = f32([0, 1e-20, 1e-6, 0.01, 0.5, 0.999999, 1, 1.000001, 3, 89, 1e10, 3e38, np.inf])
    x = np.concatenate([x, -x])
    [y] = session_for(make_model(f"(float[N] x) => (float y) {{ y = {operator}(x) }}")).run(
        None, {"x": x}
    )
    with np.errstate(all="ignore"):
        expected = getattr(np, operator.lower().replace("a", "arc", operator[0] == "A"))(
            x.astype(np.float64)
        ).astype(f32)
    np.testing.assert_allclose(y, expected, rtol=2e-6)


@pytest.mark.filterwarnings("ignore::nybble.FallbackWarning")
def test_a_size_that_the_data_decides(backend):
    model = make_model(
        """(float[N,3] x) => (float y, int64 count) {
            p = MatMul(x, w) positive = Greater(p, zero) at = NonZero(positive)
            pairs = Transpose(at)
            picked = GatherND(p, pairs) y = Exp(picked) count = Size(y) }""",
        w=normal(3, 3, seed=1),
        zero=f32(0),
    )
    session = session_for(model, backend)
    for x in [
        normal(4, 3),
        normal(4, 3, seed=2),
        np.zeros((4, 3), f32),
        normal(9, 3),
        normal(4, 3),
    ]:
        assert_matches_onnxruntime(model, session, {"x": x})
    assert session.placement()[0]["backend"] == backend


def test_control_flow_follows_the_input_shape():
    model = make_model(
        """(float[N,M] x) => (float y) {
            n = Shape<end=1>(x)
            single = Equal(n, one)
            start = If(single) <then_branch = a () => (float[N,M] t) { t = Neg(x) },
            else_branch = b () => (float[N,M] e) { e = Abs(x) }>
            y = Loop(n, "", start) <body = c (int64 i, bool go, float[N,M] sum)
            => (bool again, float[N,M] more) { again = Identity(go) more = Add(sum, x) }> }""",
        one=i64([1]),
    )
    session = session_for(model, strict=True)
    for shape in [(1, 3), (4, 2), (4, 5), (1, 1)]:
        assert_matches_onnxruntime(model, session, {"x": normal(*shape)})


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(("most", "overlap"), [(0, 0.5), (17, 0.3), (999, 0), (999, 0.2), (999, 1)])
def test_suppression_of_many_boxes(centred, most, overlap):
    corners = 9 * normal(2, 301, 2)
    sizes = 6 * abs(normal(2, 301, 2, seed=1)) * (np.arange(301) % 50 != 0)[:, None]
    ends = sizes if centred else corners + sizes * np.sign(normal(2, 301, 2, seed=2))
    feeds = {"b": np.concatenate([corners, ends], 2, dtype=f32), "s": normal(2, 3, 301).round(1)}
    node = f"y = NonMaxSuppression<center_point_box={centred}>(b, s, most, overlap, least)"
    check(node, feeds, outputs="int64 y", most=[most], overlap=f32([overlap]), least=f32([-0.5]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int32", "int64"])
def test_nonzero_of_signed_zeros_and_extremes(dtype):
    if "int" in dtype:
        values = [0, np.iinfo(dtype).min, 0, -1, 1]
    else:
        values = [-0.0, np.nan, 0, -np.inf, np.finfo(dtype).smallest_subnormal]
    kind = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    session = session_for(make_model(f"({kind}[5] x) => (int64 y) {{ y = NonZero(x) }}"))
    assert session.run(None, {"x": np.array(values, dtype)})[0].tolist() == [[1, 3, 4]]


@pytest.mark.parametrize("multiplier", [2, 3, 8, 9])
def test_depthwise_convolutions_with_a_multiplier(backend, multiplier):
    outputs, node = 5 * multiplier, "<group=5, pads=[1,1,1,0], strides=[1,2]>"
    feeds = {"x": normal(2, 5, 9, 11)}
    check(f"y = Conv{node}(x, w, b)", feeds, backend, w=normal(outputs, 1, 3, 3), b=normal(outputs))
    check(f"y = ConvTranspose{node}(x, w)", feeds, backend, w=normal(5, multiplier // 2, 3, 4))
    feeds, w = {"x": integers(u8, 2, 5, 9, 11)}, integers(u8, outputs, 1, 3, 3)
    check(f"y = ConvInteger{node}(x, w, a, b)", feeds, backend, "int32 y", w=w, a=u8(99), b=u8(7))


@pytest.mark.parametrize("attributes", ["sorted=1", "sorted=0", "axis=0", "axis=1, sorted=0"])
@pytest.mark.parametrize("dtype", [f32, i64])
def test_unique_among_many_repeats(attributes, dtype):
    x = (normal(300, 3) * [1, 1, 2**40]).clip(-(2**39), 2**39).round().astype(dtype)
    outputs = f"{'float' if dtype is f32 else 'int64'} y, int64 a, int64 b, int64 c"
    check(f"y, a, b, c = Unique<{attributes}>(x)", {"x": x}, outputs=outputs)


def test_sequences_inside_a_graph():
    body = (
        "s = SplitToSequence<keepdims=0>(x) first = SequenceAt(s, zero) "
        "t = SequenceErase(s, zero) u = SequenceInsert(t, first) "
        "y = ConcatFromSequence<axis=-1, new_axis=1>(u)"
    )
    check(body, {"x": normal(3, 4)}, zero=i64(0))


def test_model_local_functions():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21, "local": 1]>
        model (float[5] x) => (float[5] y) { a = local.Leak<slope=0.5>(x) y = local.Leak(a) }
        <domain: "local", opset_import: ["": 21]>
        Leak <slope: float = 0.25> (v) => (out) { out = LeakyRelu<alpha: float = @slope>(v) }"""
    )
    [y] = session_for(model).run(None, {"x": f32([-8, -16, 0, 1, 2])})
    assert y.tolist() == [-1, -2, 0, 1, 2]


def test_random_values_are_fresh_and_have_their_moments():
    session = session_for(
        make_model(
            "() => (float y) { y = RandomNormal<shape=[20000], mean=3.0, scale=2.0, seed=1.0>() }"
        )
    )
    [first], [second] = session.run(None, {}), session.run(None, {})
    assert abs(first.mean() - 3) < 0.1 and abs(first.std() - 2) < 0.1 and (first != second).any()


@pytest.mark.parametrize(
    "rotary", ["", ", do_rotary=1", ", do_rotary=1, rotary_interleaved=1, local_window_size=3"]
)
@pytest.mark.parametrize(
    ("past", "tokens", "lengths"), [(0, 5, [5, 5]), (6, 1, [7, 4]), (9, 1, [3, 5]), (4, 3, [7])]
)
def test_group_query_attention(backend, rotary, past, tokens, lengths):
    batch = len(lengths)
    kept = np.arange(past)[:, None] < (i32(lengths) - tokens).reshape(-1, 1, 1, 1)
    feeds = {
        "qkv": normal(batch, tokens, 8 * 16),
        "pk": normal(batch, 2, past, 16) * kept,
        "pv": normal(batch, 2, past, 16, seed=1) * kept,
        "lengths": i32(lengths) - 1,
        "total": np.array(max(lengths), i32),
    }
    node = (
        f"y, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{rotary}>(qkv, "
        f'"", "", pk, pv, lengths, total{", cos, sin" if rotary else ""})'
    )
    check(
        node,
        feeds,
        backend,
        "float y, float k, float v",
        cos=normal(20, 8),
        sin=normal(20, 8, seed=1),
    )


ATTENTION_MASKS = [i32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]), i32([3, 5])]


@pytest.mark.parametrize("mask", ATTENTION_MASKS)
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_its_own_projection(mask, causal):
    node = f"y = com.microsoft.Attention<num_heads=3, unidirectional={causal}>(x, w, b, mask)"
    check(node, {"x": normal(2, 5, 7), "mask": mask}, w=normal(7, 36), b=normal(36))


def test_multi_head_attention_with_a_past():
    feeds = {name: normal(2, 2, 12, seed=i) for i, name in enumerate("qkv")} | {
        "pk": normal(2, 3, 3, 4),
        "pv": normal(2, 3, 3, 4, seed=1),
        "mask": ATTENTION_MASKS[0],
    }
    node = 'y, nk, nv = com.microsoft.MultiHeadAttention<num_heads=3>(q, k, v, b, mask, "", pk, pv)'
    check(node, feeds, outputs="float y, float nk, float nv", b=normal(36))


@pytest.mark.parametrize("positions", [i64([2]), i64([[3, 1, 4], [1, 5, 9]])])
def test_rotary_embedding_is_looked_up_by_domain(backend, positions):
    check(
        "y = com.microsoft.RotaryEmbedding(x, at, cos, sin)",
        {"x": normal(2, 3, 16), "at": positions},
        backend,
        cos=normal(10, 4),
        sin=normal(10, 4, seed=1),
    )


@pytest.mark.parametrize(
    "node",
    [
        "y = com.microsoft.SkipLayerNormalization(x, x, row, other, row)",
        "y = com.microsoft.SkipSimplifiedLayerNormalization(x, x, row)",
        "y = com.microsoft.FastGelu(x, row)",
        "y = com.microsoft.BiasGelu(x, row)",
        "y = com.microsoft.QuickGelu(x)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, row, zero_points, other)",
        (
            "q, s, z = DynamicQuantizeLinear(x) y = com.microsoft.MatMulIntegerToFloat(q, w, s, "
            "row, z, zero_points, other)"
        ),
    ],
)
def test_transformer_optimiser_operators(backend, node):
    check(
        node,
        {"x": normal(2, 3, 8)},
        backend,
        row=normal(8),
        other=normal(8, seed=1),
        w=integers(u8, 8, 8),
        zero_points=integers(u8, 8),
    )


def test_embed_layer_normalization():
    feeds = {
        "ids": i32([[1, 4, 2], [0, 3, 3]]),
        "segments": i32([[0, 0, 1], [0, 1, 1]]),
        "mask": i32([[1, 1, 0], [1, 1, 1]]),
    }
    node = (
        "y, n = com.microsoft.EmbedLayerNormalization(ids, segments, words, places, kinds, "
        "scale, shift, mask)"
    )
    check(
        node,
        feeds,
        outputs="float y, int32 n",
        words=normal(5, 8),
        places=normal(6, 8),
        kinds=normal(2, 8),
        scale=normal(8),
        shift=normal(8, seed=1),
    )


@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(x, s, z, x, t, z, t, z)",
        "QLinearMul(x, s, z, x, s, z, t, z)",
        "QLinearConcat<axis=1>(t, z, x, s, z, x, t, z)",
        "QLinearLeakyRelu<alpha=0.25>(x, s, z, s, z)",
        "QLinearSigmoid(x, s, z, s, z)",
        "QLinearAveragePool<kernel_shape=[2,2]>(x, s, z, s, z)",
        "QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)",
    ],
)
def test_qlinear_family(node):
    # Results are compared as reals, since implementations break ties differently.
    body = f"q = com.microsoft.{node} y = Cast<to=1>(q)"
    check(
        body,
        {"x": integers(u8, 2, 3, 5, 5)},
        tolerance=4e-3,
        s=f32(0.0371),
        t=f32(0.0913),
        z=u8(120),
    )


def test_qgemm():
    check(
        "y = com.microsoft.QGemm<transB=1, alpha=0.5>(x, s, z, w, row, zw, b)",
        {"x": integers(u8, 3, 9)},
        s=f32(0.1),
        z=u8(7),
        w=integers(u8, 5, 9),
        row=normal(5),
        zw=integers(u8, 5),
        b=i32([1, -200, 3, 4000, 5]),
    )


@pytest.mark.parametrize(
    ("dtype", "zero_points"),
    [(u8, ""), (u8, ", z"), (ml_dtypes.int4, ""), (ml_dtypes.uint4, ""), (ml_dtypes.int4, ", z")],
)
def test_gather_block_quantized(backend, dtype, zero_points):
    width = 1 if dtype == u8 else 2
    node = f"y = com.microsoft.GatherBlockQuantized<block_size=16>(table, ids, s{zero_points})"
    check(
        node,
        {"ids": i64([[4, 0], [-1, 2]])},
        backend,
        table=integers(u8, 5, 16 * width).astype(dtype),
        s=normal(5, 2),
        z=integers(u8, 5, width).astype(dtype),
    )


@pytest.mark.parametrize(
    "activation",
    [
        '"Relu"',
        '"Clip", activation_params=[-1.0,0.5]',
        '"HardSigmoid", activation_params=[0.3,0.4]',
    ],
)
def test_fused_conv(backend, activation):
    node = f"y = com.microsoft.FusedConv<pads=[1,1,1,1], activation={activation}>(x, w, b, x)"
    check(node, {"x": normal(2, 4, 5, 6)}, backend, w=normal(4, 4, 3, 3), b=normal(4))


def test_fused_gemm():
    attributes = 'transB=1, activation="LeakyRelu", activation_alpha=0.3'
    node = f"y = com.microsoft.FusedGemm<{attributes}>(x, w, b)"
    check(node, {"x": normal(5, 7)}, w=normal(3, 7), b=normal(3))


@pytest.mark.parametrize(
    ("attributes", "a", "b"),
    [
        ("alpha=0.5, transB=1", (2, 5, 7), (2, 3, 7)),
        ("transA=1", (2, 7, 5), (7, 3)),
        ("transBatchA=1, transBatchB=1, transB=1", (5, 2, 7), (3, 2, 7)),
    ],
)
def test_fused_matmul(attributes, a, b):
    check(f"y = com.microsoft.FusedMatMul<{attributes}>(a, b)", {"a": normal(*a), "b": normal(*b)})


def test_diffusion_biases():
    x, skip, bias = normal(2, 3, 8), normal(2, 3, 8, seed=1), normal(8)
    model = make_model(
        """(float[2,3,8] x, float[2,3,8] skip) => (float y, float z) {
            y = com.microsoft.BiasAdd(x, bias, skip) z = com.microsoft.BiasSplitGelu(x, bias) }""",
        bias=bias,
    )
    y, z = session_for(model, strict=True).run(None, {"x": x, "skip": skip})
    left, right = np.split(x + bias, 2, -1)
    np.testing.assert_allclose(y, x + bias + skip, atol=1e-6)
    gelu = right * (1 + np.vectorize(math.erf)(right / math.sqrt(2))) / 2
    np.testing.assert_allclose(z, left * gelu, atol=1e-5)


@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes_weights(kind):
    node = f"y = com.microsoft.MatMulBnb4<K=23, N=5, block_size=16, quant_type={kind}>(x, w, most)"
    check(node, {"x": normal(3, 23)}, w=integers(u8, 58), most=abs(normal(8)))


def test_quantized_attention():
    check(
        "y = com.microsoft.QAttention<num_heads=2>(x, w, b, step, step, lengths, zero, zero)",
        {"x": integers(u8, 2, 5, 8), "lengths": i32([5, 3])},
        w=integers(u8, 8, 24),
        b=normal(24),
        step=f32(0.008),
        zero=u8(120),
    )


def test_quantized_embedding():
    tables = "ids, kinds, words, places, kinds_table, gamma, beta, mask"
    check(
        f"y, n = com.microsoft.QEmbedLayerNormalization({tables}{', step' * 5}{', zero' * 5})",
        {"ids": i32([[1, 4, 2]]), "kinds": i32([[0, 1, 1]]), "mask": i32([[1, 1, 0]])},
        outputs="float y, int32 n",
        words=integers(u8, 5, 8),
        places=integers(u8, 4, 8),
        kinds_table=integers(u8, 2, 8),
        gamma=integers(u8, 8),
        beta=integers(u8, 8, seed=1),
        step=f32(0.01),
        zero=u8(120),
    )


def test_quantized_lstm():
    """ONNX Runtime also rounds the input and the state to 8 bits."""
    check(
        "y = com.microsoft.DynamicQuantizeLSTM<hidden_size=4>"
        '(x, w, r, b, "", "", "", "", s, z, s, z)',
        {"x": normal(6, 2, 3)},
        tolerance=2e-2,
        w=integers(u8, 1, 3, 16),
        r=integers(u8, 1, 4, 16),
        b=normal(1, 32),
        s=f32([0.005]),
        z=u8([125]),
    )


@pytest.mark.parametrize("ratio", [0, 2, 5])
@pytest.mark.parametrize("mode", ["half_pixel", "output_half_pixel"])
def test_roi_align(ratio, mode):
    attributes = (
        f'sampling_ratio={ratio}, spatial_scale=0.5, coordinate_transformation_mode="{mode}"'
    )
    boxes = f32([[1, 2, 14, 17], [-4, -3, 5, 3], [10, 12, 30, 25], [6, 6, 6.5, 6.5]])
    check(
        f"y = RoiAlign<output_height=3, output_width=2, {attributes}>(x, boxes, images)",
        {"x": normal(2, 3, 10, 9), "boxes": boxes, "images": i64([1, 0, 1, 1])},
    )
