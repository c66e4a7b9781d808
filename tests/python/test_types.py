"""Values at the edges of their types."""

import ml_dtypes
import numpy as np
import pytest

import nybble
from graphs import assert_gives, model_for, normal, session_for

f16, f32, i32, i64 = np.float16, np.float32, np.int32, np.int64
pytestmark = pytest.mark.filterwarnings("ignore::nybble.FallbackWarning")


def test_any_byte_but_zero_is_true(any_backend):
    raw = {"a": np.uint8([0, 0, 255, 2, 1, 128]), "b": np.uint8([0, 4, 0, 1, 254, 128])}
    a, b = (x != 0 for x in raw.values())
    body = """f = Cast<to=1>(a) i = Cast<to=7>(a) both = And(a, b) one = Xor(a, b)
        same = Equal(a, b) either = Or(a, b) count = Cast<to=2>(either) least = ReduceMin(a)
        w = Where(b, f, half) moved = Concat<axis=0>(a, b) m = Cast<to=10>(moved)"""
    assert_gives(
        any_backend,
        body,
        {name: x.view(bool) for name, x in raw.items()},
        [
            f32(a),
            i64(a),
            a & b,
            a ^ b,
            a == b,
            np.uint8(a | b),
            a[:1],
            f32(np.where(b, a, 0.5)),
            f16([*a, *b]),
        ],
        outputs="f i both one same count least w m",
        half=f32(0.5),
    )


@pytest.mark.parametrize("node", ["Div", "Mod", "Mod<fmod=1>"])
def test_integer_division_by_zero_is_an_error(any_backend, node):
    feeds = {"a": i32([7, 8]), "b": i32([2, 0])}
    session = session_for(model_for(f"y = {node}(a, b)", feeds), any_backend, strict=True)
    with pytest.raises(nybble.InvalidArgumentError, match=r"node 'y'.*integer division by zero"):
        session.run(None, feeds)
    assert session.run(None, feeds | {"b": i32([2, 3])})[0].tolist() == (
        [3, 2] if node == "Div" else [1, 2]
    )


@pytest.mark.parametrize(
    "body", ["y = Div(n, zero)", "s = Shape(x) y = Div(n, s)", "y = Pow(zero, n)"]
)
def test_a_zero_divisor_that_no_input_holds(body):
    feeds = {"x": normal(0), "n": i64([-3])}
    with pytest.raises(nybble.Error, match=r"division by zero|integer divisor"):
        session_for(model_for(body, feeds, zero=[0])).run(None, feeds)


def test_integer_powers_are_exact(any_backend):
    feeds = {
        "a": i64([3, -3, 2, -1, -1, 1, 0, 0, 5]),
        "b": i64([39, 39, -1, -3, 10**12, -7, 0, 99, 1]),
    }
    assert_gives(
        any_backend, "y = Pow(a, b)", feeds, [i64([3**39, -(3**39), 0, -1, 1, 1, 1, 0, 5])]
    )


def test_a_power_keeps_its_exponents_digits():
    assert_gives(
        "cpu", "y = Pow(a, b)", {"a": f16([-1, 1.001]), "b": i64([2049, 4001])}, tolerance=1e-3
    )


@pytest.mark.parametrize("node", ["ReduceL2", "ReduceLogSum", "ReduceMean"])
def test_a_result_that_fits_survives_a_sum_that_does_not(backend, node):
    x = np.full((3, 2), 2**29 + 2**28, i32)
    exact = {"ReduceL2": int(x[0, 0] * 6**0.5), "ReduceLogSum": 22, "ReduceMean": x[0, 0]}[node]
    assert_gives(backend, f"y = {node}(x)", {"x": x}, [i32([[exact]])], strict=False)


