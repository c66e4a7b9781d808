"""`nybble check`: the suite itself, and what a faulty backend and odd names do to its reports."""

import csv
import json
import shlex
import shutil
import subprocess
import time
from html.parser import HTMLParser

import junitparser
import numpy as np
import onnx
import pytest

from graphs import make_model, normal
from onnx_cases import node_cases, write_case

SCHEMES = ["", "_static_int8", "_dynamic_int8", "_int4"]
STATIC_OPERATORS = {"Conv", "MatMul", "Gemm", "Add", "Mul", "Concat", "MaxPool", "AveragePool"} | {
    "GlobalAveragePool", "Relu", "Clip", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Gelu"
}  # fmt: skip

# tests/harness/faulty_check/main.cc says which operator sets off which fault.
FAULTS = """
test_add_dtype dtype=int32 size=5: Add($dtype[$size], $dtype[$size])
test_floor: Floor(f32[40])
test_load: Invented(f32[40])
test_ceil: Ceil(f32[40])
test_sin: Sin(f32[40])
test_cos: Cos(f32[40])
test_erf: Erf(f16[40])
test_tanh: Tanh(f32[40])
test_layer_normalization: LayerNormalization(f32[3,40], const f32[40])
test_conv: Conv(f32[1,4,9,9], const f32[8,4,3,3])
test_matmul: MatMul(Gather(const f32[4,8], input i64{1,9}), const f32[8,8])
test_relu: Relu(f32[40])
test_add_cancels: Add(f32[40]~1000..1001, f32[40]~-1001..-1000)
"""
EXPECTED = {
    "test_add_dtype_int32_5_faulty": "Success (Delegated)",
    "test_add_dtype_int32_5_faulty_static_int8": "Skipped",
    "test_floor_faulty": "Success (Undelegated)",
    "test_load_faulty": "Fail (Load)",
    "test_matmul_faulty_static_int8": "Fail (Quantize)",
    "test_ceil_faulty": "Fail (Lowering)",
    "test_sin_faulty": "Fail (Run)",
    "test_cos_faulty": "Fail (Crash)",
    "test_erf_faulty": "Fail (Timeout)",
    "test_tanh_faulty": "Fail (Output Mismatch)",
    "test_layer_normalization_faulty": "Fail (Output Mismatch)",
    "test_conv_faulty": "Success (Delegated)",
    "test_conv_faulty_static_int8": "Fail (Output Mismatch)",
    "test_add_cancels_faulty_static_int8": "Fail (Output Mismatch)",
    "test_relu_faulty": "Success (Delegated)",
}


def run(*words, cwd=None):
    return subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


def results_of(path):
    return {row["Test ID"]: row["Result"] for row in read_table(path)}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links, self.ids = set(), [], set(), set()
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links.update(value for key, value in attrs if key in ("href", "src"))
        self.ids.update(f"#{value}" for key, value in attrs if key == "id")

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
def test_the_suite_passes_and_runs_quantized(backend, tmp_path):
    result = run("nybble", "check", "--backend", backend, "--report", tmp_path / "report.json")
    assert result.returncode == 0, result.stdout + result.stderr
    tests = json.loads((tmp_path / "report.json").read_text())["tests"]
    delegated = {backend + scheme: set() for scheme in SCHEMES}
    for test in tests:
        if test["result"] == "Success (Delegated)":
            delegated[test["flow"]].add(test["operator"])
    assert len({test["id"] for test in tests}) == len(tests) > 4 * 500
    assert delegated[f"{backend}_static_int8"] >= STATIC_OPERATORS
    for scheme in ("dynamic_int8", "int4"):
        assert delegated[f"{backend}_{scheme}"] >= {"MatMul", "Gemm", "Gather"}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    (folder / "cases.txt").write_text(FAULTS)
    reports = [f"report.{kind}" for kind in ("csv", "tsv", "json", "xml", "html", "md")]
    (folder / "summary").write_text(run("faulty_check", "cases.txt", *reports, cwd=folder).stdout)
    return folder


