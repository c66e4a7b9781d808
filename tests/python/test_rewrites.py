"""A rewrite or a fast kernel keeps the file's meaning, also for NaN, infinities and huge values."""

import numpy as np
import pytest

from formulas import assert_close, assert_like_peer, model_of, run, run_peer
from graphs import fused_operators, normal, session_for

f32, i64 = np.float32, np.int64
LOWEST = np.finfo(f32).min
SPIKES = [np.nan, np.inf, 1e9]


def spiked(x, index, value):
    x = x.copy()
    x[index] = value
    return x


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("fill", [LOWEST, -np.inf, -3])
@pytest.mark.parametrize(
    "weights", ["p = Softmax(t)", "r = Softmax(t) n = IsNaN(r) p = Where(n, zero, r)"]
)
def test_spelled_out_attention(backend, weights, fill, queries):
    body = f"s = MatMul(q, k) t = Where(seen, s, fill) {weights} y = MatMul(p, v)"
    # Each head has a trouble of its own, and the last sees no key.
    q = spiked(normal(1, 6, queries, 4), (0, 0, 0, 0), np.nan)
    k = spiked(spiked(normal(1, 6, 4, 5), (0, 1, 0, 4), np.nan), (0, 2, 0, 4), np.inf)
    v = spiked(spiked(normal(1, 6, 5, 3), (0, 3, 4, 1), np.nan), (0, 0, 1, 1), np.inf)
    seen = np.arange(5) < i64([4, 4, 4, 4, 4, 0]).reshape(6, 1, 1)
    feeds, constants = {"q": q, "k": k, "v": v, "seen": seen}, {"fill": f32(fill), "zero": f32(0)}
    session = session_for(model_of(body, feeds, **constants), backend, strict=True)
    assert_close(session.run(None, feeds), run_peer(body, feeds, **constants))
    assert set(fused_operators(session)) == {"Attention", "Copy"}


@pytest.mark.parametrize(
    ("x", "w", "s"),
    [(1e-30, 1e20, 1e20), (1e30, 1e-30, 1e-20), (1e-9, 3e38, 2), (1e20, 1e20, 1e-20)],
)
@pytest.mark.parametrize("product", ["MatMul", "Conv"])
def test_a_scale_stays_apart_from_weights_that_it_would_spoil(backend, product, x, w, s):
    body = f"p = {product}(x, w) y = Mul(p, s)"
    feeds, constants = {"x": f32([[[x]]])}, {"w": f32([[[w]]]), "s": f32(s)}
    [y], [expected] = run(backend, body, feeds, **constants), run_peer(body, feeds, **constants)
    np.testing.assert_allclose(y, expected, 1e-6)


def test_negligible_weights_do_not_stop_a_scale_from_folding():
    feeds, w = {"x": normal(2, 4)}, spiked(normal(4, 4), (0, 0), 1e-37)
    model = model_of("p = MatMul(x, w) y = Mul(p, s)", feeds, w=w, s=f32(1e-4))
    assert fused_operators(session_for(model)) == ["MatMul"]


NORM = "p = InstanceNormalization(x, ones, ones)"


@pytest.mark.parametrize(
    "body",
    [
        "p = MatMul(x, w) a = Add(p, rounder) y = Sub(a, rounder)",
        f"{NORM} a = Add(p, rounder) m = Neg(rounder) y = Add(a, m)",
        f"{NORM} y = Mul(p, infinity)",
        """a = Mul(x, huge) b = Mul(a, huge) c = Div(b, huge) d = Div(c, huge)
           g = Sigmoid(x) y = Mul(d, g)""",
        """z = Mul(x, rounder) d = Div(z, root2) e = Erf(d) s = Add(e, almost_one)
           m = Mul(z, s) y = Mul(m, half)""",
    ],
)
def test_constants_are_not_merged_where_their_order_matters(backend, body):
    scalars = {"rounder": 1.5 * 2**23, "infinity": np.inf, "huge": 1e30, "half": 0.5}
    scalars |= {"root2": 2**0.5, "almost_one": 1.00001}
    constants = {name: f32(value) for name, value in scalars.items()}
    feeds = {"x": normal(1, 2, 9)}
    assert_like_peer(backend, body, feeds, w=normal(9, 3), ones=f32([1, 1]), **constants)


