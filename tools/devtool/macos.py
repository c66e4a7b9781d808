"""Builds the library and the command for macOS on Arm, with zig. Nothing here runs them."""

from __future__ import annotations

from .environment import PYTHON, install_conda_packages, set_up, set_up_lock
from .presets import cross_build
from .shell import CACHE, announce, run

ZIG = "ziglang==0.16.0"
TARGET = "aarch64-macos.13.3"  # The first whose C++ library formats floats.
TOOLS = {"c++": f"c++ -target {TARGET} -g0 -fno-sanitize=undefined", "ar": "ar", "ranlib": "ranlib"}


def build_for_macos() -> None:
    set_up()
    folder = CACHE / ZIG.replace("==", "-")
    with set_up_lock():
        zlib = install_conda_packages(["--osx-arm64", "zlib=1.3"], "zlib for macOS")
        if not (folder / "ranlib").exists():
            announce("Installing zig (once)")
            run(
                [
                    PYTHON,
                    "-m",
                    "pip",
                    "install",
                    "--quiet",
                    "--root-user-action=ignore",
                    "--upgrade",
                    "--target",
                    folder,
                    ZIG,
                ]
            )
            for name, words in TOOLS.items():  # CMake wants each as one program.
                (folder / name).write_text(f'#!/bin/sh\nexec "{folder}/ziglang/zig" {words} "$@"\n')
                (folder / name).chmod(0o755)
    settings = {
        "CMAKE_CXX_COMPILER": folder / "c++",
        "CMAKE_AR": folder / "ar",
        "CMAKE_RANLIB": folder / "ranlib",
        "ZLIB_LIBRARY": zlib / "lib/libz.a",
    }
    built = cross_build("macos", settings, ["nybble", "nybble_cli"])
    announce(f"The library and the command are in {built}")
