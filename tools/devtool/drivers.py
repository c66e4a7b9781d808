"""Puts the shaders through other vendors' compilers, and runs them on other software drivers."""

from __future__ import annotations

import re
import subprocess
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from . import arm, mesa
from .environment import PYTHON
from .shell import ROOT, DevError, announce, run

CHIPS = {
    "Intel Haswell": (mesa.OLD_INTEL, "hsw"),
    "Intel Skylake": (mesa.INTEL, "skl"),
    "Intel Iris Xe": (mesa.INTEL, "tgl"),
    "Intel Arc": (mesa.INTEL, "dg2"),
    "Intel Lunar Lake": (mesa.INTEL, "lnl"),
    "AMD Vega": (mesa.AMD, "renoir"),
    "AMD RDNA2": (mesa.AMD, "navi21"),
    "AMD RDNA3": (mesa.AMD, "navi31"),
    "Adreno 660": (mesa.ADRENO, "660"),
}
# These must not spill.
HEAVY_SHADERS = ("Gemm", "Quantized", "Texture", "Flash", "Attention")
SPILLS = re.compile(r"Spill Count|Spilled VGPRs|STP Count")
LONGEST_COMPILE_SECONDS = 5
CHECK_SAMPLE = "*s_vulkan*"  # About 70 tests, of some 30 operators.


@dataclass(frozen=True)
class Pipeline:
    description: str
    seconds: float
    spills: int

    @staticmethod
    def parse(line: str) -> Pipeline:
        _, description, seconds, *fields = line.split("\t")
        statistics = dict(field.rsplit("=", 1) for field in fields)
        counts = [int(float(value)) for name, value in statistics.items() if SPILLS.match(name)]
        if not counts:
            raise DevError(f"the driver tells of no spills among {', '.join(statistics)}")
        return Pipeline(description, float(seconds), sum(counts))


def compile_for(name: str, models: list[str], build: Path, env: dict[str, str]) -> list[str]:
    """Prints the chip's row, and returns its faults."""
    driver, chip = CHIPS[name]
    stubbed = mesa.variables_for(driver, chip)
    command: list[str | Path] = [build / "bin/compile_pipelines"]
    if driver.is_arm:  # There are no validation layers for it.
        program = arm.build_for_arm(["compile_pipelines"]) / "bin/compile_pipelines"
        settings = [word for item in stubbed.items() for word in ("-E", "=".join(item))]
        command, stubbed = [*arm.emulator(mesa.root_of(driver)), *settings, program], {}
    else:
        stubbed["NYBBLE_VULKAN_VALIDATION"] = "1"
    with tempfile.TemporaryDirectory() as cache:
        done = subprocess.run(
            [*command, *models],
            env={**env, **stubbed, "NYBBLE_CACHE_DIR": cache},
            capture_output=True,
            text=True,
        )
    (build / f"pipelines-{chip}.tsv").write_text(done.stdout)
    if done.returncode != 0:
        return [f"{name}: status {done.returncode}: {done.stderr.strip()}"]
    device, *lines = done.stdout.splitlines()
    pipelines = list({p.description: p for p in map(Pipeline.parse, lines)}.values())
    spilling = [p for p in pipelines if p.spills > 0]
    slowest = max(p.seconds for p in pipelines)
    note = ", emulated" if driver.is_arm else ""
    cells = [name, device.split("\t")[2], len(pipelines), len(spilling)]
    cells += [f"{sum(p.seconds for p in pipelines):.1f}{note}", f"{slowest:.1f}{note}"]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    faults = [
        f"{name}: {p.description} spills {p.spills} times"
        for p in spilling
        if p.description.startswith(HEAVY_SHADERS)
    ]
    return faults + [
        f"{name}: {p.description} takes {p.seconds:.1f} s to compile"
        for p in pipelines
        if p.seconds > LONGEST_COMPILE_SECONDS and not driver.is_arm
    ]


def software_drivers() -> dict[str, dict[str, str]]:
    swiftshader = mesa.root_of(mesa.INTEL) / "usr/lib/chromium/vk_swiftshader_icd.json"
    return {
        "SwiftShader": {"VK_DRIVER_FILES": str(swiftshader)},
        "lavapipe with subgroups of 4": {"LP_NATIVE_VECTOR_WIDTH": "128"},
        "lavapipe with subgroups of 16": {"LP_NATIVE_VECTOR_WIDTH": "512"},
    }


def test_drivers(build: Path, only: str, env: dict[str, str]) -> None:
    listing = [PYTHON, ROOT / "tests/drivers/models.py"]
    examples = {"PYTHONPATH": f"{env['PYTHONPATH']}:{ROOT / 'examples'}"}
    models = subprocess.check_output(listing, env=env | examples, text=True).splitlines()
    chips = [name for name in CHIPS if fnmatchcase(name, only)]
    software = {name: own for name, own in software_drivers().items() if fnmatchcase(name, only)}
    if not chips and not software:
        raise DevError(f"no driver matches; they are {', '.join([*CHIPS, *software_drivers()])}")
    print("| GPU | Variant | Pipelines | That spill | Seconds in all | The slowest |")
    print("|---|---|--:|--:|--:|--:|")
    faults = [fault for name in chips for fault in compile_for(name, models, build, env)]
    if faults:
        raise DevError("\n".join(["these pipelines fail:", *faults]))
    for name, own in software.items():
        announce(f"A sample of nybble check on {name}")
        check = ["nybble", "check", "--backend", "vulkan", "--filter", CHECK_SAMPLE]
        run(check, env | own | {"NYBBLE_VULKAN_VALIDATION": "1"})