@pytest.mark.parametrize(("size", "dilation"), [(3, 4), (9, 4)])
def test_padding_meets_every_weight(any_backend, size, dilation):
    body = f"y = Conv<dilations=[{dilation},{dilation}], pads={[dilation] * 4}>(x, w)"
    w = spiked(normal(2, 80, 3, 3), (0, 0, 2, 2), np.nan)
    assert_like_peer(any_backend, body, {"x": normal(1, 80, size, size)}, w=w)


@pytest.mark.parametrize("spike", SPIKES)
@pytest.mark.parametrize(
    ("shape", "kernel", "attributes"),
    [
        ((1, 32, 32, 32), (32, 32, 3, 3), "pads=[1,1,1,1]"),  # Winograd's, as are the next two.
        ((3, 32, 13, 15), (80, 32, 3, 3), "pads=[1,1,1,1]"),
        ((1, 64, 26, 22), (64, 32, 3, 3), "group=2"),
        ((2, 3, 13, 11), (5, 3, 3, 3), "pads=[1,1,1,1], strides=[2,2]"),
        ((1, 7, 9, 10), (7, 1, 3, 3), "pads=[1,1,1,1], group=7"),
        ((1, 10, 7, 9), (6, 5, 1, 1), "group=2"),
    ],
)
def test_a_pixel_changes_no_output_outside_its_field(backend, shape, kernel, attributes, spike):
    body, x, w = f"y = Conv<{attributes}>(x, w)", normal(*shape), normal(*kernel) / 17
    session = session_for(model_of(body, {"x": x}, w=w), backend, strict=True)
    for index in [(0, 0, 0, 0), (0, 2, 4, 5), (-1, -1, -1, -1), (0, -1, -2, 3)]:
        feeds = {"x": spiked(x, index, spike)}
        assert_close(session.run(None, feeds), run_peer(body, feeds, w=w))


def test_winograd_keeps_zeros_beside_a_bright_pixel_and_sums_near_overflow():
    body, w = "y = Conv<pads=[1,1,1,1]>(x, w)", normal(32, 32, 3, 3) / 100
    dark = spiked(np.zeros((1, 32, 32, 32), f32), (0, 5, 12, 13), 1e6)
    assert_like_peer("cpu", body, {"x": dark}, w=w)
    feeds = {"x": np.sign(normal(1, 32, 32, 32)) * f32(1e38)}
    assert_close([run("cpu", body, feeds, w=w)[0] / 1e38], [run_peer(body, feeds, w=w)[0] / 1e38])


@pytest.mark.parametrize("spike", SPIKES[:2])
@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize(
    "product",
    [
        "MatMul(x, w)",
        "com.microsoft.MatMulNBits<K=23, N=5, block_size=16>(x, levels, scales)",
        "com.microsoft.MatMulNBits<K=23, N=5, block_size=16, accuracy_level=4>(x, levels, scales)",
    ],
)
def test_a_row_changes_no_other_row(backend, product, rows, spike):
    levels = np.arange(80, dtype=np.uint8).reshape(5, 2, 8) * 3
    constants = {"w": normal(23, 5), "levels": levels, "scales": normal(10)}
    x = normal(rows, 23)
    session = session_for(model_of(f"y = {product}", {"x": x}, **constants), backend, strict=True)
    [clean] = session.run(None, {"x": x})
    for column in (0, 22):
        [y] = session.run(None, {"x": spiked(x, (1, column), spike)})
        np.testing.assert_array_equal(np.delete(y, 1, 0), np.delete(clean, 1, 0))
        assert not np.isfinite(y[1]).any()


QUANTIZED = "p = DequantizeLinear(a, s) q = DequantizeLinear(b, s) y = MatMul(p, q)"


def test_a_quantized_sum_of_varying_length_may_be_long(backend):
    def feeds(depth):
        return {"a": np.full((1, depth), 255, np.uint8), "b": np.full((depth, 1), 255, np.uint8)}

    session = session_for(
        model_of(QUANTIZED, feeds(1), varying=True, s=f32(1)), backend, strict=True
    )
    assert "Dequantize" not in " ".join(fused_operators(session))
    for depth in (9, 40000):
        np.testing.assert_allclose(session.run(None, feeds(depth))[0], [[depth * 255**2]], 1e-3)


def test_huge_quantization_scales_are_not_multiplied_together(backend):
    feeds = {"a": np.uint8([[0, 1]]), "b": np.int8([[1], [0]])}
    assert_like_peer(backend, QUANTIZED, feeds, s=f32(1e20))
