"""Arrays, baselines and case files as people and their tools save them."""

import json
import struct
import subprocess

import numpy as np
import onnx
import pytest

from graphs import make_model, normal, session_for

X = normal(2, 3, 4)
WAYS_TO_SAVE_TEXT = [
    ("utf-8-sig", "\r\n"),
    ("utf-8", "\r"),
    ("utf-16-le", "\r\n"),
    ("utf-16-be", "\n"),
]


def nybble(*arguments):
    return subprocess.run(["nybble", *map(str, arguments)], capture_output=True, text=True)


def run_identity(folder, dtype, save):
    """The model passes an array of that type through an operator that changes nothing."""
    graph = f"({dtype}[A,B,C] x) => ({dtype} y) {{ y = Concat<axis=0>(x) }}"
    onnx.save(make_model(graph), folder / "m.onnx")
    with (folder / "x.npy").open("wb") as file:
        save(file)
    return nybble(
        "run", folder / "m.onnx", f"--input=x={folder}/x.npy", "--output", folder, "--backend=cpu"
    )


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    ("dtype", "array"),
    [
        ("float", np.asfortranarray(X).astype(">f8")),
        ("float", X.astype(np.float16)[:, ::-1, ::2]),
        ("float", X.T[:, :0]),
        ("int64", (X * 99).astype(">i4").transpose(1, 2, 0)),
        ("int64", X > 0),
    ],
)
def test_an_array_keeps_its_values(tmp_path, dtype, array, version):
    done = run_identity(
        tmp_path, dtype, lambda file: np.lib.format.write_array(file, array, version)
    )
    assert done.returncode == 0, done.stderr
    expected = array.astype(np.float32 if dtype == "float" else np.int64)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "array", "cause"),
    [
        ("float", X.astype("bfloat16"), "not a plain number; save it as float32"),
        ("float", X.astype(object), "not a plain number"),
        ("float", X.astype(np.complex64), "'<c8' is not a plain number"),
        ("float", np.full((1, 1, 1), 1e300), "holds 1e+300, which does not fit in float32"),
        ("int32", np.full((1, 1, 1), 2**31), "does not fit in int32"),
        ("float", np.zeros([1] * 17), "rank is over the limit of 16"),
    ],
)
def test_an_array_that_cannot_keep_its_values_is_refused(tmp_path, dtype, array, cause):
    done = run_identity(tmp_path, dtype, lambda file: np.save(file, array))
    assert done.returncode == 1 and cause in done.stderr and "x.npy" in done.stderr


def test_any_byte_but_zero_is_true(tmp_path):
    flags = np.uint8([0, 1, 2, 255]).view(bool).reshape(1, 1, 4)
    assert run_identity(tmp_path, "bool", lambda file: np.save(file, flags)).returncode == 0
    assert np.load(tmp_path / "y.npy").tobytes() == bytes([0, 1, 1, 1])
    model = make_model("(bool[4] x) => (bool y) { y = Xor(x, flags) }", flags=flags)
    [y] = session_for(model).run(None, {"x": np.ones(4, bool)})
    assert y.tobytes() == bytes([1, 0, 0, 0])


def test_odd_paths_and_names(tmp_path):
    folder = tmp_path / "Mes modèles = 模型"
    folder.mkdir()
    model = make_model("(float[2,3,4] x) => (float a, float b) { a = Neg(x) b = Abs(x) }")
    name = "/encoder/in.0:0=é"
    model.graph.input[0].name = name
    for node, output, renamed in zip(
        model.graph.node, model.graph.output, [f"{tmp_path}/a", "é" * 150], strict=True
    ):
        node.input[0] = name
        node.output[0] = output.name = renamed
    onnx.save(model, folder / "le modèle.onnx")
    np.save(folder / "a=b é.npy", X)
    out = folder / "les résultats"
    arguments = ["--input", f"{name}={folder}/a=b é.npy", "--output", out, "--backend=cpu"]
    assert nybble("run", folder / "le modèle.onnx", *arguments).returncode == 0
    assert list(tmp_path.iterdir()) == [folder]
    for path, expected in zip(sorted(out.iterdir()), [-X, abs(X)], strict=True):
        np.testing.assert_array_equal(np.load(path), expected)


def test_members_of_an_archive_cannot_share_their_bytes(tmp_path):
    onnx.save(
        make_model("(float[N,64] x) => (float y) { y = MatMul(x, w) }", w=normal(64, 64)),
        tmp_path / "m.onnx",
    )
    np.savez(tmp_path / "x.npz", x=normal(64, 64))
    archive = (tmp_path / "x.npz").read_bytes()
    start, end = archive.rindex(b"PK\1\2"), archive.rindex(b"PK\5\6")
    directory = archive[start:end] * 100
    ending = archive[end : end + 12] + struct.pack("<IIH", len(directory), start, 0)
    (tmp_path / "x.npz").write_bytes(archive[:start] + directory + ending)
    arguments = ["--scheme=static_int8", "--calibration", tmp_path / "x.npz", "-o", tmp_path / "q"]
    assert "or a damaged one" in nybble("quantize", tmp_path / "m.onnx", *arguments).stderr


def save_text(path, text, encoding, newline):
    mark = "\ufeff" if encoding.startswith("utf-16") else ""
    path.write_text(mark + text, encoding, newline=newline)


@pytest.mark.parametrize(("encoding", "newline"), WAYS_TO_SAVE_TEXT)
def test_a_case_file_reads_the_same(tmp_path, encoding, newline):
    text = "é€🙂\tn=2|3: Neg(  # the rest follows\n\tf32[$n])\n\nlast: Abs(f32[1])"
    save_text(tmp_path / "cases.txt", text, encoding, newline)
    listing = nybble("bench", "--list", "--suite", tmp_path / "cases.txt").stdout
    assert " ".join(listing.split()) == (
        "é€🙂_2: Neg( f32[2]) é€🙂_3: Neg( f32[3]) last: Abs(f32[1])"
    )


BENCH = ["bench", "--case=Neg(f32[8])", "--backend=reference", "--warmup=3", "--iterations=10"]


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """A million times slower than any run, so that reading its times shows."""
    path = tmp_path_factory.mktemp("baseline") / "old.json"
    assert nybble(*BENCH, "--report", path).returncode == 0
    report = json.loads(path.read_text())
    case = report["cases"][0]
    case.update({key: value * 1e6 for key, value in case.items() if key.endswith("_us")})
    return json.dumps(report, indent=2)


@pytest.mark.parametrize(("encoding", "newline"), WAYS_TO_SAVE_TEXT)
def test_a_baseline_reads_the_same(tmp_path, baseline, encoding, newline):
    save_text(tmp_path / "old.json", baseline, encoding, newline)
    assert "1 faster" in nybble(*BENCH, "--baseline", tmp_path / "old.json").stdout


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"warmup": 3', '"warmup": 1e300', "'warmup' is 1e+300, which is out of range"),
        ('"wall_us": ', '"wall_us": -', "'wall_us' is -"),
        ('"format_version": 1', '"format_version": ' + "[" * 10**5 + "]" * 10**5, "nested over"),
    ],
    ids=["huge", "negative", "deep"],
)
def test_a_damaged_baseline_is_refused(tmp_path, baseline, old, new, cause):
    (tmp_path / "old.json").write_text(baseline.replace(old, new))
    done = nybble(*BENCH, "--baseline", tmp_path / "old.json")
    assert done.returncode == 1 and "old.json cannot be a baseline" in done.stderr
    assert cause in done.stderr
