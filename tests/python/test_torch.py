"""nybble.torch against PyTorch in float64, on the CPU and on a GPU if there is one."""

import copy
import pickle
import random
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import nybble
import nybble.torch as nt
from nybble.torch import _kernels

pytestmark = pytest.mark.slow

ACTIVATE = {None: lambda y: y, "relu": functional.relu, "silu": functional.silu}
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU here")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture(autouse=True)
def kernels_for_small_inputs():
    nt.always_use_kernels()
    yield
    nt.always_use_kernels(False)


@pytest.fixture
def kernel_calls(monkeypatch):
    """So that no test passes on PyTorch's own operators unnoticed."""
    calls = []
    for name in ("forward", "backward"):
        original = getattr(_kernels, name)

        def counted(*arguments, name=name, original=original):
            calls.append(name)
            return original(*arguments)

        monkeypatch.setattr(_kernels, name, counted)
    return calls


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.shape == expected.shape
    assert (actual.double() - expected).abs().max() <= tolerance * max(expected.abs().max(), 0.1)


def arranged(x, layout):
    if layout == "last":
        return x.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "gaps":
        return torch.stack([x, x], -1)[..., 0]
    if layout == "offset":
        return torch.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape)
    return x.transpose(0, -1).contiguous().transpose(0, -1) if layout == "reversed" else x


def widened(tensors):
    return [
        t if t is None else t.detach().double().contiguous().requires_grad_(t.requires_grad)
        for t in tensors
    ]


@pytest.mark.parametrize("seed", range(200))
def test_seeded_problems_match_float64(seed, device, kernel_calls):
    draw = random.Random(seed)
    groups = draw.choice([1, 2, 3, 8])
    channels = groups * draw.choice([1, 2, 5, 16])
    spatial = [draw.choice([1, 2, 3, 7, 16, 33]) for _ in range(draw.randint(0, 3))]
    kind = draw.choice(["group", "training", "frozen"])
    if kind == "group" and channels // groups * torch.Size(spatial).numel() < 5:
        channels = groups * 9  # The gradient of so few values is mostly cancellation.
    shape = [draw.choice([1, 2, 5] if kind == "group" else [5, 9]), channels, *spatial]
    dtype = draw.choice(list(TOLERANCES))
    stored = {"dtype": draw.choice([dtype, torch.float32]), "device": device}
    activation = draw.choice(list(ACTIVATE))
    layouts = ["first", "last", "last", "gaps", "offset", "reversed"]

    x = arranged((torch.randn(shape) + 3).to(device, dtype), draw.choice(layouts))
    weight, bias = (torch.randn(channels, **stored) if draw.random() < 0.8 else None for _ in "wb")
    inputs = [x, weight, bias]
    for tensor in draw.sample([t for t in inputs if t is not None] * 2, 2):
        tensor.requires_grad_()
    running = [torch.rand(channels, **stored) + 2 for _ in "mv"]
    exact_inputs, exact_running = widened(inputs), widened(running)

    def run(library, x, weight, bias, running, **more):
        if library is functional and weight is None:  # Its backward fails on a bias alone.
            weight = x.new_ones(channels)
        if kind == "group":
            return library.group_norm(x, groups, weight, bias, 1e-3, **more)
        return library.batch_norm(x, *running, weight, bias, kind == "training", 0.3, 1e-3, **more)

    y = run(nt, *inputs, running, activation=activation)
    before_activation = run(functional, *exact_inputs, exact_running)
    expected = ACTIVATE[activation](before_activation)
    assert y.dtype == dtype
    assert_close(y, expected, TOLERANCES[dtype])
    for ours, theirs in zip(running, exact_running, strict=True):
        assert_close(ours, theirs, TOLERANCES[stored["dtype"]])

    dy = torch.randn_like(y) * (before_activation.abs() > 1e-4)  # Either side of a kink is right.
    dy = arranged(dy, draw.choice(layouts))
    y.backward(dy)
    expected.backward(dy.double().contiguous())
    assert kernel_calls == ["forward", "backward"]
    for ours, theirs in zip(inputs, exact_inputs, strict=True):
        if ours is not None and ours.requires_grad:
            assert_close(ours.grad, theirs.grad, 5 * TOLERANCES[ours.dtype])


