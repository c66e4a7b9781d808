"""PyTorch's CUDA kernels, timed on the device by replaying a graph. Each returns a turn."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from harness import BenchError, Run, Turn

ROTATED_BYTES = 256 << 20
MOST_COPIES = 256
LEAST_LAUNCHES = 20  # In a graph, so that the cost of replaying it does not count.

Sizes = Mapping[str, int]  # The arguments of a case's short form.


def _random(*shape: int, dtype: str = "float16") -> Any:
    import torch

    if not torch.cuda.is_available():
        raise BenchError("PyTorch finds no CUDA device")
    torch.backends.cudnn.benchmark = True
    return torch.randn(shape, device="cuda", dtype=getattr(torch, dtype))


def graph_turn(function: Callable[..., Any], *operands: Any, rotate: bool = True) -> Turn:
    import torch

    size = sum(operand.nbytes for operand in operands)
    count = min(math.ceil(ROTATED_BYTES / size), MOST_COPIES) if rotate else 1
    copies = [operands]
    copies += [tuple(operand.clone() for operand in operands) for _ in range(count - 1)]
    launches = copies * math.ceil((LEAST_LAUNCHES if size < 1 << 30 else 2) / count)
    with torch.cuda.stream(torch.cuda.Stream()):  # Lets the libraries choose their kernels first.
        torch.cuda.synchronize()
        function(*operands)
        torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for arguments in launches:
            function(*arguments)

    def replay_us() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3

    def turn() -> float:
        warmed_us = 0.0
        while warmed_us < 50e3:
            warmed_us += replay_us()
        # `launches` also keeps alive the tensors that the graph reads.
        return statistics.median(replay_us() for _ in range(10)) / len(launches)

    return turn


def cudnn_conv(sizes: Sizes) -> Turn:
    import torch

    x = _random(sizes.get("batch", 1), sizes["size"], sizes["size"], sizes["in"])
    w = _random(sizes["out"], sizes["kernel"], sizes["kernel"], sizes["in"])
    return graph_turn(
        lambda x, w: torch.nn.functional.conv2d(x, w, padding=sizes["pad"]),
        x.permute(0, 3, 1, 2),
        w.permute(0, 3, 1, 2),
    )


def cublas_product(sizes: Sizes) -> Turn:
    import torch

    x, w = _random(sizes["m"], sizes["k"]), _random(sizes["n"], sizes["k"])
    return graph_turn(torch.nn.functional.linear, x, w)


def torch_int4(sizes: Sizes) -> Turn:
    import torch

    m, k, n, group = (sizes[key] for key in ("m", "k", "n", "group"))
    x = _random(m, k, dtype="bfloat16")
    pairs = torch.randint(0, 256, (n, k // 2), device="cuda", dtype=torch.uint8)
    return graph_turn(
        lambda x, w, scales: torch._weight_int4pack_mm(x, w, group, scales),
        x,
        torch._convert_weight_to_int4pack(pairs, 8),
        _random(k // group, n, 2, dtype="bfloat16"),
    )


def torch_group_norm(sizes: Sizes) -> Turn:
    import torch

    shape = (sizes.get("batch", 1), sizes["channels"], sizes["size"], sizes["size"])
    weight, bias = _random(2, sizes["channels"], dtype="float32")
    return graph_turn(
        lambda x: torch.group_norm(x, 32, weight, bias), _random(*shape, dtype="float32")
    )


def torch_attention(sizes: Sizes) -> Turn:
    import torch

    operands = (_random(*sizes.values()) for _ in range(3))
    return graph_turn(torch.nn.functional.scaled_dot_product_attention, *operands)


def replayed(module: Any, array: NDArray[Any], dtype: Any) -> Run:
    """A model as a captured graph, from an array on the host to another."""
    import torch

    _random(1)
    module, source = module.to("cuda", dtype), torch.from_numpy(array)
    staged = source.cuda()

    def forward() -> Any:
        if not staged.is_floating_point():
            return module(staged).float()
        return module(staged.to(dtype, memory_format=torch.channels_last)).float()

    if staged.is_floating_point():
        module = module.to(memory_format=torch.channels_last)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        forward()
        torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = forward()

    def run() -> Any:
        staged.copy_(source)
        graph.replay()
        return result.cpu().numpy(), module  # The graph reads the module's weights.

    return run
