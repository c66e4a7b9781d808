"""Generating with a language model."""

from __future__ import annotations

import warnings
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import from_native
from .errors import FallbackWarning, InvalidArgumentError
from .session import Device, ModelSource, NodePlacement, is_fast, native_source


class Decoder:
    """A language model that continues one sequence, with its key/value cache on the device.

    The model takes `input_ids` and past tensors, and gives logits and present tensors. The cache
    holds `max_length` tokens. The other options are those of `Session`.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        backend: str = "auto",
        max_length: int = 2048,
        threads: int = 0,
        strict: bool = False,
        precision: Literal["exact", "fast"] = "exact",
        *,
        all_logits: bool = False,
        device: int | None = None,
        variant: str = "",
    ) -> None:
        messages: list[str] = []
        self._all_logits = bool(all_logits)
        options = (backend, device, threads, bool(strict), is_fast(precision), variant)
        self._decoder = _native.Decoder(
            native_source(path_or_bytes), *options, max_length, self._all_logits, messages
        )
        for message in messages:
            warnings.warn(message, FallbackWarning, stacklevel=2)

    def step(self, token_ids: ArrayLike) -> NDArray[np.float32]:
        """Appends the tokens to the sequence, and returns the logits for the one that follows.

        Tokens [count] give [vocabulary], and [1,count] give [1,vocabulary]. With `all_logits`, the
        count's axis stays, and has the logits after each token. A refused step changes nothing.
        """
        tokens = np.asarray(token_ids)
        if tokens.size and tokens.dtype.kind not in "iu":
            raise InvalidArgumentError(f"token ids must be integers, not {tokens.dtype}")
        if tokens.shape[:-1] not in [(), (1,)]:
            raise InvalidArgumentError(f"a decoder takes one sequence, not {list(tokens.shape)}")
        logits = from_native(self._decoder.step(np.ascontiguousarray(tokens.ravel(), np.int64)))
        return logits.reshape(*(tokens.shape if self._all_logits else tokens.shape[:-1]), -1)

    def reset(self) -> None:
        """Starts a new sequence."""
        self.rewind(0)

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        self._decoder.rewind(length)

    def placement(self) -> list[NodePlacement]:
        """One entry for each node of the model, in the file's order."""
        return self._decoder.placement()

    @property
    def length(self) -> int:
        """The tokens in the sequence so far."""
        return self._decoder.length()

    @property
    def max_length(self) -> int:
        return self._decoder.max_length()

    @property
    def vocabulary_size(self) -> int:
        return self._decoder.vocabulary_size()

    @property
    def device(self) -> Device:
        """The device of the chosen backend."""
        return self._decoder.device()
