"""A converted model under PyTorch's own tools, and at the sizes that PyTorch's operators take."""

import copy
import itertools
import pickle
import sys
import types

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval, prune
from torch.testing import assert_close

import nybble
import nybble.torch as nt
from nybble.torch import _kernels, _small

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

X = torch.randn(4, 3, 9, 9, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=["small", "kernels"], autouse=True)
def route(request):
    torch.manual_seed(0)
    nt.always_use_kernels(request.param == "kernels")
    yield request.param
    nt.always_use_kernels(False)


def randomized(model):
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if "running_var" in name else -1, 1)
    return model


def pair(*layers):
    layers = layers or (nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.GroupNorm(2, 8))
    theirs = randomized(nn.Sequential(*layers))
    return nt.convert(copy.deepcopy(theirs)), theirs


def assert_same(ours, theirs, x=X):
    for training in (True, False):
        assert_close(ours.train(training)(x), theirs.train(training)(x), atol=1e-4, rtol=1e-4)
    assert_close(ours.state_dict(), theirs.state_dict())


def test_cudnn_keeps_the_large_images_on_which_it_is_nearly_as_fast(route):
    def is_left(shape, dtype, layout=torch.channels_last, limits=_small.BATCH_NORM):
        x = torch.empty(shape, dtype=dtype, device="meta", memory_format=layout)
        return _small.is_small(x, limits)

    narrow, wide, huge = (32, 256, 56, 56), (128, 1024, 14, 14), (256, 256, 56, 56)
    assert is_left(narrow, torch.float16) == (route == "small")
    assert is_left(wide, torch.float16, torch.contiguous_format) == (route == "small")
    assert not is_left(narrow, torch.float16, torch.contiguous_format)
    assert not is_left(narrow, torch.bfloat16)
    assert not is_left(huge, torch.float16)
    assert not is_left(narrow, torch.float16, limits=_small.FROZEN_BATCH_NORM)


def test_only_large_inputs_reach_the_kernels_by_default(route, monkeypatch):
    sizes, forward = [], _kernels.forward
    monkeypatch.setattr(_kernels, "forward", lambda *a: sizes.append(len(a[1])) or forward(*a))
    for x in (torch.randn(2, 8, 4, 4), torch.randn(64, 8, 32, 32)):
        assert_same(*pair(nn.BatchNorm2d(8), nn.GroupNorm(2, 8)), x)
    assert sizes == [2] * 4 * (route == "kernels") + [64] * 4
    for layer in (nt.BatchNorm1d(2), nt.GroupNorm(2, 2)):
        with pytest.raises(ValueError, match="more than 1 value"):
            layer(torch.ones(1, 2))


def test_convert_says_what_it_did(capsys):
    model = nn.Sequential(nn.GroupNorm(1, 2), nn.BatchNorm1d(2), nn.SyncBatchNorm(2))
    nt.convert(nt.convert(nt.convert(model), quiet=True))
    assert capsys.readouterr().err.splitlines() == [
        f"nybble: converted {count} norms; left 1 SyncBatchNorm alone" for count in (2, 0)
    ]


def test_fx_keeps_each_norm_whole():
    ours, theirs = pair()
    for model in (ours, theirs):
        model[1].register_forward_hook(lambda layer, inputs, y: y + 1)
    ours, theirs = map(torch.fx.symbolic_trace, (ours, theirs))
    assert ours.code == theirs.code
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
def test_torchscript(options):
    ours, theirs = pair(nn.BatchNorm2d(3, **options), nn.GroupNorm(3, 3))
    assert_same(torch.jit.script(ours), theirs)
    assert type(ours[0]) is nt.BatchNorm2d


@pytest.mark.parametrize("tool", [torch.jit.script, torch.fx.symbolic_trace, copy.deepcopy])
def test_tools_keep_a_fused_activation(tool):
    ours = nn.Sequential(
        nt.BatchNorm2d(3, activation="silu"), nt.GroupNorm(1, 3, activation="relu")
    )
    expected = functional.group_norm(functional.silu(nn.BatchNorm2d(3)(X)), 1).relu()
    assert_close(tool(ours)(X), expected)


@pytest.mark.parametrize("names", [["0", "1"], ["0", "1", "2"], ["1", "2"]])
def test_fuse_modules(names):
    ours, theirs = (quantization.fuse_modules(model.eval(), names) for model in pair())
    assert type(ours[0]) is type(theirs[0])
    assert_close(ours(X), theirs(X))
    assert_same(*(quantization.fuse_modules_qat(model, names) for model in pair()))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_static_quantization_takes_a_lone_norm():
    results = []
    for model in pair():
        model = quantization.QuantWrapper(model).eval()
        model.qconfig = quantization.default_qconfig
        quantization.prepare(model, inplace=True)(X)
        results.append(quantization.convert(model)(X))
    assert_close(*results, atol=0.05, rtol=0)


