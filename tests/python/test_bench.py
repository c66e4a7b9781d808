"""`nybble bench` and `--profile` as a user meets them. No test depends on speed."""

import csv
import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphs import make_model

pytestmark = pytest.mark.slow

CONV = "conv: conv(in=8, out=16, size=12, kernel=3, pad=1)"
BRIEF = ["--warmup", 3, "--iterations", 10, "--warm", "--cache-size", 1]


def nybble(*arguments, status=0):
    done = subprocess.run(["nybble", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def report_of(folder, *arguments, status=0):
    path = folder / "report.json"
    nybble("bench", *arguments, "--report", path, status=status)
    return json.loads(path.read_text())


@pytest.fixture
def model(tmp_path):
    """Two inputs whose sizes vary together, and a node with a hostile name."""
    body = "m: x = f32[n=3,8]; y = f32[n=3,4]; Softmax(Add(MatMul(x, const f32[8,4]), y))"
    nybble("bench", "--case", body, "--save", tmp_path)
    proto = onnx.load(tmp_path / "m" / "model.onnx")
    proto.graph.node[0].name = '<script>"product"'
    onnx.save(proto, tmp_path / "=m.onnx")
    return tmp_path / "=m.onnx"


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_a_report_has_verified_times_by_launch_and_ceilings(tmp_path, backend):
    report = report_of(tmp_path, "--case", CONV, "--backend", backend, *BRIEF)
    assert report["format_version"] == 1 and report["build"].startswith("nybble ")
    assert report["device"]["backend"] == backend and report["method"]["cache"] == "warm"
    assert {"memory_gb_per_s", "float32_gop_per_s", "int8_gop_per_s"} <= set(report["ceilings"])
    assert all(peak > 0 for peak in report["ceilings"].values())
    (case,) = report["cases"]
    assert case["verified"] and case["reliable"] and case["values_checked"] == 12 * 12 * 16
    assert case["flops"] == 2 * 12 * 12 * 16 * 9 * 8
    assert 0 < case["compute_min_us"] <= case["compute_us"] <= case["total_us"]
    roles = {kernel["role"] for kernel in case["kernels"]}
    assert roles == ({"compute"} if backend == "cpu" else {"compute", "transfer"})


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_each_type_passes_through_a_real_kernel_unchanged(tmp_path, backend):
    line = "t type=f16|f32|bool|i8|u8|i32|i64: Transpose($type[3,5])"
    report = report_of(tmp_path, "--case", line, "--backend", backend, "--strict", *BRIEF)
    # An SNR of null is an infinite one.
    found = [(case["verified"], case["values_checked"], case["snr_db"]) for case in report["cases"]]
    assert found == [(True, 15, None)] * 7


def test_a_model_takes_files_and_shapes_and_names_stay_text(tmp_path, model):
    np.save(tmp_path / "x.npy", np.asfortranarray(np.ones((5, 8), ">f8")))
    files = ["--report", tmp_path / "r.csv", "--report", tmp_path / "r.html"]
    report = report_of(tmp_path, model, "--input", f"x={tmp_path}/x.npy", *files, *BRIEF)
    assert report["cases"][0]["description"].endswith("x is float32[5,8]; y is float32[5,4]")
    (row,) = csv.DictReader((tmp_path / "r.csv").open())
    assert row["name"] == "'=m" and float(row["compute_us"]) == report["cases"][0]["compute_us"]
    page = (tmp_path / "r.html").read_text()
    assert "<svg" in page and "&lt;script&gt;" in page and "<script" not in page
    assert "y is float32[7,4]" in str(report_of(tmp_path, model, "--shape", "x=7x8", *BRIEF))


@pytest.mark.parametrize(
    ("shape", "node"),
    [
        ("8,1024,16,16", "GlobalAveragePool"),
        ("8,1024,2,2", "GlobalAveragePool"),
        ("1,16,32,32", "AveragePool<kernel_shape=[2,2], strides=[2,2]>"),
    ],
)
def test_a_fused_mean_may_round_a_tie_either_way(tmp_path, backend, shape, node):
    mean = make_model(
        f"""(uint8[{shape}] x) => (uint8 y) {{
            real = DequantizeLinear(x, s, z) mean = {node}(real)
            y = QuantizeLinear(mean, s, z) }}""",
        s=np.float32(0.0213),
        z=np.uint8(131),
    )
    onnx.save(mean, tmp_path / "mean.onnx")
    assert (
        "FAILED" not in nybble("bench", tmp_path / "mean.onnx", "--backend", backend, *BRIEF).stdout
    )


def test_both_tools_take_the_ties_of_a_quantized_pool_between_floats(tmp_path, backend):
    pool = make_model(
        """(float[1,16,32,32] x) => (float y) {
            a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z)
            c = AveragePool<kernel_shape=[2,2], strides=[2,2]>(b)
            d = QuantizeLinear(c, s, z) y = DequantizeLinear(d, s, z) }""",
        s=np.float32(0.05),
        z=np.uint8(128),
    )
    onnx.save(pool, path := tmp_path / "pool.onnx")
    assert "FAILED" not in nybble("bench", path, "--backend", backend, *BRIEF).stdout
    assert "Fail" not in nybble("check", path, "--backend", backend).stdout


def test_too_few_runs_mark_every_output_and_make_no_baseline(tmp_path):
    paths = [tmp_path / name for name in ("r.json", "r.csv", "r.html", "trace.json")]
    options = [f"--report={path}" for path in paths[:3]] + [f"--profile={paths[3]}"]
    done = nybble("bench", "--case", CONV, "--iterations", 1, *BRIEF[4:], *options)
    for output in [done.stdout, *(path.read_text() for path in paths)]:
        assert "unreliable" in output.lower()
    done = nybble("bench", "--case", CONV, "--baseline", paths[0], status=1)
    assert "cannot be a baseline: it is unreliable" in done.stderr


def test_a_baseline_sets_the_exit_status(tmp_path):
    arguments = ["--case", "int4(m=64, k=512, n=512)", "--backend", "reference", *BRIEF]
    report = report_of(tmp_path, *arguments)

    def against(scale, status):
        """No noise can bridge a factor of a thousand."""
        old = json.loads(json.dumps(report))
        case = old["cases"][0]
        case.update({key: value * scale for key, value in case.items() if key.endswith("_us")})
        (tmp_path / "old.json").write_text(json.dumps(old))
        return nybble("bench", *arguments, "--baseline", tmp_path / "old.json", status=status)

    assert "SLOWER" in against(1e-3, 1).stdout
    assert "1 faster" in against(1e3, 0).stdout
    report["device"]["name"] = "abacus"
    done = against(1e-3, 2)
    assert "differs in device or method (device: 'abacus' then" in done.stdout
    assert "SLOWER" not in done.stdout


def test_one_failing_case_costs_only_its_own_time(tmp_path):
    (tmp_path / "suite.txt").write_text("bad: Frobnicate(f32[2])\ngood: Relu(f32[2])\n")
    bad, good = report_of(tmp_path, "--suite", tmp_path / "suite.txt", *BRIEF, status=1)["cases"]
    assert not bad["verified"] and bad["compute_us"] is None and "Frobnicate" in bad["error"]
    assert good["verified"]


@pytest.mark.parametrize("command", ["run", "bench"])
def test_a_trace_names_the_nodes_behind_each_launch(tmp_path, model, command):
    inputs = [f"--input={name}={tmp_path}/m/{name}.npy" for name in "xy"]
    rest = ["--output", tmp_path] if command == "run" else BRIEF
    nybble(command, model, *inputs, *rest, "--backend", "cpu", "--profile", tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    launches = [event for event in events if event.get("cat") == "compute"]
    assert [event["args"]["nodes"] for event in launches] == [
        '<script>"product", Add_1',
        "Softmax_2",
    ]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(launches))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "give one of a model, --suite and --case"),
        (["--suite", "cnov"], 2, "--suite takes attention, conv"),
        (["--suite", "conv", "--filter", "zebra"], 2, "no case matches 'zebra'"),
        (["--suite", "conv", "--iterations", 0], 2, "--iterations 1 or more"),
        (["--suite", "conv", "--report", "r.txt"], 2, "--report takes a .json"),
        (["--suite", "conv", "--report", "/no/such/folder/r.json"], 1, "cannot write"),
        (["--suite", "conv", "--baseline", __file__], 1, "not valid JSON"),
        (["--case", "Relu(f32[2]"], 1, "expected ',' or ')' at the end"),
    ],
)
def test_mistakes_stop_it_before_any_timing(arguments, status, message):
    done = nybble("bench", *arguments, status=status)
    assert message in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


def test_the_peer_script_prints_peer_ours_and_ratio():
    script = Path(__file__).parents[2] / "bench" / "compare.py"
    arguments = [sys.executable, script, "cpu", "--filter", "int4_128x*", "--rounds", "1"]
    row = subprocess.check_output(arguments, text=True).splitlines()[-1]
    work, peer, peer_us, ours_us, ratio = (cell.strip() for cell in row.split("|")[1:6])
    assert (work, peer) == ("int4_128x2048x2048_g32", "ONNX Runtime")
    assert float(ratio) == pytest.approx(float(peer_us) / float(ours_us), abs=0.01)
