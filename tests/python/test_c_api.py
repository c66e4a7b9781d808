import ctypes as c
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import c_api
import nybble
from c_api import CallError, Handle, call, create, exported, run, run_into
from graphs import make_model, normal, slow_model, slow_to_load

MODEL = make_model(
    "(float[batch,?,4] x, float[4] b) => (float y, int64 n) { y = Add(x, b) n = Size(x) }",
    b=normal(4),
)
X = normal(2, 3, 4)
Y = X + normal(4)


def misaligned(x):
    return np.frombuffer(bytearray(1) + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = [
    np.copy,
    np.asfortranarray,
    misaligned,
    lambda x: x.repeat(2, 1)[:, ::2],
    lambda x: x[::-1, :, ::-1].copy()[::-1, :, ::-1],
]


@pytest.mark.parametrize("arrange", LAYOUTS)
def test_tensors_come_from_numpy_and_go_back_to_it(arrange, backend):
    outputs = run(create(MODEL, backend=backend.encode()), {"x": arrange(X)})
    np.testing.assert_array_equal(outputs["y"], Y, strict=True)
    np.testing.assert_array_equal(outputs["n"], np.int64(24), strict=True)


@pytest.mark.parametrize("arrange", LAYOUTS)
def test_outputs_go_into_the_callers_memory(arrange, backend):
    y = arrange(np.full_like(X, np.nan))
    run_into(create(MODEL, backend=backend.encode()), {"x": X}, {"y": y})
    np.testing.assert_array_equal(y, Y)


def test_a_strided_output_leaves_its_gaps_alone():
    whole = np.full((2, 3, 9), 7, np.float32)
    run_into(create(MODEL), {"x": X}, {"y": whole[:, :, 1::2]})
    np.testing.assert_array_equal(whole[:, :, 1::2], Y)
    assert (whole[:, :, ::2] == 7).all()


def test_byte_offsets_null_strides_and_empty_tensors():
    session = create(MODEL)
    tensor = exported(X)
    tensor.data, tensor.byte_offset, tensor.strides = tensor.data - 12, 12, None
    np.testing.assert_array_equal(run(session, {"x": tensor})["y"], Y)
    empty, output = exported(X[:0]), exported(X[:0])
    empty.data = output.data = None
    assert run(session, {"x": empty})["y"].shape == (0, 3, 4)
    run_into(session, {"x": empty}, {"y": output})
    with pytest.raises(CallError, match=r"'y' is float32\[2,3,4\], but was given float32\[0,3,4\]"):
        run_into(session, {"x": X}, {"y": output})


def cast_model(source, target):
    source, target = (onnx.helper.np_dtype_to_tensor_dtype(np.dtype(t)) for t in (source, target))
    model = make_model(f"(float[N] x) => (float y) {{ y = Cast<to={target}>(x) }}", opset=25)
    model.graph.input[0].type.tensor_type.elem_type = source
    model.graph.output[0].type.tensor_type.elem_type = target
    return model


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
)
def test_element_types_are_numbered_as_numpy_numbers_them(dtype):
    x = np.array([0, 1, 100]).astype(dtype)
    np.testing.assert_array_equal(
        run(create(cast_model(dtype, dtype)), {"x": x})["y"], x, strict=True
    )


@pytest.mark.parametrize(
    "name",
    [
        "bfloat16",
        *(f"float8_{kind}" for kind in ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]),
    ],
)
def test_small_floats_are_numbered_as_pytorch_numbers_them(name):
    import torch

    x = torch.tensor([0.25, 1, 8]).to(getattr(torch, name))
    assert run(create(cast_model(name, "f4")), {"x": x})["y"].tolist() == [0.25, 1, 8]


