"""Each pattern must fuse, or stay apart, and still give ONNX Runtime's answer."""

import ml_dtypes
import numpy as np
import pytest

from graphs import (
    assert_matches_onnxruntime,
    fused_operators,
    integers,
    make_model,
    normal,
    session_for,
)

f32 = np.float32


def check(model, backend, feeds, operators):
    session = session_for(model, backend, strict=True)
    assert_matches_onnxruntime(model, session, feeds)
    assert fused_operators(session) == operators


def test_batch_norm_residual_and_clip_join_the_convolution(backend):
    model = make_model(
        """(float[N,5,H,W] x) => (float y) {
            a = Conv<pads=[1,1,1,1]>(x, w, b)
            n = BatchNormalization(a, scale, shift, mean, variance)
            s = Add(x, n)
            y = Clip(s, "", six) }""",
        w=normal(5, 5, 3, 3),
        b=normal(5),
        scale=normal(5, seed=1),
        shift=normal(5, seed=2),
        mean=normal(5, seed=3),
        variance=abs(normal(5, seed=4)),
        six=f32(6),
    )
    check(
        model,
        backend,
        {"x": normal(2, 5, 7, 9)},
        ["Copy", "Conv<bias,residual,activation>", "Copy"],
    )


@pytest.mark.parametrize(
    ("gate", "side", "folds"),
    [("Sigmoid", 9, True), ("HardSigmoid", 9, True), ("Sigmoid", 3, False), ("Exp", 9, False)],
)
def test_a_bounded_gate_scales_the_weights_of_a_large_image(gate, side, folds):
    model = make_model(
        f"""(float[N,5,{side},{side}] x) => (float y) {{
            a = Conv(x, first)
            mean = GlobalAveragePool(a)
            excited = Conv(mean, excite)
            gate = {gate}(excited)
            gated = Mul(gate, a)
            projected = Conv(gated, project, bias)
            y = Add(projected, x) }}""",
        first=normal(19, 5, 1, 1),
        excite=normal(19, 19, 1, 1) / 9,
        project=normal(5, 19, 1, 1),
        bias=normal(5),
    )
    product = "MatMul" if folds else "Conv"
    session = session_for(model, "cpu", strict=True)
    assert_matches_onnxruntime(model, session, {"x": normal(3, 5, side, side)})
    assert f"{product}<bias,residual>" in fused_operators(session)


@pytest.mark.parametrize("gate", ["Sigmoid", "HardSigmoid"])
@pytest.mark.parametrize("mean", ["GlobalAveragePool(filtered)", "ReduceMean(filtered, axes)"])
def test_a_mobile_block_of_any_size_is_one_launch_on_the_cpu(gate, mean):
    model = make_model(
        f"""(float[N,3,H,W] x) => (float y) {{
            wide = Conv<pads=[1,1,1,1], strides=[2,2]>(x, first)
            filtered = Conv<pads=[1,1,1,1], group=19>(wide, filter)
            mean = {mean}
            squeezed = Conv(mean, squeeze)
            positive = Relu(squeezed)
            excited = Conv(positive, excite)
            gate = {gate}(excited)
            gated = Mul(gate, filtered)
            y = Conv(gated, project) }}""",
        first=normal(19, 3, 3, 3) / 5,
        filter=normal(19, 1, 3, 3) / 3,
        axes=np.array([2, 3]),
        squeeze=normal(6, 19, 1, 1),
        excite=normal(19, 6, 1, 1),
        project=normal(5, 19, 1, 1),
    )
    session = session_for(model, "cpu", strict=True)
    for shape in [(1, 3, 1, 1), (3, 3, 5, 2), (2, 3, 67, 45)]:
        assert_matches_onnxruntime(model, session, {"x": normal(*shape)})
    assert fused_operators(session) == ["ConvChain<planar,depthwise,gate,pointwise>", "Copy"]


