"""Real models, checked against ONNX Runtime and timed beside it."""

from __future__ import annotations

import statistics
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import host_peers
import nybble
from harness import BenchError, Options, Table, alternate, host_turn, note, nybble_bench
from model_zoo import HubUnreachableError
from model_zoo.networks import Network, networks

Outputs = Sequence[NDArray[Any]]

FLOAT32_ERROR = 1e-4
# Rounding to few bits is chaotic, so such a model is judged by its distance from its original.
SHARE_OF_PEERS_ERROR = 1.25
LEAST_RATIO = 1 / 1.1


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


def measure_network(network: Network, options: Options) -> tuple[list[str], float]:
    """The cells after the name, and ONNX Runtime's time over ours."""
    file, feeds = network.file(), network.feeds()
    session = nybble.Session(file, options.backend, options.threads, network.strict)
    peer = host_peers.onnx_runtime_session(file, options.threads)
    error = verified_error(network, session.run(None, feeds), peer.run(None, feeds))
    cells = [delegation(session, options.backend), f"{error:.0e}"]
    turns = {
        "peer": host_turn(lambda: peer.run(None, feeds), least_runs=3),
        "nybble": host_turn(
            lambda: session.run(None, feeds), least_runs=3, backend=options.backend
        ),
    }
    peer_us, ours_us = alternate(turns, options.rounds).values()
    ratio = peer_us / ours_us
    return [*cells, f"{peer_us / 1e3:.1f}", f"{ours_us / 1e3:.1f}", f"{ratio:.2f}"], ratio


def summary(ratios: dict[str, float]) -> str:
    behind = ", ".join(name for name, ratio in ratios.items() if ratio < LEAST_RATIO)
    return (
        f"The geometric mean of the {len(ratios)} strict models' ratios is "
        f"{statistics.geometric_mean(ratios.values()):.2f}. Over 10% slower: {behind or 'none'}."
    )


def measure(options: Options) -> str:
    warnings.simplefilter("ignore", nybble.FallbackWarning)  # The table names them.
    chosen = [network for network in networks(options.pretrained) if options.wants(network.name)]
    if not chosen:
        names = ", ".join(network.name for network in networks(options.pretrained))
        raise BenchError(f"no model matches; they are {names}")
    report = nybble_bench(options, "--case", "Relu(f32[64])", "--backend", options.backend)
    table = Table("Model", f"Nodes on {options.backend}", "Error", "Peer ms", "nybble ms", "Ratio")
    failures, missing, ratios = [], [], {}
    for number, network in enumerate(chosen, 1):
        try:
            cells, ratio = measure_network(network, options)
        except (BenchError, HubUnreachableError, nybble.Error) as error:
            note(f"{number}/{len(chosen)} {network.name}: {error}")
            if network.optional and isinstance(error, HubUnreachableError):
                missing.append(network.name)
            else:
                failures.append(f"{network.name} failed: {error}")
            continue
        note(f"{number}/{len(chosen)} {network.name}: {' '.join(cells)}")
        table.rows.append([network.name, f"{cells[0]}{' (strict)' * network.strict}", *cells[1:]])
        if network.strict:
            ratios[network.name] = ratio
    if failures:
        raise BenchError("; ".join(failures))
    if ratios:
        table.remarks.append(summary(ratios))
    if missing:
        note(f"could not be fetched: {', '.join(missing)}")
    return table.markdown(report, host_peers.versions(), options.rounds)
