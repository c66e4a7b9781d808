"""Cross-builds for Windows on x86-64, packages that, and tests it under Wine."""

from __future__ import annotations

import json
import shutil
import statistics
import subprocess
from pathlib import Path

from . import debian, wine
from .drivers import CHECK_SAMPLE
from .environment import PREFIX, PYTHON, install_conda_packages, set_up, set_up_lock, variables
from .presets import Settings, cross_build
from .shell import ROOT, announce, run

TOOLS = ["gxx_impl_win-64=14.3", "lld=22"]
FOLDER = ROOT / "build" / "windows"
DIST = ROOT / "dist"
# The validation layers and the loader's switches are Linux's, and Wine hides them.
NOT_UNDER_WINE = "-Validation.*:Device.NoDriver*"


def tools() -> Path:
    with set_up_lock():
        return install_conda_packages(TOOLS, "a cross-compiler for Windows")


def python() -> Path:
    with set_up_lock():
        return install_conda_packages(["--win-64", "python=3.12"], "Python for Windows")


def settings() -> Settings:
    set_up()
    nanobind = subprocess.check_output([PYTHON, "-m", "nanobind", "--cmake_dir"], text=True)
    # lld writes the import library in the form that MSVC's own tools do.
    linker = f"-B{tools() / 'bin'} -fuse-ld=lld"
    return {
        "CMAKE_CXX_COMPILER": tools() / "bin/x86_64-w64-mingw32-g++",
        **{f"CMAKE_{kind}_LINKER_FLAGS": linker for kind in ("EXE", "MODULE", "SHARED")},
        "NB_SUFFIX": ".pyd",
        "NB_SUFFIX_S": ".pyd",
        "NYBBLE_GTEST_SOURCE": debian.googletest_source(),
        "Python_INCLUDE_DIR": python() / "include",
        "Python_LIBRARY": python() / "libs/python312.lib",
        "Python_SABI_LIBRARY": python() / "libs/python3.lib",
        "ZLIB_LIBRARY": wine.root() / "usr/x86_64-w64-mingw32/lib/libz.a",
        "nanobind_ROOT": nanobind.strip(),
    }


def package_for_windows() -> Path:
    """Returns the wheel."""
    cross_build("windows", settings(), ["all"])
    env = variables(FOLDER)
    announce(f"Writing a zip of the library, and the wheel, to {DIST}")
    tree = FOLDER / "install" / "nybble"
    shutil.rmtree(tree, ignore_errors=True)
    run(["cmake", "--install", FOLDER, "--prefix", tree, "--strip"], env)
    shutil.make_archive(str(DIST / "nybble-windows-x86_64"), "zip", tree.parent)
    package = FOLDER / "install-wheel"
    shutil.rmtree(package, ignore_errors=True)
    run(["cmake", "--install", FOLDER, "--prefix", package, "--strip", "--component=wheel"], env)
    options = {  # pip only wraps what has been built.
        "wheel.cmake": "false",
        "wheel.packages": package / "nybble",
        "wheel.platlib": "true",
        "wheel.tags": "cp312-abi3-win_amd64",
        "sdist.inclusion-mode": "manual",
    }
    words = [f"--config-settings={name}={value}" for name, value in options.items()]
    pip: list[str | Path] = [
        PYTHON,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        "--wheel-dir",
        DIST,
    ]
    run([*pip, *words, ROOT], env | {"NYBBLE_TOOLCHAIN": "system"})
    return max(DIST.glob("nybble-*-win_amd64.whl"), key=lambda wheel: wheel.stat().st_mtime)


