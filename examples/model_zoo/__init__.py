"""The networks that the demo, the tests and the benchmarks run, made once and kept in a cache."""

from .cache import HubUnreachableError
from .text import embed, minilm, seeded_tokens, tokenize
from .vision import imagenet_labels, photograph, photographs, seeded_images, vision_model

__all__ = [
    "HubUnreachableError",
    "embed",
    "imagenet_labels",
    "minilm",
    "photograph",
    "photographs",
    "seeded_images",
    "seeded_tokens",
    "tokenize",
    "vision_model",
]
