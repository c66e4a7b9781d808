"""Rare but valid uses of operators, against ONNX Runtime, and invalid ones, which are refused."""

import numpy as np
import onnx
import pytest

import nybble
from graphs import (
    assert_matches_onnxruntime,
    fused_operators,
    make_model,
    normal,
    session_for,
    with_functions,
)

f32 = np.float32


def assert_matches(graph, *runs, backend="cpu", **initializers):
    model = make_model(graph, **initializers)
    session = session_for(model, backend)
    for feeds in runs:
        assert_matches_onnxruntime(model, session, feeds)
    return session


def test_expand_stretches_a_varying_size_of_one(any_backend):
    assert_matches(
        "(float[N,2] x, float[M,2] z, int64[2] asked) => (float y, float w) {"
        " s = Shape(z) y = Expand(x, s) w = Expand(x, asked) }",
        *(
            {"x": normal(n, 2), "z": normal(m, 2), "asked": np.array([asked, 1])}
            for n, m, asked in [(3, 3, 3), (1, 3, 1), (1, 1, 4), (3, 1, 1)]
        ),
        backend=any_backend,
    )


def test_squeeze_without_axes_follows_the_sizes():
    assert_matches(
        "(float[N,M,3] x) => (float y) { y = Squeeze(x) }",
        *({"x": normal(*shape, 3)} for shape in [(2, 2), (1, 2), (2, 1), (1, 1), (4, 2)]),
    )


@pytest.mark.parametrize(
    ("mode", "size", "scale"), [("align_corners", 5, 1.5), ("pytorch_half_pixel", 3, 0.5)]
)
def test_resize_by_a_scale_that_gives_no_whole_size(mode, size, scale):
    assert_matches(
        "(float[1,1,2,N] x) => (float y) {"
        f' y = Resize<mode="linear", coordinate_transformation_mode="{mode}">(x, "", s) }}',
        {"x": normal(1, 1, 2, size)},
        s=f32([1, 1, 1, scale]),
    )


def test_resize_moves_an_axis_whose_size_rounds_back():
    assert_matches(
        "(float[1,1,3,10] x) => (float y) { y = Resize"
        '<mode="linear", axes=[2,3], keep_aspect_ratio_policy="not_larger">(x, "", "", s) }',
        {"x": normal(1, 1, 3, 10)},
        s=[9, 11],
    )


def test_a_replacing_mask_hides_an_added_one():
    lowest = np.finfo(f32).min
    feeds = {name: normal(1, 1, 2, 2, seed=seed) for seed, name in enumerate("qkv")}
    session = assert_matches(
        "(float[1,1,2,2] q, float[1,1,2,2] k, float[1,1,2,2] v, float[2,2] m, bool[2,2] c) =>"
        " (float y) { s = MatMul(q, k) a = Add(s, m) w = Where(c, a, lowest) p = Softmax(w)"
        " y = MatMul(p, v) }",
        feeds | {"m": np.full((2, 2), lowest), "c": np.array([[0, 0], [1, 0]], bool)},
        lowest=lowest,
    )
    assert any(name.startswith("Attention") for name in fused_operators(session))


def test_softplus_keeps_small_results(backend):
    assert_matches(
        "(float[4] x) => (float y) { s = Softplus(x) y = Log(s) }",
        {"x": f32([-14, -16, -20, -60])},
        backend=backend,
    )


def test_the_indices_of_maxima_avoid_the_padding():
    assert_matches(
        "(float[1,2,2] x) => (int64 i) { p, i = MaxPool<kernel_shape=[2], pads=[1,1]>(x) }",
        {"x": np.full((1, 2, 2), -np.inf, f32)},
    )


def test_huge_bounds_and_steps_do_not_overflow():
    assert_matches(
        "(float[N] x, float[3] z) => (bool y, float w) { s = Shape(x) t = Sub(s, one)"
        " y = Less(t, most) u = Slice(z, zero, far, zero, far)"
        " w = Slice(u, zero, far, zero, far) }",
        {"x": normal(3), "z": normal(3)},
        zero=[0],
        one=[1],
        far=[2**40],
        most=[2**63 - 1],
    )


def test_a_body_may_reuse_the_name_of_its_loops_output():
    assert_matches(
        "(int64 m, float[N] x) => (float v) { v = Loop<body = b (int64 i, bool c, float[N] v) =>"
        ' (bool k, float[N] w) { k = Identity(c) w = Add(v, v) }>(m, "", x) }',
        {"m": np.array(2), "x": normal(3)},
    )


