"""The subcommands of ./dev."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from .environment import PREFIX, PYTHON, set_up, variables
from .fuzz import TARGETS, fuzz
from .presets import build_folder, build_preset
from .shell import ROOT, DevError, announce, core_count, run

PRESETS = ("release", "sanitize", "threads")
CLANG_PRESETS = ("fuzz", "threads")


def build(preset: str = "release", targets: tuple[str, ...] = ("all",)) -> dict[str, str]:
    """Builds `targets` and returns the environment in which the products run."""
    compiler = PREFIX / "bin" / ("clang++-22" if preset in CLANG_PRESETS else "g++")
    settings = {"CMAKE_CXX_COMPILER": compiler, "Python_EXECUTABLE": PYTHON}
    return variables(build_preset(preset, settings, targets))


def test_threads() -> None:
    env = build("threads", ("threads_test",))
    # The sanitizer cannot see how a Vulkan driver orders its own threads.
    env["TSAN_OPTIONS"] = "halt_on_error=1 ignore_noninstrumented_modules=1"
    run([build_folder("threads") / "bin/threads_test"], env)


def test(preset: str, quick: bool) -> None:
    env = build(preset, ("all", "tests"))
    env["NYBBLE_VULKAN_VALIDATION"] = "1"
    announce("C++ tests")
    jobs = str(core_count())
    ctest = ["ctest", "--test-dir", str(build_folder(preset)), "--output-on-failure", "-j", jobs]
    run([*ctest, *(["--label-exclude", "slow"] if quick else [])], env)
    if preset == "release":
        announce("Python tests")
        pytest = [str(PYTHON), "-m", "pytest", "-n", jobs, "--dist", "worksteal"]
        run([*pytest, *(["-m", "not slow"] if quick else [])], env)


def execute(command: list[str]) -> None:
    if not command:
        raise DevError("exec needs a command")
    if not (build_folder() / "build.ninja").exists() or not PYTHON.exists():
        saved_stdout = os.dup(1)  # The command's own output must stay clean.
        os.dup2(2, 1)
        build()
        os.dup2(saved_stdout, 1)
    try:
        os.execvpe(command[0], command, variables(build_folder()))
    except OSError as error:
        raise DevError(f"cannot run {command[0]}: {error.strerror}") from error


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev", description="Each command does its own set-up.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="run pretrained models on each backend present")
    tester = commands.add_parser("test", help="run the C++ and Python tests")
    tester.add_argument(
        "--preset", choices=(*PRESETS, "arm", "drivers", "windows"), default="release"
    )
    tester.add_argument("--only", default="*", metavar="GLOB", help="of the drivers' names")
    tester.add_argument("--quick", action="store_true", help="leave out the slow tests")
    builder = commands.add_parser("build", help="make the optimised build")
    builder.add_argument("--preset", choices=(*PRESETS, "macos", "windows"), default="release")
    builder.add_argument("targets", nargs="*", default=["all"])
    fuzzer = commands.add_parser("fuzz", help="run libFuzzer on the readers of files")
    fuzzer.add_argument("--seconds", type=int, default=600, help="for each reader")
    fuzzer.add_argument("--target", choices=TARGETS, action="append", help="by default, all")
    linter = commands.add_parser("lint", help="format check, clang-tidy, ruff and mypy")
    linter.add_argument("paths", nargs="*", type=Path, help="limit clang-tidy to these")
    commands.add_parser("format", help="reformat all sources")
    commands.add_parser("exec", help="run a command with the last build on PATH and importable")
    return parser.parse_args(arguments)


def dispatch(options: argparse.Namespace) -> None:
    # Not at the top: `exec` must start quickly.
    from .arm import test_arm
    from .drivers import test_drivers
    from .lint import format_sources, lint
    from .macos import build_for_macos
    from .windows import package_for_windows, test_windows

    if options.command == "demo":
        run([PYTHON, ROOT / "examples" / "demo.py"], build(targets=("nybble_python",)))
    elif options.command == "test" and options.preset == "arm":
        test_arm()
    elif options.command == "test" and options.preset == "drivers":
        test_drivers(build_folder(), options.only, build(targets=("all", "compile_pipelines")))
    elif options.command == "test" and options.preset == "windows":
        test_windows(build())
    elif options.command == "test":
        test_threads() if options.preset == "threads" else test(options.preset, options.quick)
    elif options.command == "fuzz":
        env = build("fuzz", ("fuzzer",))
        fuzz(build_folder("fuzz"), options.target or TARGETS, options.seconds, env)
    elif options.command == "build" and options.preset == "windows":
        package_for_windows()
    elif options.command == "build" and options.preset == "macos":
        build_for_macos()
    elif options.command == "build":
        build(options.preset, tuple(options.targets))
    elif options.command == "lint":
        paths = [path.resolve() for path in options.paths]
        lint(build_folder(), paths, build(targets=("generated",)))
    elif options.command == "format":
        set_up()
        format_sources(variables(build_folder()))


def main(arguments: list[str]) -> int:
    try:
        if arguments[:1] == ["exec"]:
            execute(arguments[1:])
        else:
            dispatch(parse(arguments))
    except DevError as error:
        print(f"dev: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
