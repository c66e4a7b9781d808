"""Mesa's real drivers over stubs of the kernel: they compile for a chip, and execute nothing."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from . import debian
from .environment import PYTHON, set_up_lock
from .shell import announce, run

DRIVERS = ["mesa-vulkan-drivers", "mesa-drm-shim", "libdrm2", "libdrm-amdgpu1", "libdrm-common"]
# What builds Intel's stub, which Debian does not package.
STUB_TOOLS = ["libdrm-dev", "libdrm-intel1", "libdrm-radeon1", "libdrm-nouveau2"]
STUB_SOURCES = {
    "intel/tools": "intel_noop_drm_shim",
    "drm-shim": "device drm_shim",
    "intel/dev": "intel_device_info intel_debug intel_hwconfig intel_kmd"
    " i915/intel_device_info xe/intel_device_info",
    "util": "anon_file hash_table set u_debug vma ralloc simple_mtx futex os_misc log u_process"
    " u_call_once parson u_math bitscan",
    "c11/impl": "threads_posix time",
}
STUB_FEATURES = (
    "PTHREAD STRUCT_TIMESPEC ENDIAN_H MEMFD_CREATE LINUX_FUTEX_H SECURE_GETENV"
    " PROGRAM_INVOCATION_NAME FUNC_ATTRIBUTE_VISIBILITY FUNC_ATTRIBUTE_ALIAS FUNC_ATTRIBUTE_PACKED"
)


@dataclass(frozen=True)
class Driver:
    name: str
    stub: str
    chip_variable: str
    is_arm: bool = False


INTEL = Driver("intel", "intel", "INTEL_STUB_GPU_PLATFORM")
OLD_INTEL = Driver("intel_hasvk", "intel", "INTEL_STUB_GPU_PLATFORM")
AMD = Driver("radeon", "amdgpu", "AMDGPU_GPU_ID")
ADRENO = Driver("freedreno", "freedreno", "FD_GPU_ID", is_arm=True)


def build_intel_stub(root: Path, stub: Path) -> None:
    announce("Building the stub of Intel's kernel driver (once)")
    work = root / "stub"
    source = debian.source_of("mesa" + debian.BACKPORT, work)
    device, made = source / "src/intel/dev", work / "intel/dev"
    made.mkdir(parents=True, exist_ok=True)
    (work / "git_sha1.h").write_text('#define MESA_GIT_SHA1 ""\n')
    env = {**os.environ, "PYTHONPATH": str(root / "usr/lib/python3/dist-packages")}
    for script, *files in (
        ("gen_wa_helpers", device / "mesa_defs.json", "intel_wa.h", "intel_wa.c"),
        ("intel_device_info_gen_h", "intel_device_info_gen.h"),
        ("intel_device_info_serialize_gen_c", "serialize.c"),
    ):
        run([PYTHON, device / f"{script}.py", *files], env, made)
    folders = [source / name for name in ("include", "src", "src/util", "src/intel")]
    folders += [device, work, made.parent, made, root / "usr/include", root / "usr/include/libdrm"]
    sources = [
        source / "src" / folder / f"{name}.c"
        for folder, names in STUB_SOURCES.items()
        for name in names.split()
    ]
    options = ["-O1", "-w", "-shared", "-fPIC", "-fvisibility=hidden", "-ffunction-sections"]
    options += ["-Wl,--gc-sections", "-D_GNU_SOURCE", "-DNDEBUG", '-DPACKAGE_VERSION=""']
    options += [f"-DHAVE_{feature}" for feature in STUB_FEATURES.split()]
    options += [f"-I{folder}" for folder in folders]
    # The system's compiler, since the stub stands in for functions of the system's C library.
    run(["gcc", *options, *sources, *made.glob("*.c"), "-lm", "-o", stub])
    shutil.rmtree(work)


def root_of(driver: Driver) -> Path:
    packages = [name + debian.BACKPORT for name in DRIVERS]
    if driver.is_arm:
        return debian.unpack(packages, "Mesa for Arm64", "arm64")
    packages += [name + debian.BACKPORT for name in STUB_TOOLS]
    return debian.unpack([*packages, "python3-mako", "chromium-common"], "Mesa and SwiftShader")


def variables_for(driver: Driver, chip: str) -> dict[str, str]:
    root = root_of(driver)
    libraries = next(root.glob("usr/lib/*-linux-gnu"))
    stub = libraries / f"lib{driver.stub}_noop_drm_shim.so"
    with set_up_lock():
        if not stub.exists():
            build_intel_stub(root, stub)
    manifest = next(root.glob(f"usr/share/vulkan/icd.d/{driver.name}_icd*.json"))
    # With the toolchain's own libdrm, which the build would load, a stub finds no device.
    preloaded = [stub, libraries / "libdrm.so.2", libraries / "libdrm_amdgpu.so.1"]
    return {
        driver.chip_variable: chip,
        "LD_LIBRARY_PATH": str(libraries),
        "LD_PRELOAD": ":".join(map(str, preloaded)),
        "MESA_SHADER_CACHE_DISABLE": "true",
        "VK_DRIVER_FILES": str(manifest),
    }
