"""Unmodified libraries give the same answers on nybble.ort as on ONNX Runtime."""

import contextlib

import numpy as np
import pytest

from installed import RUNS_SLOW_TESTS
from model_zoo.onnxruntime_users import LIBRARIES, Worker

pytestmark = pytest.mark.skipif(not RUNS_SLOW_TESTS, reason="slow: set NYBBLE_TEST_ALL=1")


def results_of(library, runtime):
    with contextlib.closing(Worker(library, runtime)) as worker:
        return worker.run()[1:]


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_answers_are_the_same(library):
    theirs, ours = (results_of(library, runtime) for runtime in ("onnxruntime", "nybble"))
    assert (theirs[0], ours[0]) == ("onnxruntime", "nybble.ort")
    assert ours[1] == theirs[1] and theirs[1]
    np.testing.assert_allclose(ours[2], theirs[2], atol=1e-3)
