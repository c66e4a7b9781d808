"""Linear attention, the causal convolution and their gates, against ONNX Runtime."""

import numpy as np
import pytest

import nybble
from formulas import assert_close, assert_like_peer, run, run_peer
from graphs import normal

f16, f32 = np.float16, np.float32


def linear(tokens, heads=(2, 2, 2), depth=5, width=7, decays=1, attributes=""):
    """With that many heads of queries, keys and values."""
    feeds = {
        "q": normal(2, tokens, heads[0] * depth),
        "k": normal(2, tokens, heads[1] * depth, seed=1) / f32(depth**0.5),
        "v": normal(2, tokens, heads[2] * width, seed=2),
        "past": normal(2, heads[2], depth, width),
        "decay": -abs(normal(2, tokens, heads[2] * decays, seed=3)),
        "beta": np.tanh(abs(normal(2, tokens, heads[2], seed=4))),
    }
    attributes = f"q_num_heads={heads[0]}, kv_num_heads={heads[2]}{attributes}"
    return f"y, state = com.microsoft.LinearAttention<{attributes}>({', '.join(feeds)})", feeds


@pytest.mark.parametrize(
    "form",
    [
        linear(1),
        linear(70, depth=33, width=70, decays=33),
        linear(9, (4, 2, 2), 128, 48, attributes=", scale=0.3"),
        linear(9, (2, 2, 6), 1, 17),
        linear(3, (2, 1, 4), attributes=', update_rule="linear"'),
        linear(3, attributes=', update_rule="gated"'),
        linear(3, attributes=', update_rule="delta"'),
    ],
    ids=range(7),
)
def test_linear_attention(any_backend, form):
    assert_like_peer(any_backend, *form, outputs="y state", varying=True)


@pytest.mark.parametrize("tokens", [2, 5])
def test_a_window_of_states(any_backend, tokens):
    node, feeds = linear(tokens)
    states = [np.zeros_like(feeds["past"])] * 3
    for count in range(1, tokens + 1):
        prefix = {name: x if name == "past" else x[:, :count] for name, x in feeds.items()}
        y, state = run_peer(node, prefix, outputs="y state")
        states.append(state)
    windowed, _ = linear(tokens, attributes=", state_window=3")
    feeds["past"] = np.stack([feeds["past"] * np.nan] * 2 + [feeds["past"]])
    assert_close(run(any_backend, windowed, feeds, outputs="y state"), [y, np.stack(states[-3:])])


@pytest.mark.parametrize(
    ("attributes", "decay", "packed", "leading"),
    [
        ("scale=0.5", (), False, (2, 3)),
        ('gate_activation="softplus", beta_activation="sigmoid"', (), True, (2, 3)),
        ('gate_activation="kda", gate_lower_bound=-3.0', (8,), False, (6,)),
    ],
)
def test_gated_delta_net(backend, attributes, decay, packed, leading):
    feeds = {
        "q": normal(*leading, 2, 8),
        "k": normal(*leading, 2, 8, seed=1),
        "v": normal(*leading, 4, 5),
    }
    if packed:
        feeds = {"q": np.concatenate([x.reshape(*leading, -1) for x in feeds.values()], -1)}
    feeds |= {"decay": -abs(normal(*leading, 4, *decay)), "beta": np.tanh(normal(*leading, 4)) ** 2}
    feeds |= {"past": normal(2, 4, 5, 8)}
    inputs = ('q, "", ""' if packed else "q, k, v") + ', "", decay, beta, past'
    inputs += ", log, bias" * ("gate" in attributes)
    node = f"y, state = com.microsoft.GatedDeltaNet<qk_l2_norm=1, {attributes}>({inputs})"
    assert_like_peer(
        backend, node, feeds, outputs="y state", log=normal(4), bias=normal(4, *decay, seed=1)
    )


@pytest.mark.parametrize(
    ("attributes", "x", "past"),
    [
        ('activation="silu", ndim=1', (2, 6, 9), (2, 6, 2)),
        ("dilation=3", (2, 6, 1), (2, 6, 6)),
        ("channels_last=1, dilation=2", (2, 5, 2, 3), (2, 4, 2, 3)),
    ],
)
def test_causal_convolution(backend, attributes, x, past):
    node = f"y, state = com.microsoft.CausalConvWithState<{attributes}>(x, w, b, past)"
    feeds = {"x": normal(*x), "past": normal(*past)}
    assert_like_peer(backend, node, feeds, outputs="y state", w=normal(6, 1, 3), b=normal(6))


def test_a_window_of_histories(backend):
    node = 'y, state = com.microsoft.CausalConvWithState<state_window=3>(x, w, "", past)'
    x, past = normal(1, 4, 2), normal(3, 1, 4, 3)
    [state] = run(backend, node, {"x": x, "past": past}, outputs="state", w=normal(4, 1, 4))
    whole = np.concatenate([past[-1], x], 2)
    np.testing.assert_array_equal(state, [0 * past[0], whole[..., 1:4], whole[..., 2:]])


@pytest.mark.parametrize("dtype", [f32, f16])
@pytest.mark.parametrize(
    "node",
    [
        "y, z = com.microsoft.LinearAttentionGate(a, bias, rate, b)",
        """y = com.microsoft.GatedRMSNorm(a, gain, b)
           z = com.microsoft.GatedRMSNorm<activation="sigmoid", epsilon=0.5>(a, gain, b)""",
        "y = com.microsoft.GatedAdd(a, b, gate) z = Identity(a)",
    ],
)
def test_gates(backend, node, dtype):
    feeds = {"a": dtype(normal(2, 3, 12)), "b": dtype(normal(2, 3, 12, seed=1))}
    constants = {"bias": normal(12), "rate": normal(12, seed=1), "gain": dtype(normal(4))}
    tolerance = 1e-5 if dtype is f32 else 3e-3
    assert_like_peer(
        backend, node, feeds, tolerance, outputs="y z", gate=dtype(normal(2, 3, 1)), **constants
    )


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (linear(2, (3, 2, 2)), "a multiple of"),
        (linear(2, decays=2), "sizes of two operands"),
        (linear(2, attributes=", state_window=9"), "state_window is 9"),
    ],
)
def test_what_does_not_fit_is_refused(form, message):
    with pytest.raises(nybble.InvalidModelError, match=message):
        run("cpu", *form)
