"""Configures and builds CMake's presets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from .environment import PREFIX, set_up, variables
from .shell import ROOT, announce, core_count, run

Settings = Mapping[str, str | Path]


def build_folder(preset: str = "release") -> Path:
    return ROOT / "build" / preset


def build_preset(preset: str, settings: Settings, targets: Sequence[str]) -> Path:
    """Returns the build folder."""
    set_up()
    folder = build_folder(preset)
    env = variables(folder)
    options = [f"-D{name}={value}" for name, value in settings.items()]
    stamp = folder / "configured-with"
    if not stamp.exists() or stamp.read_text() != " ".join(options):
        announce(f"Configuring {preset}")
        run(
            [
                "cmake",
                "--fresh",
                "--log-level=WARNING",
                "-Wno-deprecated",
                "--preset",
                preset,
                *options,
            ],
            env,
        )
        stamp.write_text(" ".join(options))
    announce(f"Building {preset}")
    run(["ninja", "-C", folder, "-k", "3", "-j", str(core_count()), *targets], env)
    return folder


def cross_build(preset: str, settings: Settings, targets: Sequence[str]) -> Path:
    """The libraries that are used as headers alone serve every system."""
    return build_preset(preset, {"CMAKE_PREFIX_PATH": PREFIX, **settings}, targets)
