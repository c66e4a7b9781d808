"""nybble.Decoder, and Session.run with past and present tensors, against ONNX Runtime."""

import functools
import multiprocessing
import re

import ml_dtypes
import numpy as np
import onnx
import pytest

import nybble
from decoders import (
    MULTI_HEAD,
    STANDARD,
    VOCABULARY,
    PastAndPresent,
    fused_llama,
    one_layer,
    unfused_export,
)
from graphs import literal_session, make_model, normal, relative_error, session_for

FORMS = {
    "group_query": fused_llama,
    "unfused": unfused_export,
    "unfused_window": lambda: unfused_export(window=6),
    "standard": lambda: one_layer(STANDARD),
    "multi_head": lambda: one_layer(MULTI_HEAD),
    "open_head_size": lambda: one_layer(STANDARD, head_size="D"),
    "float16": lambda: one_layer(STANDARD, "float16"),
}
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 400).tolist()


@functools.cache
def model_for(form):
    return FORMS[form]()


def decoder_for(model, backend="cpu", max_length=100, **options):
    return nybble.Decoder(model.SerializeToString(), backend, max_length, **options)


def pieces(*counts):
    ends = np.cumsum(counts)
    return [TOKENS[end - count : end] for count, end in zip(counts, ends, strict=True)]


def assert_follows(decoder, model, steps, tolerance=1e-5):
    peer = PastAndPresent(literal_session(model))
    for tokens in steps:
        assert relative_error(decoder.step(tokens), peer.step(tokens)[-1]) < tolerance


@pytest.mark.parametrize("form", FORMS)
def test_decoder_matches_onnxruntime(form, any_backend):
    model = model_for(form)
    decoder = decoder_for(model, any_backend, 35, strict=True)
    assert_follows(decoder, model, pieces(19, 1, 1, 7, 1, 5, 1), 2e-3 if "16" in form else 1e-5)
    assert decoder.length == 35


@pytest.mark.parametrize("form", FORMS)
def test_only_attention_reads_the_cache(form):
    graph = decoder_for(model_for(form), max_length=77)._decoder.graph()
    caches = re.findall(r"(%\d+) = (\w+).* : \w+\[1,2,capacity,16\]", graph)
    readers = {"Input": ["Append"], "Append": ["Attention"]}
    assert {operator for _, operator in caches} == readers.keys()
    for cache, operator in caches:
        assert re.findall(rf"= (\w+)\S*\(.*{cache}\b", graph) == readers[operator]


@pytest.mark.parametrize("form", ["group_query", "unfused"])
def test_session_with_past_and_present(form, backend):
    model = model_for(form)
    ours = PastAndPresent(session_for(model, backend, strict=True))
    peer = PastAndPresent(literal_session(model))
    for tokens in pieces(9, 1, 1, 4):
        assert relative_error(ours.step(tokens), peer.step(tokens)) < 1e-5
    for name, present in peer.past.items():
        assert relative_error(ours.past[name], present) < 1e-5


def test_int4_model_over_a_prompt_and_64_steps(backend, tmp_path):
    path = tmp_path / "int4.onnx"
    nybble.quantize(fused_llama().SerializeToString(), path, "int4", progress=False)
    decoder = nybble.Decoder(path, backend, strict=True)
    assert_follows(decoder, path, pieces(23, *[1] * 64), 1e-4)
    if backend == "vulkan":  # The norms and gates of a step are done by the products after them.
        launches = [name for name, _, _ in decoder._decoder.profile([1])]
        assert not any(name.startswith("Norm") for name in launches)
    # A layer has one product for queries, keys and values, and one for the gate and its input.
    assert decoder._decoder.graph().count("QuantizedMatMul") == 2 * 4 + 1


@pytest.mark.parametrize("form", ["group_query", "unfused"])
def test_a_long_prompt_gives_logits_for_every_token(form, backend):
    model = model_for(form)
    expected = PastAndPresent(literal_session(model)).step(TOKENS[:300])
    every = decoder_for(model, backend, 300, all_logits=True)
    assert relative_error(every.step(TOKENS[:300]), expected) < 1e-5
    assert relative_error(decoder_for(model, backend, 300).step(TOKENS[:300]), expected[-1]) < 1e-5