def test_the_mean_of_large_integers_truncates_once(any_backend):
    rows = [
        [2**63 - 1, 2**63 - 3, 2**63 - 3],
        [-(2**63), -(2**63), 5],
        [6, -1, 0],
        [-6, 1, 0],
        [1, 1, 1],
    ]
    exact = [abs(sum(row)) // 3 * (1 if sum(row) > 0 else -1) for row in rows]
    assert_gives(
        any_backend, "y = ReduceMean<keepdims=0>(x, last)", {"x": i64(rows)}, [i64(exact)], last=[1]
    )


def test_the_mean_of_large_halves():
    assert_gives("reference", "y = Mean(x, x)", {"x": f16([6e4])}, [f16([6e4])])


def test_angles_of_any_size(backend):
    x = f32([1, -1]).repeat(400) * np.tile(np.geomspace(1e-3, 3e38, 400, dtype=f32), 2)
    x = np.append(x, f32([0, 1e-40, np.pi, np.pi / 2, 16367173 * 2.0**72, 252.89821, np.inf]))
    model = model_for("s = Sin(x) c = Cos(x) t = Tan(x)", {"x": x}, "s c t")
    outputs = session_for(model, backend, strict=True).run(None, {"x": x})
    with np.errstate(invalid="ignore"):
        for y, function in zip(outputs, [np.sin, np.cos, np.tan], strict=True):
            np.testing.assert_allclose(y, function(x.astype(float)), 1e-6, 1e-38)


def test_subnormal_floats_are_not_zero(backend):
    x, other = f32([1e-45, 3e-41, -2e-39, 1e-38, 1e-30]), f32([3e-45, 1e-44, 1e-30, 4, 1e10])
    body = """l = Log(x) r = Sqrt(x) q = Div(x, o) p = Greater(x, zero) s = Sign(x) c = Ceil(x)
        m = Mod<fmod=1>(x, o) e = Exp(big)"""
    feeds = {"x": x, "o": other, "big": f32([-88, -95, -103, -105, -80])}
    model = model_for(body, feeds, "l r q p s c m e", zero=f32(0))
    with np.errstate(invalid="ignore"):
        expected = [
            np.log(x),
            np.sqrt(x),
            x / other,
            x > 0,
            np.sign(x),
            np.ceil(x),
            np.fmod(x, other),
            np.exp(feeds["big"]),
        ]
    for y, wanted in zip(
        session_for(model, backend, strict=True).run(None, feeds), expected, strict=True
    ):
        np.testing.assert_allclose(y, wanted, 1e-5)


@pytest.mark.parametrize("node", ["LayerNormalization", "SimplifiedLayerNormalization"])
@pytest.mark.parametrize(("given", "scale"), [(f16, f32), (f32, f16)])
def test_a_norm_of_onnxruntime_takes_its_scales_type(node, given, scale):
    feeds = {"x": given(normal(3, 8))}
    assert_gives(
        "cpu", f"y = {node}<axis=-1>(x, gain)", feeds, None, 5e-3, opset=14, gain=scale(normal(8))
    )


def test_a_norms_statistics_have_the_stashed_type():
    feeds = {"x": normal(3, 8)}
    model = model_for(
        "y, m, d = LayerNormalization<stash_type=16>(x, g)", feeds, "m d", g=normal(8)
    )
    assert [y.dtype for y in session_for(model).run(None, feeds)] == [ml_dtypes.bfloat16] * 2


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('round_mode="down"', [1, 1, 1, 2, 2.0**127, 2.0**-127]),
        ('round_mode="nearest"', [1, 1, 2, 4, 2.0**127, 2.0**-127]),
        ("saturate=0", [1, 2, 2, 4, np.nan, np.nan]),
    ],
)
def test_rounding_to_a_power_of_two(attributes, expected):
    body = f"e = Cast<to=24, {attributes}>(x) y = Cast<to=1>(e)"
    feeds = {"x": f32([1, 1.4, 1.5, 3.9, np.inf, 0])}
    [y] = session_for(model_for(body, feeds, opset=24), "reference").run(None, feeds)
    np.testing.assert_array_equal(y, expected)


def test_small_floats_have_zero_points_too():
    body = "q = QuantizeLinear(x, s, z) l = Cast<to=1>(q) y = DequantizeLinear(q, s, z)"
    zero_point = np.array(2, ml_dtypes.float8_e4m3fn)
    x = f32([1, -4])
    assert_gives(
        "reference", body, {"x": x}, [f32([4, -6]), x], outputs="l y", s=f32(0.5), z=zero_point
    )


def test_quantizing_divides_in_the_precision_that_is_asked_for():
    body = "y = QuantizeLinear<precision=10>(x, s, z)"  # In float16, 2049 is 2048.
    assert_gives(
        "cpu", body, {"x": f32([2049, 3])}, [np.int16([2049, 4])], opset=23, s=f32(1), z=np.int16(1)
    )
