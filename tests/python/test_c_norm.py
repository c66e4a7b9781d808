"""The C API's norms, on the CPU and on the emulated CUDA module, against PyTorch in float64."""

import ctypes as c
import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

from c_api import CallError, DType, call, options, struct
from installed import EMULATED_CUDA

Problem = struct(
    size=c.c_size_t,
    **dict.fromkeys(["kind", "layout", "activation"], c.c_int32),
    epsilon=c.c_float,
    dtype=DType,
    parameter_dtype=DType,
    **dict.fromkeys(["batch", "channels", "positions", "groups"], c.c_int64),
    device=struct(type=c.c_int32, index=c.c_int32),
    threads=c.c_int32,
)


def arguments_struct(pointers, **rest):
    head = {"size": c.c_size_t, "workspace": c.c_void_p, "workspace_size": c.c_size_t}
    return struct(
        **head, **dict.fromkeys(f"stream x scale bias {pointers}".split(), c.c_void_p), **rest
    )


Forward = arguments_struct(
    "y mean inverse_deviation running_mean running_variance new_running_mean new_running_variance",
    batch_weight=c.c_float,
    biased_running_variance=c.c_bool,
)
Backward = arguments_struct("mean inverse_deviation dy dx dscale dbias")
SIZES = {"batch": 3, "channels": 6, "positions": 35, "groups": 2, "epsilon": 1e-3}


def poisoned(*shape, dtype=torch.float32):
    return torch.full(shape, torch.nan, dtype=dtype)


def run(kind, fields, **given):
    problem, size = options(Problem, **SIZES | fields), c.c_size_t()
    call("norm_workspace_size", problem, c.byref(size))
    workspace = poisoned(size.value // 4 + 1)
    given = {"workspace": workspace, "workspace_size": size.value} | given
    plain = {key: v.data_ptr() if torch.is_tensor(v) else v for key, v in given.items()}
    call("norm_forward" if kind is Forward else "norm_backward", problem, options(kind, **plain))


def check_both_directions(device):
    torch.manual_seed(0)
    for kind, last, half in [
        (0, 0, False),
        (0, 1, True),
        (1, 0, True),
        (1, 1, False),
        (2, 0, False),
    ]:
        dtype = torch.bfloat16 if half else torch.float32
        fields = {"kind": kind, "layout": last, "activation": 2, "device": device}
        fields |= {"dtype": (4, 16, 1)} if half else {}
        x, dy = (torch.randn((3, 35, 6) if last else (3, 6, 35)).to(dtype) for _ in range(2))
        scale, bias, old_mean, old_variance = torch.rand(4, 6) + 0.5
        shared = {
            "x": x,
            "scale": scale,
            "bias": bias,
            "mean": poisoned(6),
            "inverse_deviation": poisoned(6),
        }
        y, dx = (poisoned(*x.shape, dtype=dtype) for _ in range(2))
        dscale, dbias, mean, variance = poisoned(4, 6)
        running = {"running_mean": old_mean, "running_variance": old_variance} if kind else {}
        if kind == 1:
            running |= {"new_running_mean": mean, "new_running_variance": variance}
        run(Forward, fields, y=y, batch_weight=0.25, **shared, **running)
        run(Backward, fields, dy=dy, dx=dx, dscale=dscale, dbias=dbias, **shared)

        inputs = [t.double().requires_grad_() for t in (x, scale, bias)]
        updated = [old_mean.double(), old_variance.double()]
        first = inputs[0].transpose(1, 1 + last).contiguous()
        if kind == 0:
            exact = functional.group_norm(first, 2, *inputs[1:], 1e-3)
        else:
            exact = functional.batch_norm(first, *updated, *inputs[1:], kind == 1, 0.25, 1e-3)
        exact = functional.silu(exact).transpose(1, 1 + last)
        actual, expected = (
            [y, dx, dscale, dbias],
            [exact, *torch.autograd.grad(exact, inputs, dy.double())],
        )
        if kind == 1:
            actual, expected = [*actual, mean, variance], expected + updated
        for ours, theirs in zip(actual, expected, strict=True):
            torch.testing.assert_close(ours, theirs.to(ours.dtype))


def test_both_directions_on_the_cpu():
    check_both_directions((0, 0))


@pytest.mark.slow
def test_both_directions_on_emulated_cuda():
    """The module is chosen once a process. Its device memory is the host's."""
    script = "import test_c_norm; test_c_norm.check_both_directions((2, 1))"
    env = os.environ | EMULATED_CUDA
    subprocess.run(
        [sys.executable, "-c", script], env=env, cwd=os.path.dirname(__file__), check=True
    )


def test_onnxs_running_variance_in_place():
    variance = torch.ones(1)
    fields = {"kind": 1, "batch": 2, "channels": 1, "positions": 6}
    running = {"running_variance": variance, "new_running_variance": variance, "batch_weight": 0.1}
    run(Forward, fields, x=torch.arange(12.0), biased_running_variance=True, **running)
    assert variance.item() == pytest.approx(2.091667)


@pytest.mark.parametrize(
    ("fields", "given", "cause"),
    [
        ({"kind": 3}, {}, "no kind has the number 3"),
        ({"activation": -1}, {}, "no activation"),
        ({"device": (7, 0)}, {}, "no device type"),
        ({"dtype": (2, 64, 1)}, {}, "must be float32, float16 or bfloat16"),
        ({"groups": 4}, {}, "6 channels do not divide into 4 groups"),
        ({"batch": 1 << 62}, {}, "too large"),
        ({"threads": -1}, {}, "threads must be"),
        ({"kind": 2}, {}, "the running mean is null"),
        ({}, {"x": None}, "the input is null"),
        ({}, {"workspace_size": 8}, "the workspace has 8 bytes"),
        ({}, {"workspace": None}, "the workspace has 0 bytes"),
    ],
)
def test_wrong_arguments(fields, given, cause):
    with pytest.raises(CallError, match=f"INVALID_ARGUMENT: .*{cause}"):
        run(Forward, fields, **{"x": torch.zeros(3, 6, 35)} | given)
