"""Format check, clang-tidy, ruff and mypy."""

from __future__ import annotations

import hashlib
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .environment import PREFIX
from .shell import CACHE, ROOT, DevError, announce, core_count, run

FORMATTED = (".c", ".cc", ".h", ".hpp", ".cu", ".cuh", ".comp", ".glsl")

# A layer includes only itself and the layers of a lower rank.
LAYER_RANKS = {
    "base": 0,
    "device": 1,
    "ir": 1,
    "kernels": 1,
    "training": 2,
    "onnx": 3,
    "passes": 3,
    "backends": 3,
    "runtime": 4,
    "generate": 5,
    "quantize": 6,
    "api": 7,
    "harness": 7,
    "ort_plugin": 7,
    "cli": 8,
    "python": 8,
}
SYSTEM_HEADER = re.compile(
    r"^#include <((sys|linux|mach|mach-o)/.*"
    r"|(dlfcn|fcntl|io|poll|pthread|sched|spawn|unistd|windows)\.h)>",
    re.MULTILINE,
)


def project_files(suffixes: tuple[str, ...], within: list[Path]) -> list[Path]:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output([*listing, "--", *within], cwd=ROOT, text=True).split("\0")
    return [ROOT / name for name in names if name.endswith(suffixes) and (ROOT / name).exists()]


def project_includes(source: Path) -> list[str]:
    return re.findall(r'^#include "([^"]+)"', source.read_text(), re.MULTILINE)


def check_layers() -> None:
    for source in project_files((".cc", ".h", ".cu", ".cuh"), [ROOT / "src"]):
        layer = source.relative_to(ROOT / "src").parts[0]
        system = SYSTEM_HEADER.search(source.read_text())
        if system and not source.is_relative_to(ROOT / "src/base/os"):
            raise DevError(f"{source}: only src/base/os may include {system[1]}")
        for header in project_includes(source):
            other = header.split("/")[0]
            if other != layer and LAYER_RANKS.get(other, -1) >= LAYER_RANKS[layer]:
                raise DevError(f"{source}: layer {layer} must not include {header}")


def is_unity(unit: Path) -> bool:
    return unit.parent.name == "Unity"


def sources_of(unit: Path) -> list[Path]:
    """The files that are compiled as one."""
    return [ROOT / name for name in project_includes(unit)] if is_unity(unit) else [unit]


def fingerprint(source: Path) -> str:
    """Changes with the source, the project headers it reaches, the checks or the toolchain."""
    reached = [source]
    for file in reached:
        for header in project_includes(file):
            for folder in (ROOT, ROOT / "src", ROOT / "include", ROOT / "tests", file.parent):
                if (folder / header).exists() and folder / header not in reached:
                    reached.append(folder / header)
    configs = [folder / ".clang-tidy" for folder in source.parents]
    digest = hashlib.sha256(PREFIX.name.encode())
    for file in reached[is_unity(source) :] + [config for config in configs if config.exists()]:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def run_clang_tidy(build: Path, sources: list[Path], env: dict[str, str]) -> None:
    # Kernels are compiled once per instruction set: the last, widest build stands for them all.
    listed = json.loads((build / "compile_commands.json").read_text())
    commands = {tuple(sources_of(Path(command["file"]))): command for command in listed}
    units = [Path(c["file"]) for members, c in commands.items() if set(members) & set(sources)]
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(commands.values())))
    passed = CACHE / "tidy-passed"
    passed.mkdir(exist_ok=True)

    def is_clean(source: Path) -> bool:
        stamp = passed / fingerprint(source)
        if stamp.exists():
            return True
        libraries = f"--extra-arg=-isystem{PREFIX / 'include'}"  # g++ looks there unasked.
        command = ["clang-tidy", "--quiet", libraries, "-p", str(database), str(source)]
        result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        first, *others = sources_of(source)
        name = (
            f"{first.relative_to(ROOT)} and {len(others)} more"
            if others
            else first.relative_to(ROOT)
        )
        print(f"    {name}\n{result.stdout}", end="", flush=True)
        if result.returncode == 0:
            stamp.touch()
        elif not result.stdout:
            print(result.stderr)
        return result.returncode == 0

    with ThreadPoolExecutor(core_count()) as pool:
        results = list(pool.map(is_clean, units))
    if not all(results):
        raise DevError(f"clang-tidy found problems in {results.count(False)} of the units above")


def format_sources(env: dict[str, str]) -> None:
    run(["clang-format", "-i", *project_files(FORMATTED, [])], env)
    run(["ruff", "check", "--quiet", "--fix-only"], env)
    run(["ruff", "format", "--quiet"], env)


def lint(build: Path, within: list[Path], env: dict[str, str]) -> None:
    announce("clang-format and layering")
    run(["clang-format", "--dry-run", "--Werror", *project_files(FORMATTED, [])], env)
    check_layers()
    announce("ruff and mypy")
    run(["ruff", "format", "--check"], env)
    run(["ruff", "check"], env)
    run(["mypy"], env)
    announce("clang-tidy")
    run_clang_tidy(build, project_files((".cc",), within), env)