def test_logits_keep_the_axes_of_the_tokens():
    last, every = (decoder_for(fused_llama(), all_logits=flag) for flag in (False, True))
    assert last.vocabulary_size == VOCABULARY
    for tokens, last_shape, every_shape in [
        (5, (), ()),
        ([5, 6], (), (2,)),
        (np.int32([[5, 6, 7]]), (1,), (1, 3)),
    ]:
        assert last.step(tokens).shape == (*last_shape, VOCABULARY)
        assert every.step(tokens).shape == (*every_shape, VOCABULARY)


def test_reset_and_rewind_forget_tokens(backend):
    decoder = decoder_for(fused_llama(), backend)
    first = [decoder.step(tokens) for tokens in pieces(8, 1, 1)]
    decoder.rewind(8)
    decoder.step([3, 4, 5])
    decoder.rewind(8)
    np.testing.assert_array_equal(decoder.step(TOKENS[8:9]), first[1])
    decoder.reset()
    np.testing.assert_array_equal(decoder.step(TOKENS[:8]), first[0])
    with pytest.raises(nybble.InvalidArgumentError, match="rewind to 9 tokens; the sequence has 8"):
        decoder.rewind(9)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([], "at least one token"),
        ([1] * 5, "5 more tokens would take the sequence from 6 past its max_length of 10"),
        ([-1], "-1 is not a token id"),
        ([2**32 + 1], "4294967297 is not a token id"),
        ([1, VOCABULARY], "index 101 is out of range for an axis of size 101"),
        ([1.5], "must be integers"),
        ([[1], [2]], "one sequence"),
    ],
)
def test_a_refused_step_changes_nothing(tokens, message, backend):
    decoder, untouched = (decoder_for(model_for("group_query"), backend, 10) for _ in range(2))
    for each in (decoder, untouched):
        each.step(TOKENS[:6])
    with pytest.raises(nybble.InvalidArgumentError, match=message):
        decoder.step(tokens)
    np.testing.assert_array_equal(decoder.step([7]), untouched.step([7]))


def test_more_positions_than_the_model_has_are_refused_at_once():
    with pytest.raises(nybble.InvalidArgumentError, match="is 500, but the model has only 400"):
        decoder_for(fused_llama(), max_length=500)
    assert decoder_for(fused_llama(), max_length=None).max_length == 400


def test_the_cache_grows_as_it_is_used(backend):
    model = model_for("standard")
    decoder = decoder_for(model, backend, 10**6, strict=True)
    assert_follows(decoder, model, pieces(255, 1, 1, 140, 1))
    assert 398 * 2 * 32 * 4 <= decoder.state_bytes <= 3 * 398 * 2 * 32 * 4


@pytest.mark.parametrize(
    ("options", "share", "tolerance"),
    [
        ({"cache_type": "float16"}, 1 / 2, 2e-3),
        ({"precision": "fast"}, 1 / 2, 5e-3),
        ({"cache_type": "int8"}, 20 / 64, 2e-2),
    ],
)
def test_a_narrow_cache(backend, options, share, tolerance):
    model = model_for("standard")
    wide, narrow = decoder_for(model, backend), decoder_for(model, backend, **options)
    for decoder in (wide, narrow):
        assert_follows(decoder, model, pieces(19, 1, 7, 1), tolerance)
    assert narrow.state_bytes == share * wide.state_bytes


def test_a_window_keeps_only_its_own_rows_and_rewinds_exactly(backend):
    model = one_layer(STANDARD.replace("is_causal=1", "is_causal=1, left_window_size=5"), opset=25)
    decoder, tokens = decoder_for(model, backend, 5000, strict=True), TOKENS * 8
    for start in range(0, len(tokens), 100):
        last = decoder.step(tokens[start : start + 100])
    assert decoder.state_bytes < len(tokens) * 2 * 32 * 4 / 2
    peer = model_for("standard")  # With one layer and no positions, only the last six count.
    assert relative_error(last, decoder_for(peer).step(tokens[-6:])) < 1e-5
    decoder.rewind(50)
    assert relative_error(decoder.step([9]), decoder_for(peer).step([*tokens[45:50], 9])) < 1e-5


