"""The GPU's kernels, by their time on the device."""

from __future__ import annotations

import re
import statistics
from collections import defaultdict

import cuda_peers
import host_peers
from harness import BenchError, Comparison, Options, Turn, note, nybble_bench, nybble_listing

ROWS = [
    "gemm_4096x4096x4096_f16",
    "gemm_4096x768x3072_f16",
    "gemm_128x768x3072_f16",
    "attention_32x12x128x64_f16",
    "attention_2x12x1500x64_f16",
    "conv3x3_64to64_128",
    "conv3x3_128to128_128",
    "conv3x3_64to64_56_batch32",
    "conv3x3_256to256_14_batch32",
    "int4_1x4096x4096_g128",
    "int4_1x4096x14336_g128",
    "int4_16x4096x14336_g128",
    "int4_512x4096x14336_g128",
    "int4_1x4096x4096_g32",
    "int4_512x4096x14336_g32",
    "group_norm_2x320x64x64_nchw_forward",
    "group_norm_128x128x64x64_nchw_forward",
]
PEERS = {
    "gemm": {"cuBLAS fp16": cuda_peers.cublas_product},
    "attention": {"PyTorch fp16": cuda_peers.torch_attention},
    "conv": {"cuDNN fp16": cuda_peers.cudnn_conv},
    "int4": {"PyTorch int4": cuda_peers.torch_int4, "cuBLAS fp16": cuda_peers.cublas_product},
    "group": {"PyTorch fp32": cuda_peers.torch_group_norm},
}
SIZES_IN_NAME = {"gemm": ["m", "k", "n"], "attention": ["batch", "heads", "length", "size"]}


def sizes_of(kind: str, name: str, body: str) -> cuda_peers.Sizes:
    if kind in SIZES_IN_NAME:
        return dict(zip(SIZES_IN_NAME[kind], map(int, name.split("_")[1].split("x")), strict=True))
    return {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", body)}


def measure(options: Options) -> str:
    if not (names := list(filter(options.wants, ROWS))):
        raise BenchError(f"no row matches; they are {', '.join(ROWS)}")
    table = Comparison()
    bodies: dict[str, str] = {}
    for built_in in ("gemm", "attention", "conv", "int4", "norm"):
        bodies |= nybble_listing("--suite", built_in)
    suite = options.scratch / "suite.txt"
    suite.write_text("".join(f"{name}: {bodies[name]}\n" for name in names))
    turns: dict[tuple[str, str], Turn] = {}
    for name in names:
        [kind] = filter(name.startswith, PEERS)
        for peer, prepare in PEERS[kind].items():
            if turn := table.try_peer(peer, prepare, sizes_of(kind, name, bodies[name])):
                turns[name, peer] = turn

    times: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in names}
    for number in range(1, options.rounds + 1):
        note(f"round {number}/{options.rounds}")
        arguments = ["--suite", suite, "--precision", "fast", "--time-limit", 0.25]
        report = nybble_bench(options, *arguments, "--backend", "vulkan", "--strict")
        for case in report["cases"]:
            # A peer's one call holds all of its helper kernels, so ours count too.
            launches = [k["median_us"] for k in case["kernels"] if k["role"] != "transfer"]
            times[case["name"]]["nybble"].append(sum(launches))
        for (name, peer), turn in turns.items():
            times[name][peer].append(turn())
    for name, sides in times.items():
        table.add(name, {side: statistics.median(us) for side, us in sides.items()})
    return table.markdown(report, host_peers.versions(), options.rounds)
