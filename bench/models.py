"""Checks real models against ONNX Runtime, times both by turns, and prints a table."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))

import numpy as np
from numpy.typing import NDArray

import host_peers
import nybble
from compare import split_page
from harness import BenchError, Options, Table, alternate, host_turn, note, nybble_bench
from model_zoo import HubUnreachableError
from model_zoo.networks import Network, networks

Outputs = Sequence[NDArray[Any]]

FLOAT32_ERROR = 1e-4
# Rounding to few bits is chaotic, so such a model is judged by its distance from its original.
SHARE_OF_PEERS_ERROR = 1.25
LEAST_RATIO = 1 / 1.1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu", choices=["cpu", "vulkan"])
    parser.add_argument("--filter", default="*", help="only the models whose names match this glob")
    parser.add_argument("--rounds", type=int, default=5, help="timed turns for each side; may be 0")
    parser.add_argument("--threads", type=int, default=0, help="for both sides; default: all cores")
    parser.add_argument("--seeded", action="store_true", help="seeded weights; downloads no model")
    parser.add_argument(
        "--placement", action="store_true", help="only place the nodes; run nothing"
    )
    parser.add_argument("--write", type=Path, metavar="PAGE", help="replace its table in PAGE")
    arguments = parser.parse_args()
    if arguments.threads < 0 or arguments.rounds < 0:
        parser.error("--rounds and --threads must not be negative")
    if arguments.write and arguments.filter != "*":
        parser.error("--write takes the whole table, without --filter")
    return arguments


def error_of(outputs: Outputs, expected: Outputs) -> float:
    """The largest of the outputs' errors, each as a share of that output's norm."""
    errors = []
    for actual, wanted in zip(outputs, expected, strict=True):
        if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
            found, due = (f"{x.dtype}{list(x.shape)}" for x in (actual, wanted))
            raise BenchError(f"an output is {found}, not {due}")
        exact = wanted.astype(np.float64)
        errors.append(np.linalg.norm(actual - exact) / np.linalg.norm(exact))
    return float(np.max(errors))  # Keeps a NaN, as from an output that is empty or all zeros.


def verified_error(network: Network, outputs: Outputs, expected: Outputs) -> float:
    error = error_of(outputs, expected)
    if complaint := network.complaint(outputs):
        raise BenchError(complaint)
    if error <= FLOAT32_ERROR:
        return error
    if not network.original:
        raise BenchError(f"its error is {error:.1e}")
    truth = host_peers.onnx_runtime_session(network.original(), 0).run(None, network.feeds())
    ours, peers = error_of(outputs, truth), error_of(expected, truth)
    if not ours <= SHARE_OF_PEERS_ERROR * peers:
        raise BenchError(f"it is {ours:.1e} from its original, and ONNX Runtime {peers:.1e}")
    return error


def delegation(session: nybble.Session, backend: str) -> str:
    running = [node for node in session.placement() if not node["folded"]]
    away = [node for node in running if node["backend"] != backend]
    if slow := sorted({node["operator"] for node in away if node["backend"] == "reference"}):
        raise BenchError(f"the reference backend runs {', '.join(slow)}")
    counts = Counter(node["operator"] for node in away)
    return f"all but {', '.join(f'{n} {name}' for name, n in counts.items())}" if away else "all"


def measure(network: Network, arguments: argparse.Namespace) -> tuple[list[str], float | None]:
    """The cells after the name, and ONNX Runtime's time over ours."""
    file, backend = network.file(), arguments.backend
    session = nybble.Session(file, backend, arguments.threads, network.strict)
    if arguments.placement:
        return [delegation(session, backend), "", "", "", ""], None
    feeds = network.feeds()
    peer = host_peers.onnx_runtime_session(file, arguments.threads)
    error = verified_error(network, session.run(None, feeds), peer.run(None, feeds))
    cells = [delegation(session, backend), f"{error:.0e}"]
    if not arguments.rounds:
        return [*cells, "", "", ""], None
    turns = {
        "peer": host_turn(lambda: peer.run(None, feeds), least_runs=3),
        "nybble": host_turn(lambda: session.run(None, feeds), least_runs=3),
    }
    peer_us, ours_us = alternate(turns, arguments.rounds).values()
    ratio = peer_us / ours_us
    return [*cells, f"{peer_us / 1e3:.1f}", f"{ours_us / 1e3:.1f}", f"{ratio:.2f}"], ratio


def summary(ratios: dict[str, float]) -> str:
    behind = ", ".join(name for name, ratio in ratios.items() if ratio < LEAST_RATIO)
    return (
        f"The geometric mean of the {len(ratios)} strict models' ratios is "
        f"{statistics.geometric_mean(ratios.values()):.2f}. Over 10% slower: {behind or 'none'}."
    )


def run_suite(arguments: argparse.Namespace, options: Options) -> tuple[str, list[str]]:
    """The table, and the failures."""
    chosen = [network for network in networks(options.pretrained) if options.wants(network.name)]
    if not chosen:
        names = ", ".join(network.name for network in networks(options.pretrained))
        raise BenchError(f"no model matches; they are {names}")
    report = nybble_bench(options, "--case", "Relu(f32[64])", "--backend", arguments.backend)
    table = Table(
        "Model", f"Nodes on {arguments.backend}", "Error", "Peer ms", "nybble ms", "Ratio"
    )
    failures, missing, ratios = [], [], {}
    for number, network in enumerate(chosen, 1):
        try:
            cells, ratio = measure(network, arguments)
        except (BenchError, HubUnreachableError, nybble.Error) as error:
            note(f"{number}/{len(chosen)} {network.name}: {error}")
            if network.optional and isinstance(error, HubUnreachableError):
                missing.append(network.name)
            else:
                failures.append(f"{network.name} failed: {error}")
            continue
        note(f"{number}/{len(chosen)} {network.name}: {' '.join(cells)}")
        table.rows.append([network.name, f"{cells[0]}{' (strict)' * network.strict}", *cells[1:]])
        if ratio and network.strict:
            ratios[network.name] = ratio
    remarks = [summary(ratios)] if ratios else []
    if missing:
        remarks.append(f"Could not be fetched: {', '.join(missing)}.")
    table.absences = dict.fromkeys([*remarks, *failures])
    return table.markdown(report, host_peers.versions(), arguments.rounds), failures


def main(arguments: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", nybble.FallbackWarning)  # The table names them.
    name = f"{arguments.backend} models"
    if arguments.write:
        split_page(arguments.write, name)
    with tempfile.TemporaryDirectory() as scratch:
        options = Options(
            arguments.filter,
            arguments.rounds,
            arguments.threads,
            not arguments.seeded,
            Path(scratch),
        )
        table, failures = run_suite(arguments, options)
    print(table, end="")
    if failures:
        raise BenchError(f"{len(failures)} failed")
    if arguments.write:
        before, after = split_page(arguments.write, name)
        arguments.write.write_text(before + table + after, encoding="utf-8")


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (BenchError, OSError) as error:
        sys.exit(f"models: {error}")
