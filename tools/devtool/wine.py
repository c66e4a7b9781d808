"""Runs Windows programs, with software Vulkan."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import debian
from .shell import CACHE, ROOT, DevError, run


@dataclass(frozen=True)
class Wine:
    program: Path
    env: dict[str, str]

    def run(self, *words: str | Path, cwd: Path = ROOT) -> None:
        """Through pipes, since Python under Wine cannot start on a redirected file."""
        pipe, command = subprocess.PIPE, [self.program, *words]
        with subprocess.Popen(
            command, env=self.env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
        ) as process:
            for line in process.stdout or ():
                print(line.decode(errors="replace").rstrip(), flush=True)
        if process.returncode != 0:
            raise DevError(f"{Path(words[0]).name} failed with status {process.returncode}")


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def root() -> Path:
    return debian.unpack(
        ["wine64", "libvulkan1", "xvfb", "x11-xkb-utils", "libz-mingw-w64-dev"], "Wine"
    )


@contextlib.contextmanager
def display(env: dict[str, str]) -> Iterator[str]:
    """Wine reaches Vulkan only through a display."""
    # Xvfb runs /usr/bin/xkbcomp. With that folder's name blanked, it looks along the PATH.
    server = root() / "usr/bin/Xvfb-on-path"
    if not server.exists():
        original = server.with_name("Xvfb").read_bytes()
        server.write_bytes(original.replace(b"\0/usr/bin\0", bytes(10)))
        server.chmod(0o755)
    # The system's OpenGL would load libraries that are too old for lavapipe.
    command = [str(server), "-displayfd", "1", "-nolisten", "tcp", "-extension", "GLX"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not process.stdout or not (number := process.stdout.readline().strip()):
                raise DevError("Xvfb did not start")
            yield f":{number}"
        finally:
            process.terminate()


@contextlib.contextmanager
def wine(toolchain: dict[str, str]) -> Iterator[Wine]:
    usr = root() / "usr"
    server = usr / "lib/wine/wineserver64"
    env = {name: value for name, value in toolchain.items() if not name.startswith("PYTHON")}
    env.pop("NYBBLE_VULKAN_LOADER", None)
    env |= {
        "LANG": "C.UTF-8",
        "LC_ALL": "C.UTF-8",
        "LD_LIBRARY_PATH": str(usr / "lib/x86_64-linux-gnu"),
        "PATH": f"{usr / 'bin'}{os.pathsep}{env['PATH']}",
        "WINEDEBUG": "-all",
        # No installers or debugger pop up, and Python takes the C library that it ships.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=d;ucrtbase=n,b",
        "WINELOADER": str(usr / "lib/wine/wine64"),
        "WINEPREFIX": str(CACHE / "wine"),
    }
    with display(env) as name:
        env["DISPLAY"] = name
        # Installing the package would have put this where Wine's own libraries find it.
        (system := CACHE / "wine/drive_c/windows/system32").mkdir(parents=True, exist_ok=True)
        shutil.copy(usr / "x86_64-w64-mingw32/lib/zlib1.dll", system)
        run([server, "--persistent"], env)  # Debian's script looks for it only under /usr.
        try:
            run([env["WINELOADER"], "winecfg", "/v", "win10"], env)
            yield Wine(Path(env["WINELOADER"]), env)
        finally:
            subprocess.run([server, "--kill"], env=env, check=False)