@pytest.mark.parametrize("layout", ["first", "last"])
def test_the_layout_is_kept_and_a_sum_has_a_gradient_without_strides(layout, device):
    x = arranged(torch.randn(2, 4, 3, 5, device=device), layout).requires_grad_()
    [exact] = widened([x])
    y = nt.group_norm(x, 2, activation="silu")
    [dx] = torch.autograd.grad(y.sum(), x)
    assert y.stride() == dx.stride() == x.stride()
    assert_close(
        dx, *torch.autograd.grad(functional.silu(functional.group_norm(exact, 2)).sum(), exact)
    )


def test_a_large_mean_keeps_a_small_variance(device):
    x = 100 + 0.01 * torch.randn(2, 4, 128, 128, device=device)
    assert_close(
        nt.group_norm(x, 2, eps=1e-9), functional.group_norm(x.double(), 2, eps=1e-9), 1e-3
    )


def test_the_running_variance_is_unbiased(device):
    mean, variance = torch.zeros(1, device=device), torch.ones(1, device=device)
    nt.batch_norm(torch.arange(12.0, device=device).view(2, 1, 2, 3), mean, variance, training=True)
    assert [mean.item(), variance.item()] == pytest.approx([0.55, 2.2])


def test_threads_change_no_bit():
    x = torch.randn(3, 32, 70, 70)
    before = torch.get_num_threads()
    try:
        results = [(torch.set_num_threads(n), nt.group_norm(x, 4))[1] for n in (1, 3)]
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)


def test_it_starts_no_threads_beside_pytorchs():
    script = """if True:
        import os, sys, nybble
        assert "torch" not in sys.modules
        import torch
        torch.set_num_threads(4)
        x = torch.randn(8, 64, 64, 64).exp()
        before = len(os.listdir("/proc/self/task"))
        nybble.torch.group_norm(x, 8)
        assert len(os.listdir("/proc/self/task")) == before"""
    subprocess.run([sys.executable, "-c", script], check=True)


def vector(size, **options):
    return torch.ones(size, **options)


X = torch.randn(2, 6, 4)
BAD_CALLS = [
    lambda f: f.group_norm(X, 4),
    lambda f: f.group_norm(X, 0),
    lambda f: f.group_norm(X, -2),
    lambda f: f.group_norm(X, 2.0),
    lambda f: f.group_norm(X[0, 0], 2),
    lambda f: f.group_norm(X[:1, :, :1], 6),
    lambda f: f.group_norm(X, 2, vector(5)),
    lambda f: f.group_norm(X, 2, vector(6, dtype=torch.float16)),
    lambda f: f.group_norm(X.long(), 2),
    lambda f: f.batch_norm(X, None, None),
    lambda f: f.batch_norm(X, vector(6), None, training=True),
    lambda f: f.batch_norm(X, vector(5), vector(5)),
    lambda f: f.batch_norm(X, vector(6, requires_grad=True), vector(6)),
    lambda f: f.batch_norm(X[:1, :, :1], None, None, training=True),
    lambda f: f.batch_norm(X, None, None, training=True, eps=-1),
    lambda f: f.batch_norm(X, vector(6), vector(6), momentum=None),
]


@pytest.mark.parametrize("call", BAD_CALLS)
def test_bad_arguments_raise_what_pytorch_raises(call):
    with pytest.raises(Exception) as theirs:
        call(functional)
    with pytest.raises(theirs.type) as ours:
        call(nt)
    assert str(ours.value) == str(theirs.value)


def test_an_unknown_activation_is_named():
    for call in (
        lambda: nt.group_norm(X, 2, activation="tanh"),
        lambda: nt.BatchNorm1d(2, activation="tanh"),
    ):
        with pytest.raises(nybble.InvalidArgumentError, match="not 'tanh'"):
            call()


