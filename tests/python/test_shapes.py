"""Sizes that change from run to run."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nybble
from graphs import (
    assert_gives,
    assert_matches_onnxruntime,
    fused_operators,
    make_model,
    model_for,
    normal,
    session_for,
)

i64 = np.int64


def test_shape_arithmetic_launches_nothing(backend):
    model = make_model(
        """(float[B,S,12] x) => (float y) {
            shape = Shape(x)
            lead = Slice(shape, zero, two)
            target = Concat<axis=0>(lead, heads)
            split = Reshape(x, target)
            y = Relu(split) }""",
        zero=i64([0]),
        two=i64([2]),
        heads=i64([-1, 4]),
    )
    session = session_for(model, backend, strict=True)
    assert fused_operators(session) == ["Elementwise<Max>"]
    assert [node["folded"] for node in session.placement()] == [True] * 4 + [False]
    # More shapes than the plan cache holds, longest first, then round again.
    for length in [256, *range(40, 0, -1), 256]:
        x = normal(2, length, 12)
        np.testing.assert_array_equal(
            session.run(None, {"x": x})[0], x.clip(0).reshape(2, length, 3, 4)
        )


def test_size_names_are_only_hints(any_backend):
    model = make_model(
        "(float[N,N] a, float[N,N] b) => (float y) { p = MatMul(a, w) y = Add(p, b) }",
        w=normal(3, 3),
    )
    session = session_for(model, any_backend, strict=True)
    for a, b in [
        ((4, 3), (4, 3)),
        ((1, 3), (5, 3)),
        ((5, 3), (1, 1)),
        ((2, 3), (2, 3)),
        ((0, 3), (1, 3)),
    ]:
        feeds = {"a": normal(*a), "b": normal(*b)}
        np.testing.assert_allclose(
            session.run(None, feeds)[0],
            feeds["a"] @ normal(3, 3) + feeds["b"],
            atol=1e-5,
            strict=True,
        )
    with pytest.raises(ValueError, match=r"node 'y' \(Add\).*differ: [24] and [24]"):
        session.run(None, {"a": normal(2, 3), "b": normal(4, 3)})


def test_empty_past_is_joined_to_new_keys(any_backend):
    model = make_model(
        "(float[1,2,P,128] past, float[1,2,S,128] new) => (float y) { "
        "y = Concat<axis=2>(past, new) }"
    )
    session = session_for(model, any_backend)
    for past, new in [(0, 3), (3, 1), (0, 0)]:
        assert_matches_onnxruntime(
            model, session, {"past": normal(1, 2, past, 128), "new": normal(1, 2, new, 128)}
        )


def test_sizes_read_from_an_input(any_backend):
    model = make_model(
        "(float[A,B] x, int64[3] target) => (float y) { r = Reshape(x, target) y = Softmax(r) }"
    )
    session = session_for(model, any_backend, strict=True)
    for target in [[2, 3, 4], [0, -1, 2], [24, 1, 1]]:
        assert_matches_onnxruntime(model, session, {"x": normal(4, 6), "target": i64(target)})
    with pytest.raises(ValueError, match="element counts"):
        session.run(None, {"x": normal(4, 6), "target": i64([5, 5, 1])})


def test_axes_and_rank_known_only_at_run_time(any_backend):
    model = make_model(
        "(float[1] x, int64[K] axes) => (float y) { y = ReduceSum<keepdims=0>(x, axes) }"
    )
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session = session_for(model, any_backend, strict=True)
    with pytest.raises(ValueError, match="depends on the rank of input 'x'"):
        session.placement()
    for shape, axes in [((2, 3), [1]), ((2, 3), [0]), ((2, 3, 4), [0, -1]), ((5, 3), [1])]:
        assert_matches_onnxruntime(model, session, {"x": normal(*shape), "axes": i64(axes)})


def test_sizes_computed_in_floats(any_backend):
    model = make_model(
        """(float[N] x) => (float y) {
            n = Shape(x)
            real = Cast<to=1>(n)
            root = Sqrt(real)
            end = Cast<to=7>(root)
            part = Slice(x, zero, end)
            y = Mul(part, root) }""",
        zero=i64([0]),
    )
    session = session_for(model, any_backend, strict=True)
    for size in [10, 50]:
        assert_matches_onnxruntime(model, session, {"x": normal(size)})


positions = st.integers(-9, 9) | st.sampled_from([2**63 - 1, -(2**63)])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(positions, positions, st.sampled_from([1, 2, 3, -1, -2, 100]), st.integers(0, 7))
def test_slices_clamp_as_specified(start, end, step, size):
    model = make_model(
        "(float[N] x) => (float y) { y = Slice(x, s, e, a, t) }",
        s=i64([start]),
        e=i64([end]),
        a=i64([0]),
        t=i64([step]),
    )
    x = normal(size)
    # Unlike Python, ONNX clamps a backward slice's start to the first element.
    expected = x[max(start, -size) if size else start : end : step]
    np.testing.assert_array_equal(session_for(model).run(None, {"x": x})[0], expected)


def test_an_image_smaller_than_the_window_is_an_error(any_backend):
    model = make_model("(float[1,1,H,W] x) => (float y) { y = Conv(x, w) }", w=normal(1, 1, 3, 3))
    with pytest.raises(nybble.InvalidArgumentError, match=r"node 'y' \(Conv\).*windows"):
        session_for(model, any_backend).run(None, {"x": normal(1, 1, 2, 9)})


def test_an_index_out_of_range_is_an_error_and_the_session_survives(any_backend):
    model = make_model("(int64[N] i) => (float y) { y = Gather(table, i) }", table=normal(5, 3))
    session = session_for(model, any_backend)
    for index in [5, -6, 2**32]:
        with pytest.raises(nybble.InvalidArgumentError, match="out of range"):
            session.run(None, {"i": i64([0, index])})
    np.testing.assert_array_equal(session.run(None, {"i": i64([4, -5])})[0], normal(5, 3)[[4, 0]])


def assert_follows(model, *runs, backend="cpu"):
    session = session_for(model, backend)
    for feeds in [*runs, *runs]:
        assert_matches_onnxruntime(model, session, feeds)


@pytest.mark.parametrize(
    ("code", "dtype", "factor"), [(6, np.int32, 1103515245), (7, i64, 6364136223846793005)]
)
def test_arithmetic_on_sizes_wraps_as_its_type_does(code, dtype, factor):
    body = f"s = Shape(x) t = Cast<to={code}>(s) h = Mul(t, a) y = Div(h, b) z = Less(h, b)"
    model = model_for(body, {"x": normal(1)}, "y z", a=dtype([factor]), b=dtype([65536]))
    assert_follows(model, *({"x": normal(size)} for size in (1, 3, 2, 4)))


def test_a_computed_size_may_be_minus_one(backend):
    body = """n = Shape<end=1>(x) e = Equal(n, one) r = Where(e, one, minus)
        s = Concat<axis=0>(r, two) a = Reshape(x, s) y = Neg(a)"""
    model = model_for(body, {"x": normal(1, 2)}, one=[1], minus=[-1], two=[2])
    assert_follows(model, {"x": normal(1, 2)}, {"x": normal(3, 6)}, backend=backend)


def test_a_computed_size_may_be_zero():
    model = model_for(
        "n = Shape(x) s = Gather(n, i) y = Reshape(x, s)", {"x": normal(1, 1)}, i=[1, 1]
    )
    assert_follows(model, *({"x": normal(*shape)} for shape in [(2, 2), (3, 0), (0, 0)]))


def test_a_deep_graph_survives_an_unusual_size():
    layer = """n{i} = Shape(x{i}) c{i} = Cast<to=6>(n{i}) w{i} = Cast<to=7>(c{i})
        s{i} = Gather(w{i}, swap) x{j} = Reshape(x{i}, s{i})"""
    body = " ".join(layer.format(i=i, j=i + 1) for i in range(150))
    model = model_for(body, {"x0": normal(1, 1)}, "x150", swap=[1, 1])
    assert_follows(model, {"x0": normal(3, 3)}, {"x0": normal(3, 0)})


@pytest.mark.filterwarnings("ignore::nybble.FallbackWarning")
def test_squeeze_without_axes_follows_the_data(backend):
    body = "p = NonZero(x) q = Squeeze(p) y = Gather(x, q) o = NonZero(other) z = Squeeze(o)"
    model = model_for(body, {"x": normal(3), "other": normal(3)}, "y z", varying=False)
    masks = np.float32([[1, 2, 0], [0, 3, 0], [0, 0, 0]])
    assert_follows(
        model, *({"x": x, "other": other} for x in masks for other in masks), backend=backend
    )


def test_a_quantized_sum_may_grow_past_int32(backend):
    body = "p = DequantizeLinear(a, s) q = DequantizeLinear(b, s) y = MatMul(p, q)"
    runs = [
        {"a": np.full((1, k), 255, np.uint8), "b": np.full((k, 1), -128, np.int8)}
        for k in (9, 70000)
    ]
    session = session_for(model_for(body, runs[0], s=np.float32(1)), backend, strict=True)
    for feeds in runs:
        np.testing.assert_allclose(
            session.run(None, feeds)[0], [[-255 * 128 * feeds["a"].size]], 1e-3
        )


@pytest.mark.parametrize("steps", [4, 40])
def test_a_loops_counter_has_the_rank_that_its_body_declares(steps):
    body = """y = Loop<body = b (int64[1] i, bool[1] go) => (bool[1] more, float[1,3] row) {
        row = Gather(x, i) more = Identity(go) }>(n, yes)"""
    assert_gives("cpu", body, {"x": normal(steps, 3)}, opset=11, n=[steps], yes=[True])


@pytest.mark.parametrize("count", ["n", '""'])
def test_a_loop_without_a_first_condition_ends_on_its_bodys(count):
    body = f"""y = Loop<body = b (int64 i, bool go) => (bool more, int64 o) {{
        more = Less(i, last) o = Identity(i) }}>({count}, "")"""
    assert_gives("cpu", body, {"last": np.array(2)}, n=5)
    assert_gives("cpu", body, {}, n=5, last=2)


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize(("a", "b"), [((3, 1), (4, 2)), ((3, 4), (1, 2))])
def test_einsum_broadcasts_a_summed_axis(a, b, varying):
    feeds = {"a": normal(*a), "b": normal(*b)}
    assert_gives("cpu", 'y = Einsum<equation="ij,jk->ik">(a, b)', feeds, varying=varying)


def test_batch_norm_of_a_vector(backend):
    assert_gives(
        backend,
        "y = BatchNormalization(x, a, b, b, a)",
        {"x": normal(5)},
        a=np.float32([4]),
        b=np.float32([1]),
    )


@pytest.mark.parametrize("pads", [[-4, 2], [3, -5], [-1, 2], [-2, -1]])
def test_cropping_may_pass_the_other_end(pads):
    x = np.float32([1, 2, 3])
    expected = np.pad(x, 9, constant_values=7)[9 - pads[0] : 12 + pads[1]]
    assert_gives(
        "cpu", "y = Pad(x, pads, fill)", {"x": x, "pads": i64(pads)}, [expected], fill=np.float32(7)
    )