@pytest.mark.parametrize("form", ["group_query", "unfused", "standard"])
def test_sequences_of_different_lengths_share_steps(form, backend):
    model = model_for(form)
    decoder = decoder_for(model, backend, batch=4, strict=True)
    alone = [decoder_for(model) for _ in range(4)]
    script = [
        {0: 9, 2: 4},
        {0: 1, 2: 1},
        {0: 1, 1: 6, 2: 1},
        {2: 1, 1: 1, 3: 1, 0: 1},
        {3: 2, 1: 2},
    ]
    for number, counts in enumerate(script * 2):
        if number == len(script):
            decoder.reset(2), alone[2].reset()
        feeds = {i: TOKENS[7 * number + i :][:count] for i, count in counts.items()}
        for i, logits in decoder.step_batch(feeds).items():
            assert relative_error(logits, alone[i].step(feeds[i])) < 1e-5
    assert decoder.lengths == [each.length for each in alone]
    with pytest.raises(nybble.InvalidArgumentError, match="sequence 4"):
        decoder.step([1], sequence=4)


def test_other_readers_of_the_cache_are_reported_and_right(backend):
    model = one_layer(
        f"{STANDARD.replace('y,', 'a,')} most = ReduceMax<keepdims=0>(pk) y = Add(a, most)"
    )
    with pytest.raises(nybble.UnsupportedError, match=r"strict: .* planned anew"):
        decoder_for(model, backend, strict=True)
    with pytest.warns(nybble.FallbackWarning, match="planned anew"):
        decoder = decoder_for(model, backend)
    assert_follows(decoder, model, pieces(6, 1, 1, 3))


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        ("float[1,S] x", "logits = Relu(x)", "needs an input named 'input_ids'"),
        ("int64[1,S] input_ids", "logits = Cast<to=1>(input_ids)", "has none"),
        ("int64[1,S] input_ids, float[1] heat", "logits = Relu(heat)", "cannot feed input 'heat'"),
        ("int64[1,S] input_ids, float[1,2,P,4] p", "logits = Relu(p)", "but 'p' does not"),
    ],
)
def test_what_is_no_decoder_is_refused(inputs, body, message):
    with pytest.raises(nybble.UnsupportedError, match=message):
        decoder_for(make_model(f"({inputs}) => (float logits) {{ {body} }}"))


def test_max_length_must_be_positive():
    with pytest.raises(nybble.InvalidArgumentError, match="max_length must be from 1"):
        decoder_for(fused_llama(), max_length=0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_float32_weights_that_fit_16_bits_are_stored_so(dtype):
    model = one_layer(STANDARD)
    # Each column has its own size, down to float16's subnormal numbers and zero.
    sizes = np.geomspace(1e-9, 1e4, 2048)
    head = (normal(32, 2048) * sizes).astype(dtype).astype("f4")
    [stored] = (x for x in model.graph.initializer if x.name == "head")
    stored.CopyFrom(onnx.numpy_helper.from_array(head, "head"))
    decoder = decoder_for(model)
    assert f" {np.dtype(dtype).name}[32,2048]" in decoder._decoder.graph()
    expected = PastAndPresent(literal_session(model)).step(TOKENS[:5])[-1]
    np.testing.assert_allclose(decoder.step(TOKENS[:5]) / sizes, expected / sizes, atol=1e-4)


def test_a_prompt_is_not_cut_where_attention_looks_ahead(backend):
    model = one_layer(STANDARD.replace("is_causal=1", "is_causal=0"))
    tokens = TOKENS * 3  # More than a chunk on any device.
    expected = PastAndPresent(literal_session(model)).step(tokens)
    decoder = decoder_for(model, backend, len(tokens), all_logits=True)
    assert relative_error(decoder.step(tokens), expected) < 1e-5


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_with_the_sequence(backend):
    decoder = decoder_for(model_for("standard"), backend)
    decoder.step(TOKENS[:9])
    expected = decoder.step([4])
    decoder.rewind(9)

    def work():
        assert relative_error(decoder.step([4]), expected) < 1e-5

    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
