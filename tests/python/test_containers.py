"""Sequences and optionals as a model's inputs and outputs, against ONNX Runtime."""

import io
import pickle
import re
import subprocess
import warnings

import numpy as np
import onnx.parser
import pytest
import torch

import nybble
from graphs import literal_session, normal, session_for
from onnx_cases import node_cases


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> model {graph}')


def assert_same(actual, expected):
    if isinstance(expected, list):
        assert isinstance(actual, list)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs)
    elif expected is None:
        assert actual is None
    else:
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, strict=True)


def assert_follows(model, backend, *feeds):
    session, peer = session_for(model, backend, strict=True), literal_session(model)
    for feed in feeds:
        assert_same(session.run(None, feed), peer.run(None, feed))
    for ours, theirs in zip(
        session.get_inputs() + session.get_outputs(),
        peer.get_inputs() + peer.get_outputs(),
        strict=True,
    ):
        assert (ours.name, ours.type) == (theirs.name, theirs.type)
    return session


@pytest.mark.filterwarnings("ignore::nybble.FallbackWarning")
def test_onnx_cases_whole(any_backend):
    """ONNX's runner would pass a sequence that is too short."""
    names = [name for name in node_cases() if re.search("seq|_opt$|^test_optional_", name)]
    assert len(names) > 30
    for name in names:
        [(inputs, expected)] = node_cases()[name].data_sets
        outputs = nybble.backend.run_model(node_cases()[name].model, inputs, backend=any_backend)
        assert_same(list(outputs), list(expected))


MAP = """(seq(float[N,3]) rows, float[3] bias) => (seq(float) y, float[3] z, seq(int64) sizes) {
    z = Neg(bias)
    y, sizes = SequenceMap(rows, bias) <body = b (float[N,3] r, float[3] c) => (float t, int64 s) {
        u = Add(r, c) t = Tanh(u) s = Shape(r) }> }"""
CHOICE = """(optional(float[2]) x, float[2] other) => (float[2] y, optional(float[2]) same) {
    has = OptionalHasElement(x) same = Identity(x)
    y = If(has) <then_branch = a () => (float[2] t) { v = OptionalGetElement(x) t = Neg(v) },
                 else_branch = b () => (float[2] e) { e = Abs(other) }> }"""


def map_model():
    model = parse(MAP)
    for output in model.graph.node[1].attribute[0].g.output:
        output.type.tensor_type.ClearField("shape")
    return model


def map_feeds(*rows):
    return {"rows": [normal(n, 3, seed=i) for i, n in enumerate(rows)], "bias": normal(3)}


def test_sequences_of_changing_lengths_and_shapes(any_backend):
    lengths = [(2, 5), (4, 1), (3,), (1, 2, 0, 4), (7, 7, 7), (1,) * 20, (2, 5)]
    assert_follows(map_model(), any_backend, *(map_feeds(*rows) for rows in lengths))


def test_an_empty_sequence_and_a_pickle():
    session = pickle.loads(pickle.dumps(session_for(map_model())))
    assert_same(session.run(None, map_feeds()), [[], -normal(3), []])


def test_a_sequence_whose_length_follows_a_size(any_backend):
    model = parse("(float[N,3] x) => (seq(float) y) { e = Exp(x) y = SplitToSequence(e) }")
    session = assert_follows(model, any_backend, *({"x": normal(n, 3)} for n in (4, 1, 9)))
    assert session.run(None, {"x": normal(0, 3)}) == [[]]


def test_an_optional_that_is_given_none_or_left_out(any_backend):
    other = {"other": normal(2)}
    given = other | {"x": normal(2, seed=1)}
    session = assert_follows(parse(CHOICE), any_backend, given, other | {"x": None}, given)
    assert_same(session.run(None, other), [abs(normal(2)), None])


