"""The attention operators and rotary embeddings, against ONNX Runtime or a formula."""

import numpy as np
import onnx
import pytest

import nybble
from formulas import assert_close, assert_like_peer, model_of, run, run_peer
from graphs import fused_operators, integers, literal_session, normal, session_for

f16, f32, i32, i64 = np.float16, np.float32, np.int32, np.int64
LOWEST = float(np.finfo(f32).min)
TABLES = {"cos": normal(40, 8), "sin": normal(40, 8, seed=1)}


def call(outputs, operator, attributes, slots, given):
    """A node that reads those of the space-separated `slots` that are `given`."""
    inputs = [name if name in given else '""' for name in slots.split()]
    while inputs[-1] == '""':
        inputs.pop()
    results = ", ".join(outputs.split())
    return f"{results} = com.microsoft.{operator}<{attributes}>({', '.join(inputs)})"


# ---- The standard's Attention. ONNX's own cases cover its attributes.


@pytest.mark.parametrize("dtype", [bool, f32])
def test_a_query_that_sees_no_key_gives_zeros(any_backend, dtype):
    seen = np.bool([[0, 0, 0], [0, 1, 0], [0, 1, 1]])
    feeds = {
        "x": normal(1, 1, 3, 2),
        "m": seen if dtype is bool else f32(np.where(seen, 0, -np.inf)),
    }
    assert_like_peer(
        any_backend, "a = Attention(x, x, x, m) y = Attention(a, a, a, m)", feeds, opset=23
    )


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize(
    "hiding", ["(q, k, v, seen)", "(q, k, v, bias)", '<is_causal=1>(q, k, v, "", "", "", length)']
)
def test_a_hidden_key_never_counts(any_backend, hiding, queries):
    seen = np.arange(40) < 30
    feeds = {
        "q": normal(1, 2, queries, 8),
        "k": normal(1, 1, 40, 8),
        "v": normal(1, 1, 40, 8, seed=1),
    }
    masks = {"seen": seen[None].repeat(queries, 0), "length": i64([30])}
    masks["bias"] = f32(np.where(masks["seen"], 0, -np.inf))
    expected = run_peer(f"y = Attention{hiding}", feeds, opset=24, **masks)
    for name in "kv":
        feeds[name][0, 0, 30:] = np.resize(f32([np.nan, np.inf, -np.inf, 3e38, 1]), (10, 1))
    assert_close(run(any_backend, f"y = Attention{hiding}", feeds, opset=24, **masks), expected)


def test_a_value_reaches_only_the_windows_that_hold_it(any_backend):
    x = normal(1, 1, 100, 4)
    v = x.copy()
    v[0, 0, 50] = np.nan
    node = "y = Attention<left_window_size=3, right_window_size=2>(x, x, v)"
    [y] = run(any_backend, node, {"x": x, "v": v}, opset=25)
    assert np.flatnonzero(np.isnan(y[0, 0, :, 0])).tolist() == list(range(48, 54))


@pytest.mark.parametrize("queries", [1, 20])
def test_scaling_comes_before_a_product_that_would_overflow(any_backend, queries):
    feeds = {"q": np.full((1, 1, queries, 1), 2e19, f32), "k": f32([[[[2e19], [1e19]]]])}
    [y] = run(any_backend, "y = Attention<scale=0.125>(q, k, k)", feeds, opset=23)
    np.testing.assert_array_equal(y, feeds["q"])


def test_windows_and_caps_make_no_matrix():
    feeds = {"x": normal(1, 1, 9, 4)}
    node = "y = Attention<is_causal=1, left_window_size=2, softcap=3.0>(x, x, x)"
    session = session_for(model_of(node, feeds, opset=25))
    assert fused_operators(session) == ["Attention", "Copy"]


# ---- GroupQueryAttention.

GROUPED = "q k v pk pv last total cos sin at bias sinks ks vs qn kn counts"


def grouped(attributes, new, held, lengths, total=None, keys=None, outputs="y ck cv", **more):
    """A node with 4 query heads and 2 key heads of size 16, and its feeds."""
    batch, keys = len(lengths), new if keys is None else keys
    feeds = {
        "q": normal(batch, new, 64),
        "k": normal(batch, keys, 32),
        "v": normal(batch, keys, 32, seed=1),
        "pk": normal(batch, 2, held, 16),
        "pv": normal(batch, 2, held, 16, seed=1),
        "last": i32(lengths) - 1,
        "total": np.array(total or max(lengths), i32),
    } | more
    attributes = ", ".join(["num_heads=4, kv_num_heads=2", *filter(None, [attributes])])
    return call(outputs, "GroupQueryAttention", attributes, GROUPED, feeds), feeds


