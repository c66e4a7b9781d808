"""Generating several sequences together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from .errors import InvalidArgumentError

if TYPE_CHECKING:
    from .decoder import Decoder


def token_list(token_ids: ArrayLike) -> list[int]:
    tokens = np.asarray(token_ids)
    if tokens.size and tokens.dtype.kind not in "iu":
        raise InvalidArgumentError(f"token ids must be integers, not {tokens.dtype}")
    if tokens.shape[:-1] not in [(), (1,)]:
        raise InvalidArgumentError(f"expected the tokens of one sequence, not {list(tokens.shape)}")
    ids: list[int] = tokens.astype(np.int64).ravel().tolist()
    return ids


class Generation:
    """Continues sequences of a decoder, which share each step. They may join and leave at any time.

    Iterating yields (sequence, token) until none is left. One thread uses it at a time.
    """

    def __init__(self, decoder: Decoder) -> None:
        self._generation = _native.Generation(decoder._decoder)

    def add(
        self,
        sequence: int,
        token_ids: ArrayLike,
        max_tokens: int = 256,
        temperature: float = 0.8,
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        stop: Sequence[int] = (),
        seed: int | None = None,
    ) -> None:
        """Appends the tokens to a sequence, which then goes on as in `Decoder.generate`."""
        limits = (max_tokens, temperature, top_k, top_p, min_p, repetition_penalty)
        bits = None if seed is None else int(seed) % 2**64
        self._generation.add(sequence, token_list(token_ids), *limits, token_list(list(stop)), bits)

    def remove(self, sequence: int) -> None:
        self._generation.remove(sequence)

    def __contains__(self, sequence: int) -> bool:
        return self._generation.contains(sequence)

    def step(self) -> dict[int, int]:
        """The next token of each sequence that goes on. It is empty when none does."""
        return dict(self._generation.next())

    def __iter__(self) -> Iterator[tuple[int, int]]:
        while tokens := self.step():
            yield from tokens.items()
