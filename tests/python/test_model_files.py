"""ONNX files as they are found in the wild, and files that only look like them."""

import numpy as np
import onnx
import pytest

import nybble
from graphs import assert_matches_onnxruntime, make_model, normal, session_for

X = {"x": normal(2, 3)}


def affine_model():
    return make_model(
        "(float[2,3] x) => (float y) { p = MatMul(x, w) y = Relu(p) }", w=normal(3, 400)
    )


def test_an_initializer_listed_as_an_input_is_optional():
    session = session_for(
        make_model("(float[2,3] x, float[3] b) => (float y) { y = Add(x, b) }", b=normal(3))
    )
    assert [info.name for info in session.get_inputs()] == ["x"]
    assert [info.name for info in session.get_overridable_initializers()] == ["b"]
    for extra in [{}, {"b": normal(3, seed=1)}, {}]:
        np.testing.assert_array_equal(
            session.run(None, X | extra)[0], X["x"] + extra.get("b", normal(3))
        )


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax(x)"),
        (13, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=0>(x)"),
        (13, "y = LogSoftmax<axis=0>(x)"),
        (9, "y = Clip<min=-0.5>(x)"),
        (13, 'y = Clip(x, "", half)'),
        (11, "y = Unsqueeze<axes=[-1, 0]>(x)"),
        (13, "y = Unsqueeze(x, last)"),
        (9, "y = Slice<starts=[1], ends=[100], axes=[2]>(x)"),
        (9, "y = Pad<pads=[0,1,0,0,0,2], value=1.5>(x)"),
        (11, "y = ReduceSum<axes=[0,2]>(x)"),
        (18, "y = ReduceMean<keepdims=0>(x, last)"),
        (11, "a, y = Split<axis=2, split=[1,3]>(x)"),
        (17, "y = SimplifiedLayerNormalization(x, row)"),
    ],
)
def test_the_opset_decides_the_meaning(opset, body):
    model = make_model(
        f"(float[2,3,4] x) => (float y) {{ {body} }}",
        opset,
        half=np.float32(0.5),
        last=np.int64([-1]),
        row=normal(4),
    )
    assert_matches_onnxruntime(model, session_for(model), {"x": normal(2, 3, 4)})


def test_nodes_out_of_order_are_sorted():
    model = affine_model()
    shuffled = affine_model()
    shuffled.graph.node.reverse()
    assert_matches_onnxruntime(model, session_for(shuffled), X)


@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        "float64",
        "float16",
        "bfloat16",
        "int8",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "bool",
        "int4",
    ],
)
def test_values_stored_in_typed_fields(dtype):
    values = np.array([1, 0, 7, -3, 5]).astype(dtype)
    code = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    model = make_model("() => (float y) { y = Identity(stored) }")
    model.graph.output[0].type.tensor_type.elem_type = code
    model.graph.initializer.append(onnx.helper.make_tensor("stored", code, [5], values))
    assert not model.graph.initializer[0].raw_data
    [y] = session_for(model).run(None, {})
    assert y.dtype == values.dtype and y.tolist() == values.tolist()


def save_with_external_data(folder, **entries):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(affine_model(), path, save_as_external_data=True, location="weights.bin")
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_opens_through_a_hub_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs é", tmp_path / "snapshot"
    path = save_with_external_data(blobs)
    assert_matches_onnxruntime(affine_model(), nybble.Session(path, "cpu"), X)
    snapshot.mkdir()
    for name, blob in [("model.onnx", "1a"), ("weights.bin", "2b")]:
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    assert_matches_onnxruntime(affine_model(), nybble.Session(snapshot / "model.onnx", "cpu"), X)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "../other/weights.bin"}, "outside the model's folder"),
        ({"location": "{tmp}/other/weights.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "links outside"),
        ({"location": "lost.bin"}, "lost.bin: No such file"),
        ({"offset": 4}, "past the end"),
        ({"offset": 2**64 - 1}, "past the end"),
        ({"length": -1}, "the length '-1'"),
        ({"length": 8}, "takes 4800 bytes, but 8 are stored"),
    ],
)
def test_bad_external_data_is_refused(tmp_path, entries, cause):
    save_with_external_data(tmp_path / "other")
    path = save_with_external_data(
        tmp_path / "model",
        **{key: str(value).format(tmp=tmp_path) for key, value in entries.items()},
    )
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "other/weights.bin")
    with pytest.raises(nybble.Error, match=f"tensor 'w'.*{cause}"):
        nybble.Session(path, "cpu")


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(nybble.InvalidModelError, match="must be opened by its path"):
        nybble.Session(save_with_external_data(tmp_path).read_bytes(), "cpu")


def test_a_session_outlives_its_file(tmp_path, any_backend):
    onnx.save(affine_model(), tmp_path / "model.onnx")
    session = nybble.Session(tmp_path / "model.onnx", any_backend)
    (tmp_path / "model.onnx").write_bytes(b"")
    assert_matches_onnxruntime(affine_model(), session, X)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"PK\x03\x04" + bytes(40), "zip"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"just some words", "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model_says_what_it_is(contents, cause):
    with pytest.raises(nybble.InvalidModelError, match=cause):
        nybble.Session(contents, "cpu")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Add(x, ghost)", "node 'y' \\(Add\\): nothing in the model provides tensor 'ghost'"),
        ("y = Relu(x) y = Neg(x)", "output of two nodes"),
        ("y = Add(x)", "input 1 is missing"),
        ("y = MatMul(x, x)", "inner sizes of the product differ: 3 and 2"),
        ("y = Softmax<axis=2>(x)", "axis 2 is out of range"),
        ("i = Cast<to=7>(x) y = Add(x, i)", "float32 and int64"),
        ("s = Constant<value_ints=[4611686018427387904, 8]>() y = ConstantOfShape(s)", "overflows"),
        (
            "a = Mystery(x) b = com.microsoft.Enigma(a) y = Mystery(b)",
            "unsupported operators: Mystery, com.microsoft.Enigma$",
        ),
    ],
)
def test_a_broken_graph_names_its_fault(body, cause):
    with pytest.raises(nybble.Error, match=cause):
        session_for(make_model(f"(float[2,3] x) => (float y) {{ {body} }}"))


def test_truncated_and_corrupted_files_never_crash():
    model = make_model(
        """(float[1,2,4,4] x) => (float y) {
            c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)
            r = Reshape(c, s)
            t = Transpose<perm=[1,0]>(r)
            y = Gemm<transB=1>(t, t) }""",
        w=normal(2, 2, 1, 1),
        s=np.int64([2, -1]),
    ).SerializeToString()
    random = np.random.default_rng(0)
    damaged = [model[:length] for length in range(len(model))]
    for position, byte in zip(
        random.integers(0, len(model), 2000), random.integers(0, 128, 2000), strict=True
    ):
        damaged.append(model[:position] + bytes([byte]) + model[position + 1 :])
    refused = 0
    for contents in damaged:
        try:
            nybble.Session(contents, "cpu", threads=1).run(None, {"x": normal(1, 2, 4, 4)})
        except nybble.Error:
            refused += 1
    assert len(model) < refused < len(damaged)
