"""Unpacks Debian 12's packages into the cache folder, from the system's mirror and without root."""

from __future__ import annotations

import hashlib
import re
import shutil
import subprocess
from pathlib import Path

from .environment import set_up_lock
from .shell import CACHE, DevError, announce, run

SUITE = "bookworm"
BACKPORT = f"/{SUITE}-backports"  # After the name of a package.
NATIVE = "amd64"


def mirror() -> str:
    listing = ""
    if shutil.which("apt-get"):
        listing = subprocess.check_output(["apt-get", "update", "--print-uris"], text=True)
    if not (found := re.search(rf"^'(\S+)/dists/{SUITE}/InRelease'", listing, re.MULTILINE)):
        raise DevError("this preset takes its programs from Debian 12, and must run on it")
    return found[1]


def apt(architecture: str, *words: str, cwd: Path) -> None:
    """With lists of its own. What a native package finds on the system is not fetched again."""
    home = CACHE / f"apt-{architecture}"
    (home / "lists/partial").mkdir(parents=True, exist_ok=True)
    (cwd / "partial").mkdir(parents=True, exist_ok=True)
    source = f"[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror()} {SUITE}"
    lines = [
        f"{kind} {source}{tail} main" for kind in ("deb", "deb-src") for tail in ("", "-backports")
    ]
    (home / "sources.list").write_text("\n".join([*lines, ""]))
    settings = {
        "Dir::Etc::SourceList": home / "sources.list",
        "Dir::Etc::SourceParts": "/dev/null",
        "Dir::State::Lists": home / "lists",
        "Dir::Cache": home,
        "Dir::Cache::Archives": cwd,
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": "root",  # The sandbox's user cannot write to a private cache.
        "Debug::NoLocking": "true",
    } | ({} if architecture == NATIVE else {"Dir::State::Status": "/dev/null"})
    command = [
        "apt-get",
        "-qq",
        "--yes",
        *(f"-o{name}={value}" for name, value in settings.items()),
    ]
    run([*command, "update"])
    run([*command, *words], cwd=cwd)


def unpack(packages: list[str], description: str, architecture: str = NATIVE) -> Path:
    """Returns the root under which they lie."""
    digest = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:10]
    root = CACHE / f"debian-{architecture}-{digest}"
    with set_up_lock():
        if not (root / ".unpacked").exists():
            announce(f"Unpacking {description} into {root} (once)")
            archives = root / "archives"
            apt(architecture, "install", "--download-only", "--reinstall", *packages, cwd=archives)
            for archive in archives.glob("*.deb"):
                run(["dpkg-deb", "--extract", archive, root])
            shutil.rmtree(archives)
            (root / ".unpacked").touch()
    return root


def googletest_source() -> Path:
    return unpack(["googletest"], "GoogleTest's source") / "usr/src/googletest"


def source_of(package: str, folder: Path) -> Path:
    """Unpacks the package's upstream source into the folder."""
    apt(NATIVE, "source", "--download-only", "--tar-only", package, cwd=folder)
    archive = next(folder.glob("*.orig.tar.?z"))
    (source := folder / "source").mkdir(exist_ok=True)
    run(["tar", "--extract", "--strip-components=1", "--file", archive, "--directory", source])
    return source
