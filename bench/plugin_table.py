"""nybble as ONNX Runtime's plugin, beside its own Session and, on a GPU, the WebGPU plugin."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import host_peers
import nybble
from harness import Comparison, Feeds, Options, alternate, host_turn, note, nybble_bench, same_work
from model_zoo import minilm, seeded_images, seeded_tokens, vision_model
from model_zoo.networks import networks
from nybble import ort_plugin


def models(pretrained: bool) -> dict[str, tuple[Callable[[], Path], Callable[[], Feeds]]]:
    [bert] = [network for network in networks(pretrained) if network.name == "bert/script"]

    def image() -> Feeds:
        return {"input": seeded_images(1)}

    return {
        "resnet50": (partial(vision_model, "resnet50", False, pretrained), image),
        "resnet50-int8": (partial(vision_model, "resnet50", True, pretrained), image),
        "minilm": (partial(minilm, pretrained=pretrained), partial(seeded_tokens, 1, 128)),
        "bert": (bert.file, lambda: dict(bert.feeds())),
    }


def measure_model(name: str, file: Path, feeds: Feeds, options: Options, table: Comparison) -> None:
    own = nybble.Session(file, options.backend, options.threads)
    expected = own.run(None, feeds)[0]

    def turn_of(session: Any) -> Callable[[], float]:
        run = same_work(lambda: session.run(None, feeds)[0], expected)
        return host_turn(run, least_runs=5, backend=options.backend)

    plugin = host_peers.onnx_runtime_with_plugin(
        file,
        ort_plugin,
        lambda device: device.ep_metadata["backend"] == options.backend,
        {"threads": str(options.threads)},
    )
    turns = {"nybble": turn_of(plugin), "nybble.Session": turn_of(own)}
    if options.backend == "vulkan" and (
        turn := table.try_peer("WebGPU plugin", lambda: turn_of(host_peers.webgpu_session(file)))
    ):
        turns["WebGPU plugin"] = turn
    times = alternate(turns, options.rounds)
    note(f"{name}: {times}")
    table.add(name, times)


def measure(options: Options) -> str:
    report = nybble_bench(options, "--case", "Relu(f32[64])", "--backend", options.backend)
    table = Comparison()
    for name, (file, feeds) in models(options.pretrained).items():
        if options.wants(name):
            measure_model(name, file(), feeds(), options, table)
    return table.markdown(report, host_peers.versions(), options.rounds)
