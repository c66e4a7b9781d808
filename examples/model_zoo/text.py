"""all-MiniLM-L6-v2, from tokens [batch,sequence] to `last_hidden_state` [batch,sequence,384]."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import conversions
from .cache import cached, download, export

Tokens = dict[str, NDArray[np.int64]]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def _padded(rows: list[list[int]]) -> Tokens:
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    mask = np.zeros_like(ids)
    for i, row in enumerate(rows):
        ids[i, : len(row)], mask[i, : len(row)] = row, 1
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def tokenize(sentences: list[str]) -> Tokens:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(download(REPOSITORY, "tokenizer.json")))
    tokenizer.no_padding()
    return _padded([encoding.ids for encoding in tokenizer.encode_batch(sentences)])


def seeded_tokens(batch: int, length: int, seed: int = 0) -> Tokens:
    """The first row has the whole length, and the others are padded."""
    random = np.random.default_rng(seed)
    lengths = [length, *random.integers(1, length + 1, batch - 1)]
    return _padded([random.integers(1000, 30000, count).tolist() for count in lengths])


def embed(hidden_states: NDArray[Any], tokens: Tokens) -> NDArray[Any]:
    """One unit vector a sentence: the mean over its tokens."""
    sums = (hidden_states * tokens["attention_mask"][..., None]).sum(axis=1)
    vectors: NDArray[Any] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return vectors


def _export_seeded(path: Path) -> None:
    from .encoder import make_encoder

    export(make_encoder(), seeded_tokens(2, 8), "last_hidden_state", ["batch", "sequence"], path)


def minilm(int4: bool = False, pretrained: bool = True, accuracy_level: int = 0) -> Path:
    """With `int4`, as ONNX Runtime's quantizer writes MatMulNBits, in groups of 32."""
    stem = "minilm" if pretrained else "minilm-seeded"
    if not int4:
        return (
            download(REPOSITORY, "onnx/model.onnx") if pretrained else cached(stem, _export_seeded)
        )

    return cached(
        f"{stem}-int4-level{accuracy_level}",
        lambda path: conversions.int4(minilm(pretrained=pretrained), path, accuracy_level),
    )