def build_like_msvc(source: Path, installed: Path) -> Path:
    """With MSVC's dialect, layouts and linking, and so with none of MinGW's runtime."""
    program = installed / "bin" / source.with_suffix(".exe").name
    compiler: list[str | Path] = [
        PREFIX / "bin/clang-22",
        "--driver-mode=cl",
        "--target=x86_64-pc-windows-msvc",
    ]
    options = ["/c", "/W4", "/WX", "/GS-", "/Zl", "/clang:-ffreestanding", f"/I{installed}/include"]
    run([*compiler, *options, f"/Fo{FOLDER}/msvc.obj", "--", source])
    linker: list[str | Path] = [
        tools() / "bin/lld-link",
        "/entry:start",
        "/subsystem:console",
        f"/out:{program}",
    ]
    system = tools() / "x86_64-w64-mingw32/sysroot/usr/lib/libkernel32.a"
    run([*linker, FOLDER / "msvc.obj", installed / "lib/nybble.lib", system])
    return program


def install_wheel(wheel: Path, system: wine.Wine) -> Path:
    """Into a copy of Python for Windows, whose program it returns."""
    home = FOLDER / "user"
    shutil.rmtree(home, ignore_errors=True)
    shutil.copytree(python(), home)
    (home / "DLLs/_wmi.pyd").unlink()  # It hangs under Wine.
    pip: list[str | Path] = [PYTHON, "-m", "pip", "--quiet"]
    needed = ["numpy", "ml_dtypes", "onnxruntime", "pytest", "colorama"]
    target = ["--platform=win_amd64", "--root-user-action=ignore", "--only-binary=:all:"]
    run(
        [
            *pip,
            "install",
            *target,
            "--target",
            home / "Lib/site-packages",
            "--upgrade",
            *needed,
            "pip",
        ]
    )
    system.run(
        home / "python.exe",
        "-m",
        "pip",
        "--quiet",
        "install",
        "--no-index",
        "--no-warn-script-location",
        wine.windows_path(wheel),
    )
    return home / "python.exe"


def print_speeds(system: wine.Wine, linux: dict[str, str], models: Path) -> None:
    def microseconds(command: list[str | Path], env: dict[str, str]) -> float:
        options = ["--backend=cpu", "--warm", "--input=input=cat.npy", "--report=times.json"]
        words = [*command, "bench", "resnet18.onnx", *options]
        subprocess.run(words, env=env, cwd=models, capture_output=True, check=True)
        return float(json.loads((models / "times.json").read_text())["cases"][0]["wall_us"])

    windows = [system.program, FOLDER / "bin/nybble.exe"]
    ratios = [
        microseconds([*windows], system.env) / microseconds(["nybble"], linux) for _ in range(7)
    ]
    print(f"ResNet-18 takes {statistics.median(ratios):.2f} of its time on Linux.")


def test_windows(linux: dict[str, str]) -> None:
    """`linux` is the environment of the native build, which makes the models."""
    wheel = package_for_windows()
    cross_build("windows", settings(), ["tests"])
    models = FOLDER / "models"
    examples = {"PYTHONPATH": f"{linux['PYTHONPATH']}:{ROOT / 'examples'}"}
    run([PYTHON, ROOT / "tests/windows/models.py", models], linux | examples)
    with wine.wine(linux) as system:
        for program in sorted(FOLDER.glob("bin/*_test.exe")):
            announce(f"{program.stem} under Wine")
            system.run(program, "--gtest_brief=1", f"--gtest_filter={NOT_UNDER_WINE}")
        for backend, sample in {"cpu": "*", "vulkan": CHECK_SAMPLE}.items():
            announce(f"nybble check on {backend} under Wine")
            system.run(FOLDER / "bin/nybble.exe", "check", "--backend", backend, "--filter", sample)
        announce("The C API, from a program that is built as MSVC would")
        program = build_like_msvc(ROOT / "tests/windows/msvc.c", FOLDER / "install/nybble")
        system.run(program, cwd=models)
        announce("The installed wheel")
        tests = wine.windows_path(ROOT / "tests/windows/test_wheel.py")
        words = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", tests]
        system.run(install_wheel(wheel, system), *words, cwd=models)
        print_speeds(system, linux, models)
