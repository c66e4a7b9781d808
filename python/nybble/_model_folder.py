"""A language model's folder, as Hugging Face and the exporters lay it out."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from .errors import FileError, InvalidModelError, MissingFileError

# The best first: of the files that a repository commonly offers, these run well everywhere.
PREFERRED = ("model_q4", "model", "decoder_model_merged", "model_fp16", "model_q4f16")
SETTINGS = ("tokenizer.json", "chat_template.jinja", "*config.json", "special_tokens_map.json")


def choose_model(names: list[str], wanted: str | None, place: object) -> str:
    models = sorted(name for name in names if name.endswith(".onnx"))
    for stem in [wanted.removesuffix(".onnx")] if wanted else PREFERRED:
        for name in (f"{stem}.onnx", f"onnx/{stem}.onnx"):
            if name in models:
                return name
    if len(models) == 1 and not wanted:
        return models[0]
    if not models:
        raise MissingFileError(f"{place} has no ONNX file; export the model to ONNX first")
    raise MissingFileError(f"name one of the ONNX files in {place}: {', '.join(models)}")


def download(repository: str, wanted: str | None) -> Path:
    """Only the one model and its settings. Without a network, those fetched before."""
    import huggingface_hub as hub

    try:
        try:
            model = choose_model(hub.list_repo_files(repository), wanted, repository)
        except MissingFileError:
            raise
        except Exception as offline:  # The hub's client raises the errors of several libraries.
            kept = hub.try_to_load_from_cache(repository, "tokenizer.json")
            if not isinstance(kept, str):
                raise offline
            return Path(kept).parent
        return Path(hub.snapshot_download(repository, allow_patterns=[*SETTINGS, f"{model}*"]))
    except MissingFileError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise FileError(
            f"{repository} is no folder, nor can it be fetched from Hugging Face: {reason}"
        ) from error


class ModelFolder:
    def __init__(self, folder_or_hub_name: str | os.PathLike[str], file: str | None) -> None:
        name = os.fspath(folder_or_hub_name)
        self.path = Path(name)
        if self.path.is_file():
            self.path, file = self.path.parent, self.path.name
            if self.path.name == "onnx" and not (self.path / "tokenizer.json").exists():
                self.path, file = self.path.parent, f"onnx/{file}"
        elif not self.path.is_dir():
            if not isinstance(folder_or_hub_name, str) or not re.fullmatch(
                r"\w[\w.-]*/\w[\w.-]*", name
            ):
                raise MissingFileError(f"there is no folder {name}")
            self.path = download(name, file)
        names = [x.relative_to(self.path).as_posix() for x in self.path.glob("**/*.onnx")]
        self.model = self.path / choose_model(names, file, self.path)

    def text(self, name: str) -> str | None:
        path = self.path / name
        try:
            return path.read_text("utf-8-sig") if path.exists() else None
        except UnicodeError as error:
            raise InvalidModelError(f"{path} is not UTF-8 text") from error

    def settings(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        text = self.text(name)
        try:
            found = {} if text is None else json.loads(text)
        except ValueError as error:
            raise InvalidModelError(f"{self.path / name} is not JSON: {error}") from error
        if not isinstance(found, dict):
            raise InvalidModelError(f"{self.path / name} does not hold a JSON object")
        return {key: value for key, value in found.items() if value is not None}
