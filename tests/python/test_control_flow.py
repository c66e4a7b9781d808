"""Branches and loops that the data decides, against ONNX Runtime."""

import io
import warnings

import numpy as np
import onnx
import pytest
import torch

import nybble
from graphs import assert_matches_onnxruntime, fused_operators, make_model, normal, session_for

BRANCH = """(float[N,3] x) => (float y) {
    sum = ReduceSum<keepdims=0>(x) negative = Less(sum, zero)
    z = If(negative) <then_branch = a () => (float[?,?] t) { THEN },
                      else_branch = b () => (float[?,?] e) { e = Exp(x) }>
    y = Add(z, z) }"""


def assert_follows(model, backend, *feeds):
    session = session_for(model, backend, strict=True)
    for feed in feeds:
        assert_matches_onnxruntime(model, session, feed)
    return session


@pytest.mark.parametrize("then", ["t = Neg(x)", "t = MatMul(x, w)", "t = Concat<axis=0>(x, x)"])
def test_a_branch_decides_values_and_sizes(any_backend, then):
    model = make_model(BRANCH.replace("THEN", then), zero=np.float32(0), w=normal(3, 5))
    inputs = [sign * abs(normal(rows, 3)) for rows in (2, 7, 0) for sign in (1, -1, 1)]
    assert_follows(model, any_backend, *({"x": x} for x in inputs))


def test_only_the_branch_taken_can_fail(backend):
    model = make_model(BRANCH.replace("THEN", "t = Gather(x, five)"), zero=np.float32(0), five=[5])
    session = assert_follows(model, backend, {"x": np.ones((2, 3), np.float32)})
    with pytest.raises(
        nybble.InvalidArgumentError, match=r"\(If\).*'t' \(Gather\): index 5 is out"
    ):
        session.run(None, {"x": -np.ones((2, 3), np.float32)})
    assert_matches_onnxruntime(model, session, {"x": -np.ones((6, 3), np.float32)})


def test_a_fallback_inside_a_body_is_not_silent():
    model = make_model(
        BRANCH.replace("THEN", "t = Cast<to=11>(x) u = Erf(t) v = Cast<to=1>(u)").replace(
            "?] t)", "?] v)"
        ),
        zero=np.float32(0),
    )
    with pytest.raises(nybble.UnsupportedError, match=r"\(If\): strict: node 'v' \(Cast\)"):
        session_for(model, "vulkan", strict=True)
    with pytest.warns(nybble.FallbackWarning, match="Cast"):
        [placed] = [n for n in session_for(model, "vulkan").placement() if n["operator"] == "If"]
    assert placed["backend"] == "cpu" and "in its body, node 'v'" in placed["reason"]


def test_one_program_serves_every_combination_of_flags(backend):
    branches = " ".join(
        f"x{i + 1} = If(f{i}) <then_branch = a () => (float[?,3] t) {{ t = MatMul(x{i}, w) }},"
        f" else_branch = b () => (float[?,3] e) {{ e = Neg(x{i}) }}>"
        for i in range(3)
    )
    graph = f"(float[N,3] x0, bool f0, bool[1] f1, bool f2) => (float x3) {{ {branches} }}"
    session = session_for(model := make_model(graph, w=normal(3, 3)), backend, strict=True)
    bodies = [[(n["operator"], n["backend"]) for n in node["body"]] for node in session.placement()]
    assert bodies == [[("Neg", backend), ("MatMul", backend)]] * 3
    for f0, f1, f2 in np.ndindex(2, 2, 2):
        flags = {"f0": np.array(bool(f0)), "f1": np.bool([f1]), "f2": np.array(bool(f2))}
        assert_matches_onnxruntime(model, session, {"x0": normal(2, 3)} | flags)