@pytest.mark.parametrize(
    ("name", "code", "bits", "values"),
    [
        ("int4", 0, 4, [-8, 7, -1, 0, 3]),
        ("uint4", 1, 4, [15, 0, 9]),
        ("int2", 0, 2, [-2, 1, 0, -1, 1]),
        ("float4_e2m1fn", 17, 4, [-6, 0.5, 3]),
    ],
)
def test_small_elements_are_packed_as_in_onnx(name, code, bits, values):
    def described(memory):
        shape = (c.c_int64 * 1)(len(values))
        return c_api.Tensor(c.addressof(memory), (1, 0), 1, (code, bits, 1), shape)

    packed = onnx.numpy_helper.from_array(np.array(values).astype(name)).raw_data
    source = c.create_string_buffer(packed, len(packed))
    assert run(create(cast_model(name, "f4")), {"x": described(source)})["y"].tolist() == values

    session, feeds = create(cast_model("f4", name)), {"x": np.float32(values)}
    target = c.create_string_buffer(b"\xff" * 8, 8)
    run_into(session, feeds, {"y": described(target)})
    assert target.raw == packed.ljust(8, b"\xff")
    outputs = c_api.run_raw(session, feeds)
    [result] = outputs.items("outputs_get", c_api.NamedTensor)
    assert (result.tensor.dtype.code, result.tensor.dtype.bits) == (code, bits)
    assert c.string_at(result.tensor.data, len(packed)) == packed


def test_inputs_and_outputs_are_described():
    def describe(getter):
        return [
            (i.name, i.dtype.code, i.dtype.bits, i.ndim, i.shape[: max(i.ndim, 0)], i.optional)
            for i in session.items(getter, c_api.TensorInfo)
        ]

    session = create(MODEL)
    assert describe("session_input") == [
        (b"x", 2, 32, 3, [-1, -1, 4], False),
        (b"b", 2, 32, 1, [4], True),
    ]
    assert describe("session_output") == [
        (b"y", 2, 32, -1, [], False),
        (b"n", 0, 64, -1, [], False),
    ]
    assert session.items("session_input", c_api.TensorInfo)[0].axis_names[:3] == [
        b"batch",
        b"",
        b"",
    ]


def test_devices_are_those_that_python_lists_and_can_be_chosen():
    listing = Handle("device_list", "device_list_create")
    devices = listing.items("device_list_get", c_api.DeviceInfo)
    for device, expected in zip(devices, nybble.devices(), strict=True):
        assert expected == {
            "backend": device.backend.decode(),
            "index": device.index,
            "kind": ["cpu", "gpu", "software"][device.kind],
            "name": device.name.decode(),
            "driver": device.driver.decode(),
            "variants": [name.decode() for name in device.variants[: device.variant_count]],
        }
        index = c.pointer(c.c_int32(device.index))
        session = create(MODEL, backend=device.backend, device_index=index)
        chosen = call("session_device", session, result=c.POINTER(c_api.DeviceInfo))[0]
        assert (chosen.backend, chosen.name) == (device.backend, device.name)
    assert call("version", result=c.c_char_p).decode() == nybble.__version__


def test_a_fallback_is_reported_placed_and_refused_under_strict():
    model = make_model("(double[3] x) => (double y) { y = Sqrt(x) }")
    heard = []
    report = c_api.Report(lambda context, message: heard.append((context, message)))
    session = create(model, backend=b"vulkan", warnings=(report, 42))
    [(context, message)] = heard
    assert context == 42 and b"float64" in message
    placement = Handle("placement", "placement_create", session)
    [node] = placement.items("placement_get", c_api.NodeInfo)
    assert (node.op_type, node.backend, node.folded) == (b"Sqrt", b"cpu", False)
    assert b"float64" in node.reason
    with pytest.raises(CallError, match=r"UNSUPPORTED: .*strict"):
        create(model, backend=b"vulkan", strict=True)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"size": 0}, "size is 0"),
        ({"size": 12}, "size is 12"),
        ({"size": 1 << 40}, "set it to the size of the struct"),
        ({"backend": b"abacus"}, "no backend is named 'abacus'"),
        ({"variant": b"mmx"}, "no instruction set 'mmx'"),
        ({"device_index": c.pointer(c.c_int32(3))}, "only device 0"),
        ({"threads": -1}, "must not be negative"),
        ({"precision": 2}, "no precision"),
    ],
)
def test_wrong_options(fields, cause):
    with pytest.raises(CallError, match=f"INVALID_ARGUMENT: .*{cause}"):
        create(MODEL, **fields)