def test_long_loops_nest_deeply():
    body = "o0 = Add(v0, one)"
    for d in range(7):
        body = (
            f"o{d + 1} = Loop<body = b (int64 i{d}, bool c{d}, float[1] v{d}) =>"
            f' (bool k{d}, float[1] o{d}) {{ k{d} = Identity(c{d}) {body} }}>(m, "", v{d + 1})'
        )
    model = make_model(f"(float[1] v7) => (float o7) {{ {body} }}", m=17, one=f32([1]))
    assert len(session_for(model).placement()) == 1


def test_the_steps_of_a_loop_draw_different_numbers():
    model = make_model(
        "() => (float y) { y = Loop<body = b (int64 i, bool c) => (bool k, float[2] o) {"
        ' k = Identity(c) o = RandomUniform<shape=[2], seed=1.0>() }>(m, "") }',
        m=3,
    )
    [first], [second] = (session_for(model).run(None, {}) for _ in range(2))
    assert len(np.unique(first)) == 6 and (first == second).all()


def test_a_long_chain_of_large_constants():
    steps = " ".join(
        f"c{i + 1} = Add(c{i}, one) x{i + 1} = Add(x{i}, c{i + 1})" for i in range(100)
    )
    assert_matches(
        f"(float[8192] x0) => (float x100) {{ {steps} }}",
        {"x0": normal(8192)},
        c0=normal(8192, seed=1),
        one=f32(1),
    )


@pytest.mark.parametrize(("overload", "sign"), [("first", -1), ("second", 1)])
def test_functions_of_one_name_differ_by_their_overload(overload, sign):
    model = with_functions([["Neg"], ["Neg", "Neg"]])
    for function, own in zip(model.functions, ["first", "second"], strict=True):
        function.name, function.overload = "F0", own
    model.graph.node[0].overload = overload
    [y] = session_for(model).run(None, {"x": normal(2, 3)})
    np.testing.assert_array_equal(y, sign * normal(2, 3))


INVALID = {
    "y = Expand(x, five)": "sizes that broadcast together",
    'y = BitShift<direction="left">(n, n)': "direction is 'left', but must be one of RIGHT, LEFT",
    'y = GridSample<padding_mode="zero">(image, image)': "padding_mode is 'zero'",
    'y = DepthToSpace<blocksize=1, mode="crd">(image)': "mode is 'crd'",
    'y = Resize<nearest_mode="round">(x, "", "", sizes)': "nearest_mode is 'round'",
    'y = RNN<direction="backward">(w, w, w)': "direction is 'backward'",
    "y = ScatterElements(x, indices, x)": "sizes of indices and updates",
    "y = Gemm<alpha=0.5, transB=1>(indices, indices)": "alpha and beta must be whole",
}


@pytest.mark.parametrize("node", INVALID)
def test_an_invalid_node_is_refused(node):
    model = make_model(
        f"(float[2,3] x) => (float y) {{ {node} }}",
        five=[5],
        sizes=[4, 4],
        n=np.uint8([2]),
        w=normal(1, 1, 1),
        image=normal(1, 1, 2, 2),
        indices=np.zeros((3, 2), np.int64),
    )
    with pytest.raises(nybble.Error, match=INVALID[node]):
        session_for(model).run(None, {"x": normal(2, 3)})


def test_a_negative_length_of_keys_is_refused(any_backend):
    model = make_model(
        "(float[1,1,48] qkv, float[1,1,4,16] past, int32[1] last) => (float y) {"
        " y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>"
        '(qkv, "", "", past, past, last, total) }',
        total=np.int32(5),
    )
    feeds = {"qkv": normal(1, 1, 48), "past": normal(1, 1, 4, 16), "last": np.int32([-7])}
    with pytest.raises(nybble.InvalidArgumentError, match="out of range"):
        session_for(model, any_backend).run(None, feeds)


def test_lists_must_fit_a_narrow_type_and_names_be_strings():
    model = make_model("(float[2] x) => (float y) { y = Cast<to=1>(x) }")
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT4
    session = session_for(model, "reference")
    assert session.run(None, {"x": [-8, 7]})[0].tolist() == [-8, 7]
    for wrong in ([100, 9], [1.5, 2]):
        with pytest.raises(nybble.InvalidArgumentError, match="must be int4"):
            session.run(None, {"x": wrong})
    with pytest.raises(TypeError, match="must be names"):
        session.run(None, {0: [1, 2]})
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT8E4M3FN
    assert session_for(model, "reference").get_inputs()[0].type == "tensor(float8e4m3fn)"


def test_a_path_does_not_end_at_a_nul(tmp_path):
    onnx.save(with_functions([["Neg"]]), tmp_path / "m.onnx")
    with pytest.raises(nybble.InvalidArgumentError, match="NUL"):
        nybble.Session(f"{tmp_path}/m.onnx\0more")