@pytest.mark.parametrize("name", ["report.csv", "report.tsv"])
def test_each_fault_has_its_result_and_costs_one_row(faulty, name):
    rows = {row["Test ID"]: row for row in read_table(faulty / name)}
    assert len(rows) == 2 * FAULTS.count("\ntest_")
    assert {key: rows[key]["Result"] for key in EXPECTED} == EXPECTED
    first = list(rows["test_add_dtype_int32_5_faulty"].items())
    assert first[1:7] == [
        ("Test Case", "test_add_dtype"),
        ("Backend", "faulty"),
        ("Flow", "faulty"),
        ("Result", "Success (Delegated)"),
        ("Dtype", "int32"),
        ("Size", "5"),
    ]
    assert rows["test_sin_faulty"]["Error Message"].endswith('the device, "lost"\tat <last>')
    assert "run stage ended with signal 11" in rows["test_cos_faulty"]["Error Message"]
    assert "against float" in rows["test_add_cancels_faulty_static_int8"]["Error Message"]
    floor = rows["test_floor_faulty"]
    assert (floor["Undelegated Ops"], floor["Largest Error"]) == ("Floor", "0")
    assert 30 < float(rows["test_relu_faulty_static_int8"]["SNR Against Float (dB)"]) < 60


def test_junit_and_json_agree_with_the_table(faulty):
    table = results_of(faulty / "report.csv")
    report = json.loads((faulty / "report.json").read_text())
    assert {test["id"]: test["result"] for test in report["tests"]} == table
    assert sum(report["totals"].values()) == len(table)

    suites = list(junitparser.JUnitXml.fromfile(str(faulty / "report.xml")))
    cases = {case.name: case for suite in suites for case in suite}
    assert cases.keys() == table.keys()
    for name, result in table.items():
        assert cases[name].is_passed == result.startswith("Success")
        assert cases[name].is_skipped == (result == "Skipped")
        assert not result.startswith("Fail") or cases[name].result[0].type == result
    failed = sum(result.startswith("Fail") for result in table.values())
    assert sum(suite.failures + suite.errors for suite in suites) == failed


def test_summary_page_and_support_table(faulty):
    summary = (faulty / "summary").read_text()
    assert "rerun: nybble check --flow faulty --filter=test_cos_faulty\n" in summary
    assert "most often undelegated: Floor" in summary
    page = Page(faulty / "report.html")
    assert "faulty: <b>faulty</b>" in page.texts and "✗ 1 of 1" in page.texts
    assert page.links and page.links <= page.ids
    table = (faulty / "report.md").read_text()
    assert "| Add, Conv | yes | **fails** |" in table and "| Floor | no |  |" in table


def test_rows_are_written_as_they_finish(tmp_path):
    (tmp_path / "cases.txt").write_text("test_neg: Neg(f32[4])\ntest_erf n=1|2|3: Erf(f32[$n])")
    report = tmp_path / "report.csv"
    with subprocess.Popen(["faulty_check", "cases.txt", report], cwd=tmp_path) as process:
        while process.poll() is None and not (report.exists() and read_table(report)):
            time.sleep(0.02)
        process.kill()
    assert results_of(report) == {"test_neg_faulty": "Success (Delegated)"}


ODD_NAMES = ['a,"b"\n\tc', "<script>alert('x')</script>", "@sum", "-2+3", "+cmd", "=1+1"]


def test_model_check_names_the_first_node_that_diverges(tmp_path):
    steps = "a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) d = Softmax(c) e = Tanh(d)"
    model = make_model(
        f"(float[N,8] x) => (float y) {{ {steps} y = MatMul(e, w) }}", w=normal(8, 8)
    )
    for node, name in zip(model.graph.node, ODD_NAMES, strict=True):
        node.name = name
    onnx.save(model, tmp_path / "model.onnx")
    result = run("faulty_check", "model.onnx", "r.csv", "r.tsv", "r.xml", "r.html", cwd=tmp_path)
    assert f"the first node that diverges is '{ODD_NAMES[1]}' (Tanh)" in result.stdout

    for name in ("r.csv", "r.tsv"):
        rows = read_table(tmp_path / name)
        names = [*ODD_NAMES[:2], "'@sum", "'-2+3", "'+cmd", "'=1+1", "model"]
        assert [row["Test Case"] for row in rows] == names
        assert [i for i, row in enumerate(rows) if row["Result"].startswith("Fail")] == [1, 4, 6]
    (suite,) = junitparser.JUnitXml.fromfile(str(tmp_path / "r.xml"))
    assert list(suite)[1].name == f"{ODD_NAMES[1]}_2_faulty"
    page = Page(tmp_path / "r.html")
    assert "script" not in page.tags and f"{ODD_NAMES[1]}_2_faulty" in page.texts


