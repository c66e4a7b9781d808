"""No command destroys what it reads, and no change to a file gives a wrong result."""

import os
import pickle
import resource
import shutil
import subprocess
import threading

import numpy as np
import onnx
import pytest

import nybble
from graphs import make_model, normal

X = normal(3, 64)
RUN = "run m.onnx --backend cpu --input"
QUANTIZE = "quantize m.onnx --scheme int4"
BENCH = "bench --backend reference --warmup 0 --iterations 1"
CHECK = "check --backend reference"


def product(seed=0):
    return make_model(
        "(float[N,64] x) => (float y) { y = MatMul(x, w) }", w=normal(64, 64, seed=seed)
    )


def save_apart(model, path, location="w.json"):
    """onnx appends to the file of external data, so that is made afresh."""
    (path.parent / location).unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)


def command(folder, arguments, **options):
    return subprocess.run(
        ["nybble", *arguments.split()], cwd=folder, capture_output=True, **options
    )


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(tmp_path):
    save_apart(product(), tmp_path / "m.onnx")
    (tmp_path / "samples/more").mkdir(parents=True)
    for name in ("x.npy", "y.npy", "q.onnx.data", "in.json", "samples/more/a.npy"):
        with (tmp_path / name).open("wb") as file:
            np.save(file, X)
    (tmp_path / "neg").mkdir()
    for name in ("cases.csv", "neg/model.onnx"):
        (tmp_path / name).write_text("neg: Neg(f32[2])\n")
    (tmp_path / "case/test_data_set_0").mkdir(parents=True)
    save_apart(product(), tmp_path / "case/model.onnx")
    (tmp_path / "case/test_data_set_0/input_0.pb").write_bytes(b"input")
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "soft.csv").symlink_to("m.onnx")
    (tmp_path / "dangling.csv").symlink_to("new.csv")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "m.onnx")
    (tmp_path / "input.csv").symlink_to("case/test_data_set_0/input_0.pb")
    return tmp_path


@pytest.mark.parametrize(
    "arguments",
    [
        f"{RUN} x=x.npy --output out --profile m.onnx",
        f"{RUN} x=x.npy --output out --profile here/w.json",
        f"{RUN} x=x.npy --output out --profile x.npy",
        f"{RUN} x=y.npy --output .",
        f"{RUN} x=y.npy --output new/../here",
        f"{RUN} x=x.npy --output out --profile here/out/./y.npy",
        f"{QUANTIZE} --calibration y.npy -o y.npy",
        f"{QUANTIZE} --calibration samples -o samples/more/a.npy",
        f"{QUANTIZE} --calibration q.onnx.data -o q.onnx --external-data",
        f"{QUANTIZE} -o w.json",
        f"{QUANTIZE} -o hard.csv",
        f"{BENCH} m.onnx --report w.json",
        f"{BENCH} m.onnx --profile soft.csv",
        f"{BENCH} m.onnx --input x=in.json --report in.json",
        f"{BENCH} --suite cases.csv --input x=in.json --report in.json",
        f"{BENCH} --suite cases.csv --report cases.csv",
        f"{BENCH} --suite cases.csv --baseline in.json --report ./in.json",
        f"{BENCH} --suite cases.csv --report new.json --profile here/new.json",
        f"{BENCH} --suite neg/model.onnx --save .",
        f"{CHECK} m.onnx --report soft.csv",
        f"{CHECK} m.onnx --report hard.csv",
        f"{CHECK} m.onnx --report w.json",
        f"{CHECK} m.onnx --input x=in.json --report in.json",
        f"{CHECK} --cases cases.csv --report cases.csv",
        f"{CHECK} --cases cases.csv --report new.csv --report dangling.csv",
        f"{CHECK} --onnx-cases case --report case/w.json",
        f"{CHECK} --onnx-cases case --report input.csv",
    ],
)
def test_no_command_writes_over_an_input_or_another_output(folder, arguments):
    before = contents_of(folder)
    done = command(folder, arguments, text=True)
    assert done.returncode == 1
    assert "would replace" in done.stderr or "are the same file" in done.stderr
    assert contents_of(folder) == before


def test_python_quantizes_over_no_sample(folder):
    with pytest.raises(nybble.InvalidArgumentError, match="would replace the input"):
        nybble.quantize(folder / "m.onnx", folder / "here/y.npy", calibration=folder / "y.npy")
    np.testing.assert_array_equal(np.load(folder / "y.npy"), X)


