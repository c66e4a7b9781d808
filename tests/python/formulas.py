"""Models given as a few nodes and their feeds, compared element by element, NaN included."""

import numpy as np
import onnx

from graphs import literal_session, make_model, session_for


def model_of(body, feeds, outputs="y", opset=21, varying=False, **constants):
    """With `varying`, the sizes of each input's first two axes are left open."""
    model = make_model(f"() => () {{ {body} }}", opset, **constants)
    for name, x in feeds.items():
        sizes = [None if varying and axis < 2 else size for axis, size in enumerate(x.shape)]
        dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, sizes))
    for name in outputs.split():
        output = model.graph.output.add(name=name)
        if name == "qk":  # ONNX Runtime cannot infer its type.
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def run(backend, body, feeds, **options):
    return session_for(model_of(body, feeds, **options), backend, strict=True).run(None, feeds)


def run_peer(body, feeds, **options):
    return literal_session(model_of(body, feeds, **options)).run(None, feeds)


def assert_close(actual, expected, tolerance=1e-4):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)


def assert_like_peer(backend, body, feeds, tolerance=1e-4, **options):
    assert_close(run(backend, body, feeds, **options), run_peer(body, feeds, **options), tolerance)
