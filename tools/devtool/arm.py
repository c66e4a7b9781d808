"""Builds for Arm64 Linux, and runs the CPU backend's tests under emulation."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from . import debian
from .environment import install_conda_packages, set_up_lock
from .presets import cross_build
from .shell import announce, run

TOOLS = ["gxx_impl_linux-aarch64=14", "sysroot_linux-aarch64=2.28", "qemu-execve-aarch64=10"]
# Each lacks instructions of the next, which must then be neither chosen nor executed.
PROCESSORS = {
    "cortex-a53": "Products.RandomMatrices",
    "neoverse-n1": "Products.RandomMatrices:Halves.*",
    "neoverse-v1": "*",
}


def tools() -> Path:
    with set_up_lock():
        return install_conda_packages(TOOLS, "a cross-compiler and QEMU")


def build_for_arm(targets: Sequence[str]) -> Path:
    settings = {
        "CMAKE_CXX_COMPILER": tools() / "bin/aarch64-conda-linux-gnu-g++",
        "NYBBLE_GTEST_SOURCE": debian.googletest_source(),
    }
    return cross_build("arm", settings, targets)


def emulator(root: Path | None = None) -> list[str | Path]:
    """`root` holds the system's libraries."""
    root = root or tools() / "aarch64-conda-linux-gnu/sysroot"
    return [tools() / "bin/qemu-execve-aarch64", "-L", root]


def test_arm() -> None:
    program = build_for_arm(["cpu_test"]) / "bin/cpu_test"
    for processor, tests in PROCESSORS.items():
        announce(f"CPU tests on an emulated {processor}")
        run([*emulator(), "-cpu", processor, program, "--gtest_brief=1", f"--gtest_filter={tests}"])
