"""The build backend that pip calls: scikit-build-core, with the pinned toolchain fetched first.

NYBBLE_TOOLCHAIN=system fetches nothing, and leaves CMake to find a compiler and the libraries.
"""

from __future__ import annotations

import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

from scikit_build_core import build as backend

from . import environment
from .shell import core_count

Settings = dict[str, Any]

build_sdist = backend.build_sdist


def _fetches_toolchain() -> bool:
    return sys.platform == "linux" and os.environ.get("NYBBLE_TOOLCHAIN") != "system"


def _install(specs: list[str], description: str) -> Path:
    with environment.set_up_lock():
        return environment.install_conda_packages(specs, description, has_solver=True)


def _python_headers() -> Path:
    """Debian packages them apart, and keeps a part where only its own compiler looks."""
    folder = Path(sysconfig.get_path("include"))
    config = folder / "pyconfig.h"
    if (folder / "Python.h").exists() and config.exists() and "SIZEOF_LONG" in config.read_text():
        return folder
    version = sysconfig.get_python_version()
    return _install([f"python={version}"], "Python's headers") / "include" / f"python{version}"


def _with_toolchain(settings: Settings | None) -> Settings | None:
    if not _fetches_toolchain():
        return settings
    # The environment of ./dev is taken if it is there, with the flags that fill its ccache.
    is_developer = environment.is_installed(prefix := environment.PREFIX)
    if not is_developer:
        specs = environment.conda_specs("Build")
        unneeded = ("ccache", "nanobind")  # pip brings nanobind.
        prefix = _install([spec for spec in specs if not spec.startswith(unneeded)], "the compiler")
    _install(environment.ONNXRUNTIME, "ONNX Runtime's headers")
    environment.add_toolchain(os.environ, prefix)
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(core_count()))
    os.environ["CXX"] = str(prefix / "bin" / "g++")
    return {
        "cmake.define.NYBBLE_WERROR": "ON" if is_developer else "OFF",
        "cmake.define.Python_INCLUDE_DIR": str(_python_headers()),
        **(settings or {}),
    }


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    if _fetches_toolchain():
        return [environment.RATTLER]
    return list(backend.get_requires_for_build_wheel(config_settings))


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    settings = _with_toolchain(config_settings)
    return str(backend.build_wheel(wheel_directory, settings, metadata_directory))


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings | None = None
) -> str:
    settings = _with_toolchain(config_settings)
    return str(backend.prepare_metadata_for_build_wheel(metadata_directory, settings))
