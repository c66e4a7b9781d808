"""Installs conda-forge packages into a folder: `solve.py PREFIX SPEC...`. Needs py-rattler."""

from __future__ import annotations

import asyncio
import os
import sys

import rattler


async def install(prefix: str, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    megabytes = sum(record.size or 0 for record in records) >> 20
    print(f"    {len(records)} packages, {megabytes} MB to download at most", file=sys.stderr)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    sys.stderr.flush()
    os._exit(0)  # rattler's worker threads can crash the interpreter's normal shutdown.