GROUPED_FORMS = {
    "not causal": grouped("causal=0", 4, 0, [4, 2]),
    "not causal, with a past": grouped("causal=0", 3, 9, [7]),
    "padded prompt": grouped("local_window_size=2", 5, 0, [5, 2]),
    "window": grouped("local_window_size=3, softcap=2.0, scale=0.4", 4, 5, [9]),
    "window in a step": grouped("local_window_size=3", 1, 9, [9, 2, 6]),
    "shared cache": grouped("", 1, 7, [7], keys=0),
    "shared cache, rotated": grouped("do_rotary=1", 3, 7, [6], keys=0, **TABLES),
    "sinks": grouped("", 4, 3, [7], sinks=normal(4)),
    "sinks in a step": grouped("smooth_softmax=1", 1, 300, [301], sinks=normal(4)),
    "smooth softmax": grouped("smooth_softmax=1", 4, 3, [7]),
    "bias": grouped("softcap=2.0", 4, 9, [7], bias=normal(1, 4, 4, 7)),
    "positions": grouped("do_rotary=1", 3, 2, [5], at=i64([[5, 9, 7]]), **TABLES),
    "positions of a prompt": grouped(
        "do_rotary=1, rotary_interleaved=1", 2, 0, [2, 2], at=i64([[5, 9], [7, 1]]), **TABLES
    ),
}


@pytest.mark.parametrize("form", GROUPED_FORMS)
def test_group_query_attention(any_backend, form):
    assert_like_peer(any_backend, *GROUPED_FORMS[form], outputs="y ck cv")


@pytest.mark.parametrize("form", GROUPED_FORMS)
def test_group_query_attention_of_varying_sizes(form):
    assert_like_peer("cpu", *GROUPED_FORMS[form], outputs="y ck cv", varying=True)


@pytest.mark.parametrize("stage", [1, 2])
def test_group_query_attention_gives_its_scores(backend, stage):
    attributes = f"qk_output={stage}, local_window_size=2, softcap=3.0"
    more = {"bias": normal(1, 1, 3, 6), "sinks": normal(4)}
    form = grouped(attributes, 3, 8, [5], total=6, outputs="y ck cv qk", **more)
    assert_like_peer(backend, *form, outputs="y qk")


@pytest.mark.parametrize("sliding", ["", ", sliding_window_cache=1"])
def test_chunks_may_be_padded_or_idle(backend, sliding):
    counts, lengths = [3, 0, 1, 2], [3, 4, 6, 5]
    attributes = f"do_rotary=1, local_window_size=3{sliding}"
    form = grouped(attributes, 3, 4 if sliding else 9, lengths, 9, counts=i32(counts), **TABLES)
    ours, theirs = run(backend, *form, outputs="y ck cv"), run_peer(*form, outputs="y ck cv")
    rows = [3, 4, 4, 3] if sliding else lengths

    def specified(y, keys, values):
        caches = [cache[b, :, : rows[b]] for cache in (keys, values) for b in range(4)]
        return [y[b, : counts[b]] for b in range(4)] + caches

    assert_close(specified(*ours), specified(*theirs))


