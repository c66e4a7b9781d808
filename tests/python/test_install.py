"""What `cmake --install` gives, and the wheel's contents. test_wheel.py has pip build the wheel."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import nybble
from decoders import fused_llama
from installed import (
    BARE,
    BUILD,
    HAS_CUDA_MODULE,
    ROOT,
    assert_runs_a_model,
    assert_self_contained,
    classifier,
    install_and_move,
    output_of,
    scores_of,
)

EXAMPLES = ROOT / "examples" / "embed"
WARNINGS = "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror"


@pytest.fixture
def library(prefix):
    [found] = prefix.rglob("libnybble.so")
    return found


def assert_classifies(program, folder, env=BARE):
    onnx.save(classifier(), folder / "model.onnx")
    [scores] = scores_of(np.full((1, 3, 224, 224), 0.5, np.float32))
    _, best, _, score, _, _ = output_of(program, folder / "model.onnx", env=env).split()
    assert (int(best), float(score)) == (scores.argmax(), pytest.approx(scores.max(), rel=1e-4))
    failed = subprocess.run([program, "lost.onnx"], env=env, capture_output=True, check=False)
    assert failed.returncode == 1
    assert failed.stderr.startswith(b"NYBBLE_FILE_NOT_FOUND: cannot open lost.onnx")


def test_the_examples_build_with_find_package(prefix, tmp_path):
    flags = [f"-DCMAKE_{language}_FLAGS={WARNINGS}" for language in ("C", "CXX")]
    output_of(
        "cmake", "-GNinja", "-S", EXAMPLES, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", *flags
    )
    output_of("cmake", "--build", tmp_path)
    for name in ("best_class_c", "best_class_cpp"):
        assert_classifies(tmp_path / name, tmp_path)
    onnx.save(fused_llama(), tmp_path / "llm.onnx")
    tokens = nybble.Decoder(tmp_path / "llm.onnx", "cpu").generate([5, 6], 16, top_p=1, seed=1)
    printed = output_of(tmp_path / "generate", tmp_path / "llm.onnx", "5", "6", env=BARE)
    assert list(map(int, printed.split())) == list(tokens)


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="pkg-config is not installed")
def test_the_c_example_builds_with_pkg_config(library, tmp_path):
    search = BARE | {"PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    flags = shlex.split(
        output_of(shutil.which("pkg-config"), "--cflags", "--libs", "nybble", env=search)
    )
    compiler = shutil.which("cc", path=os.defpath) or "cc"  # The system's own, if it has one.
    program = tmp_path / "best_class"
    output_of(
        compiler, "-std=c99", *WARNINGS.split(), EXAMPLES / "best_class.c", *flags, "-o", program
    )
    assert_classifies(program, tmp_path, BARE | {"LD_LIBRARY_PATH": str(library.parent)})


def test_exactly_the_declared_functions_are_exported(prefix, library):
    headers = "".join(path.read_text() for path in (prefix / "include" / "nybble").glob("*.h"))
    declared = re.findall(r"^NYBBLE_API [^(]*?(\w+)\(", headers, re.MULTILINE)
    nm = output_of("c++", "-print-prog-name=nm").strip()
    exported = output_of(nm, "--dynamic", "--defined-only", "--format=just-symbols", library)
    assert sorted(exported.split()) == sorted(declared) and "nybble_session_run" in declared


def test_the_products_are_small_and_need_nothing_else(prefix, library, tmp_path):
    assert library.stat().st_size < 12_000_000
    modules = list(library.parent.glob("libnybble_cuda.so"))
    assert len(modules) == HAS_CUDA_MODULE
    for binary in (library, prefix / "bin" / "nybble", *modules):
        assert_self_contained(binary)
    for path in [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]:
        assert not re.search(f"{re.escape(str(BUILD))}|/first|/usr/local", path.read_text())
    assert_runs_a_model(tmp_path, [prefix / "bin" / "nybble"])


def test_tensors_have_the_layout_in_dlpacks_own_header(prefix):
    header = Path(sys.prefix, "include/ATen/dlpack.h")  # PyTorch's copy.
    checks = ["sizeof(nybble_tensor) == sizeof(DLTensor)"]
    fields = [
        "data",
        "ndim",
        "dtype.code",
        "dtype.bits",
        "dtype.lanes",
        "shape",
        "strides",
        "byte_offset",
    ]
    renamed = {"device.type": "device.device_type", "device.index": "device.device_id"}
    for ours, theirs in ({field: field for field in fields} | renamed).items():
        checks.append(f"offsetof(nybble_tensor, {ours}) == offsetof(DLTensor, {theirs})")
        checks.append(f"sizeof(nybble_tensor{{}}.{ours}) == sizeof(DLTensor{{}}.{theirs})")
    numbers = {
        name.upper().replace("_", ""): name for name in re.findall(r"kDL\w+", header.read_text())
    }
    ours = (prefix / "include/nybble/common.h").read_text()
    for kind, name in re.findall(r"NYBBLE_(DTYPE|DEVICE)_(?!ERROR)(\w+) =", ours):
        checks.append(f"+NYBBLE_{kind}_{name} == +{numbers['KDL' + name.replace('_', '')]}")
    source = "".join(f"static_assert({check});\n" for check in checks)
    headers = ["-include", header, "-include", "nybble/nybble.h", f"-I{prefix}/include"]
    output_of("c++", "-fsyntax-only", *headers, "-xc++", "-", input=source)


def test_the_wheels_contents_work_outside_the_checkout(tmp_path):
    site = install_and_move(tmp_path, "--component", "wheel")
    names = {path.name for path in (site / "nybble").iterdir()}
    assert {"py.typed", "_native.pyi"} <= names and os.listdir(site) == ["nybble"]
    assert ("libnybble_cuda.so" in names) == HAS_CUDA_MODULE
    for binary in (site / "nybble" / "nybble", *site.rglob("*.so")):
        assert_self_contained(binary)
    env = BARE | {"PYTHONPATH": str(site), "VK_DRIVER_FILES": "/none"}
    assert_runs_a_model(tmp_path, [sys.executable, "-m", "nybble"], sys.executable, env)
