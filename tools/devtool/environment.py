"""The pinned toolchain and Python environment, kept in the user's cache folder."""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import json
import os
import platform
import shutil
import sys
import urllib.request
from pathlib import Path

from .shell import CACHE, ROOT, DevError, announce, run

RATTLER = "py-rattler==0.30.0"
PYPI_LIST = ROOT / "tools" / "pypi-packages.txt"


def conda_specs() -> list[str]:
    subdir = "aarch64" if platform.machine() == "aarch64" else "64"
    lines = (ROOT / "tools" / "conda-packages.txt").read_text().splitlines()
    return [line.format(subdir=subdir) for line in lines if line and not line.startswith("#")]


PREFIX = CACHE / f"env-{hashlib.sha256(' '.join(conda_specs()).encode()).hexdigest()[:10]}"
PYTHON = PREFIX / "bin" / "python"


def pip_command() -> list[str | Path]:
    """The system's pip, or pip's own wheel where the distribution leaves pip out."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    with urllib.request.urlopen("https://pypi.org/pypi/pip/25.0.1/json") as reply:
        release = next(f for f in json.load(reply)["urls"] if f["packagetype"] == "bdist_wheel")
    wheel, _ = urllib.request.urlretrieve(release["url"], CACHE / release["filename"])
    return [sys.executable, Path(wheel) / "pip"]


def install_conda_packages() -> None:
    announce(f"Installing the compiler, Vulkan and Python into {PREFIX} (once)")
    solver = CACHE / "solver"
    shutil.rmtree(solver, ignore_errors=True)
    quiet = {**os.environ, "PIP_ROOT_USER_ACTION": "ignore"}
    run([*pip_command(), "install", "--quiet", "--target", solver, RATTLER], quiet)
    run(
        [sys.executable, Path(__file__).with_name("solve.py"), PREFIX, *conda_specs()],
        {**os.environ, "PYTHONPATH": str(solver)},
    )


def install_pypi_packages() -> None:
    announce("Installing ONNX, ONNX Runtime and the test tools (once)")
    options = ["--quiet", "--root-user-action=ignore", "--no-warn-script-location"]
    run([PYTHON, "-I", "-m", "pip", "install", *options, "-r", PYPI_LIST])


def set_up() -> None:
    """Installs what is missing. Stamps are written last, so an interrupted set-up resumes."""
    if sys.platform != "linux":
        raise DevError("./dev supports Linux; elsewhere, build with CMake")
    conda_stamp = PREFIX / ".conda-installed"
    pypi_stamp = PREFIX / ".pypi-installed"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "set-up.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not conda_stamp.exists():
            install_conda_packages()
            conda_stamp.touch()
        if not pypi_stamp.exists() or pypi_stamp.read_text() != PYPI_LIST.read_text():
            install_pypi_packages()
            pypi_stamp.write_text(PYPI_LIST.read_text())


def prepend(env: dict[str, str], name: str, *paths: Path) -> None:
    env[name] = os.pathsep.join(filter(None, [*map(str, paths), env.get(name)]))


def variables(build: Path) -> dict[str, str]:
    """The process environment with the toolchain, `build`'s products and software Vulkan."""
    env = dict(os.environ)
    env.pop("PYTHONHOME", None)
    prepend(env, "PATH", build / "bin", PREFIX / "bin")
    prepend(env, "PYTHONPATH", build / "python")
    prepend(env, "CMAKE_PREFIX_PATH", PREFIX)
    # Added to the system's drivers, so that a real GPU still comes first.
    prepend(env, "VK_ADD_DRIVER_FILES", *(PREFIX / "share/vulkan/icd.d").glob("lvp_icd*.json"))
    prepend(env, "VK_ADD_LAYER_PATH", PREFIX / "share/vulkan/explicit_layer.d")
    env.setdefault("NYBBLE_VULKAN_LOADER", str(PREFIX / "lib/libvulkan.so.1"))
    env.setdefault("CCACHE_DIR", str(CACHE / "ccache"))
    env["CCACHE_BASEDIR"] = str(ROOT)  # Lets several checkouts share compiled objects.
    env["CCACHE_NOHASHDIR"] = "1"
    env["PYTHONNOUSERSITE"] = "1"
    return env
