"""A conversation with a language model, in text."""

from __future__ import annotations

import functools
import json
import os
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from ._model_folder import ModelFolder
from .decoder import Decoder
from .errors import InvalidArgumentError, InvalidModelError, MissingFileError

SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
LONGEST_DEFAULT = 8192


def _refuse(message: str) -> NoReturn:
    raise InvalidArgumentError(f"the chat template refuses the conversation: {message}")


def _load_tokenizer(folder: ModelFolder) -> Any:
    import tokenizers

    described = folder.settings("tokenizer.json")
    if not described:
        raise MissingFileError(f"{folder.path} has no tokenizer.json")
    text = json.dumps(described | {"truncation": None, "padding": None})
    try:
        tokenizer = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # It has no class of its own.
        raise InvalidModelError(f"{folder.path / 'tokenizer.json'}: {error}") from error
    return tokenizer if tokenizers.__version__.startswith("0.") else tokenizer.compile()


def _template_of(folder: ModelFolder, config: dict[str, Any]) -> str:
    template = folder.text("chat_template.jinja") or config.get("chat_template")
    if isinstance(template, list):
        template = next((x["template"] for x in template if x["name"] == "default"), None)
    if not isinstance(template, str):
        raise InvalidModelError(f"{folder.path} has no chat template, so it is no chat model")
    return template.replace("\r\n", "\n")


class Chat:
    """A model's folder or Hugging Face name, with its tokenizer, template and generation settings.

    `file` picks among several ONNX files. `messages` is the conversation, which may be edited. The
    other options are those of `Decoder`.
    """

    def __init__(
        self,
        folder_or_hub_name: str | os.PathLike[str],
        backend: str = "auto",
        max_length: int | None = None,
        *,
        system: str | None = None,
        file: str | None = None,
        **options: Any,
    ) -> None:
        try:
            import huggingface_hub  # noqa: F401
            import minijinja
            import tokenizers  # noqa: F401
        except ImportError as error:
            raise ImportError(f"chatting needs {error.name}: pip install 'nybble[text]'") from error
        folder = ModelFolder(folder_or_hub_name, file)
        self._tokenizer = _load_tokenizer(folder)
        config = folder.settings("special_tokens_map.json") | folder.settings(
            "tokenizer_config.json"
        )
        self._special = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in config.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        self._template = _template_of(folder, config)
        self._jinja = minijinja.Environment(
            globals={"raise_exception": _refuse, "strftime_now": time.strftime},
            filters={"tojson": functools.partial(json.dumps, ensure_ascii=False)},
            trim_blocks=True,
            lstrip_blocks=True,
        )
        genai = folder.settings("genai_config.json")
        model = genai.get("model", {}) | folder.settings("config.json")
        generation = folder.settings("generation_config.json") or genai.get("search", {})
        self.settings = self._settings_from(generation, model)
        positions = model.get("max_position_embeddings") or model.get("context_length")
        if max_length is None and positions:
            max_length = min(positions, LONGEST_DEFAULT)
        self.decoder = Decoder(folder.model, backend, max_length, **options)
        self.messages = [] if system is None else [{"role": "system", "content": system}]

    def _settings_from(self, generation: dict[str, Any], model: dict[str, Any]) -> dict[str, Any]:
        """As transformers reads them: without `do_sample`, the likeliest token is taken."""
        settings: dict[str, Any] = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}
        settings |= {key: generation[key] for key in SAMPLING if key in generation}
        if not generation.get("do_sample"):
            settings["temperature"] = 0.0
        ends = [self._tokenizer.token_to_id(self._special.get("eos_token", ""))]
        for given in (generation.get("eos_token_id"), model.get("eos_token_id")):
            ends += given if isinstance(given, list) else [given]
        settings["stop"] = sorted({end for end in ends if end is not None})
        settings["max_tokens"] = generation.get("max_new_tokens", LONGEST_DEFAULT)
        return settings

    def _tokens_of(self, messages: list[dict[str, str]]) -> list[int]:
        import minijinja

        try:
            text = self._jinja.render_str(
                self._template, messages=messages, add_generation_prompt=True, **self._special
            )
        except minijinja.TemplateError as error:
            raise InvalidModelError(f"the chat template fails: {error.message}") from error
        return [int(token) for token in self._tokenizer.encode(text, add_special_tokens=False).ids]

    def _fit(self, messages: list[dict[str, str]], max_tokens: int) -> list[int]:
        """Drops the oldest turns until there is room for a reply. The system's message stays."""
        limit = self.decoder.max_length
        first = int(messages[0]["role"] == "system")
        tokens = self._tokens_of(messages)
        if len(tokens) + min(max_tokens, limit // 4) > limit:
            # What is left must all be computed again, so make room for several turns.
            while len(tokens) > limit // 2 and len(messages) > first + 1:
                del messages[first]
                while messages[first]["role"] != "user":
                    del messages[first]
                tokens = self._tokens_of(messages)
        if len(tokens) >= limit:
            raise InvalidArgumentError(
                f"the message takes {len(tokens)} tokens, but max_length is {limit}"
            )
        return tokens

    def reply(self, text: str, **settings: Any) -> Iterator[str]:
        """Yields the answer in pieces. Settings are those of `Decoder.generate`.

        What has been yielded joins `messages`, also if the caller stops early.
        """
        settings = self.settings | settings
        messages = [*self.messages, {"role": "user", "content": text}]
        prompt = self._fit(messages, settings["max_tokens"])
        held = self.decoder.tokens()
        shared = next(
            (i for i, (a, b) in enumerate(zip(held, prompt, strict=False)) if a != b), len(held)
        )
        self.decoder.rewind(kept := min(shared, len(prompt) - 1))
        tokens = self.decoder.generate(prompt[kept:], **settings)
        answer = {"role": "assistant", "content": ""}
        self.messages[:] = [*messages, answer]
        return self._pieces(tokens, answer)

    def _pieces(self, tokens: Iterator[int], answer: dict[str, str]) -> Iterator[str]:
        def grow_to(text: str) -> Iterator[str]:
            if piece := text[len(answer["content"]) :]:
                answer["content"] += piece
                yield piece

        chosen: list[int] = []
        for token in tokens:
            chosen.append(token)
            # A character may take several tokens.
            yield from grow_to(self._tokenizer.decode(chosen).rstrip("\ufffd"))
        yield from grow_to(self._tokenizer.decode(chosen))

    def reset(self) -> None:
        """Starts a new conversation, with the same system message."""
        self.messages[:] = [x for x in self.messages[:1] if x["role"] == "system"]