def test_what_the_kernels_lack_goes_to_pytorch(kernel_calls):
    ours = lambda x: nt.group_norm(x, 2, activation="relu")  # noqa: E731
    theirs = lambda x: functional.group_norm(x, 2).relu()  # noqa: E731
    for use in [
        lambda f: f(X.double()),
        lambda f: f(X[:0]),
        lambda f: torch.vmap(f)(X.expand(3, *X.shape)),
        lambda f: torch.func.jvp(f, (X,), (X.flip(0),))[1],
    ]:
        assert torch.equal(use(ours), use(theirs))
    assert ours(X.to("meta")).shape == X.shape
    exported = torch.export.export(nt.GroupNorm(2, 6), (X,))
    assert "nybble" not in exported.graph_module.code and not kernel_calls


LAYERS = {
    "group": lambda library, **more: library.GroupNorm(2, 6, **more),
    "training": lambda library, **more: library.BatchNorm1d(6, **more),
    "frozen": lambda library, **more: library.BatchNorm1d(6, **more).eval(),
}


def pair_of(kind):
    theirs = nn.Sequential(LAYERS[kind](nn), nn.SiLU())
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours = LAYERS[kind](nt, activation="silu")
    ours.load_state_dict(theirs[0].state_dict())
    return ours, theirs


@pytest.mark.parametrize("kind", LAYERS)
def test_double_and_batched_backward(kind):
    def derivatives(layer):
        x = X.clone().requires_grad_()
        [dx] = torch.autograd.grad((layer(x) * X).sum(), x, create_graph=True)
        second = torch.autograd.grad(dx.square().sum(), [x, *layer.parameters()])
        return [*second, torch.autograd.functional.jacobian(layer, X, vectorize=True)]

    for ours, theirs in zip(*map(derivatives, pair_of(kind)), strict=True):
        assert_close(ours, theirs, 1e-4)


def test_saved_tensors_may_come_back_in_another_layout():
    x = arranged(X, "last").requires_grad_()
    [expected] = torch.autograd.grad(nt.group_norm(x, 2), x, X.flip(1))
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda t: t):
        y = nt.group_norm(x, 2)
    assert torch.equal(torch.autograd.grad(y, x, X.flip(1))[0], expected)


@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_batch_norm_modules_keep_pytorchs_state(rank, options, device, kernel_calls):
    name = f"BatchNorm{rank}d"
    ours, theirs = (getattr(library, name)(5, device=device, **options) for library in (nt, nn))
    for training in (True, True, False):
        x = torch.randn(3, 5, *[4] * rank, device=device) + 2
        assert_close(ours.train(training)(x), theirs.train(training)(x))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    assert len(kernel_calls) == 3
    with pytest.raises(ValueError, match="expected"):
        ours(torch.zeros(5, device=device))


def test_convert_keeps_the_objects_and_leaves_subclasses_alone():
    class Own(nn.GroupNorm):
        pass

    model = nn.Sequential(
        nn.Sequential(nn.GroupNorm(2, 6)), nn.BatchNorm1d(6), nn.SyncBatchNorm(6), Own(1, 6)
    )
    parameters = list(model.parameters())
    assert nt.convert(model) is model
    assert list(map(type, [model[0][0], *model[1:]])) == [
        nt.GroupNorm,
        nt.BatchNorm1d,
        nn.SyncBatchNorm,
        Own,
    ]
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    fused = pickle.loads(pickle.dumps(nt.GroupNorm(2, 6, activation="relu")))
    assert repr(fused).endswith("activation='relu')") and fused(X).min() == 0


def small_network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.Conv2d(8, 8, 1),
        nn.GroupNorm(2, 8),
    )


