"""Whole networks against ONNX Runtime. NYBBLE_TEST_SEEDED=1 uses seeded weights, offline."""

import functools
import os

import numpy as np
import pytest

import model_zoo
import nybble
from graphs import fused_operators, literal_session, relative_error

pytestmark = pytest.mark.slow

PRETRAINED = os.environ.get("NYBBLE_TEST_SEEDED") != "1"
VISION = [("resnet18", PRETRAINED), ("resnet50", PRETRAINED), ("mobilenet_v2", False)]
TOKEN_SHAPES = [(2, 37), (1, 256), (3, 7), (1, 1)]

# Rounding ties fall differently in any two implementations, and each moves the error a little.
QUANTIZED_SLACK = 1.1


def fetch(make, *args, **kwargs):
    try:
        return make(*args, **kwargs)
    except model_zoo.HubUnreachableError as error:
        pytest.skip(f"{error}; set NYBBLE_TEST_SEEDED=1 to use seeded weights")


def images(pretrained):
    if pretrained:
        return model_zoo.photographs("chelsea", "immunohistochemistry", "hubble_deep_field")
    return model_zoo.seeded_images(3)


@functools.cache
def literal_logits(path, pretrained):
    return literal_session(path).run(None, {"input": images(pretrained)})[0]


def logits_in_changing_batches(session, pretrained):
    batches = np.split(images(pretrained), [2])
    return np.concatenate([session.run(None, {"input": batch})[0] for batch in batches])


@pytest.mark.parametrize(("name", "pretrained"), VISION)
def test_float_classifier(backend, name, pretrained):
    path = fetch(model_zoo.vision_model, name, pretrained=pretrained)
    logits = logits_in_changing_batches(nybble.Session(path, backend, strict=True), pretrained)
    assert relative_error(logits, literal_logits(path, pretrained)) < 1e-4


@pytest.mark.parametrize(("name", "pretrained"), VISION)
def test_int8_classifier(backend, name, pretrained):
    path = fetch(model_zoo.vision_model, name, int8=True, pretrained=pretrained)
    exact = literal_logits(model_zoo.vision_model(name, pretrained=pretrained), pretrained)
    session = nybble.Session(path, backend, strict=True)
    error = relative_error(logits_in_changing_batches(session, pretrained), exact)
    assert error <= QUANTIZED_SLACK * relative_error(literal_logits(path, pretrained), exact)
    convolutions = [op for op in fused_operators(session) if op.startswith("Conv")]
    assert convolutions and all("requantize" in op for op in convolutions)


@pytest.mark.parametrize("int4", [False, True])
def test_minilm(backend, int4):
    path = fetch(model_zoo.minilm, int4=int4, pretrained=PRETRAINED)
    session, literal = nybble.Session(path, backend, strict=True), literal_session(path)
    assert fused_operators(session).count("Attention") == 6
    for batch, length in TOKEN_SHAPES:
        tokens = model_zoo.seeded_tokens(batch, length)
        assert relative_error(session.run(None, tokens)[0], literal.run(None, tokens)[0]) < 1e-4


def test_minilm_with_inputs_that_broadcast():
    path = fetch(model_zoo.minilm, pretrained=PRETRAINED)
    tokens = model_zoo.seeded_tokens(3, 9)
    tokens |= {name: tokens[name][1:2] for name in ("attention_mask", "token_type_ids")}
    [hidden] = nybble.Session(path, "cpu", strict=True).run(None, tokens)
    assert relative_error(hidden, literal_session(path).run(None, tokens)[0]) < 1e-4


def test_minilm_with_int8_activations(backend):
    path = fetch(model_zoo.minilm, int4=True, pretrained=PRETRAINED, accuracy_level=4)
    tokens = model_zoo.seeded_tokens(2, 37)
    exact = literal_session(model_zoo.minilm(pretrained=PRETRAINED)).run(None, tokens)[0]
    error = relative_error(nybble.Session(path, backend, strict=True).run(None, tokens)[0], exact)
    assert error <= QUANTIZED_SLACK * relative_error(
        literal_session(path).run(None, tokens)[0], exact
    )


@pytest.mark.skipif(not PRETRAINED, reason="needs pretrained weights")
def test_int8_resnet_sees_a_cat():
    path = fetch(model_zoo.vision_model, "resnet50", int8=True)
    [logits] = nybble.Session(path, "cpu").run(None, {"input": model_zoo.photograph("chelsea")})
    assert fetch(model_zoo.imagenet_labels)[logits.argmax()] in (
        "tabby",
        "tiger cat",
        "Egyptian cat",
    )
