"""What `auto` chooses, on software Vulkan that passes for a GPU of any speed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from decoders import fused_llama
from graphs import make_model, normal

pytestmark = pytest.mark.slow
LOADER = Path(shutil.which("nybble")).parents[1] / "tests/faults/libvulkan.so.1"
# Operations and bytes a microsecond.
LAPTOP_CPU, TWO_COMPUTE_UNITS, LARGE_GPU = "4e5 1e5", "5e5 4e4", "6e7 4e6"


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.env = os.environ | {"LD_PRELOAD": str(LOADER), "NYBBLE_CACHE_DIR": str(folder)}
        self.env |= {"PRETEND_GPU": "", "NYBBLE_VULKAN_VALIDATION": "0"}

    def run(self, *words, **variables):
        done = subprocess.run(words, env=self.env | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    def inspect(self, rows, *words, **variables):
        graph = f"(float[{rows},512] x) => (float y) {{ h = MatMul(x, w) y = MatMul(h, w) }}"
        onnx.save(make_model(graph, w=normal(512, 512)), self.folder / "model.onnx")
        return self.run("nybble", "inspect", self.folder / "model.onnx", *words, **variables)

    def choice(self, rows, *words):
        said = self.inspect(rows, *words).stdout
        backend = re.search(r"auto takes (\w+), because", said)[1]
        assert f"Placement: 2 on {backend}" in said
        return backend

    def set_speeds(self, **speeds):
        for backend, figures in speeds.items():
            [path] = self.folder.glob(f"speeds/{backend}-*")
            path.write_text(figures)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    made = Machine(tmp_path_factory.mktemp("machine"))
    said = made.inspect(1000).stdout
    assert re.search(r"a run of 1.05 GFLOP over 2.1 MB of weights should take [0-9.]+ ms", said)
    return made


@pytest.mark.parametrize(
    ("gpu", "rows", "expected"),
    [
        (LARGE_GPU, "1", "cpu"),
        (LARGE_GPU, "batch", "cpu"),
        (LARGE_GPU, "1000", "vulkan"),
        (TWO_COMPUTE_UNITS, "1000", "cpu"),
    ],
)
def test_the_faster_one_is_taken(machine, gpu, rows, expected):
    machine.set_speeds(cpu=LAPTOP_CPU, vulkan=gpu)
    assert machine.choice(rows) == expected


def test_a_named_device_is_taken(machine):
    machine.set_speeds(cpu=LAPTOP_CPU, vulkan=TWO_COMPUTE_UNITS)
    assert machine.choice(1, "--device", "0") == "vulkan"


def test_damaged_speeds_are_measured_again(machine):
    machine.set_speeds(cpu="", vulkan="nan -1")
    machine.choice(1)
    for path in machine.folder.glob("speeds/*"):
        assert all(float(figure) > 0 for figure in path.read_text().split()[:2])


@pytest.mark.parametrize("call", ["vkCreateDevice", "vkAllocateMemory", "vkCreateComputePipelines"])
def test_the_cpu_takes_what_the_gpu_cannot_load(machine, call):
    machine.set_speeds(cpu=LAPTOP_CPU, vulkan=LARGE_GPU)
    done = machine.inspect(1000, PRETEND_GPU=call)
    assert "cannot load the model" in done.stderr and "using cpu instead" in done.stderr
    assert "Placement: 2 on cpu" in done.stdout


def test_a_gpu_that_cannot_be_timed_is_not_taken(tmp_path):
    said = Machine(tmp_path).inspect(1000, HIDE_TIMESTAMPS="1").stdout
    assert "auto takes cpu, because the GPU's speed is unknown" in said


def test_a_decoder_moves_to_the_cpu_too(machine):
    onnx.save(fused_llama(), path := machine.folder / "decoder.onnx")
    script = f"import nybble; print(nybble.Decoder({str(path)!r}, device=0).step([1, 2]).shape)"
    done = machine.run(sys.executable, "-c", script, PRETEND_GPU="vkAllocateMemory")
    assert "using cpu instead" in done.stderr
