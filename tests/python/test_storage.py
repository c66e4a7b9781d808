"""What is stored in 16 or 8 bits stays so, and still has one value."""

import numpy as np
import pytest

from graphs import assert_matches_onnxruntime, make_model, normal, session_for


def test_a_float16_tensor_has_one_value_for_all_its_readers(backend):
    model = make_model(
        """(float16[64,64] x) => (bool y) { p = MatMul(x, w) i = ArgMax<axis=1>(p)
            top = GatherElements<axis=1>(p, i) y = Equal(p, top) }""",
        w=normal(64, 8).astype("f2"),
    )
    [y] = session_for(model, backend, strict=True).run(None, {"x": normal(64, 64).astype("f2")})
    assert y.any(1).all()


@pytest.mark.parametrize(
    ("weights", "stored"),
    [("w = Cast<to=1>(halves)", "float16"), ("w = DequantizeLinear(levels, scale)", "int8")],
)
def test_narrow_weights_of_a_float_product_are_not_widened(backend, weights, stored):
    model = make_model(
        f"(float[N,64] x) => (float y) {{ {weights} y = MatMul(x, w) }}",
        halves=normal(64, 48).astype("f2"),
        levels=(30 * normal(64, 48)).astype("i1"),
        scale=np.float32(0.02),
    )
    session = session_for(model, backend, strict=True)
    assert_matches_onnxruntime(model, session, {"x": normal(5, 64)})
    graph = session._session.graph()
    assert "int8[" in graph if stored == "int8" else "float16[" in graph
    assert "float32[64,48]" not in graph and "float32[48,64]" not in graph


def test_any_byte_but_zero_is_true_in_a_device_tensor(backend):
    model = make_model("(bool[2] x) => (float y) { y = Cast<to=1>(x) }")
    session = session_for(model, backend, strict=True)
    [y] = session.run(None, {"x": session.to_device(np.uint8([0, 255]).view(bool))})
    assert y.tolist() == [0, 1]
