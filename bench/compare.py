"""Runs the same work in nybble and in the installed peers, by turns, and prints a table."""

from __future__ import annotations

import argparse
import importlib
import re
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))

from harness import BenchError, Options

ROUNDS = {
    "cpu": 7,
    "threads": 5,
    "gpu": 2,
    "gpu_models": 2,
    "startup": 5,
    "decoder": 5,
    "norm": 5,
    "cuda": 3,
    "overhead": 5,
    "models": 3,
    "libraries": 15,
    "plugin": 7,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=ROUNDS)
    parser.add_argument(
        "--backend", default="cpu", help="for startup, decoder, models, overhead and plugin"
    )
    parser.add_argument("--filter", default="*", help="only the rows whose names match this glob")
    parser.add_argument("--rounds", type=int, help="turns for each side")
    parser.add_argument("--threads", type=int, default=0, help="for all sides; default: all cores")
    parser.add_argument("--seeded", action="store_true", help="networks with seeded weights")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="replace its table in PAGE")
    arguments = parser.parse_args()
    if arguments.threads < 0 or (arguments.rounds is not None and arguments.rounds < 1):
        parser.error("--rounds must be positive, and --threads not negative")
    if arguments.write and arguments.filter != "*":
        parser.error("--write takes the whole table, without --filter")
    return arguments


def split_page(page: Path, table: str) -> tuple[str, str]:
    """The text before and after the table, which lies between two comments."""
    pattern = f"(.*<!-- {table} table -->\n).*(<!-- end of {table} table -->.*)"
    if not (found := re.fullmatch(pattern, page.read_text(encoding="utf-8"), re.DOTALL)):
        raise BenchError(f"{page} has no '<!-- {table} table -->' with its end")
    return found[1], found[2]


def compare(arguments: argparse.Namespace) -> None:
    from model_zoo import HubUnreachableError

    marker = arguments.table + f" {arguments.backend}" * (arguments.backend != "cpu")
    if arguments.write:
        split_page(arguments.write, marker)
    with tempfile.TemporaryDirectory() as scratch:
        rounds = arguments.rounds or ROUNDS[arguments.table]
        options = Options(
            arguments.filter,
            rounds,
            arguments.threads,
            not arguments.seeded,
            Path(scratch),
            arguments.backend,
        )
        try:
            table = importlib.import_module(f"{arguments.table}_table").measure(options)
        except HubUnreachableError as error:
            raise BenchError(f"{error}; --seeded needs no download") from error
    print(table, end="")
    if arguments.write:
        before, after = split_page(arguments.write, marker)
        arguments.write.write_text(before + table + after, encoding="utf-8")


if __name__ == "__main__":
    try:
        compare(parse_arguments())
    except (BenchError, OSError) as error:
        sys.exit(f"compare: {error}")
