"""ONNX Runtime's sessions with nybble's plugin."""

import functools

import onnx
import onnxruntime

from nybble import ort_plugin

NYBBLE = ort_plugin.get_ep_name()


@functools.cache
def plugin_devices():
    onnxruntime.register_execution_provider_library("nybble", ort_plugin.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == NYBBLE]


def plugin_device(backend):
    return next(device for device in plugin_devices() if device.ep_metadata["backend"] == backend)


def plugin_session(model, backend="cpu", literal=False, **provider_options):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if literal:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices([plugin_device(backend)], provider_options)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, enable_fallback=False)


def groups_of(session):
    """The operators in each group that nybble took."""
    return [
        sorted(node.op_type for node in group.get_nodes())
        for group in session.get_provider_graph_assignment_info()
        if group.ep_name == NYBBLE
    ]
