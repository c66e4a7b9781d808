"""Running a language model, step by step or to generate."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import from_native, to_native
from .errors import FallbackWarning, InvalidArgumentError
from .generation import Generation, token_list
from .session import Device, ModelSource, NodePlacement, is_fast, native_source
from .tensor import Tensor

CACHE_TYPES = ("float32", "float16", "int8")


class Decoder:
    """A language model that continues `batch` sequences, with their state on the device.

    A sequence holds up to `max_length` tokens: by default 2,048, or all the model's positions if
    they are fewer. The other options are those of `Session`.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        backend: str = "auto",
        max_length: int | None = None,
        threads: int = 0,
        strict: bool = False,
        precision: Literal["exact", "fast"] = "exact",
        *,
        batch: int = 1,
        cache_type: Literal["float32", "float16", "int8"] | None = None,
        all_logits: bool = False,
        device: int | None = None,
        variant: str = "",
    ) -> None:
        if cache_type is not None and cache_type not in CACHE_TYPES:
            raise InvalidArgumentError(
                f"cache_type must be one of {CACHE_TYPES}, not {cache_type!r}"
            )
        messages: list[str] = []
        self._all_logits = bool(all_logits)
        options = (backend, device, threads, bool(strict), is_fast(precision), variant)
        own = (max_length, self._all_logits, batch, cache_type)
        self._decoder = _native.Decoder(native_source(path_or_bytes), *options, *own, messages)
        for message in messages:
            warnings.warn(message, FallbackWarning, stacklevel=2)

    def step(self, token_ids: ArrayLike, sequence: int = 0) -> NDArray[np.float32]:
        """Appends the tokens to a sequence, and returns the logits for the one that follows.

        Tokens [count] give [vocabulary]. Tokens [rows,count] go to that many sequences from
        `sequence` on, and give [rows,vocabulary]. With `all_logits`, the count's axis stays, and
        has the logits after each token. A step that fails changes nothing.
        """
        tokens = np.asarray(token_ids)
        if tokens.ndim > 2 or (tokens.ndim == 2 and not 1 <= len(tokens) <= self.batch):
            held = "one sequence" if self.batch == 1 else f"up to {self.batch} sequences"
            raise InvalidArgumentError(f"this decoder takes {held}, not {list(tokens.shape)}")
        rows = self.step_batch(dict(enumerate(np.atleast_2d(tokens), sequence)))
        logits = np.stack(list(rows.values())) if len(rows) > 1 else rows[sequence]
        return logits.reshape(*(tokens.shape if self._all_logits else tokens.shape[:-1]), -1)

    def step_batch(self, token_ids: Mapping[int, ArrayLike]) -> dict[int, NDArray[np.float32]]:
        """As `step`, for any of the sequences, by number, and with any number of tokens each.

        Those that get equally many share one pass over the weights.
        """
        return self._step({key: (token_list(ids), None, None) for key, ids in token_ids.items()})

    def step_embeddings(
        self, inputs_embeds: ArrayLike, position_ids: ArrayLike | None = None, sequence: int = 0
    ) -> NDArray[np.float32]:
        """As `step`, for a model that takes embeddings [count,width].

        A vision-language model's `position_ids` [3,count] count on from the largest by default.
        """
        places = None
        if position_ids is not None:
            places = to_native("position_ids", np.transpose(position_ids))
        feed: Any = ([], to_native("inputs_embeds", inputs_embeds), places)
        return self._step({sequence: feed})[sequence]

    def _step(self, feeds: dict[int, Any]) -> dict[int, NDArray[np.float32]]:
        rows = {key: from_native(logits) for key, logits in self._decoder.step(feeds).items()}
        return rows if self._all_logits else {key: logits[0] for key, logits in rows.items()}

    def generate(
        self,
        token_ids: ArrayLike,
        max_tokens: int = 256,
        temperature: float = 0.8,
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        stop: Sequence[int] = (),
        seed: int | None = None,
        *,
        sequence: int = 0,
    ) -> Iterator[int]:
        """Appends the tokens to a sequence, and then appends and yields those that it chooses.

        It ends after `max_tokens`, at `max_length`, or at a token of `stop`, which is neither
        yielded nor kept. A `temperature` of 0 takes the likeliest token.
        """
        generation = Generation(self)
        limits = (max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, stop, seed)
        generation.add(sequence, token_ids, *limits)
        return (token for _, token in generation)

    def set_context(self, feeds: Mapping[str, ArrayLike | Tensor]) -> None:
        """Starts an encoder-decoder's sequence with the encoder's outputs, by input name."""
        arrays = {name: x.numpy() if isinstance(x, Tensor) else x for name, x in feeds.items()}
        self._decoder.set_context({name: to_native(name, x) for name, x in arrays.items()})

    def reset(self, sequence: int | None = None) -> None:
        """Empties that sequence, or else all of them."""
        for each in range(self.batch) if sequence is None else [sequence]:
            self.rewind(0, each)

    def rewind(self, length: int, sequence: int = 0) -> None:
        """Forgets all but the first `length` tokens."""
        self._decoder.rewind(length, sequence)

    def tokens(self, sequence: int = 0) -> list[int]:
        """The token ids that a sequence holds."""
        return self._decoder.tokens(sequence)

    def placement(self) -> list[NodePlacement]:
        """One entry for each node of the model, in the file's order."""
        return self._decoder.placement()

    @property
    def length(self) -> int:
        """The tokens in the first sequence so far."""
        return self._decoder.length(0)

    @property
    def lengths(self) -> list[int]:
        return [self._decoder.length(sequence) for sequence in range(self.batch)]

    @property
    def batch(self) -> int:
        return self._decoder.batch()

    @property
    def max_length(self) -> int:
        return self._decoder.max_length()

    @property
    def vocabulary_size(self) -> int:
        return self._decoder.vocabulary_size()

    @property
    def state_bytes(self) -> int:
        """What the caches and states take on the device now."""
        return self._decoder.state_bytes()

    @property
    def device(self) -> Device:
        """The device of the chosen backend."""
        return self._decoder.device()