def test_tensors_stay_channels_last_between_convolutions(backend):
    model = make_model(
        """(float[1,5,9,9] x) => (float y) {
            a = Conv(x, w)
            squeezed = GlobalAveragePool(a)
            gate = Sigmoid(squeezed)
            b = Mul(a, gate)
            c = Concat<axis=1>(a, b)
            d = MaxPool<kernel_shape=[2,2]>(c)
            y = Conv(d, v) }""",
        w=normal(6, 5, 1, 1),
        v=normal(3, 12, 3, 3),
    )
    operators = [
        "Conv",
        "Reduce",
        "Elementwise<Sigmoid>",
        "Elementwise<Mul>",
        "Concat",
        "Pool",
        "Conv",
    ]
    check(model, backend, {"x": normal(1, 5, 9, 9)}, ["Copy", *operators, "Copy"])


def test_opposite_transposes_on_two_operands_settle(backend):
    model = make_model(
        "(float[2,3,4] x, float[2,4,3] z) => (float y) { "
        "t = Transpose<perm=[0,2,1]>(x) y = Add(t, z) }"
    )
    check(
        model, backend, {"x": normal(2, 3, 4), "z": normal(2, 4, 3)}, ["Copy", "Elementwise<Add>"]
    )


@pytest.mark.parametrize(
    ("tail", "operators"),
    [
        ("s = Mul(p, row) y = Sub(s, row)", ["MatMul<bias>"]),
        ("y = Sub(row, p)", ["MatMul", "Elementwise<Sub>"]),
        ("y = Div(row, p)", ["MatMul", "Elementwise<Div>"]),
        ("r = Relu(p) y = Add(r, row)", ["MatMul<activation>", "Elementwise<Add>"]),
        ("r = Relu(p) y = Add(r, x)", ["MatMul<activation>", "Elementwise<Add>"]),
        ("s = Add(p, x) y = Mul(s, row)", ["MatMul<residual>", "Elementwise<Mul>"]),
        ("y = Add(p, column)", ["MatMul", "Elementwise<Add>"]),
        ("y = Add(p, p)", ["MatMul", "Elementwise<Add>"]),
        ("g = Sigmoid(p) y = Mul(g, p)", ["MatMul<activation>"]),
        ("g = HardSigmoid<alpha=0.16666667>(p) y = Mul(p, g)", ["MatMul<activation>"]),
        ("g = HardSigmoid(p) y = Mul(p, g)", ["MatMul", "Elementwise<Mul,Add,Max,Min,Mul>"]),
        ("r = Max(p, two) y = Min(r, one)", ["MatMul<activation>"]),
    ],
)
def test_epilogue_keeps_the_order_of_operations(backend, tail, operators):
    model = make_model(
        f"(float[6,6] x) => (float y) {{ p = MatMul(x, w) {tail} }}",
        w=normal(6, 6, seed=1),
        row=normal(6),
        column=normal(6, 1),
        one=f32(1),
        two=f32(2),
    )
    check(model, backend, {"x": normal(6, 6)}, operators)


