"""Nothing in a node is ignored: what nybble does not read, it refuses by name."""

import onnx
import pytest

import nybble
from graphs import make_model, normal, session_for, with_functions

REFUSED = {
    "y = Softmax<axes=1>(x)": "attribute 'axes' is not supported",
    "y = Relu(x, x)": r"input 1 \('x'\) is not supported",
    "y = Softmax<axis=0, axis=1>(x)": "attribute 'axis' is given twice",
    "y = Transpose<perm=[0.0,1.0]>(x)": "attribute 'perm' must be a list of integers",
    "y = ReduceSum<axes=[0]>(x, one)": "attribute 'axes' is not supported",
    "y = com.microsoft.FusedGemm<transB=1, transC=1>(x, x)": "attribute 'transC' is not supported",
    "y, z = Split<num_outputs=3>(x)": "num_outputs is 3, but there are 2",
    "y = Conv<ceil_mode=1>(image, image)": "attribute 'ceil_mode' is not supported",
    'y = Conv<auto_pad="VALID", pads=[1,1]>(image, image)': "both auto_pad and pads are given",
    "y = RMSNormalization(x, x, x)": "input 2",
    "y = RandomUniform<shape=[2]>(x)": "input 0",
    'y = RNN(image, image, image, "", "", image, image)': "input 6",
    "z, y = Relu(x)": r"output 1 \('y'\) is not supported",
    "y = Shape(x)": r"node 'y' \(Shape\): 'y' is int64, but the file declares float32",
    "y = SequenceConstruct(x)": "'y' is a sequence, but the file declares otherwise",
    "y = If<then_branch = a () => (float t) { t = Abs<to=1>(x) },"
    " else_branch = b () => (float e) { e = Neg(x) }>(yes)": "attribute 'to' is not supported",
}


@pytest.mark.parametrize("node", REFUSED)
def test_what_is_not_read_is_refused(node):
    model = make_model(
        f"(float[2,3] x) => (float y) {{ {node} }}", one=[1], yes=True, image=normal(1, 1, 1)
    )
    with pytest.raises(nybble.Error, match=REFUSED[node]):
        session_for(model)


def test_the_type_of_an_inner_tensor_binds_but_not_its_shape():
    model = make_model("(float[2,3] x) => (float y) { a = Neg(x) y = Abs(a) }")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 1, [7]))
    assert session_for(model).run(None, {"x": normal(2, 3)})[0].shape == (2, 3)
    model.graph.value_info[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    with pytest.raises(nybble.Error, match="'a' is float32, but the file declares float16"):
        session_for(model)


def test_a_call_has_only_what_its_function_declares():
    model = with_functions([["Neg"]])
    call = model.graph.node[0]
    call.attribute.extend(onnx.helper.make_attribute(name, 1) for name in ["__note", "unused"])
    with pytest.raises(nybble.UnsupportedError, match="attribute 'unused'"):
        session_for(model)
    model.functions[0].attribute.append("unused")
    session_for(model)
    call.input.append("x")
    with pytest.raises(nybble.UnsupportedError, match="input 1"):
        session_for(model)