@pytest.mark.parametrize("fault", ["die", "fail", "die without links"])
def test_a_model_and_its_data_are_replaced_together(tmp_path, fault):
    """At each step that changes a folder, in turn, the process dies or the disk is full."""
    library = os.path.dirname(shutil.which("nybble")) + "/../tests/faults/libfailing_disk.so"
    arguments = f"{QUANTIZE} --external-data --backend cpu -o out/q.onnx"

    def answer():
        return nybble.Session(tmp_path / "out/q.onnx", "cpu").run(None, {"x": X})[0].tobytes()

    answers = []
    for seed in (1, 0):
        onnx.save(product(seed), tmp_path / "m.onnx")
        (tmp_path / "out").mkdir(exist_ok=True)
        assert command(tmp_path, arguments).returncode == 0
        assert sorted(os.listdir(tmp_path / "out")) == ["q.onnx", "q.onnx.data"]
        answers.append(answer())
        shutil.copytree(tmp_path / "out", tmp_path / f"from {seed}")
    old, new = answers
    seen = []
    for step in range(1, 30):
        shutil.rmtree(tmp_path / "out")
        shutil.copytree(tmp_path / "from 1", tmp_path / "out")
        faults = {"LD_PRELOAD": library, "DISK_FAULT": fault, "DISK_FAULT_STEP": str(step)}
        done = command(tmp_path, arguments, env=os.environ | faults, text=True)
        seen.append(answer())
        if "disk fault" not in done.stderr:
            break
        if fault == "fail" and seen[-1] == old:
            assert done.returncode == 1 and len(os.listdir(tmp_path / "out")) == 2
    assert done.returncode == 0 and old != new
    assert set(seen) == {old, new}
    assert seen.count(old) >= 3 and seen.count(new) >= 3


def test_a_pickle_opens_only_on_the_files_that_it_had(tmp_path):
    save_apart(product(), path := tmp_path / "m.onnx")
    session = nybble.Session(path, "cpu")
    pickled = pickle.dumps(session)
    save_apart(product(), path)
    np.testing.assert_array_equal(
        pickle.loads(pickled).run(None, {"x": X}), session.run(None, {"x": X})
    )
    save_apart(product(seed=1), path)
    with pytest.raises(nybble.FileError, match="changed since the session was pickled"):
        pickle.loads(pickled)


def test_a_pickle_of_version_0_1_opens(tmp_path):
    save_apart(product(), path := tmp_path / "m.onnx")
    options = {"backend": "cpu", "threads": 0, "strict": False, "precision": "exact"}
    session = nybble.Session.__new__(nybble.Session)
    session.__setstate__({"model": path, "options": options | {"device": None, "variant": ""}})
    np.testing.assert_allclose(session.run(None, {"x": X})[0], X @ normal(64, 64), atol=1e-4)


def rewrite(path):
    times = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


CHANGES = {
    "touch": lambda path: os.utime(path, (1, 1)),
    "copy": lambda path: path.write_bytes(path.read_bytes()),
    "delete": os.unlink,
    "rewrite": rewrite,
    "truncate": lambda path: os.truncate(path, 0),
}


@pytest.mark.parametrize("name", ["m.onnx", "w.json"])
@pytest.mark.parametrize("change", CHANGES)
def test_an_open_session_keeps_its_model_or_says_that_it_is_gone(tmp_path, name, change):
    """Overriding an initializer makes the session read its files again."""
    graph = "(float[N,64] x, float[64] b) => (float y) { p = MatMul(x, w) y = Add(p, b) }"
    save_apart(make_model(graph, w=normal(64, 64), b=normal(64)), tmp_path / "m.onnx")
    session = nybble.Session(tmp_path / "m.onnx", "cpu")
    CHANGES[change](tmp_path / name)
    [y] = session.run(None, {"x": X})
    np.testing.assert_allclose(y, X @ normal(64, 64) + normal(64), atol=1e-4)
    try:
        [y] = session.run(None, {"x": X, "b": X[0]})
        np.testing.assert_allclose(y, X @ normal(64, 64) + X[0], atol=1e-4)
    except nybble.FileError as error:
        assert change in ("rewrite", "truncate") and f"{name} has changed" in str(error)