@pytest.mark.parametrize(
    ("body", "operators"),
    [
        (
            "d = Div(x, root2) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, half)",
            ["Elementwise<Gelu>"],
        ),
        (
            "h = Mul(half, x) d = Div(x, root2) e = Erf(d) s = Add(one, e) y = Mul(h, s)",
            ["Elementwise<Gelu>"],
        ),
        (
            "d = Div(x, three) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, half)",
            ["Elementwise<Div,Erf,Add,Mul,Mul>"],
        ),
        (
            """h = Mul(x, half) c = Pow(x, three) k = Mul(c, cubic) a = Add(x, k)
            b = Mul(a, root2pi)
               t = Tanh(b) s = Add(t, one) y = Mul(h, s)""",
            ["Elementwise<GeluTanh>"],
        ),
        (
            """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two)
            v = ReduceMean<axes=[-1]>(p)
               e = Add(v, half) r = Sqrt(e) n = Div(d, r) s = Mul(n, row) y = Add(s, row)""",
            ["Norm"],
        ),
        (
            (
                "p = Pow(x, two) v = ReduceMean<axes=[-1]>(p) "
                "e = Add(v, half) r = Sqrt(e) i = Div(one, r) "
                "n = Mul(x, i) y = Mul(row, n)"
            ),
            ["Norm"],
        ),
        (
            (
                "p = Pow(x, two) v = ReduceMean<axes=[0]>(p) "
                "e = Add(v, half) r = Sqrt(e) y = Div(x, r)"
            ),
            ["Elementwise<Mul>", "Reduce", "Elementwise<Add,Sqrt>", "Elementwise<Div>"],
        ),
        ("a = Exp(x) b = Neg(a) c = Sqrt(a) y = Mul(b, c)", ["Elementwise<Exp,Neg,Sqrt,Mul>"]),
    ],
)
def test_spelled_out_composites(backend, body, operators):
    model = make_model(
        f"(float[N,11] x) => (float y) {{ {body} }}",
        opset=13,
        root2=f32(2**0.5),
        one=f32(1),
        two=f32(2),
        three=f32(3),
        half=f32(0.5),
        cubic=f32(0.044715),
        root2pi=f32((2 / np.pi) ** 0.5),
        row=normal(11),
    )
    check(model, backend, {"x": normal(5, 11)}, operators)


def test_long_chain_splits_into_bounded_expressions(backend):
    steps = " ".join(f"v{i + 1} = {'Sin' if i % 2 else 'Neg'}(v{i})" for i in range(100))
    model = make_model(f"(float[9] v0) => (float v100) {{ {steps} }}")
    session = session_for(model, backend, strict=True)
    assert_matches_onnxruntime(model, session, {"v0": normal(9)}, tolerance=1e-4)
    assert len(fused_operators(session)) == 4


@pytest.mark.parametrize(
    "masking",
    ["m = Add(scaled, bias)", "m = Where(hidden, lowest, scaled)", "m = Identity(scaled)"],
)
@pytest.mark.parametrize("lead", [(2, 3), (6,)])
def test_attention(backend, masking, lead):
    dims, order = ",".join(map(str, lead)), "[0,1,3,2]" if len(lead) == 2 else "[0,2,1]"
    model = make_model(
        f"""(float[{dims},S,8] q, float[{dims},T,8] k, float[{dims},T,5] v, float[S,T] bias)
        => (float y) {{
            hidden = Less(bias, minus_one)
            kt = Transpose<perm={order}>(k)
            scores = MatMul(q, kt)
            scaled = Div(scores, root8)
            {masking}
            p = Softmax(m)
            y = MatMul(p, v) }}""",
        root8=f32(8**0.5),
        minus_one=f32(-1),
        lowest=np.finfo(f32).min,
    )
    session = session_for(model, backend, strict=True)
    feeds = {
        "q": normal(*lead, 7, 8),
        "k": normal(*lead, 19, 8),
        "v": normal(*lead, 19, 5),
        "bias": normal(7, 19),
    }
    assert_matches_onnxruntime(model, session, feeds)
    assert "Attention" in fused_operators(session) and "Softmax" not in fused_operators(session)


def test_quantized_residual_block_stays_8_bit_and_keeps_its_clamps(backend):
    # Power-of-two scales make float arithmetic exact, so even ties must match.
    model = make_model(
        """(uint8[2,5,6,7] x) => (uint8 y) {
            real = DequantizeLinear(x, sx, zx)
            weights = DequantizeLinear<axis=0>(w, sw)
            c = Conv<pads=[0,1,1,0]>(real, weights)
            narrow = QuantizeLinear(c, sc, zero)
            back = DequantizeLinear(narrow, sc, zero)
            sum = Add(back, real)
            y = QuantizeLinear(sum, sy, zx) }""",
        w=integers(np.int8, 5, 5, 2, 2),
        sw=f32(2.0) ** -np.arange(6, 11, dtype=f32),
        sx=f32(0.25),
        sc=f32(0.125),
        sy=f32(0.5),
        zx=np.uint8(131),
        zero=np.uint8(0),
    )
    check(
        model,
        backend,
        {"x": integers(np.uint8, 2, 5, 6, 7)},
        ["Copy", "Conv<residual,requantize>", "Copy"],
    )