def test_autocast_gives_pytorchs_types(device, kernel_calls):
    theirs = small_network().to(device)
    ours, x = nt.convert(copy.deepcopy(theirs)), torch.randn(4, 3, 9, 9, device=device)
    with torch.autocast(device, torch.bfloat16):
        y, expected = ours(x), theirs(x)
    assert y.dtype == expected.dtype
    assert_close(y, expected, 3e-2)
    y.sum().backward()
    assert len(kernel_calls) == 4


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("layout", ["first", "last", "gaps"])
def test_opcheck(kind, layout, device):
    x = arranged(X.to(device), layout).requires_grad_()
    weight, bias = (torch.randn(6, device=device, requires_grad=True) for _ in "wb")
    running = [None if kind == "group" else vector(6, device=device) for _ in "mv"]
    settings = (2 if kind == "group" else 0, kind == "frozen", 1e-5, 2)
    arguments = (x, weight, bias, *running, 0.1, *settings)
    assert set(torch.library.opcheck(torch.ops.nybble.norm, arguments).values()) == {"SUCCESS"}
    y, statistics, _ = torch.ops.nybble.norm(*arguments)
    saved = [t.detach() for t in (y, x, weight, bias, statistics)]
    torch.library.opcheck(torch.ops.nybble.norm_backward, (*saved, [True, False, True], *settings))


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_compile_takes_the_whole_graph(compiler, device, kernel_calls):
    torch.compiler.reset()
    theirs = small_network().to(device, memory_format=torch.channels_last)
    ours = nt.convert(copy.deepcopy(theirs))
    compiled = torch.compile(ours, fullgraph=True, backend=compiler)
    for batch in (4, 5) if compiler == "aot_eager" else (4,):  # The second makes sizes symbolic.
        x = torch.randn(batch, 3, 9, 9, device=device)
        kernel_calls.clear()
        for model in (compiled, theirs):
            model(x).sin().mean().backward()
        assert len(kernel_calls) == 4
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    for mine, own in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(mine.grad, own.grad, 1e-4)


def test_a_dispatch_mode_sees_the_operator():
    seen = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            seen.append(str(operator))
            return operator(*arguments, **(options or {}))

    with Watcher():
        y = nt.group_norm(X, 2)
    assert seen == ["nybble.norm.default"] and torch.equal(y, nt.group_norm(X, 2))


@needs_gpu
def test_a_cuda_graph_captures_both_passes():
    layer = nt.BatchNorm2d(8, activation="silu", device="cuda")
    x = torch.randn(4, 8, 9, 9, device="cuda", requires_grad=True)
    step = lambda: torch.autograd.grad(layer(x).square().sum(), x)[0]  # noqa: E731
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dx = step()
    x.data.normal_()
    graph.replay()
    assert torch.equal(dx, step())


@needs_gpu
@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize("kind", ["group", "training"])
def test_a_gpu_is_right_past_2_to_the_31_elements(kind, layout):
    """Repeating a sample changes no statistic, so each copy must give that sample's results."""
    if torch.cuda.mem_get_info()[0] < 32 << 30:
        pytest.skip("it needs 32 GiB on the GPU")
    sample, gradient = torch.randn(2, 1, 24, 30011, device="cuda", dtype=torch.float16)
    x, dy = (arranged(t.expand(3000, -1, -1).contiguous(), layout) for t in (sample, gradient))
    [exact] = widened([sample.requires_grad_()])
    assert x.numel() > 2**31

    def run(library, x, dy):
        is_group = kind == "group"
        y = (
            library.group_norm(x, 3)
            if is_group
            else library.batch_norm(x, None, None, training=True)
        )
        return y.detach(), *torch.autograd.grad(y, x, dy)

    expected = run(functional, exact, gradient.double())
    for ours, theirs in zip(run(nt, x.requires_grad_(), dy), expected, strict=True):
        for extreme in (ours.amin(0), ours.amax(0)):
            assert_close(extreme, theirs[0], TOLERANCES[torch.float16])


def train_in_a_group(rank, store):
    nt.always_use_kernels()
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    theirs = small_network()
    models = [nt.convert(copy.deepcopy(theirs)), theirs]
    for model in map(nn.parallel.DistributedDataParallel, models):
        torch.manual_seed(rank)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(4, 3, 9, 9)).sin().mean().backward()
            optimizer.step()
    torch.testing.assert_close(*(model.state_dict() for model in models))
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_in_a_group, (tmp_path / "store",), nprocs=2)
