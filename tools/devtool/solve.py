"""Installs conda-forge packages into a folder: `solve.py PREFIX SPEC...`. Needs py-rattler.

A spec such as `--win-64` names another platform than this machine's.
"""

from __future__ import annotations

import asyncio
import os
import sys

import rattler


async def install(prefix: str, specs: list[str]) -> None:
    foreign = [spec.removeprefix("--") for spec in specs if spec.startswith("--")]
    platform = rattler.Platform(foreign[0]) if foreign else rattler.Platform.current()
    name, version = rattler.PackageName("__osx"), rattler.Version("13")
    mac = rattler.GenericVirtualPackage(name, version, rattler.BuildString("0"))
    records = await rattler.solve(
        ["conda-forge"],
        [spec for spec in specs if not spec.startswith("--")],
        platforms=[platform, rattler.Platform("noarch")],
        virtual_packages=[mac] if foreign else rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) >> 20
    print(f"    {len(records)} packages, {megabytes} MB to download at most", file=sys.stderr)
    await rattler.install(records, prefix, platform=platform, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    sys.stderr.flush()
    os._exit(0)  # rattler's worker threads can crash the interpreter's normal shutdown.