def test_channels_last_qlinear_conv_needs_no_transpose(backend):
    model = make_model(
        """(uint8[1,6,7,5] x) => (uint8 y) {
            first = Transpose<perm=[0,3,1,2]>(x)
            c = QLinearConv<pads=[1,1,1,1]>(first, sx, zx, w, sw, zw, sy, zx, b)
            y = Transpose<perm=[0,2,3,1]>(c) }""",
        w=integers(np.uint8, 9, 5, 3, 3),
        sx=f32(0.25),
        sw=f32(2**-7),
        sy=f32(2),
        zx=np.uint8(77),
        zw=np.uint8(120),
        b=integers(np.int16, 9).astype(np.int32),
    )
    check(model, backend, {"x": integers(np.uint8, 1, 6, 7, 5)}, ["Conv<bias,requantize>"])


@pytest.mark.parametrize(
    "mean",
    [
        "GlobalAveragePool(real)",
        "GlobalMaxPool(real)",
        "ReduceMean<keepdims=0>(real, image)",
        "AveragePool<kernel_shape=[2,2], strides=[2,2]>(real)",
        "AveragePool<kernel_shape=[3,3], strides=[2,1], pads=[1,1,1,1], ceil_mode=1>(real)",
        "AveragePool<kernel_shape=[3,5], pads=[1,2,0,1], count_include_pad=1>(real)",
    ],
)
def test_a_quantized_pool_stays_8_bit(backend, mean):
    model = make_model(
        f"""(uint8[N,19,H,6] x) => (uint8 y) {{
            real = DequantizeLinear(x, sx, z) mean = {mean} y = QuantizeLinear(mean, sy, z) }}""",
        sx=f32(0.0213),
        sy=f32(0.01171),
        image=np.array([2, 3]),
        z=np.uint8(131),
    )
    session = session_for(model, backend, strict=True)
    assert_matches_onnxruntime(model, session, {"x": integers(np.uint8, 2, 19, 17, 6)}, tolerance=0)
    (average,) = [name for name in fused_operators(session) if name != "Copy"]
    assert average.endswith("<dequantize,quantize>")


def test_a_quantized_tensor_with_several_readers_stays_8_bit(backend):
    model = make_model(
        """(float[N,37] x) => (uint8 y, uint8 other) {
            levels = QuantizeLinear(x, sx, z)
            real = DequantizeLinear(levels, sx, z)
            size = Abs(real)
            y = QuantizeLinear(size, sy, z)
            other = QuantizeLinear(real, sy, z) }""",
        sx=f32(0.0213),
        sy=f32(0.01171),
        z=np.uint8(131),
    )
    session = session_for(model, backend, strict=True)
    assert_matches_onnxruntime(model, session, {"x": normal(3, 37)}, tolerance=0)
    assert sorted(fused_operators(session)) == [
        "Elementwise<Dequantize,Abs,Quantize>",
        "Elementwise<Dequantize,Quantize>",
        "Elementwise<Quantize>",
    ]


def test_a_quantized_concat_may_repeat_a_piece():
    model = make_model(
        f"""(int8[1,4] x) => (int8 y) {{
            r = DequantizeLinear(x, s, z) m = Concat<axis=0>({",".join("r" * 3000)})
            y = QuantizeLinear(m, s, z) }}""",
        s=f32(0.25),
        z=np.int8(3),
    )
    check(model, "cpu", {"x": integers(np.int8, 1, 4)}, ["Concat"])


