"""Streams a chat with SmolLM2-135M-Instruct in int4. Each line of the input is a turn."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import nybble
from model_zoo import HubUnreachableError
from model_zoo.cache import download
from model_zoo.llama import SMOLLM2, smollm2

END = "<|im_end|>"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


def answer(decoder: nybble.Decoder, prompt: list[int], end: int, limit: int) -> Iterator[int]:
    """The likeliest tokens, each of which has gone into the decoder when the next is asked for."""
    logits = decoder.step(prompt)
    for _ in range(min(limit, decoder.max_length - decoder.length)):
        if (token := int(logits.argmax())) == end:
            return
        yield token
        logits = decoder.step([token])


def chat(arguments: argparse.Namespace) -> None:
    tokenizer = Tokenizer.from_file(str(download(SMOLLM2, "tokenizer.json")))
    model = arguments.model or smollm2(int8_activations=True)
    decoder = nybble.Decoder(model, arguments.backend, arguments.max_length, strict=True)
    print(f"On {decoder.device['name']}. Ctrl-D ends the chat.", file=sys.stderr)
    unfinished = f"<|im_start|>system\n{SYSTEM}"
    for line in filter(str.strip, sys.stdin):
        turn = f"{unfinished}{END}\n<|im_start|>user\n{line.strip()}{END}\n<|im_start|>assistant\n"
        unfinished, stream = "", DecodeStream(skip_special_tokens=True)
        prompt, times = tokenizer.encode(turn).ids, []
        for token in answer(decoder, prompt, tokenizer.token_to_id(END), arguments.max_answer):
            times.append(time.perf_counter())
            print(stream.step(tokenizer, token) or "", end="", flush=True)
        print()
        if len(times) > 1:
            print(f"({(len(times) - 1) / (times[-1] - times[0]):.0f} tokens/s)", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="another ONNX file of the same model")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--max-length", type=int, default=2048, help="tokens in the whole chat")
    parser.add_argument("--max-answer", type=int, default=256, help="tokens in one answer")
    try:
        chat(parser.parse_args())
    except (nybble.Error, HubUnreachableError) as error:
        sys.exit(f"chat: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
