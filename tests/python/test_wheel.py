"""pip's two ways in, from clean virtual environments of the system's Python. They take minutes."""

import os
import shutil
import sys

import pytest

from installed import (
    BARE,
    HAS_CUDA_MODULE,
    ROOT,
    RUNS_SLOW_TESTS,
    assert_runs_a_model,
    assert_self_contained,
    output_of,
)

pytestmark = pytest.mark.skipif(not RUNS_SLOW_TESTS, reason="slow: set NYBBLE_TEST_ALL=1")


def users_variables():
    """What ./dev was started with, as pip needs the user's proxies, indexes and cache folder."""
    ours = ("PYTHON", "CMAKE_", "CCACHE_BASEDIR", "VK_", "NYBBLE_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    folders = env["PATH"].split(os.pathsep)
    return env | {"PATH": os.pathsep.join(folders[folders.index(f"{sys.prefix}/bin") + 1 :])}


def make_environment(folder):
    env = users_variables()
    output_of(shutil.which("python3", path=env["PATH"]), "-m", "venv", folder, env=env)
    return lambda *words: output_of(folder / "bin" / "pip", *words, env=env, cwd=folder)


def assert_works(environment, folder):
    [package] = environment.glob("lib/*/site-packages/nybble")
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    assert (package / "libnybble_cuda.so").exists() == HAS_CUDA_MODULE
    for binary in (package / "nybble", *package.glob("*.so")):
        assert_self_contained(binary)
    command, python = environment / "bin" / "nybble", environment / "bin" / "python"
    assert_runs_a_model(folder, [command], python, BARE)


def test_a_wheel_works_in_another_environment(tmp_path):
    make_environment(tmp_path / "builder")("wheel", "--no-deps", "-w", tmp_path, ROOT)
    [wheel] = tmp_path.glob("nybble-*.whl")
    shutil.rmtree(tmp_path / "builder")
    make_environment(tmp_path / "user")("install", wheel)
    assert_works(tmp_path / "user", tmp_path)


def test_pip_installs_the_last_commit(tmp_path):
    make_environment(tmp_path / "user")("install", f"git+{ROOT.as_uri()}")
    assert_works(tmp_path / "user", tmp_path)
