"""Small files that ask for too much are refused before they get it."""

import resource
import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest

import nybble
from graphs import make_model, normal, session_for, with_functions


def i64(*values):
    return np.array(values, np.int64)


def graph(body, **initializers):
    return make_model(f"(float[2,3] x) => (float y) {{ {body} }}", **initializers)


def loops(depth, count, condition=""):
    body = "v0 = Neg(u0)"
    for level in range(depth):
        body = f"""v{level + 1} = Loop(n, {condition or '""'}, u{level + 1})
            <body = b (int64 i{level}, bool c{level}, float u{level})
                => (bool c{level}, float v{level})
            {{ {body} }}>"""
    return graph(
        f"u{depth} = Identity(x) {body} y = Identity(v{depth})", n=np.int64(count), yes=True
    )


def field(number, payload):
    size, length = len(payload), b""
    while size >= 0x80:
        size, length = size >> 7, length + bytes([size & 0x7F | 0x80])
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def nested_graphs(depth):
    body = b""
    for _ in range(depth):
        body = field(1, field(5, field(6, body)))
    return field(7, body)


def with_sizes(*sizes):
    model = graph("y = Add(x, w)", w=normal(3))
    model.graph.initializer[0].dims[:] = sizes
    return model


HUGE = "big = ConstantOfShape(s)"
CASES = {
    "stored rank": (
        lambda: with_sizes(*[1] * 16, 3),
        "tensor 'w': rank 17 is over the limit of 16",
    ),
    "input rank": (
        lambda: make_model(f"(float[{','.join('1' * 17)}] x) => (float y) {{ y = Neg(x) }}"),
        "tensor 'x': its rank is over the limit of 16",
    ),
    "computed rank": (
        lambda: graph("y = Unsqueeze(x, axes)", axes=i64(*range(15))),
        "node 'y' (Unsqueeze): rank 17 is over the limit of 16",
    ),
    "negative size": (lambda: with_sizes(-3), "tensor 'w': shape [-3] has a negative size"),
    "overflow": (lambda: with_sizes(2**32, 2**32, 3), "tensor 'w': the size of shape"),
    "elements": (lambda: with_sizes(2**48, 3), "the limit is 2^48 elements"),
    "missing data": (lambda: with_sizes(2**40), "takes 4398046511104 bytes, but 12 are stored"),
    "subgraphs": (lambda: nested_graphs(5000), "nested more than 32 deep"),
    "empty nodes": (lambda: field(7, field(1, b"") * 9_000_000), "over 8388608 fields"),
    "recursion": (lambda: with_functions([["F0", "F0"]]), "nested more than 32 deep"),
    "doubling functions": (
        lambda: with_functions([[f"F{i + 1}"] * 2 for i in range(30)] + [["Neg"]]),
        "with functions inlined, the graph has over 4000000 nodes",
    ),
    "huge constant": (
        lambda: graph(f"{HUGE} y = Neg(big)", s=i64(2**16, 2**16)),
        "float32[65536,65536] of node 'y' (Neg) would take",
    ),
    "sum of a huge constant": (
        lambda: graph(f"{HUGE} m = ReduceSum(big) y = Add(x, m)", s=i64(2**16, 2**16)),
        "node 'big' (ConstantOfShape) would take",
    ),
    "doubling constant": (
        lambda: graph(
            " ".join(f"c{i + 1} = Concat<axis=0>(c{i}, c{i})" for i in range(40)) + " y = Neg(c40)",
            c0=normal(1),
        ),
        "(Concat) would take",
    ),
    "huge window": (
        lambda: graph(
            f"y = MaxPool<kernel_shape=[{2**20},{2**20}], auto_pad='SAME_UPPER'>(c)".replace(
                "'", '"'
            ),
            c=normal(1, 1, 2, 2),
        ),
        "(MaxPool) would take",
    ),
    "long list of sizes": (
        lambda: graph(f"{HUGE} sizes = Cast<to=7>(big) y = Reshape(x, sizes)", s=i64(2**26)),
        "node 'y' (Reshape): a list of sizes",
    ),
    "long shape": (
        lambda: graph("y = Reshape(x, sizes)", sizes=np.ones(90_000, np.int64)),
        "node 'y' (Reshape): rank 90000 is over the limit",
    ),
    "weights of another type": (
        lambda: graph(
            "s = Reshape(x, sizes) y = RNN<hidden_size=2>(s, w, r)",
            sizes=np.array([-1, 1, 1]),
            w=np.ones((1, 2, 1), np.uint8),
            r=normal(1, 2, 2),
        ),
        "node 'y' (RNN): input 1 is uint8",
    ),
    "state of too low a rank": (
        lambda: graph(
            's = Reshape(x, sizes) y, p = CausalConvWithState(s, w, "", state)',
            sizes=np.array([1, 1, -1]),
            w=normal(1, 1, 3),
            state=normal(1, 2),
        ),
        "input 3 has rank 2, but needs 3",
    ),
    "float8 levels": (
        lambda: graph(
            "q = QuantizeLinear(x, s) y = com.microsoft.QLinearMul(q, s, z, q, s, z, s, f)",
            s=np.float32(1),
            z=np.uint8(0),
            f=np.zeros((), ml_dtypes.float8_e4m3fn),
        ),
        "must hold integers",
    ),
    "a sequence that grows through many names": (
        lambda: graph(
            "s0 = SequenceEmpty() y = ConcatFromSequence<axis=0>(s9000) "
            + " ".join(f"s{i + 1} = SequenceInsert(s{i}, x)" for i in range(9000))
        ),
        "the sequences have over",
    ),
    "long list of axes": (
        lambda: graph("axes = Range(a, b, c) y = Unsqueeze(x, axes)", a=0, b=2**26, c=1),
        "node 'y' (Unsqueeze): input 1 has 67108864 values",
    ),
}