def test_a_quantized_concat_stays_8_bit(backend):
    """One piece has the result's scale, one comes from a convolution, and one is requantized."""
    model = make_model(
        """(uint8[N,5,6,7] x) => (uint8 y) {
            same = DequantizeLinear(x, sy, z)
            real = DequantizeLinear(x, sx, z)
            weights = DequantizeLinear(w, sw)
            sums = Conv(real, weights)
            levels = QuantizeLinear(sums, sc, z)
            convolved = DequantizeLinear(levels, sc, z)
            joined = Concat<axis=1>(same, convolved, real)
            y = QuantizeLinear(joined, sy, z) }""",
        w=integers(np.int8, 9, 5, 1, 1) // 4,
        sx=f32(0.25),
        sw=f32(2**-5),
        sc=f32(1),
        sy=f32(0.5),
        z=np.uint8(131),
    )
    session = session_for(model, backend, strict=True)
    assert_matches_onnxruntime(model, session, {"x": integers(np.uint8, 2, 5, 6, 7)}, tolerance=0)
    assert sorted(name for name in fused_operators(session) if name != "Copy") == [
        "Concat",
        "Conv<requantize>",
        "Elementwise<Dequantize,Quantize>",
    ]


@pytest.mark.parametrize(
    ("last", "operators"),
    [
        ("Identity(large)", ["Copy", "Conv", "Copy", "Interpolate", "Interpolate"]),
        ("Conv(large, w)", ["Copy", "Conv", "Interpolate", "Interpolate", "Conv", "Copy"]),
    ],
)
def test_only_small_or_final_tensors_are_transposed_around_a_resize(backend, last, operators):
    model = make_model(
        f"""(float[N,5,H,W] x) => (float y) {{
            small = Conv(x, w) large = Resize<mode="linear">(small, "", scales) y = {last} }}""",
        w=normal(5, 5, 1, 1),
        scales=np.array([1, 1, 2, 3], f32),
    )
    check(model, backend, {"x": normal(2, 5, 6, 7)}, operators)


def test_a_quantized_product_of_varying_width_stays_integer(backend):
    model = make_model(
        """(uint8[2,S,9] q, uint8[2,9,T] k) => (float y) {
            a = DequantizeLinear(q, scale, zq)
            b = DequantizeLinear(k, scale, zk)
            y = MatMul(a, b) }""",
        scale=f32(0.25),
        zq=np.uint8(100),
        zk=np.uint8(141),
    )
    session = session_for(model, backend, strict=True)
    feeds = {"q": integers(np.uint8, 2, 5, 9), "k": integers(np.uint8, 2, 9, 7)}
    assert_matches_onnxruntime(model, session, feeds, tolerance=0)
    assert "Dequantize" not in " ".join(fused_operators(session))


@pytest.mark.parametrize("given", [(), ("za",), ("zb",), ("za", "zb")])
def test_matmul_integer_of_varying_width_takes_any_zero_points(backend, given):
    zeros = {"za": np.array(100, np.uint8), "zb": np.array(141, np.uint8)}
    inputs = "".join(f", uint8 {name}" for name in given)
    model = make_model(
        f"""(uint8[2,S,9] a, uint8[1,9,T] b{inputs}) => (int32 y) {{
            y = MatMulInteger(a, b, za, zb) }}""",
        **{name: value for name, value in zeros.items() if name not in given},
    )
    a, b = integers(np.uint8, 2, 5, 9), integers(np.uint8, 1, 9, 7)
    feeds = {"a": a, "b": b, **{name: zeros[name] for name in given}}
    [y] = session_for(model, backend, strict=True).run(None, feeds)
    np.testing.assert_array_equal(y, (a.astype(int) - 100) @ (b.astype(int) - 141))


def test_ties_round_to_even(any_backend):
    model = make_model("(float[4] x) => (uint8 y) { y = QuantizeLinear(x, half) }", half=f32(0.5))
    [y] = session_for(model, any_backend).run(None, {"x": f32([0.25, 0.75, 1.25, 1.75])})
    assert y.tolist() == [0, 2, 2, 4]


