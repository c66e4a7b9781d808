"""What the tests of an installed nybble share."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx

from graphs import literal_session, make_model, normal

ROOT = Path(__file__).parents[2]
BUILD = Path(shutil.which("nybble")).parents[1]
HAS_CUDA_MODULE = (BUILD / "lib" / "libnybble_cuda.so").exists()
EMULATED_CUDA = {"NYBBLE_CUDA_MODULE": str(BUILD / "lib" / "libnybble_cuda_emulated.so")}
RUNS_SLOW_TESTS = bool(os.environ.get("NYBBLE_TEST_ALL"))

# Nothing of ./dev's: no toolchain, no build and no software Vulkan.
BARE = {"PATH": os.defpath}


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def install_and_move(folder, *options):
    output_of("cmake", "--install", BUILD, "--strip", "--prefix", folder / "first", *options)
    return (folder / "first").rename(folder / "moved")


def classifier():
    model = make_model(
        """(float[N,3,224,224] input) => (float scores) {
            c = Conv<strides=[16,16]>(input, filters) r = Relu(c) p = GlobalAveragePool(r)
            f = Flatten(p) scores = MatMul(f, weights) }""",
        filters=normal(32, 3, 3, 3),
        weights=normal(32, 10),
    )
    return onnx.shape_inference.infer_shapes(model)


def scores_of(image):
    return literal_session(classifier()).run(None, {"input": image})[0]


def assert_self_contained(binary):
    """It needs only the C library, as old as version 2.28, and names no folder to search."""
    readelf = shutil.which("readelf") or output_of("c++", "-print-prog-name=readelf").strip()
    described = output_of(readelf, "--dynamic", "--version-info", binary)
    needed = set(re.findall(r"NEEDED.*\[(.*?)\.so", described))
    assert "libc" in needed and not re.search("RPATH|RUNPATH", described)
    assert {n for n in needed if not n.startswith("ld-")} <= {
        "libc",
        "libm",
        "libdl",
        "libpthread",
        "librt",
    }
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", described))) <= 28


def assert_runs_a_model(folder, command=None, python=None, env=BARE):
    onnx.save(classifier(), folder / "model.onnx")
    np.save(folder / "photo.npy", photo := normal(1, 3, 224, 224))
    runs = []
    if command:
        runs.append([*command, "run", "model.onnx", "--input", "input=photo.npy", "--output", "."])
    if python:
        script = """if True:
            import nybble, numpy
            assert "/python/nybble/" not in nybble.__file__
            [scores] = nybble.Session("model.onnx").run(None, {"input": numpy.load("photo.npy")})
            numpy.save("scores.npy", scores)"""
        runs.append([python, "-c", script])
    for words in runs:
        output_of(*words, cwd=folder, env=env)
        np.testing.assert_allclose(np.load(folder / "scores.npy"), scores_of(photo), atol=1e-3)
        (folder / "scores.npy").unlink()
