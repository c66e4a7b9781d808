"""Each family of language models, as its exporters write it, in Session and in Decoder."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import nybble
from graphs import relative_error
from model_zoo.families import FAMILIES, OPTIMUM, SIZES, TOKENS, write_missing

pytestmark = pytest.mark.slow

EVERY = [(family, form) for family in FAMILIES for form in family.forms]
CASES = EVERY if os.environ.get("NYBBLE_TEST_ALL") else [(f, f.forms[0]) for f in FAMILIES]
# Software Vulkan compiles for a long time, so by default it takes those with shaders of their own.
ON_VULKAN = ["Gemma 2", "Qwen3.5-MoE"]
STEPS = np.split(TOKENS[:33], [13, 14, 15, 20, 21, 22, 23, 24, 25, 26, 32])
# The int4 files let each runtime round the activations to int8 in its own way.
TOLERANCES = {"fp32": 1e-4, OPTIMUM: 1e-4, "fp16": 1e-2, "int4": 5e-2}
TYPES = {
    "tensor(float)": "f4",
    "tensor(float16)": "f2",
    "tensor(int64)": "i8",
    "tensor(int32)": "i4",
}


@pytest.fixture(scope="module", autouse=True)
def files():
    write_missing(CASES)


def steps_through_session(session, family, form):
    """The logits after each step, with every present fed back as the past."""
    inputs = {x.name: x for x in session.get_inputs()}
    names = [x.name for x in session.get_outputs()]
    state, length, logits = {}, 0, []
    named = {"kv_cache_dim": (SIZES | family.config)["head_dim"], "past_sliding_length": 24}
    for name, x in inputs.items():
        if name.startswith("past"):
            sizes = [named.get(n, 0) if isinstance(n, str) else n for n in x.shape[1:]]
            state[name] = np.zeros([1, *sizes], TYPES[x.type])
    for tokens in STEPS:
        positions = np.arange(length, length := length + len(tokens))[None]
        if "position_ids" in inputs and len(inputs["position_ids"].shape) == 3:
            positions = np.stack([positions] * 3)
        given = {
            "input_ids": tokens[None],
            "inputs_embeds": np.load(family.folder(form) / "embeddings.npy")[tokens][None],
            "attention_mask": np.ones((1, length)),
            "position_ids": positions,
        }
        feeds = {n: x.astype(TYPES[inputs[n].type]) for n, x in given.items() if n in inputs}
        outputs = dict(zip(names, session.run(None, feeds | state), strict=True))
        for name in state:
            state[name] = outputs["present" + name[name.index(".") :]]
        logits.append(outputs["logits"][0, -1].astype("f4"))
    return np.array(logits)


def expected_logits(family, form):
    """From ONNX Runtime, or for an encoder-decoder from PyTorch."""
    if family.has_encoder:
        return np.load(family.folder(form) / "logits.npy")[np.cumsum([len(s) for s in STEPS]) - 1]
    peer = onnxruntime.InferenceSession(family.folder(form) / "model.onnx")
    try:
        return steps_through_session(peer, family, form)
    except onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument:
        # On the CPU, it has no attention with fused norms.
        return expected_logits(family, {"int4 webgpu": "int4 cpu", "fp16 cuda": "fp32 cpu"}[form])


def decoder_for(family, form, backend):
    folder = family.folder(form)
    if not family.has_encoder:
        return nybble.Decoder(folder / "model.onnx", backend, strict=True)
    encoder = nybble.Session(folder / "encoder_model.onnx", backend, strict=True)
    source = np.load(folder / "source.npy")
    masks = {x.name: np.ones_like(source) for x in encoder.get_inputs()[1:]}
    [states] = encoder.run(None, {encoder.get_inputs()[0].name: source} | masks)
    decoder = nybble.Decoder(folder / "decoder_model_merged.onnx", backend, strict=True)
    decoder.set_context({f"encoder_{n}": x for n, x in (masks | {"hidden_states": states}).items()})
    return decoder


@pytest.mark.parametrize(("family", "form"), CASES, ids=[f"{f.name} {form}" for f, form in CASES])
def test_a_family_matches_its_peer(family, form, backend):
    if backend == "vulkan" and CASES is not EVERY and family.name not in ON_VULKAN:
        pytest.skip("slow: set NYBBLE_TEST_ALL=1")
    folder = family.folder(form)
    expected, tolerance = expected_logits(family, form), TOLERANCES[form.split()[0]]
    decoder = decoder_for(family, form, backend)
    if not family.has_encoder:
        session = nybble.Session(folder / "model.onnx", backend, strict=True)
        assert relative_error(steps_through_session(session, family, form), expected) < tolerance
    if not family.has_encoder and "inputs_embeds" in (x.name for x in session.get_inputs()):
        table = np.load(folder / "embeddings.npy")
        logits = [decoder.step_embeddings(table[tokens]) for tokens in STEPS]
    else:
        logits = [decoder.step(tokens) for tokens in STEPS]
    assert relative_error(np.array(logits), expected) < tolerance


def test_the_manual_lists_these_families():
    page = (Path(__file__).parents[2] / "docs" / "language-models.md").read_text(encoding="utf-8")
    for family in FAMILIES:
        exporters = dict.fromkeys("optimum" if f == OPTIMUM else "builder" for f in family.forms)
        assert f"| {family.name} | {family.trait} | {', '.join(exporters)} |" in page
