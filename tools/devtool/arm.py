"""Builds the CPU backend's tests for Arm64, and runs them under emulation."""

from __future__ import annotations

import os
from pathlib import Path

from .environment import install_conda_packages, set_up, set_up_lock, variables
from .shell import DevError, announce, core_count, run

TOOLS = ["gxx_impl_linux-aarch64=14", "sysroot_linux-aarch64=2.28", "qemu-execve-aarch64=10"]
GTEST_SOURCE = Path(os.environ.get("NYBBLE_GTEST_SOURCE", "/usr/src/googletest"))
# The first lacks the dot product, which must then be neither chosen nor executed.
PROCESSORS = {
    "cortex-a53": "Products.RandomMatrices",
    "neoverse-n1": "-*AfterFork",  # QEMU aborts when a forked child starts threads.
}


def test_arm(folder: Path) -> None:
    if not GTEST_SOURCE.is_dir():
        raise DevError("install Debian's googletest, or set NYBBLE_GTEST_SOURCE to that source")
    set_up()
    with set_up_lock():
        tools = install_conda_packages(TOOLS, "a cross-compiler and QEMU")
    env = variables(folder)
    announce("Building for Arm64")
    settings = {
        "CMAKE_CXX_COMPILER": tools / "bin/aarch64-conda-linux-gnu-g++",
        "NYBBLE_GTEST_SOURCE": GTEST_SOURCE,
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    run(["cmake", "--log-level=WARNING", "--preset", "arm", *options], env)
    run(["ninja", "-C", folder, "-k", "3", "-j", str(core_count()), "cpu_test"], env)
    qemu, sysroot = tools / "bin/qemu-execve-aarch64", tools / "aarch64-conda-linux-gnu/sysroot"
    for processor, tests in PROCESSORS.items():
        announce(f"CPU tests on an emulated {processor}")
        options = ["--gtest_brief=1", f"--gtest_filter={tests}"]
        run([qemu, "-L", sysroot, "-cpu", processor, folder / "bin/cpu_test", *options], env)
