import os
import subprocess

import numpy as np
import onnx
import pytest

from graphs import make_model, normal

X = normal(2, 3)


@pytest.fixture
def nybble(tmp_path):
    onnx.save(
        make_model("(float[N,3] x) => (float y) { a = Neg(x) y = Relu(a) }"),
        tmp_path / "model.onnx",
    )
    np.save(tmp_path / "x.npy", X)

    def run(arguments, **environment):
        command = ["nybble", *arguments.split()]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )

    return run


def test_devices_lists_every_backend(nybble):
    result = nybble("devices")
    assert result.returncode == 0
    assert {"reference", "cpu", "vulkan"} <= {
        line.split(" ")[0] for line in result.stdout.splitlines()
    }


def test_the_model_may_follow_a_list(nybble, tmp_path):
    assert nybble("run --input x=x.npy model.onnx --output out --backend cpu").returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), np.maximum(-X, 0))
    assert "[5,3]" in nybble("inspect --shape x=5x3 model.onnx --backend cpu").stdout


@pytest.mark.parametrize("fault", ["--filter nothing", "--report missing/r.json"])
def test_a_check_that_cannot_start_keeps_the_old_reports(nybble, tmp_path, fault):
    for name in ("r.csv", "r.json"):
        (tmp_path / name).write_text("old")
    assert nybble(f"check model.onnx --flow cpu --report r.csv --report r.json {fault}").returncode
    assert [(tmp_path / name).read_text() for name in ("r.csv", "r.json")] == ["old", "old"]


def test_a_long_output_name_is_cut_between_characters(nybble, tmp_path):
    model = onnx.load(tmp_path / "model.onnx")
    model.graph.output[0].name = model.graph.node[-1].output[0] = "a" + "é" * 200
    onnx.save(model, tmp_path / "model.onnx")
    nybble("run model.onnx --input x=x.npy --output out --backend cpu")
    assert os.listdir(tmp_path / "out") == ["a" + "é" * 99 + ".npy"]


def test_a_bare_case_may_have_a_subgraph():
    case = "x=f32[2]; If(bool[], then_branch={: Neg(x)}, else_branch={: Abs(x)})"
    assert subprocess.run(["nybble", "bench", "--list", "--case", case]).returncode == 0


def test_inspect_shows_types_operators_and_placement(nybble, backend):
    result = nybble(f"inspect model.onnx --backend {backend} --shape x=5x3 --graph")
    lines = [line.split() for line in result.stdout.splitlines()]
    assert (
        ["x", "float32[5,3]"] in lines and ["Relu", "1"] in lines and ["a", "Neg", backend] in lines
    )
    assert "Elementwise<Neg,Max>" in result.stdout


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f4"), X.astype(np.float64)])
def test_run_reads_arrays_as_people_save_them(nybble, tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    result = nybble("run model.onnx --input x=x.npy --output out/new")
    assert result.returncode == 0
    assert ("converted input 'x' from float64 to float32" in result.stderr) == (array.itemsize == 8)
    np.testing.assert_array_equal(np.load(tmp_path / "out/new/y.npy"), (-X).clip(0), strict=True)


def test_output_names_cannot_leave_the_folder_or_collide(nybble, tmp_path):
    model = make_model("(float[N,3] x) => (float a, float b) { a = Neg(x) b = Abs(x) }")
    for node, output, name in zip(
        model.graph.node, model.graph.output, ["../y", ".._y"], strict=True
    ):
        node.output[0] = output.name = name
    onnx.save(model, tmp_path / "model.onnx")
    assert nybble("run model.onnx --input x=x.npy --output out").returncode == 0
    assert sorted(os.listdir(tmp_path / "out")) == [".._y.npy", ".._y_2.npy"]
    np.testing.assert_array_equal(np.load(tmp_path / "out/.._y_2.npy"), abs(X))


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("lost.onnx --input x=x.npy", 1, "cannot open lost.onnx: No such file"),
        ("x.npy --input x=x.npy", 1, "not an ONNX model"),
        ("model.onnx --input z=x.npy", 1, "no input named 'z'"),
        ("model.onnx", 1, "input 'x' (float32[N,3]) is missing"),
        ("model.onnx --input x=wide.npy", 1, "but is float32[2,4]"),
        ("model.onnx --input x=whole.npy", 1, "is int64, but must be float32"),
        ("model.onnx --input x=short.npy", 1, "truncated"),
        ("model.onnx --input x=model.onnx", 1, "not a .npy file"),
        ("model.onnx --input x=x.npy --shape x=2x4", 1, "cannot be [2,4]"),
        ("model.onnx --input x=x.npy --backend vulkan --device 99", 1, "99"),
        ("model.onnx --input x.npy", 2, "NAME=FILE.npy"),
        ("model.onnx --input x=x.npy --shape x=2by3", 2, "NAME=1x3x224x224"),
        ("model.onnx --input x=x.npy --backend abacus", 2, "abacus"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(nybble, tmp_path, arguments, status, cause):
    np.save(tmp_path / "wide.npy", normal(2, 4))
    np.save(tmp_path / "whole.npy", np.zeros((2, 3), np.int64))
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    result = nybble(f"run {arguments} --output out")
    assert (result.returncode, result.stdout) == (status, "")
    assert cause in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_without_a_vulkan_driver_only_vulkan_fails(nybble):
    no_driver = {"VK_DRIVER_FILES": "none.json", "VK_ADD_DRIVER_FILES": ""}
    run = "run model.onnx --input x=x.npy --output out"
    result = nybble(f"{run} --backend vulkan", **no_driver)
    assert (
        result.returncode == 1
        and "Vulkan driver" in result.stderr
        and result.stderr.count("\n") == 1
    )
    assert nybble(run, **no_driver).returncode == 0
    assert "vulkan is not available" in nybble("devices", **no_driver).stdout
