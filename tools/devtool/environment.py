"""The pinned toolchain and Python environment, kept in the user's cache folder."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import importlib.util
import json
import os
import platform
import shutil
import sys
import urllib.request
from collections.abc import Iterator, MutableMapping
from pathlib import Path

from .shell import CACHE, ROOT, DevError, announce, run

RATTLER = "py-rattler==0.30.0"
CONDA_STAMP = ".conda-installed"
# Its plugin is built with the oldest headers that serve, so that later releases load it too.
ONNXRUNTIME = ["onnxruntime-cpp ==1.24.2 *_cpu"]
PYPI_LIST = ROOT / "tools" / "pypi-packages.txt"


def conda_specs(section: str = "") -> list[str]:
    """All of the packages, or those of the paragraph under the comment `section`."""
    subdir = "aarch64" if platform.machine() == "aarch64" else "64"
    listing = (ROOT / "tools" / "conda-packages.txt").read_text()
    lines = (
        listing.split(f"# {section}\n")[1].split("\n\n")[0] if section else listing
    ).splitlines()
    return [line.format(subdir=subdir) for line in lines if line and not line.startswith("#")]


def prefix_for(specs: list[str]) -> Path:
    return CACHE / f"env-{hashlib.sha256(' '.join(specs).encode()).hexdigest()[:10]}"


PREFIX = prefix_for(conda_specs())
PYTHON = PREFIX / "bin" / "python"


def pip_command() -> list[str | Path]:
    """The system's pip, or pip's own wheel where the distribution leaves pip out."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    with urllib.request.urlopen("https://pypi.org/pypi/pip/25.0.1/json") as reply:
        release = next(f for f in json.load(reply)["urls"] if f["packagetype"] == "bdist_wheel")
    wheel, _ = urllib.request.urlretrieve(release["url"], CACHE / release["filename"])
    return [sys.executable, Path(wheel) / "pip"]


@contextlib.contextmanager
def set_up_lock() -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "set-up.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def is_installed(prefix: Path) -> bool:
    return (prefix / CONDA_STAMP).exists()


def install_conda_packages(specs: list[str], description: str, has_solver: bool = False) -> Path:
    prefix = prefix_for(specs)
    if is_installed(prefix):
        return prefix
    announce(f"Installing {description} into {prefix} (once)")
    env = dict(os.environ)
    if not has_solver:
        solver = CACHE / "solver"
        shutil.rmtree(solver, ignore_errors=True)
        quiet = {**os.environ, "PIP_ROOT_USER_ACTION": "ignore"}
        run([*pip_command(), "install", "--quiet", "--target", solver, RATTLER], quiet)
        env["PYTHONPATH"] = str(solver)
    run([sys.executable, Path(__file__).with_name("solve.py"), prefix, *specs], env)
    (prefix / CONDA_STAMP).touch()
    return prefix


def install_pypi_packages() -> None:
    announce("Installing ONNX, ONNX Runtime and the test tools (once)")
    options = ["--quiet", "--root-user-action=ignore", "--no-warn-script-location"]
    run([PYTHON, "-I", "-m", "pip", "install", *options, "-r", PYPI_LIST])


def set_up() -> None:
    """Installs what is missing. Stamps are written last, so an interrupted set-up resumes."""
    if sys.platform != "linux":
        raise DevError("./dev supports Linux; elsewhere, build with CMake")
    pypi_stamp = PREFIX / ".pypi-installed"
    with set_up_lock():
        install_conda_packages(conda_specs(), "the compiler, Vulkan and Python")
        install_conda_packages(ONNXRUNTIME, "ONNX Runtime's headers")
        if not pypi_stamp.exists() or pypi_stamp.read_text() != PYPI_LIST.read_text():
            install_pypi_packages()
            pypi_stamp.write_text(PYPI_LIST.read_text())


def prepend(env: MutableMapping[str, str], name: str, *paths: Path) -> None:
    env[name] = os.pathsep.join(filter(None, [*map(str, paths), env.get(name)]))


def add_toolchain(env: MutableMapping[str, str], prefix: Path) -> None:
    prepend(env, "PATH", prefix / "bin")
    prepend(env, "CMAKE_PREFIX_PATH", prefix)
    env["NYBBLE_ONNXRUNTIME_PREFIX"] = str(prefix_for(ONNXRUNTIME))
    env.setdefault("CCACHE_DIR", str(CACHE / "ccache"))
    env["CCACHE_BASEDIR"] = str(ROOT)  # Lets several checkouts share compiled objects.
    env["CCACHE_NOHASHDIR"] = "1"


def variables(build: Path) -> dict[str, str]:
    """The process environment with the toolchain, `build`'s products and software Vulkan."""
    env = dict(os.environ)
    env.pop("PYTHONHOME", None)
    add_toolchain(env, PREFIX)
    prepend(env, "PATH", build / "bin")
    prepend(env, "PYTHONPATH", build / "python")
    # Added to the system's drivers, so that a real GPU still comes first.
    prepend(env, "VK_ADD_DRIVER_FILES", *(PREFIX / "share/vulkan/icd.d").glob("lvp_icd*.json"))
    prepend(env, "VK_ADD_LAYER_PATH", PREFIX / "share/vulkan/explicit_layer.d")
    env.setdefault("NYBBLE_VULKAN_LOADER", str(PREFIX / "lib/libvulkan.so.1"))
    env["PYTHONNOUSERSITE"] = "1"
    return env