def test_no_tool_drops_a_fused_activation():
    conv, fused = nn.Conv2d(3, 8, 3).eval(), nt.BatchNorm2d(8, activation="relu").eval()
    for tool in [
        lambda: nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(fused)),
        lambda: fuse_conv_bn_eval(conv, fused),
        lambda: fuse_linear_bn_eval(
            nn.Linear(8, 8).eval(), nt.BatchNorm1d(8, activation="silu").eval()
        ),
        lambda: quantization.fuse_modules(nn.Sequential(conv, fused), ["0", "1"]),
        lambda: quantization.fuse_modules_qat(nn.Sequential(conv, fused), ["0", "1"]),
    ]:
        with pytest.raises(nybble.UnsupportedError, match="would drop the activation"):
            tool()
    assert fused.eps == 1e-5
    ours, theirs = (model.eval() for model in pair())
    assert_close(fuse_conv_bn_eval(*ours[:2])(X), theirs[:2](X))
    assert_close(nn.SyncBatchNorm.convert_sync_batchnorm(ours)(X), theirs(X))


@pytest.mark.parametrize("value", ["relu", "tanh", nn.ReLU(), None])
def test_an_unrelated_attribute_is_no_activation(value):
    theirs = nn.Sequential(nn.BatchNorm2d(3), nn.GroupNorm(1, 3))
    for layer in theirs:
        layer.activation = value
    ours = nt.convert(copy.deepcopy(theirs))
    assert repr(ours) == repr(theirs) and type(ours[0].activation) is type(value)
    for model in (pickle.loads(pickle.dumps(ours)), torch.jit.script(ours)):
        assert_same(model, copy.deepcopy(theirs))


def test_layers_saved_by_version_0_1_open():
    for state, expected in [({}, lambda y: y), ({"activation": "relu"}, torch.relu)]:
        layer = nt.GroupNorm.__new__(nt.GroupNorm)
        layer.__setstate__(vars(nn.GroupNorm(1, 3)) | state)
        for model in (layer, torch.jit.script(layer)):
            assert_close(model(X), expected(functional.group_norm(X, 1)))


def test_pruned_and_parametrized_weights_are_found():
    ours, theirs = pair()
    for model in (ours, theirs):
        prune.l1_unstructured(model[1], "weight", 3)
        nn.utils.parametrize.register_parametrization(model[3], "bias", nn.Softplus())
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    "shape", [(2, 4, 6), (1, 4, 6), (2, 4, 3, 6), (2, 4, 1, 6), (1, 4, 2, 3, 6)]
)
def test_a_result_has_pytorchs_layout(shape):
    """So that a view that worked before the conversion still does."""
    batch_norm = getattr(nn, f"BatchNorm{len(shape) - 2}d")
    for layer in (batch_norm(4), batch_norm(4).eval(), nn.GroupNorm(2, 4)):
        ours, theirs = pair(layer)
        for order, step in itertools.product(itertools.permutations(range(len(shape))), (1, 2)):
            strides = torch.empty([shape[axis] for axis in order]).stride()
            x = torch.empty_strided(
                shape, [step * strides[order.index(i)] for i in range(len(shape))]
            )
            y, expected = ours(x.normal_()), theirs(x)
            assert_close(y, expected, atol=1e-4, rtol=1e-4)
            assert y.squeeze().stride() == expected.squeeze().stride(), (layer, x.stride())


@pytest.mark.parametrize("negated", range(6))
def test_a_negative_view_keeps_its_sign(negated):
    values = [X, *(torch.rand(3) + 0.5 for _ in range(4)), torch.randn_like(X)]
    results = []
    for library in (nt, functional):
        given = [torch._neg_view(-v) if i == negated else v.clone() for i, v in enumerate(values)]
        x, weight, bias, mean, variance, dy = given
        inputs = [tensor.requires_grad_() for tensor in (x, weight, bias)]
        outputs = (
            library.batch_norm(x, mean, variance, weight, bias),
            library.group_norm(x, 3, weight, bias),
        )
        results.append([(y, torch.autograd.grad(y, inputs, dy)) for y in outputs])
    assert_close(*results, atol=1e-4, rtol=1e-4)


class BatchNormAct2d(nn.BatchNorm2d):
    def forward(self, x):
        return self.act(self.drop(super().forward(x)))


class GroupNormAct(nn.GroupNorm):
    _fast_norm = False

    def forward(self, x):
        return self.act(self.drop(super().forward(x)))


@pytest.mark.parametrize("act", [nn.Identity(), nn.ReLU(inplace=True), nn.SiLU(), nn.Hardswish()])
def test_timms_norms(act, monkeypatch):
    """Stand-ins with the same parts take the place of timm's classes."""
    norm_act = types.SimpleNamespace(BatchNormAct2d=BatchNormAct2d, GroupNormAct=GroupNormAct)
    monkeypatch.setitem(sys.modules, "timm.layers", types.SimpleNamespace(norm_act=norm_act))
    monkeypatch.setitem(sys.modules, "timm.layers.norm_act", norm_act)
    layers = BatchNormAct2d(3), GroupNormAct(1, 3)
    for layer in layers:
        layer.drop, layer.act = nn.Identity(), copy.deepcopy(act)
    ours, theirs = pair(*layers)
    assert {type(layer).__module__ for layer in ours} == {"nybble.torch._timm"}
    assert_same(pickle.loads(pickle.dumps(ours)), copy.deepcopy(theirs))
    for model in (ours, theirs):
        model[0].act.register_forward_hook(lambda layer, inputs, y: y.square())
        model[1].drop = nn.Dropout(1.0)
    assert_same(ours, theirs)