def test_options_of_older_and_newer_versions(tmp_path):
    create(MODEL, size=c_api.SessionOptions.threads.offset, threads=-1)  # Past its end: not read.
    onnx.save(MODEL, path := tmp_path / "modèle 1.onnx")
    newer = c_api.struct(known=c_api.SessionOptions, added=c.c_int64)()
    newer.known.size = c.sizeof(newer)
    Handle("session", "session_create", bytes(path), c.byref(newer))
    newer.added = 1
    with pytest.raises(CallError, match=r"UNSUPPORTED: .*newer nybble"):
        Handle("session", "session_create", bytes(path), c.byref(newer))


def test_a_failed_load_has_its_status_and_leaves_a_null_handle(tmp_path):
    (tmp_path / "page.onnx").write_text("<html></html>")
    for path, cause in [
        (bytes(tmp_path / "lost.onnx"), "FILE_NOT_FOUND: .*lost.onnx"),
        (bytes(tmp_path), "IO_ERROR: .*directory"),
        (bytes(tmp_path / "page.onnx"), "INVALID_MODEL: .*page.onnx"),
        (None, "INVALID_ARGUMENT: path is NULL"),
    ]:
        handle = c.c_void_p(1)
        with pytest.raises(CallError, match=cause):
            call("session_create", path, None, c.byref(handle))
        assert handle.value is None
    with pytest.raises(CallError, match="session is NULL"):
        run(None, {})


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("data", None, "its data is NULL"),
        ("shape", None, "its shape is NULL"),
        ("shape", (c.c_int64 * 3)(2, -3, 4), "negative size"),
        ("strides", (c.c_int64 * 3)(1 << 62, 4, 1), "overflows"),
        ("ndim", -1, "ndim must be"),
        ("ndim", 2, r"must be float32\[batch,\?,4\], but is float32\[2,3\]"),
        ("dtype", (5, 64, 1), "no supported type has code 5"),
        ("dtype", (2, 32, 4), "4 lanes"),
        ("device", (2, 0), "host memory"),
    ],
)
def test_wrong_tensors(field, value, cause):
    tensor = exported(X)
    setattr(tensor, field, value)
    with pytest.raises(CallError, match=f"INVALID_ARGUMENT: input 'x'.*{cause}"):
        run(create(MODEL), {"x": tensor})


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ({"z": Y.copy()}, "no output named 'z'; its outputs are 'y', 'n'"),
        ({"y": Y[:1].copy()}, r"'y' is float32\[2,3,4\], but was given float32\[1,3,4\]"),
        ({"y": Y.astype("f8")}, "was given float64"),
        ({"y": X}, "output 'y' overlaps input 'x'"),
        ({"y": Y, "n": Y.reshape(-1).view("i8")[3:4].reshape(())}, "'n' overlaps output 'y'"),
        ([("y", Y.copy()), ("y", Y.copy())], "output 'y' is given twice"),
    ],
)
def test_wrong_outputs(outputs, cause):
    with pytest.raises(CallError, match=f"INVALID_ARGUMENT: .*{cause}"):
        run_into(create(MODEL), {"x": X}, outputs)


def test_threads_share_a_session_and_keep_their_own_errors():
    session = create(MODEL)

    def work(rows):
        with pytest.raises(CallError, match=f"no input named 'x{rows}'"):
            run(session, {f"x{rows}": X})
        x = normal(rows, 50, 4)
        return np.array_equal(run(session, {"x": x})["y"], x + normal(4))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(1, 100)))


def cancel_at(question):
    count = itertools.count(1)
    return (c_api.Requested(lambda _: next(count) >= question), None)


@pytest.mark.parametrize("backend", [b"cpu", b"reference"])
def test_a_cancelled_run_leaves_the_session_usable(backend):
    session = create(slow_model(), backend=backend)
    for question in (1, 3):
        with pytest.raises(CallError, match="CANCELLED"):
            run(session, {"x": normal(1000, 1000)}, cancellation=cancel_at(question))
    identity = np.eye(70, dtype=np.float32)
    np.testing.assert_array_equal(run(session, {"x": identity})["y"], identity)


def test_a_load_can_be_cancelled():
    with pytest.raises(CallError, match="CANCELLED"):
        create(slow_to_load(), cancellation=cancel_at(3))