def test_model_check_on_a_sound_backend(backend, tmp_path):
    graph = "(float[N,4,H,H] x) => (float y) { a = Conv(x, w) b = Relu(a) y = Softmax(b) }"
    onnx.save(make_model(graph, w=normal(8, 4, 3, 3)), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", normal(2, 4, 9, 9))
    for options in ("--input x=x.npy", f"--shape x=1x4x5x5 --flow {backend}_static_int8"):
        words = f"nybble check --backend {backend} --report r.csv {options} model.onnx".split()
        result = run(*words, cwd=tmp_path)
        assert result.returncode == 0 and "layers diverges" in result.stdout, result.stdout
        assert "Conv" in {row["Kernel"] for row in read_table(tmp_path / "r.csv")}


def test_onnx_cases_are_held_to_their_stored_outputs_and_can_be_rerun(tmp_path):
    cases = tmp_path / "my cases"
    for name in ("test_add", "test_sub", "test_reshape_one_dim", "test_sequence_insert_at_back"):
        write_case(node_cases()[name], cases)
    shutil.copy(cases / "test_add/test_data_set_0/output_0.pb", cases / "test_sub/test_data_set_0")
    report = tmp_path / "report.csv"
    result = run("nybble", "check", "--onnx-cases", cases, "--backend", "cpu", "--report", report)
    assert result.returncode == 1
    assert results_of(report) == {
        "test_add_cpu": "Success (Delegated)",
        "test_reshape_one_dim_cpu": "Success (Delegated)",
        "test_sequence_insert_at_back_cpu": "Fail (Load)",
        "test_sub_cpu": "Fail (Output Mismatch)",
    }
    rerun = run(*shlex.split(result.stdout.split("rerun: ")[-1].splitlines()[0]))
    assert rerun.returncode == 1 and "1 tests, 1 failed" in rerun.stdout
    assert "Fail (Output Mismatch): test_sub_cpu" in rerun.stdout


def test_filter_and_seed(tmp_path):
    def errors(seed):
        options = f"--flow cpu_int4 --filter test_gemm_f32_alpha* --seed {seed} --report r.csv"
        assert run("nybble", "check", *options.split(), cwd=tmp_path).returncode == 0
        return [row["SNR Against Float (dB)"] for row in read_table(tmp_path / "r.csv")]

    assert len(errors(1)) == 2 and errors(1) == errors(1) != errors(2)


@pytest.mark.parametrize(
    ("options", "status", "complaint"),
    [
        ("--flow tpu", 2, "tpu"),
        ("--flow cpu --backend vulkan", 2, "does not run on vulkan"),
        ("--report report.doc", 2, "must end in .csv"),
        ("model.onnx --onnx-cases .", 2, "only one of"),
        ("--flow cpu --report nowhere/report.csv", 1, "cannot write nowhere/report.csv"),
        ("--flow cpu --filter nothing", 1, "no test matches 'nothing'"),
        ("--flow cpu --variant imaginary", 1, "imaginary"),
        ("--onnx-cases .", 1, "has a model.onnx"),
        ("model.onnx", 1, "cannot open model.onnx"),
    ],
)
def test_errors(options, status, complaint, tmp_path):
    result = run("nybble", "check", *options.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (status, "")
    assert complaint in result.stderr and result.stderr.count("\n") == 1


def test_int8_activations_with_outliers_are_no_divergence(tmp_path):
    x, weights = normal(16, 256), normal(256, 64)
    x[:, ::32], weights[::32] = 50, 0
    model = make_model("(float[16,256] x) => (float y) { y = MatMul(x, w) }", w=weights)
    onnx.save(model, tmp_path / "float.onnx")
    np.save(tmp_path / "x.npy", x)
    run("nybble", "quantize", "float.onnx", "-o", "m.onnx", "--scheme=dynamic_int8", cwd=tmp_path)
    result = run("nybble", "check", "m.onnx", "--flow=cpu", "--input=x=x.npy", cwd=tmp_path)
    assert result.returncode == 0, result.stdout