def test_integer_sums_do_not_saturate(any_backend):
    model = make_model(
        "(uint8[1,2] x) => (int32 y) { y = MatMulInteger(x, w) }", w=np.int8([[127], [127]])
    )
    assert (
        session_for(model, any_backend).run(None, {"x": np.uint8([[255, 255]])})[0].item() == 64770
    )


@pytest.mark.parametrize(
    "product", ["MatMulInteger(q, w, z, zw)", 'ConvInteger<auto_pad="SAME_LOWER">(q, w, z, zw)']
)
def test_dynamic_zero_point_stays_on_the_integer_kernel(backend, product):
    model = make_model(
        f"(float[N,3,H,2] x) => (int32 y) {{ q, s, z = DynamicQuantizeLinear(x) y = {product} }}",
        w=integers(np.uint8, *((4, 3, 2, 2) if "Conv" in product else (2, 9))),
        zw=np.uint8(100),
    )
    assert_matches_onnxruntime(
        model, session_for(model, backend, strict=True), {"x": normal(2, 3, 5, 2)}
    )


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
@pytest.mark.parametrize("zero_points", ["", ", z"])
def test_blocked_weights_stay_packed(backend, dtype, zero_points):
    levels = (integers(np.uint8, 23, 19) % 8).astype(np.int8) - (
        0 if dtype == ml_dtypes.uint4 else 4
    )
    model = make_model(
        (
            f"(float[M,23] x) => (float y) {{ r = DequantizeLinear<axis=0, block_size=16>(w, "
            f"s{zero_points}) y = MatMul(x, r) }}"
        ),
        w=levels.astype(dtype),
        s=normal(2, 19),
        z=levels[:2].astype(dtype),
    )
    check(model, backend, {"x": normal(3, 23)}, ["QuantizedMatMul"])


@pytest.mark.parametrize(("depth", "group"), [(23, 16), (576, 128)])
@pytest.mark.parametrize("zero_points", ["", ", z"])
def test_matmul_nbits_ignores_the_padding_of_its_last_group(any_backend, depth, group, zero_points):
    groups = -(-depth // group)
    model = make_model(
        f"""(float[M,{depth}] x) => (float y) {{
            y = com.microsoft.MatMulNBits<K={depth}, N=19, bits=4, block_size={group}>
                (x, w, s{zero_points}) }}""",
        w=integers(np.uint8, 19, groups, group // 2),
        s=normal(19 * groups),
        z=integers(np.uint8, 19 * -(-groups // 2)),
    )
    check(model, any_backend, {"x": normal(3, depth)}, ["QuantizedMatMul"])


def test_an_intermediate_that_is_an_output_is_kept(backend):
    model = make_model(
        "(float[4,4] x) => (float p, float r, float y) { p = MatMul(x, w) r = Relu(p) y = Exp(r) }",
        w=normal(4, 4),
    )
    check(
        model,
        backend,
        {"x": normal(4, 4, seed=1)},
        ["MatMul", "Elementwise<Max>", "Elementwise<Exp>"],
    )


@pytest.mark.parametrize(
    ("attributes", "taps"),
    [
        ("dilations=[5,6], pads=[5,6,5,6]", "1,1"),
        ("dilations=[4,5], pads=[4,5,4,5]", "3,3"),
        ("dilations=[5,6], pads=[10,0,0,12]", "1,1"),
        ("dilations=[5,1], pads=[5,1,5,1], strides=[2,2]", "1,3"),
    ],
)
def test_taps_that_meet_only_padding_are_dropped(backend, attributes, taps):
    text = f"(float[N,4,5,6] x) => (float y) {{ y = Conv<{attributes}>(x, w) }}"
    model = make_model(text, w=normal(7, 4, 3, 3))
    session = session_for(model, backend)
    assert_matches_onnxruntime(model, session, {"x": normal(2, 4, 5, 6)})
    assert f"float32[7,{taps},4]" in session._session.graph()
