"""Turns the cases that random_graphs.py writes into ONNX models, for ONNX Runtime."""

import re

import numpy as np
import onnx

DTYPES = {"f16": "f2", "f32": "f4", "i8": "i1", "u8": "u1", "i32": "i4", "i64": "i8"}
NUMBER = r"-?\d+(?:\.\d+)?(?:e-?\d+)?"
SEEDED = rf"(const )?\b([fiu]\d+)\[(.*?)\](?:~({NUMBER})\.\.({NUMBER}))?"


class CaseModel(dict):
    """The case is rewritten as Python, and run with this as its names."""

    def __init__(self, body, seed):
        self.random = np.random.default_rng(seed)
        self.graph, self.feeds = onnx.GraphProto(name="case"), {}
        self.update(_="", seeded=self.seeded, scalar=self.scalar)
        body = re.sub(SEEDED, lambda match: f"seeded{match.groups()}", body)
        body = re.sub(r"\b([fiu]\d+)\{(.*?)\}", r"scalar('\1', '\2')", body)
        body = re.sub(r"mode=(\w+)", r"mode='\1'", body).replace("com.microsoft.", "Microsoft")
        statements, outputs = body.rsplit("; ", 1)
        exec(statements, {}, self)
        for name in eval(f"[{outputs}]", {}, self):
            self.graph.output.add(name=self["Identity"](name))
        opsets = [onnx.helper.make_opsetid(*each) for each in [("", 21), ("com.microsoft", 1)]]
        self.model = onnx.helper.make_model(self.graph, opset_imports=opsets, ir_version=10)

    def __missing__(self, name):
        operator = name.removeprefix("Microsoft")

        def add_node(*arguments, **attributes):
            inputs = [x if isinstance(x, str) else self.literal(x) for x in arguments]
            output, domain = f"n{len(self.graph.node)}", "com.microsoft" * (operator != name)
            node = onnx.helper.make_node(operator, inputs, [output], domain=domain, **attributes)
            self.graph.node.append(node)
            return output

        return add_node

    def constant(self, x):
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(onnx.numpy_helper.from_array(x, name))
        return name

    def literal(self, value):
        x = np.array(value)
        return self.constant(x.astype(np.float32 if x.dtype.kind == "f" else np.int64))

    def scalar(self, dtype, value):
        return self.constant(np.array(float(value)).astype(DTYPES[dtype]))

    def seeded(self, is_constant, dtype, sizes, low, high):
        dtype, sizes = np.dtype(DTYPES[dtype]), [size for size in sizes.split(",") if size]
        shape = [int(size.removeprefix("n=")) for size in sizes]
        if dtype.kind == "f":
            x = self.random.uniform(float(low or -1), float(high or 1), shape).astype(dtype)
        else:
            bounds = int(low or max(np.iinfo(dtype).min, -100)), int(high or 100)
            x = self.random.integers(*bounds, shape, dtype, endpoint=True)
        if is_constant:
            return self.constant(x)
        name = f"x{len(self.feeds)}"
        declared = [None if "n" in size else int(size) for size in sizes]
        element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        self.graph.input.append(onnx.helper.make_tensor_value_info(name, element, declared))
        self.feeds[name] = x
        return name
