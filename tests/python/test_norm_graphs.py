"""Every spelling of GroupNorm becomes one operator, and gives the textbook's answer."""

import numpy as np
import pytest

import nybble
from graphs import (
    assert_matches_onnxruntime,
    fused_operators,
    make_model,
    normal,
    relative_error,
    session_for,
)

EXPORTED = """grouped = Reshape(IN, split)
    instance = InstanceNormalization(grouped, ones, zeros)
    shape = Shape(IN)
    back = Reshape(instance, shape)
    scaled = Mul(back, scale)
    n = Add(scaled, bias)"""
SPELLINGS = {
    "exported": (17, EXPORTED),
    "opset18": (18, "n = GroupNormalization<num_groups=3>(IN, scale, bias)"),
    "opset21": (21, "n = GroupNormalization<num_groups=3>(IN, scale, bias)"),
    "contrib": (
        17,
        """last = Transpose<perm=[0,2,3,1]>(IN)
        m = com.microsoft.GroupNorm<groups=3, activation=0>(last, scale, bias)
        n = Transpose<perm=[0,3,1,2]>(m)""",
    ),
}
SILU = "gate = Sigmoid(n)\n OUT = Mul(n, gate)"


def spelled(spelling, dtype=np.float32):
    """The opset, the nodes from IN to OUT, and their initializers."""
    opset, nodes = SPELLINGS[spelling]
    shape = {"exported": (12, 1, 1), "opset18": (3,)}.get(spelling, (12,))
    weights = {"scale": normal(*shape).astype(dtype), "bias": normal(*shape, seed=1).astype(dtype)}
    if spelling == "exported":
        weights |= {"split": [0, 3, -1], "ones": np.ones(3, dtype), "zeros": np.zeros(3, dtype)}
    return opset, f"{nodes}\n{SILU}", weights


def textbook(x, weights):
    groups = x.astype(np.float64).reshape(len(x), 3, -1)
    groups = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    scale, bias = (
        np.repeat(weights[k], 12 // weights[k].size)[:, None, None] for k in ("scale", "bias")
    )
    y = groups.reshape(x.shape) * scale + bias
    return y / (1 + np.exp(-y))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    ("dtype", "name", "tolerance"),
    [(np.float32, "float", 1e-6), (np.float16, "float16", 1e-3)],
)
def test_a_spelling_and_its_silu_are_one_operator(backend, spelling, dtype, name, tolerance):
    opset, nodes, weights = spelled(spelling, dtype)
    nodes = nodes.replace("IN", "x").replace("OUT", "y")
    model = make_model(f"({name}[N,12,H,W] x) => ({name} y) {{ {nodes} }}", opset, **weights)
    session = session_for(model, backend, strict=True)
    x = (normal(2, 12, 5, 7) + 3).astype(dtype)
    assert relative_error(session.run(None, {"x": x})[0], textbook(x, weights)) < tolerance
    operators = [o for o in fused_operators(session) if o not in ("Copy", "Elementwise<Cast>")]
    assert operators == [f"GroupNorm<{'channels_last,' * (spelling == 'contrib')}activation>"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_it_stays_channels_last_between_convolutions(backend, spelling):
    opset, nodes, weights = spelled(spelling)
    nodes = nodes.replace("IN", "a").replace("OUT", "b")
    identity = np.eye(12, dtype=np.float32)[..., None, None]
    graph = f"(float[N,12,H,W] x) => (float y) {{ a = Conv(x, w)\n {nodes}\n y = Conv(b, w) }}"
    session = session_for(make_model(graph, opset, w=identity, **weights), backend, strict=True)
    x = normal(2, 12, 5, 7)
    assert relative_error(session.run(None, {"x": x})[0], textbook(x, weights)) < 1e-6
    norm = "GroupNorm<channels_last,activation>"
    assert fused_operators(session) == ["Copy", "Conv", norm, "Conv", "Copy"]


def test_float64_runs_as_its_decomposition():
    opset, nodes, weights = spelled("opset21", np.float64)
    nodes = nodes.replace("IN", "x").replace("OUT", "y")
    model = make_model(f"(double[2,12,5,7] x) => (double y) {{ {nodes} }}", opset, **weights)
    x = normal(2, 12, 5, 7).astype(np.float64)
    (y,) = session_for(model, strict=True).run(None, {"x": x})
    assert relative_error(y, textbook(x, weights)) < 1e-12


def test_what_is_not_by_channel_or_has_other_readers_stays_apart(backend):
    model = make_model(
        """(float[2,6,6,6] x) => (float y, float z, float n) {
            n = InstanceNormalization(x, scale, bias)
            z = Relu(n)
            m = InstanceNormalization(z, scale, bias)
            y = Mul(m, scale) }""",
        scale=normal(6),
        bias=normal(6, seed=1),
    )
    session = session_for(model, backend, strict=True)
    assert_matches_onnxruntime(model, session, {"x": normal(2, 6, 6, 6)})


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "float"), (np.float64, "double")])
def test_training_batch_norm_follows_the_biased_variance(backend, dtype, name):
    model = make_model(
        f"""({name}[2,1,2,3] x) => ({name} y, {name} mean, {name} variance) {{
            y, mean, variance = BatchNormalization<training_mode=1>(x, one, one, one, one) }}""",
        one=np.ones(1, dtype),
    )
    x = np.arange(12, dtype=dtype).reshape(2, 1, 2, 3)
    y, mean, variance = session_for(model, backend if name == "float" else "cpu").run(
        None, {"x": x}
    )
    np.testing.assert_allclose([mean[0], variance[0]], [1.45, 2.091667], rtol=1e-6)
    np.testing.assert_allclose(y, (x - 5.5) / np.sqrt(x.var() + 1e-5) + 1, atol=1e-6)


@pytest.mark.parametrize(
    ("groups", "words"), [(0, "must be positive"), (5, "multiple of the groups")]
)
def test_bad_groups_are_named(groups, words):
    nodes = f"y = GroupNormalization<num_groups={groups}>(x, w, w)"
    with pytest.raises(nybble.Error, match=words):
        session_for(make_model(f"(float[2,12,5] x) => (float y) {{ {nodes} }}", w=normal(12)))