def test_an_empty_sequence_is_not_an_empty_optional():
    kind = "optional(seq(float))"
    session = session_for(parse(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"))
    assert [session.run(None, {"x": x}) for x in ([], None, [])] == [[[]], [None], [[]]]


def test_outputs_do_not_share_the_inputs_memory():
    session = session_for(parse("(seq(float) x) => (seq(float) y) { y = Identity(x) }"))
    x = [normal(3), normal(2, 2)]
    [y] = session.run(None, {"x": x})
    assert_same(y, x)
    assert not any(map(np.shares_memory, x, y))


def test_a_scripted_module_that_takes_and_returns_lists():
    class Levels(torch.nn.Module):
        def forward(self, maps: list[torch.Tensor]) -> list[torch.Tensor]:
            return [piece.relu() + 1 for piece in maps]

    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = torch.jit.script(Levels())
        torch.onnx.export(module, ([torch.ones(2)],), file, input_names=["maps"], dynamo=False)
    model = onnx.load_from_string(file.getvalue())
    assert_follows(model, "cpu", {"maps": [normal(2), normal(3), normal(5)]})


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"rows": normal(2, 3)}, "input 'rows' must be a list of tensors"),
        ({"rows": None}, "input 'rows' must be a list of tensors"),
        ({"rows": [normal(2, 3), np.ones(3)]}, r"'rows\[1\]' must be float32, but is float64"),
        ({"rows": [normal(2, 4)]}, r"\(SequenceMap\): .* differ: 4 and 3"),
        ({"bias": None}, "input 'bias' has the unsupported type"),
        ({"rows[0]": normal(2, 3)}, "no input named"),
    ],
)
def test_wrong_feeds_are_named(changed, message):
    with pytest.raises(nybble.InvalidArgumentError, match=message):
        session_for(map_model()).run(None, map_feeds(2) | changed)


def test_a_missing_sequence_and_an_unwrapped_nothing_are_errors():
    with pytest.raises(nybble.InvalidArgumentError, match=r"sequence of float32\[N,3\]\) is miss"):
        session_for(map_model()).run(None, {"bias": normal(3)})
    session = session_for(parse("(optional(float) x) => (float y) { y = OptionalGetElement(x) }"))
    with pytest.raises(nybble.InvalidArgumentError, match="the optional has no value"):
        session.run(None, {})


@pytest.mark.parametrize("kind", ["seq(seq(float))", "seq(map(int64, float))", "map(int64, float)"])
def test_other_containers_are_refused_on_loading(kind):
    for others in ("", "seq(float) s, "):
        with pytest.raises(nybble.UnsupportedError, match="input 'x' is not a tensor"):
            session_for(parse(f"({others}{kind} x) => ({kind} y) {{ y = Identity(x) }}"))


@pytest.mark.parametrize("inputs", ["seq(string) x", "seq(float) s, string[1] x"])
def test_strings_are_refused_on_loading(inputs):
    with pytest.raises(nybble.UnsupportedError, match=r"input 'x'.*the type string"):
        session_for(parse(f"({inputs}) => (bool y) {{ y = OptionalHasElement(x) }}"))


def test_an_optional_tensor_is_held_to_its_shape():
    with pytest.raises(nybble.InvalidArgumentError, match=r"input 'x' has the shape \[1\]"):
        session_for(parse(CHOICE)).run(None, {"x": normal(1), "other": normal(2)})


def test_a_sequence_too_short_for_the_graph_is_a_wrong_argument():
    session = session_for(parse("(seq(float) s, int64 i) => (float[?] y) { y = SequenceAt(s, i) }"))
    with pytest.raises(nybble.InvalidArgumentError, match="position 2 is outside a sequence of 2"):
        session.run(None, {"s": [normal(1), normal(3)], "i": 2})
    assert_same(session.run(None, {"s": [normal(1), normal(3)], "i": 1}), [normal(3)])


def test_the_command_line_inspects_but_does_not_run_them(tmp_path):
    onnx.save(map_model(), path := tmp_path / "model.onnx")
    shown = subprocess.run(["nybble", "inspect", path], capture_output=True, text=True, check=True)
    assert "sequence of float32[N,3]" in shown.stdout
    command = ["nybble", "run", path, "--output", tmp_path]
    refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert refused.returncode == 1
    assert "only Python's Session" in refused.stderr