def test_weights_that_a_loop_hands_on_are_not_carried(backend):
    model = make_model(
        """(float[T,2,4] x, int64 most, float[2,4] h)
        => (float w2, float last, float x2, float all) {
            w2, last, x2, all = Loop(most, yes, w, h, x) <body = b
            (int64 i, bool go, float[4,4] w0, float[2,4] h0, float[T,2,4] x0)
            => (bool go, float[4,4] w1, float[2,4] h1, float[T,2,4] x0, float[2,4] row) {
                w1 = Identity(w0) p = MatMul(h0, w0) xi = Gather(x0, i) s = Add(p, xi)
                h1 = Tanh(s) row = Neg(h1) }> }""",
        yes=True,
        w=normal(4, 4) / 2,
    )
    feeds = [{"x": normal(200, 2, 4), "most": np.array(n), "h": normal(2, 4)} for n in (40, 1)]
    graph = assert_follows(model, backend, *feeds)._session.graph()
    assert graph.count("= ControlResult") == 2


def test_a_loop_grows_its_state_until_the_data_stops_it(any_backend):
    model = make_model(
        """(float[N] x, int64 most) => (float y, float sums) {
            y, sums = Loop(most, yes, x) <body = b (int64 i, bool go, float[?] v)
            => (bool again, float[?] longer, float sum) {
                longer = Concat<axis=0>(v, x) sum = ReduceSum<keepdims=0>(longer)
                again = Less(sum, limit) }> }""",
        yes=True,
        limit=np.float32(20),
    )
    feeds = [(1, 3, 100), (2, 0.25, 100), (2, 0.25, 4), (3, 50, 100), (2, 1, 0)]
    session = assert_follows(
        model,
        any_backend,
        *({"x": np.full(n, value, np.float32), "most": np.array(most)} for n, value, most in feeds),
    )
    assert fused_operators(session).count("Control") == 1


def test_a_stack_of_unlike_pieces_is_an_error():
    model = make_model(
        """(float[N] x, int64 most) => (float y, float all) {
            y, all = Loop(most, "", x) <body = b (int64 i, bool go, float[?] v)
            => (bool go, float[?] longer, float[?] v) { longer = Concat<axis=0>(v, x) }> }"""
    )
    with pytest.raises(nybble.InvalidArgumentError, match=r"changes from \[2\] to \[4\]"):
        session_for(model).run(None, {"x": normal(2), "most": np.array(3)})


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_one_program_serves_every_length_of_a_recurrence(backend, operator, gates):
    runner = "Recurrence" if backend == "vulkan" and operator != "GRU" else "Control"
    model = make_model(
        f"""(float[T,B,3] x, int32[B] lengths) => (float y, float h) {{
            y, h = {operator}<hidden_size=4, direction="bidirectional">(x, w, r, b, lengths) }}""",
        w=normal(2, 4 * gates, 3),
        r=normal(2, 4 * gates, 4) / 4,
        b=normal(2, 8 * gates),
    )
    feeds = [{"x": normal(t, 2, 3), "lengths": np.int32([t, (t + 1) // 2])} for t in (1, 30, 5)]
    assert fused_operators(assert_follows(model, backend, *feeds)).count(runner) == 2


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_long_recurrence_goes_on_from_its_given_state(operator, gates):
    """Long enough for several dispatches."""
    form = ", linear_before_reset=1" if operator == "GRU" else ""
    states, given = ("h, c", "h0, c0") if operator == "LSTM" else ("h", "h0")
    model = make_model(
        f"""(float[T,2,3] x) => (float y, float {states.replace(", ", ", float ")}) {{
            y, {states} = {operator}<hidden_size=136{form}>(x, w, r, "", "", {given}) }}""",
        w=normal(1, 136 * gates, 3),
        r=normal(1, 136 * gates, 136) / 16,
        **{name: normal(1, 2, 136, seed=i) for i, name in enumerate(given.split(", "))},
    )
    assert "Recurrence" in fused_operators(assert_follows(model, "vulkan", {"x": normal(70, 2, 3)}))


class Scripted(torch.nn.Module):
    def forward(self, x):
        rows = []
        for i in range(x.shape[0]):
            row = x[i]
            while bool(row.abs().max() < 3):
                row = row * 1.5
            if bool(row.sum() > 0):
                row = row.flip(0)
            rows.append(row)
        return torch.stack(rows)


def test_nested_loops_and_lists_as_torchscript_writes_them(backend):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "dynamo": False}
        torch.onnx.export(torch.jit.script(Scripted()), (torch.ones(2, 4),), file, **options)
    model = onnx.load_from_string(file.getvalue())
    assert_follows(model, backend, {"x": normal(5, 4)}, {"x": normal(23, 4)})