def confine():
    """Without these, a missing refusal could take the machine down with it."""
    resource.setrlimit(resource.RLIMIT_AS, (200 << 20, 200 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (1, 1))


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_by_name_in_little_memory(tmp_path, name):
    make, cause = CASES[name]
    model = make()
    (tmp_path / "m.onnx").write_bytes(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    )
    arguments = ["nybble", "inspect", tmp_path / "m.onnx", "--backend", "cpu", "--threads", "1"]
    done = subprocess.run(arguments, capture_output=True, text=True, preexec_fn=confine)
    assert done.returncode == 1 and cause in done.stderr, done.stderr


def test_what_is_within_the_limits_runs():
    x = normal(2, 3)
    functions = with_functions([[f"F{i + 1}"] * 2 for i in range(8)] + [["Neg"]])
    only_its_shape = graph(f"{HUGE} n = Size(big) y = Cast<to=1>(n)", s=i64(2**20, 2**20))
    for model, expected in [(loops(3, 9), -x), (functions, x), (only_its_shape, 2.0**40)]:
        np.testing.assert_array_equal(session_for(model).run(None, {"x": x})[0], expected)


INDEXED = {
    "Gather": "y = Gather<axis=1>(x, i)",
    "GatherElements": "y = GatherElements<axis=1>(x, i)",
    "GatherND": "y = GatherND<batch_dims=1>(x, i)",
    "ScatterElements": "u = Cast<to=1>(i) y = ScatterElements<axis=1>(x, i, u)",
    "ScatterND": "t = Transpose(x) u = Slice(t, zero, two) y = ScatterND(t, i, u)",
    "NegativeLogLikelihoodLoss": "c = Reshape(i, two) y = NegativeLogLikelihoodLoss(x, c)",
}


@pytest.mark.filterwarnings("ignore::nybble.FallbackWarning")
@pytest.mark.parametrize("operator", INDEXED)
def test_an_index_out_of_range_is_an_error(any_backend, operator):
    model = make_model(
        f"(float[2,3] x, int64[2,1] i) => (float y) {{ {INDEXED[operator]} }}",
        zero=i64(0),
        two=i64(2),
    )
    session = session_for(model, any_backend)
    for index in [3, -4, 2**32 + 1, -(2**63)]:
        message = f"node 'y' \\({operator}\\): index {index} is out of range for an axis of size 3"
        with pytest.raises(nybble.InvalidArgumentError, match=message):
            session.run(None, {"x": normal(2, 3), "i": i64([0], [index])})
    assert np.isfinite(session.run(None, {"x": normal(2, 3), "i": i64([2], [0])})[0]).all()
