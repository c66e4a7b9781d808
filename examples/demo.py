"""Classifies a photograph with int8 ResNet, and ranks sentences with int4 MiniLM."""

from __future__ import annotations

import functools
import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import model_zoo
import nybble

QUESTION = "How can I compress a neural network?"
ANSWERS = [
    "The train to the coast leaves at nine.",
    "Quantizing weights to four bits shrinks a neural network.",
    "A smaller pan makes a thicker omelette.",
    "Pruning removes parameters that a model does not need.",
]


def best_devices() -> list[nybble.Device]:
    """One device a backend; a real GPU where there is one."""
    ranked = sorted(nybble.devices(), key=lambda device: device["kind"] != "gpu")
    backends = [[d for d in ranked if d["backend"] == name] for name in ("cpu", "vulkan")]
    return [devices[0] for devices in backends if devices]


def median_milliseconds(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or (len(times) < 50 and sum(times) < 0.5):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def show(
    path: Path, feeds: Mapping[str, NDArray[Any]], answer: Callable[[NDArray[Any]], list[str]]
) -> None:
    for device in best_devices():
        session = nybble.Session(path, device["backend"], strict=True, device=device["index"])
        [output] = session.run(None, feeds)
        milliseconds = median_milliseconds(functools.partial(session.run, None, feeds))
        places = Counter(
            "folded away" if node["folded"] else f"on {node['backend']}"
            for node in session.placement()
        )
        note = ", software: slow by nature" if device["kind"] == "software" else ""
        print(f"\n  {device['backend']} ({device['name']}{note}): {milliseconds:.1f} ms a run")
        print(
            "  nodes: "
            + ", ".join(f"{count} {place}" for place, count in sorted(places.items(), reverse=True))
        )
        for line in answer(output):
            print(f"    {line}", flush=True)


def classify(pretrained: bool) -> None:
    name = "resnet50" if pretrained else "resnet18"
    labels = model_zoo.imagenet_labels() if pretrained else [f"class {i}" for i in range(1000)]
    path = model_zoo.vision_model(name, int8=True, pretrained=pretrained)
    print(f"\nWhat is in this photograph of a cat? ({name}, int8)")

    def best_three(logits: NDArray[Any]) -> list[str]:
        odds = np.exp(logits[0] - logits.max())
        return [f"{odds[i] / odds.sum():6.1%}  {labels[i]}" for i in np.argsort(-odds)[:3]]

    show(path, {"input": model_zoo.photograph("chelsea")}, best_three)


def rank(pretrained: bool) -> None:
    path = model_zoo.minilm(int4=True, pretrained=pretrained)
    sentences = [QUESTION, *ANSWERS]
    tokens = (
        model_zoo.tokenize(sentences) if pretrained else model_zoo.seeded_tokens(len(sentences), 12)
    )
    print(f'\nWhich sentence is closest to "{QUESTION}" (MiniLM, int4)')

    def ranking(hidden_states: NDArray[Any]) -> list[str]:
        vectors = model_zoo.embed(hidden_states, tokens)
        closeness = vectors[1:] @ vectors[0]
        return [f"{closeness[i]:6.2f}  {ANSWERS[i]}" for i in np.argsort(-closeness)]

    show(path, tokens, ranking)


def main() -> None:
    pretrained = True
    for step in (classify, rank):
        try:
            step(pretrained)
        except model_zoo.HubUnreachableError as error:
            print(f"\nHugging Face is out of reach: {error}.")
            print("Going on with untrained models made on the spot, whose answers mean nothing.")
            pretrained = False
            step(pretrained)


if __name__ == "__main__":
    main()