def test_a_file_that_is_rewritten_during_loads_never_crashes_them(tmp_path):
    graph = "(float[N,64] x) => (float y) { y = MatMul(x, w) }"
    models = [make_model(graph, w=np.full((64, 8000), value, np.float32)) for value in (1, 2)]
    versions = [model.SerializeToString() for model in models]
    (path := tmp_path / "m.onnx").write_bytes(versions[0])
    is_done = threading.Event()

    def keep_rewriting():
        while not is_done.wait(0.002):
            versions.reverse()
            path.write_bytes(versions[0])

    (writer := threading.Thread(target=keep_rewriting)).start()
    try:
        for _ in range(60):
            try:
                [y] = nybble.Session(path, "cpu").run(None, {"x": np.ones((1, 64), np.float32)})
            except nybble.Error:
                continue
            assert np.unique(y).tolist() in ([64], [128])
    finally:
        is_done.set()
        writer.join()


def test_more_external_files_than_descriptors(tmp_path):
    weights = {f"w{i}": np.float32([i]) for i in range(1100)}
    model = make_model(
        f"(float[1] x) => (float y) {{ y = Concat<axis=0>(x, {', '.join(weights)}) }}", **weights
    )
    apart = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", **apart)
    np.save(tmp_path / "x.npy", np.float32([-1]))
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))  # noqa: E731
    assert command(tmp_path, f"{RUN} x=x.npy --output .", preexec_fn=limit).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.arange(-1, 1100))


@pytest.mark.parametrize("length", [None, "0"])
def test_external_data_without_a_length_takes_it_from_the_shape(tmp_path, length):
    graph = "(float[N,64] x) => (float y) { p = MatMul(x, w) y = Add(p, b) }"
    save_apart(make_model(graph, w=normal(64, 64), b=normal(64)), path := tmp_path / "m.onnx")
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data.remove(next(e for e in tensor.external_data if e.key == "length"))
        if length:
            tensor.external_data.add(key="length", value=length)
    path.write_bytes(model.SerializeToString())
    [y] = nybble.Session(path, "cpu").run(None, {"x": X})
    np.testing.assert_allclose(y, X @ normal(64, 64) + normal(64), atol=1e-4)
    os.truncate(tmp_path / "w.json", 64 * 64 * 4 + 8)
    with pytest.raises(nybble.InvalidModelError, match="past the end"):
        nybble.Session(path, "cpu")


def test_calibration_reads_a_whole_tree_and_says_what_it_skips(folder):
    samples = folder / "samples"
    with (samples / "B.NPY").open("wb") as plain, (samples / "more/c.Npz").open("wb") as archive:
        np.save(plain, X)
        np.savez(archive, x=X)
    (samples / "more/circle").symlink_to("..")
    for name in ("more/._a.npy", "cat.jpg"):
        (samples / name).write_text("no array")
    with pytest.warns(UserWarning, match=r"skipped .*cat\.jpg, .*\._a\.npy"):
        report = nybble.quantize(folder / "m.onnx", folder / "q", calibration=samples)
    assert report.calibration_samples == 3
    assert (
        b"skipped samples/cat.jpg"
        in command(folder, f"{QUANTIZE} --calibration samples -o q").stderr
    )


def test_calibration_refuses_zeros(folder):
    for scheme in ("static_int8", "int4"):
        with pytest.raises(nybble.InvalidArgumentError, match="all zeros"):
            nybble.quantize(folder / "m.onnx", folder / "q", scheme, [0 * X, -0.0 * X])
    assert not (folder / "q").exists()
    report = nybble.quantize(folder / "m.onnx", folder / "q", calibration=[0 * X, X, 0 * X])
    assert report.snr_db > 30
    graph = "(float[N,64] x, float[N,64] h) => (float y) { s = Add(x, h) y = MatMul(s, w) }"
    model = make_model(graph, w=normal(64, 64)).SerializeToString()
    with pytest.warns(UserWarning, match="input 'h' is all zeros"):
        nybble.quantize(model, folder / "q", calibration=[{"x": X, "h": 0 * X}])


def test_no_name_steers_the_terminal(tmp_path):
    name = "é\x1b[2J\x9b2J\x85\u202e\u2066\u200f~"
    model = product()
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = name
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(b"~", b"\x9b"))
    np.save(tmp_path / "x.npy", X)
    for arguments in [
        "inspect m.onnx --graph --backend cpu",
        f"{RUN} x=x.npy --output out",
        f"{QUANTIZE} -o q.onnx",
        f"{BENCH} m.onnx",
    ]:
        shown = command(tmp_path, arguments).stdout.decode()
        assert "é?[2J?2J?????" in shown and shown.replace("\n", "").isprintable(), arguments
    model.graph.node[0].op_type = name
    with pytest.raises(nybble.UnsupportedError, match="é") as refusal:
        nybble.Session(model.SerializeToString(), "cpu")
    assert str(refusal.value).isprintable()