@pytest.mark.parametrize(("capacity", "steps"), [(4, [9, 1, 3]), (7, [2, 1, 5, 1, 1, 1, 1, 12, 1])])
def test_a_sliding_cache_over_many_steps(backend, capacity, steps):
    ours = theirs = [np.zeros((1, 2, capacity, 16), f32)] * 2
    for new, total in zip(steps, np.cumsum(steps).tolist(), strict=True):
        attributes = "do_rotary=1, local_window_size=4, sliding_window_cache=1"
        node, feeds = grouped(
            attributes, new, capacity, [total], bias=normal(1, 1, new, total), **TABLES
        )
        y, *ours = run(backend, node, feeds | {"pk": ours[0], "pv": ours[1]}, outputs="y ck cv")
        z, *theirs = run_peer(node, feeds | {"pk": theirs[0], "pv": theirs[1]}, outputs="y ck cv")
        assert_close([y, ours[0][:, :, : min(total, 4)]], [z, theirs[0][:, :, : min(total, 4)]])
        assert ours[1].shape == theirs[1].shape


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("kind", "shape"), [("PER_TENSOR", [1]), ("PER_CHANNEL", [1, 2, 1, 16])])
def test_quantized_caches(backend, bits, kind, shape):
    attributes = f'k_quant_type="{kind}", v_quant_type="{kind}", kv_cache_bit_width={bits}'
    past = integers(np.int8 if bits == 8 else np.uint8, 1, 2, 3, 2 * bits)
    scale = (1 + abs(normal(*shape))) / 2 ** (bits - 1)
    form = grouped(attributes, 2, 3, [5], pk=past, pv=past[:, ::-1].copy(), ks=scale, vs=scale * 2)
    assert_like_peer(backend, *form, outputs="y ck cv")


def test_queries_and_keys_are_normalised_before_they_turn(backend):
    norms = {"qn": normal(16), "kn": normal(16, seed=1)}
    attributes = "do_rotary=1, qk_norm_epsilon=0.5, k_norm_epsilon=2.0"
    fused, feeds = grouped(attributes, 3, 2, [5], **TABLES, **norms)
    plain, separate = grouped("do_rotary=1", 3, 2, [5], **TABLES)
    for name, epsilon in (("q", 0.5), ("k", 2.0)):
        x = feeds[name].reshape(1, 3, -1, 16)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * norms[f"{name}n"]
        separate[name] = x.reshape(1, 3, -1)
    assert_close(
        run(backend, fused, feeds, outputs="y ck"), run_peer(plain, separate, outputs="y ck")
    )


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (grouped("causal=0, local_window_size=2", 2, 0, [2]), "needs causal"),
        (grouped("local_window_size=0", 2, 0, [2]), "local_window_size is 0"),
        (grouped("local_window_size=4, sliding_window_cache=1", 1, 3, [2]), "sliding cache"),
        (grouped("", 3, 2, [5], keys=2), "new keys and of queries"),
        (grouped("", 1, 3, [7], keys=0), "shared cache"),
        (grouped("", 1, 3, [7]), "out of range"),
        (grouped("", 2, 9, [5], counts=i32([3])), "out of range"),
        (grouped("", 1, 3, [4], ks=f32([1]), vs=f32([1])), "k_quant_type is NONE"),
        (grouped('k_quant_type="PER_TENSOR"', 1, 3, [4], ks=f32([1])), "a cache of float32"),
    ],
)
def test_what_does_not_fit_is_refused(form, message):
    with pytest.raises(nybble.Error, match=message):
        run("cpu", *form)


# ---- MultiHeadAttention and its kin.

MULTI_HEAD = "q k v b mask bias pk pv length beams"


def multi_head(attributes, queries, keys, outputs="y", batch=2, **more):
    """A node with 2 heads of size 8, its feeds and its outputs."""
    feeds = {"q": normal(batch, queries, 16), "k": normal(batch, keys, 16, seed=1)}
    feeds |= {"v": normal(batch, keys, 16, seed=2)} | more
    attributes = ", ".join(["num_heads=2", *filter(None, [attributes])])
    return call(outputs, "MultiHeadAttention", attributes, MULTI_HEAD, feeds), feeds, outputs


def pasts(batch, rows):
    return {"pk": normal(batch, 2, rows, 8), "pv": normal(batch, 2, rows, 8, seed=1)}


