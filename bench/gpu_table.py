"""The GPU's rows: kernels by their time on the device, and networks from host to host."""

from __future__ import annotations

import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import cuda_peers
import host_peers
import model_zoo
import nybble
from harness import (
    BenchError,
    Options,
    Run,
    Table,
    Turn,
    alternate,
    host_turn,
    note,
    nybble_bench,
    nybble_listing,
    same_work,
)

# The most microseconds that each row should take on an H200.
KERNEL_TARGETS = {
    "conv3x3_64to64_128": 10,
    "conv3x3_128to128_128": 22,
    "conv3x3_64to64_56_batch32": 37,
    "conv3x3_256to256_14_batch32": 30,
    "int4_1x4096x4096_g128": 6.5,
    "int4_1x4096x14336_g128": 13,
    "int4_16x4096x14336_g128": 30,
    "int4_512x4096x14336_g128": 220,
    "int4_1x4096x4096_g32": 9.3,
    "int4_1x4096x14336_g32": 22.4,
    "int4_16x4096x14336_g32": 123,
    "int4_512x4096x14336_g32": 445,
    "group_norm_2x320x64x64_nchw_forward": 15,
    "group_norm_1x128x512x512_nchw_forward": 130,
    "group_norm_128x128x64x64_nchw_forward": 200,
}
NETWORK_TARGETS = {"resnet50_int8": 1000, "resnet50_fp16": 1300}
KERNEL_PEERS = {
    "conv": {"cuDNN fp16": cuda_peers.cudnn_conv},
    "int4": {"PyTorch int4": cuda_peers.torch_int4, "cuBLAS fp16": cuda_peers.cublas_product},
    "group_norm": {"PyTorch fp32": cuda_peers.torch_group_norm},
}
ON_VULKAN = ["--backend", "vulkan", "--strict"]


def add_row(table: Table, name: str, times: dict[str, float], report: dict[str, Any]) -> None:
    target_us = (KERNEL_TARGETS | NETWORK_TARGETS)[name]
    ours_us = times.pop("nybble")
    applies = "H200" in report["device"]["name"]
    table.add(name, ours_us, times, f"{target_us:g}" if applies else "", ours_us <= target_us)


def measure_kernels(names: list[str], options: Options, table: Table) -> dict[str, Any]:
    bodies: dict[str, str] = {}
    for built_in in ("conv", "int4", "norm"):
        bodies |= nybble_listing("--suite", built_in)
    suite = options.scratch / "suite.txt"
    suite.write_text("".join(f"{name}: {bodies[name]}\n" for name in names))
    turns: dict[tuple[str, str], Turn] = {}
    for name in names:
        sizes = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", bodies[name])}
        for peer, prepare in KERNEL_PEERS[bodies[name].partition("(")[0]].items():
            if turn := table.try_peer(peer, prepare, sizes):
                turns[name, peer] = turn

    times: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in names}
    ours: dict[str, list[str]] = {"nybble": []}
    if any(name.startswith("int4") for name in names):
        ours = {"nybble, textures": ["--variant", "+texture", "--filter", "int4*"]} | ours
    for number in range(1, options.rounds + 1):
        note(f"kernels, round {number}/{options.rounds}")
        arguments = ["--suite", suite, "--precision", "fast", "--time-limit", 0.25]
        for side, more in ours.items():
            report = nybble_bench(options, *arguments, *ON_VULKAN, *more)
            for case in report["cases"]:
                # A peer's one call holds all of its helper kernels, so ours count too.
                launches = [k["median_us"] for k in case["kernels"] if k["role"] != "transfer"]
                times[case["name"]][side].append(sum(launches))
        for (name, peer), turn in turns.items():
            times[name][peer].append(turn())
    for name, sides in times.items():
        add_row(table, name, {side: statistics.median(us) for side, us in sides.items()}, report)
    return report


def measure_networks(names: list[str], options: Options, table: Table) -> dict[str, Any]:
    """The peers run the float network for both rows, as they do it fastest."""
    note("networks")
    images = model_zoo.seeded_images(1)
    feeds = {"input": images}
    turns: dict[str, Turn] = {}
    for name in names:
        int8 = name.endswith("int8")
        model = model_zoo.vision_model("resnet50", int8, options.pretrained)
        precision: Literal["exact", "fast"] = "exact" if int8 else "fast"
        checking = ["--precision", precision, "--warmup", 3, "--iterations", 10, "--warm"]
        report = nybble_bench(options, model, *checking, *ON_VULKAN)
        session = nybble.Session(model, "vulkan", strict=True, precision=precision)
        ours = session.run(None, feeds)[0]
        turns[name] = host_turn(partial(session.run, None, feeds), backend="vulkan")

    def checked_turn(prepare: Callable[[], Run]) -> Turn:
        return host_turn(same_work(prepare(), ours), backend="vulkan")

    model = model_zoo.vision_model("resnet50", pretrained=options.pretrained)
    ncnn = partial(host_peers.ncnn_vulkan, model, images, options.scratch)
    webgpu = partial(host_peers.onnx_runtime, model, feeds, options.threads, "WebGpu")
    for peer, prepare in {
        "ncnn Vulkan fp16": partial(checked_turn, ncnn),
        "ONNX Runtime WebGPU fp32": partial(checked_turn, webgpu),
        "PyTorch fp16, device only": partial(
            cuda_peers.torch_vision, "resnet50", options.pretrained, images
        ),
    }.items():
        if turn := table.try_peer(peer, prepare):
            turns[peer] = turn
    times = alternate(turns, 3 * options.rounds)
    peers_us = {side: us for side, us in times.items() if side not in names}
    for name in names:
        add_row(table, name, {"nybble": times[name], **peers_us}, report)
    return report


def measure(options: Options) -> str:
    table = Table("Work", "Peer", "Peer µs", "nybble µs", "Ratio", "Target µs", "Met")
    kernels = list(filter(options.wants, KERNEL_TARGETS))
    networks = list(filter(options.wants, NETWORK_TARGETS))
    if not kernels and not networks:
        raise BenchError(f"no row matches; they are {', '.join(KERNEL_TARGETS | NETWORK_TARGETS)}")
    if kernels:
        report = measure_kernels(kernels, options, table)
    if networks:
        report = measure_networks(networks, options, table)
    return table.markdown(report, host_peers.versions(), options.rounds)
