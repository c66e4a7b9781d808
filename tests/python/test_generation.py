"""Choosing tokens: the distribution, the seed, and when a sequence ends."""

import itertools

import numpy as np
import pytest
import scipy.stats

import nybble
from decoders import STANDARD, VOCABULARY, fused_llama
from graphs import make_model, normal

LOGITS = 1.5 * normal(VOCABULARY, seed=5)
PROMPT = [3, 14, 15, 92, 65]


def llama(backend="cpu", max_length=60, **options):
    return nybble.Decoder(fused_llama().SerializeToString(), backend, max_length, **options)


def with_fixed_logits(backend, logits=LOGITS):
    past = "float[1,2,P,16]"
    model = make_model(
        f"""(int64[1,S] input_ids, {past} k0, {past} v0) => (float logits, float pk, float pv)
        {{ q = Gather(table, input_ids) k = Identity(q) v = Identity(q) {STANDARD}
           nothing = MatMul(y, zeros) logits = Add(nothing, fixed) }}""",
        23,
        table=normal(VOCABULARY, 32),
        zeros=np.zeros((32, VOCABULARY), "f4"),
        fixed=logits,
    )
    return nybble.Decoder(model.SerializeToString(), backend, 3000, strict=True)


def chances(temperature, top_k, top_p, min_p):
    """In transformers' order."""
    weights = np.exp(LOGITS.astype(float) / temperature)
    order = np.argsort(-weights)
    weights[order[top_k or VOCABULARY :]] = 0
    before = np.cumsum(weights[order]) - weights[order]
    weights[order[before >= top_p * weights.sum()]] = 0
    weights[weights < min_p * weights.max()] = 0
    return weights / weights.sum()


@pytest.mark.parametrize(
    "settings", [(2, 0, 1, 0), (0.7, 7, 1, 0), (1, 0, 0.6, 0), (1.3, 30, 0.9, 0.2)]
)
def test_tokens_follow_the_distribution(backend, settings):
    count = 2500 if backend == "cpu" else 400
    tokens = list(with_fixed_logits(backend).generate([0], count, *settings, seed=1))
    seen, expected = np.bincount(tokens, minlength=VOCABULARY), count * chances(*settings)
    assert len(tokens) == count and not seen[expected == 0].any()
    rare = expected < 5
    pooled = [np.append(x[~rare], x[rare].sum()) for x in (seen, expected)]
    assert scipy.stats.chisquare(*(x[pooled[1] > 0] for x in pooled)).pvalue > 1e-3


def test_a_penalty_falls_on_each_token_of_the_sequence(backend):
    decoder, held = with_fixed_logits(backend), [int(LOGITS.argmax())]
    for token in decoder.generate(held[:], 12, temperature=0, repetition_penalty=4):
        logits = LOGITS.copy()
        logits[held] = np.where(logits[held] > 0, logits[held] / 4, logits[held] * 4)
        assert token == logits.argmax()
        held.append(token)
    assert len(set(held)) > 6


def test_greedy_tokens_are_those_of_the_logits(backend):
    stepping, expected = llama(), []
    for _ in range(12):
        expected.append(int(stepping.step(expected[-1:] or PROMPT).argmax()))
    decoder = llama(backend, strict=True)
    assert list(decoder.generate(PROMPT, 12, temperature=0)) == expected
    assert decoder.tokens() == PROMPT + expected
    np.testing.assert_allclose(decoder.step([7]), stepping.step([expected[-1], 7]), atol=1e-4)


def test_a_seed_repeats_and_none_does_not():
    def tokens(seed):
        return list(llama().generate(PROMPT, 30, temperature=2, seed=seed))

    assert tokens(4) == tokens(4) != tokens(5)
    assert tokens(None) != tokens(None)


def test_it_ends_at_a_stop_token_at_max_length_or_when_the_caller_does():
    free = list(llama().generate(PROMPT, 500, seed=2))
    assert len(free) == 60 - len(PROMPT)
    decoder = llama()
    kept = free[: free.index(free[9])]
    assert list(decoder.generate(PROMPT, stop=[free[9]], seed=2)) == kept
    assert decoder.tokens() == PROMPT + kept
    decoder.reset()
    assert list(itertools.islice(decoder.generate(PROMPT, seed=2), 4)) == free[:4]
    assert decoder.tokens() == PROMPT + free[:4]


def test_sequences_join_and_leave(backend):
    requests = {0: (PROMPT, 9), 2: ([8], 3), 1: (PROMPT[::-1] * 2, 6)}
    generation, found = nybble.Generation(llama(backend, batch=3)), {0: [], 1: [], 2: []}
    for sequence, request in requests.items():
        generation.add(sequence, *request, seed=sequence)
        for each, token in generation.step().items():
            found[each].append(token)
    for each, token in generation:
        found[each].append(token)
    assert found == {i: list(llama().generate(*x, seed=i)) for i, x in requests.items()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_k": -2}, "top_k"),
        ({"top_p": 1.5}, "top_p"),
        ({"min_p": 2}, "min_p"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"max_tokens": -1}, "max_tokens"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(options, message):
    decoder = llama()
    with pytest.raises(nybble.InvalidArgumentError, match=message):
        decoder.generate(PROMPT, **options)
    assert decoder.length == 0


def test_logits_that_are_not_numbers_are_an_error(backend):
    decoder = with_fixed_logits(
        backend, np.where(np.arange(VOCABULARY) == 9, np.nan, LOGITS).astype("f4")
    )
    with pytest.raises(nybble.Error, match="logits"):
        list(decoder.generate([1]))