CAUSAL = "unidirectional=1"
LEFT_PADDED = i32([[0, 0, 1, 1, 0], [0, 0, 0, 0, 0]])
MULTI_HEAD_FORMS = {
    "fewer queries": multi_head(CAUSAL, 3, 5),
    "one query": multi_head(CAUSAL, 1, 5),
    "fewer keys": multi_head(CAUSAL, 7, 5, mask=LEFT_PADDED, bias=normal(1, 2, 7, 5)),
    "padded": multi_head("", 3, 5, mask=LEFT_PADDED, b=normal(48)),
    "left padded": multi_head(CAUSAL, 5, 5, mask=LEFT_PADDED, bias=normal(2, 1, 5, 5)),
    "lowest filter": multi_head(f"{CAUSAL}, mask_filter_value={LOWEST}", 5, 5, mask=LEFT_PADDED),
    "weak filter": multi_head("mask_filter_value=-1.0", 3, 5, mask=LEFT_PADDED),
    "a mask for each query": multi_head(CAUSAL, 5, 5, mask=i32(normal(2, 5, 5) > 0.5)),
    "lengths": multi_head("", 3, 5, mask=i32([2, 0])),
    "lengths and their sums": multi_head("", 3, 5, mask=i32([2, 5, 0, 3, 6, 0, 5, 10])),
    "nothing to see": multi_head("", 2, 3, bias=np.full((1, 1, 2, 3), -np.inf, f32)),
    "keys by head": multi_head("", 3, 5, k=normal(2, 2, 5, 8), v=normal(2, 2, 5, 8), b=normal(48)),
    "scores": multi_head(CAUSAL, 2, 2, "y ck cv qk", mask=LEFT_PADDED, **pasts(2, 3)),
    "buffer": multi_head(CAUSAL, 2, 2, "y ck cv", length=i32([3]), mask=LEFT_PADDED, **pasts(2, 8)),
    "beams": multi_head(
        "", 1, 1, "y ck cv", 4, length=i32([3]), beams=i32(normal(2, 2, 6) > 0), **pasts(4, 6)
    ),
}


@pytest.mark.parametrize("form", MULTI_HEAD_FORMS)
def test_multi_head_attention(any_backend, form):
    node, feeds, outputs = MULTI_HEAD_FORMS[form]
    # Beside the default filter, float32 holds a score to three decimals.
    assert_like_peer(any_backend, node, feeds, 2e-3, outputs=outputs)


@pytest.mark.parametrize("form", MULTI_HEAD_FORMS)
def test_multi_head_attention_of_varying_sizes(form):
    node, feeds, outputs = MULTI_HEAD_FORMS[form]
    assert_like_peer("cpu", node, feeds, 2e-3, outputs=outputs, varying=True)


@pytest.mark.parametrize("attributes", ["", CAUSAL])
def test_a_padded_key_never_counts(any_backend, attributes):
    node, feeds, _ = multi_head(attributes, 4, 4, batch=1, mask=i32([[0, 1, 0, 1]]))
    [expected] = run_peer(node, feeds)
    feeds["k"][0, 0], feeds["k"][0, 2], feeds["v"][0, ::2] = np.nan, 1e9, np.inf
    assert_close([run(any_backend, node, feeds)[0][:, 1:]], [expected[:, 1:]])


def test_packed_inputs(backend):
    node, feeds, _ = multi_head("", 3, 3, b=normal(48))
    q, k, v = (feeds[name].reshape(2, 3, 2, 8) for name in "qkv")
    for packed in ({"q": np.stack([q, k, v], 3)}, {"q": feeds["q"], "k": np.stack([k, v], 3)}):
        given = packed | {"b": feeds["b"]}
        shorter = call("y", "MultiHeadAttention", "num_heads=2", MULTI_HEAD, given)
        assert_close(run(backend, shorter, given), run_peer(node, feeds))


def test_decoder_masked_multi_head_attention(backend):
    more = {"mask": i32(normal(4, 4) > -1), "length": i32([3]), "width": i32([2]), "b": normal(48)}
    _, feeds, _ = multi_head(
        "", 1, 1, batch=4, beams=i32(normal(2, 2, 6) > 0), **more, **pasts(4, 6)
    )
    slots, attributes = (
        "q k v mask bias pk pv length width beams b",
        "num_heads=2, past_present_share_buffer=1",
    )
    node = call("y ck cv", "DecoderMaskedMultiHeadAttention", attributes, slots, feeds)
    assert_like_peer(backend, node, feeds, outputs="y ck cv")


PROJECTION = {"w": normal(4, 12), "b": normal(12)}


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("mask", [[4, 3, 1, 0], [4, 3], [[1], [0]], [2, 3, 0, 4, 8, 0, 4, 8]])
def test_masks_of_attention_with_a_projection(mask, varying):
    node = "y = com.microsoft.Attention<num_heads=1>(x, w, b, mask)"
    feeds = {"x": normal(2, 4, 4), "mask": i32(mask)}
    assert_like_peer("cpu", node, feeds, 2e-3, varying=varying, **PROJECTION)


