// What the processor can run, and how much of it this process may use.
#pragma once

#include <string>

namespace nybble {

// Each is true only if the operating system also saves the registers that it needs.
struct CpuFeatures {
  bool avx2 = false;  // With FMA, F16C and BMI2.
  bool avx_vnni = false;
  bool avx512 = false;  // F, CD, VL, DQ and BW.
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  bool amx = false;  // With int8 and bfloat16 tiles, which this process has been allowed to use.
  bool neon_dot = false;
  bool neon_i8mm = false;
  bool neon_half = false;  // Arithmetic on vectors of float16.
  bool is_intel = false;
};

const CpuFeatures& cpu_features();
std::string cpu_name();

// As many as this process's affinity and its container's limit allow.
int usable_cores();

int current_core();
// Moves this thread to another of its cores, if it has at least `cores_needed`, without pinning it there.
void leave_core(int core, int cores_needed);

}  // namespace nybble
