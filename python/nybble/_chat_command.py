"""`nybble chat`."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator

from .chat import Chat
from .errors import Error

# A model's words must not steer the terminal.
UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("nybble chat", description="Chat with a language model.")
    parser.add_argument("model", help="a folder, or a name on Hugging Face")
    parser.add_argument(
        "--prompt", help="answer this and exit; else each line of the input is a turn"
    )
    parser.add_argument("--system", help="the system's message")
    parser.add_argument("--file", help="which ONNX file, if there are several")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--precision", choices=("exact", "fast"), default="exact")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--max-length", type=int, help="tokens in the whole conversation")
    parser.add_argument("--max-tokens", type=int, help="tokens in one answer")
    parser.add_argument("--temperature", type=float, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int)
    return parser.parse_args(arguments)


def turns() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line := line.strip():
            yield line


def main(arguments: list[str]) -> int:
    given = vars(parse(arguments))
    model, prompt = given.pop("model"), given.pop("prompt")
    settings = {key: given.pop(key) for key in ("max_tokens", "temperature", "seed")}
    settings = {key: value for key, value in settings.items() if value is not None}
    try:
        chat = Chat(model, **given)
        for turn in turns() if prompt is None else [prompt]:
            for piece in chat.reply(turn, **settings):
                print(UNPRINTABLE.sub("?", piece), end="", flush=True)
            print()
    except (Error, ImportError) as error:
        print(f"nybble: error: {UNPRINTABLE.sub('?', str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
