"""ONNX's node cases, through its own runner. Each passes, or is listed in onnx_refusals.txt."""

import contextlib
import fnmatch
import os
import re
import unittest
import warnings
from pathlib import Path

import onnx.backend.test
import pytest

import nybble
from onnx_cases import node_cases

LINES = Path(__file__).with_name("onnx_refusals.txt").read_text().splitlines()
REFUSALS = [line.split(None, 1) for line in LINES if line and not line.startswith("#")]

# Software Vulkan spends most of a second on each model's shaders, so it gets a sample by default.
VULKAN_STRIDE = 1 if os.environ.get("NYBBLE_TEST_ALL") == "1" else 12

CASES = sorted(node_cases())


class OnBackend:
    def __init__(self, name):
        self.name = name

    def supports_device(self, device):
        return device == "CPU"

    def prepare(self, model, device, **options):
        return nybble.backend.prepare(model, device, backend=self.name, **options)


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    RUNNERS = {
        name: onnx.backend.test.BackendTest(OnBackend(name)).test_cases["OnnxBackendNodeModelTest"]
        for name in ("cpu", "vulkan")
    }


def refusal_of(case):
    return next(
        (reason for pattern, reason in REFUSALS if fnmatch.fnmatchcase(case, f"test_{pattern}")),
        None,
    )


@pytest.mark.filterwarnings("ignore::nybble.FallbackWarning")
@pytest.mark.parametrize(
    ("backend", "case"),
    [("cpu", case) for case in CASES]
    + [pytest.param("vulkan", case, marks=pytest.mark.slow) for case in CASES[::VULKAN_STRIDE]],
)
def test_node_case(backend, case):
    run = getattr(RUNNERS[backend](f"{case}_cpu"), f"{case}_cpu")
    reason = refusal_of(case)
    if reason in (None, "(passes)"):
        try:
            run()
        except unittest.SkipTest as skipped:
            pytest.fail(f"the runner skipped it: {skipped}")
    elif reason == "(values differ)":
        try:
            run()
        except AssertionError as error:
            # The type and the shape are right.
            assert re.search("Mismatched elements|nan location", str(error))
    elif reason == "(invalid)":
        with pytest.raises(nybble.InvalidModelError):
            run()
    elif reason == "(the runner fails)":
        with pytest.raises(TypeError, match="Unable to compare"):
            run()
    else:
        with pytest.raises(nybble.UnsupportedError, match=reason):
            run()


@pytest.mark.skipif(VULKAN_STRIDE > 1, reason="it needs NYBBLE_TEST_ALL=1")
def test_vulkan_takes_all_nodes_of_a_thousand_cases():
    delegated = 0
    for case in node_cases().values():
        if refusal_of(case.name) in (None, "(passes)"):
            with contextlib.suppress(nybble.UnsupportedError, nybble.InvalidArgumentError):
                session = nybble.Session(case.model.SerializeToString(), "vulkan", strict=True)
                delegated += any(not node["folded"] for node in session.placement())
    print(f"{delegated} cases run on vulkan alone")
    assert delegated >= 1000


def test_every_attribute_may_be_spelled_out():
    """Exporters write defaults that bear on nothing, which must not count as unread."""
    tried = set()
    for case in node_cases().values():
        if len(case.model.graph.node) > 1 or refusal_of(case.name):
            continue
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        [node] = model.graph.node
        given = {attribute.name for attribute in node.attribute}
        schema = onnx.defs.get_schema(node.op_type, model.opset_import[0].version, node.domain)
        for name, attribute in schema.attributes.items():
            if name not in given and attribute.default_value.name:
                node.attribute.append(attribute.default_value)
                tried.add((node.op_type, name))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", nybble.FallbackWarning)
            inputs = [
                onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
                for x in case.data_sets[0][0]
            ]
            nybble.backend.run_model(model, inputs)
    assert len(tried) > 150


def test_every_refusal_names_a_case():
    assert [
        pattern for pattern, _ in REFUSALS if not fnmatch.filter(CASES, f"test_{pattern}")
    ] == []


def test_run_node():
    [y] = nybble.backend.run_node(onnx.helper.make_node("Sub", ["a", "b"], ["y"]), [[3, 5], [1]])
    assert y.tolist() == [2, 4]