def test_a_buffer_and_a_mask_for_the_longest_sequence(backend):
    x, buffer, mask = normal(1, 2, 4), normal(2, 1, 1, 7, 4), i32(normal(1, 1, 7, 7) > -0.5)
    attention = "y, present = com.microsoft.Attention<num_heads=1"
    feeds = {"x": x, "mask": mask[:, 0, 3:5, :5], "past": buffer[:, :, :, :3]}
    y, present = run_peer(
        f"{attention}>(x, w, b, mask, past)", feeds, outputs="y present", **PROJECTION
    )
    node = f'{attention}, past_present_share_buffer=1>(x, w, b, mask, past, "", length)'
    feeds = {"x": x, "mask": mask, "past": buffer, "length": i32([3])}
    actual = run(backend, node, feeds, outputs="y present", **PROJECTION)
    assert_close(actual, [y, np.concatenate([present, buffer[:, :, :, 5:]], 3)])


# ---- Rotary embeddings.


@pytest.mark.parametrize(
    "attributes",
    [
        "is_packed_batching=1, scale=2.0",
        "num_heads=2, rotary_embedding_dim=8",
        "num_heads=1, rotary_embedding_dim=16",
    ],
)
def test_rotary_embedding(attributes):
    node = f"y = com.microsoft.RotaryEmbedding<{attributes}>(x, at, cos, sin)"
    assert_like_peer("cpu", node, {"x": normal(1, 3, 32), "at": i64([[3, 1, 4]])}, **TABLES)


@pytest.mark.parametrize(
    ("attributes", "shape"),
    [
        ("mrope_section=[2,3,3], scale=1.5, num_heads=2", (2, 3, 32)),
        ("mrope_section=[4,2,2], mrope_layout=1, interleaved=1", (2, 2, 3, 16)),
        ("mrope_section=[3,3,2], mrope_layout=1, num_heads=1, rotary_embedding_dim=16", (2, 3, 32)),
    ],
)
def test_multimodal_rotary_embedding(backend, attributes, shape):
    node = f"y = com.microsoft.MRotaryEmbedding<{attributes}>(x, at, cos, sin)"
    feeds = {"x": normal(*shape), "at": i64(integers(np.uint8, 3, 2, 3) % 40)}
    assert_like_peer(backend, node, feeds, **TABLES)


def test_gemma_rotary_embedding():
    feeds = {"angles": normal(1, 3, 4)} | {
        n: f16(normal(1, 2, 3, 4, seed=i)) for i, n in enumerate("abcd")
    }
    node = "y, z = com.microsoft.GemmaRotaryEmbedding(angles, a, b, c, d)"
    cos, sin = f16(np.cos(feeds["angles"])), f16(np.sin(feeds["angles"]))
    expected = [feeds[x] * cos + feeds[turned] * sin for x, turned in ("ab", "cd")]
    assert_close(run("cpu", node, feeds, outputs="y z"), expected, 2e-3)


def test_long_rope_picks_a_table_by_the_length(backend):
    def branch(rows):
        tables = [onnx.numpy_helper.from_array(normal(rows, 8, seed=i), f"t{i}") for i in (0, 1)]
        outputs = [onnx.helper.make_tensor_value_info(x.name, x.data_type, None) for x in tables]
        return onnx.helper.make_graph([], "tables", [], outputs, tables)

    def feeds(positions):
        return {"x": normal(1, len(positions), 16), "at": i64([positions])}

    body = """n = Shape<start=1>(at) long = Greater(n, most) cos, sin = If(long)
              y = com.microsoft.RotaryEmbedding(x, at, cos, sin)"""
    model = model_of(body, feeds([0]), varying=True, most=i64([3]))
    for name, rows in (("then_branch", 9), ("else_branch", 3)):
        model.graph.node[2].attribute.append(onnx.helper.make_attribute(name, branch(rows)))
    session = session_for(model, backend, strict=True)
    for positions in ([2, 0, 1], [8, 0, 2, 3], [1]):
        assert_close(
            session.run(None, feeds(positions)), literal_session(model).run(None, feeds(positions))
        )
    assert "Control" not in fused_operators(session)
    with pytest.raises(nybble.InvalidArgumentError, match="out of range"):
        session.run(None, feeds([3]))
