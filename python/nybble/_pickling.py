"""What a pickled session keeps of its model."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _native
from .errors import FileError


def model_state(session: _native.Session, path: Path | None) -> dict[str, Any]:
    """The model itself or, if it has external data, its path and a digest of each file."""
    model = session.model_bytes()
    return {"model": model} if model else {"model": path, "digests": session.file_digests()}


def require_same_model(session: _native.Session, state: Mapping[str, Any]) -> None:
    """`session` was opened from `state`. Version 0.1 stored no digests."""
    if "digests" in state and session.file_digests() != state["digests"]:
        raise FileError(
            f"{state['model']} or its external data has changed since the session was pickled"
        )
