"""libnybble through ctypes. The structs are spelled out again, so a change to the ABI fails."""

import ctypes as c

import numpy as np

from installed import BUILD

library = c.CDLL(str(BUILD / "lib" / "libnybble.so"))


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Sizes, Names = c.POINTER(c.c_int64), c.POINTER(c.c_char_p)
DType = struct(code=c.c_uint8, bits=c.c_uint8, lanes=c.c_uint16)
Tensor = struct(
    data=c.c_void_p,
    device=struct(type=c.c_int32, index=c.c_int32),
    ndim=c.c_int32,
    dtype=DType,
    shape=Sizes,
    strides=Sizes,
    byte_offset=c.c_uint64,
)
NamedTensor = struct(name=c.c_char_p, tensor=Tensor)
Requested = c.CFUNCTYPE(c.c_bool, c.c_void_p)
Report = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p)
Cancellation = struct(requested=Requested, context=c.c_void_p)
SessionOptions = struct(
    size=c.c_size_t,
    backend=c.c_char_p,
    device_index=c.POINTER(c.c_int32),
    variant=c.c_char_p,
    threads=c.c_int32,
    precision=c.c_int32,
    strict=c.c_bool,
    warnings=struct(report=Report, context=c.c_void_p),
    cancellation=Cancellation,
    vulkan_device=c.c_void_p,
)
RunOptions = struct(size=c.c_size_t, cancellation=Cancellation)
TensorInfo = struct(
    name=c.c_char_p, dtype=DType, ndim=c.c_int32, shape=Sizes, axis_names=Names, optional=c.c_bool
)
DeviceInfo = struct(
    backend=c.c_char_p,
    index=c.c_int32,
    kind=c.c_int32,
    name=c.c_char_p,
    driver=c.c_char_p,
    variants=Names,
    variant_count=c.c_size_t,
)
NodeInfo = struct(
    name=c.c_char_p, op_type=c.c_char_p, backend=c.c_char_p, reason=c.c_char_p, folded=c.c_bool
)


class CallError(Exception):
    """Reads "NYBBLE_STATUS: message"."""


def call(name, *arguments, result=None):
    """Without a `result` type, the function returns a status, which is checked."""
    function = library[f"nybble_{name}"]
    function.restype = result or c.c_int32
    returned = function(*(c.c_size_t(x) if isinstance(x, int) else x for x in arguments))
    if result is None and returned != 0:
        status = call("status_name", returned, result=c.c_char_p)
        raise CallError(f"{status.decode()}: {call('last_error', result=c.c_char_p).decode()}")
    return returned


class Handle(c.c_void_p):
    def __init__(self, kind, create, *arguments):
        super().__init__()
        self.kind = kind
        call(create, *arguments, c.byref(self))

    def __del__(self):
        call(f"{self.kind}_destroy", self, result=c.c_int)

    def items(self, getter, item):
        """What the getter gives until it answers NULL, which the count must agree with."""
        found = []
        while pointer := call(getter, self, len(found), result=c.POINTER(item)):
            found.append(pointer[0])
        assert len(found) == call(f"{getter.removesuffix('_get')}_count", self, result=c.c_size_t)
        return found


def options(kind, /, **fields):
    return c.byref(kind(**{"size": c.sizeof(kind)} | fields))


def create(model, **fields):
    data = model.SerializeToString()
    given = options(SessionOptions, **{"backend": b"cpu"} | fields)
    return Handle("session", "session_create_from_memory", data, len(data), given)


def exported(producer):
    """The very DLTensor that NumPy or PyTorch hands out."""
    if isinstance(producer, Tensor):
        return producer
    capsule = producer.__dlpack__()
    pointer_of = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
        ("PyCapsule_GetPointer", c.pythonapi)
    )
    tensor = Tensor.from_address(pointer_of(capsule, b"dltensor"))
    tensor.capsule = capsule
    return tensor


def named(producers):
    pairs = producers.items() if isinstance(producers, dict) else producers
    tensors = [(name.encode(), exported(producer)) for name, producer in pairs]
    array = (NamedTensor * len(tensors))(*tensors)
    array.tensors = tensors
    return array, len(tensors)


class Consumed:
    """Offers one of nybble's tensors to a DLPack consumer."""

    def __init__(self, tensor):
        self.managed = struct(tensor=Tensor, context=c.c_void_p, deleter=c.c_void_p)(tensor)

    def __dlpack__(self, **_):
        new = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)
        return new(("PyCapsule_New", c.pythonapi))(c.addressof(self.managed), b"dltensor", None)

    def copy(self):
        return np.from_dlpack(self).copy()


def run_raw(session, inputs, **fields):
    return Handle("outputs", "session_run", session, *named(inputs), options(RunOptions, **fields))


def run(session, inputs, **fields):
    outputs = run_raw(session, inputs, **fields)
    results = outputs.items("outputs_get", NamedTensor)
    return {result.name.decode(): Consumed(result.tensor).copy() for result in results}


def run_into(session, inputs, outputs):
    call("session_run_into", session, *named(inputs), *named(outputs), None)
