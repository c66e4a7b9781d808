"""Builds for another system or processor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from .environment import PREFIX, set_up, variables
from .shell import ROOT, announce, core_count, run

Settings = Mapping[str, str | Path]


def cross_build(preset: str, settings: Settings, targets: Sequence[str]) -> Path:
    """Returns the build folder."""
    set_up()
    folder = ROOT / "build" / preset
    env = variables(folder)
    # The libraries that are used as headers alone serve every system.
    named = {"CMAKE_PREFIX_PATH": PREFIX, **settings}
    options = [f"-D{name}={value}" for name, value in named.items()]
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
