"""Spreads a folder of .npy inputs over worker processes: `batch.py MODEL.onnx FOLDER`."""

import multiprocessing
import sys
from pathlib import Path

import numpy as np

import nybble

session: nybble.Session


def start_worker(shared: nybble.Session) -> None:
    global session
    session = shared  # Sent once a worker, not once a task: unpickling compiles the model.


def best_class(path: Path) -> int:
    scores = session.run(None, {session.get_inputs()[0].name: np.load(path)})[0]
    return int(scores.argmax())


def main(model: str, folder: str) -> None:
    paths = sorted(Path(folder).glob("*.npy"))
    shared = nybble.Session(model, threads=1)
    with multiprocessing.get_context("spawn").Pool(2, start_worker, [shared]) as pool:
        for path, best in zip(paths, pool.map(best_class, paths), strict=True):
            print(path.name, best)


if __name__ == "__main__":
    main(*sys.argv[1:])
