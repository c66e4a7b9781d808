#include "base/cpu_info.h"

#include <array>

#include "base/os/processor.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace nybble {
namespace {

CpuFeatures detect_features() {
#if defined(__x86_64__)
  __builtin_cpu_init();
#define HAS __builtin_cpu_supports
  CpuFeatures features;
  features.avx2 = HAS("avx2") && HAS("fma") && HAS("f16c") && HAS("bmi") && HAS("bmi2");
  features.avx_vnni = features.avx2 && HAS("avxvnni");
  features.avx512 = features.avx2 && HAS("avx512f") && HAS("avx512cd") && HAS("avx512vl") &&
                    HAS("avx512dq") && HAS("avx512bw");
  features.avx512_vnni = features.avx512 && HAS("avx512vnni");
  features.avx512_bf16 = features.avx512_vnni && HAS("avx512bf16");
  features.is_intel = __builtin_cpu_is("intel");
  features.amx = features.avx512_bf16 && HAS("amx-tile") && HAS("amx-int8") && HAS("amx-bf16") &&
                 os::request_amx_tiles();
#undef HAS
  return features;
#elif defined(__aarch64__)
  return os::arm_features();
#else
  return {};
#endif
}

}  // namespace

const CpuFeatures& cpu_features() {
  static const CpuFeatures features = detect_features();
  return features;
}

std::string cpu_name() {
  std::array<unsigned, 13> brand{};
#ifdef __x86_64__
  for (unsigned i = 0; i < 12; i += 4)
    __get_cpuid(0x80000002 + i / 4, &brand[i], &brand[i + 1], &brand[i + 2], &brand[i + 3]);
#endif
  std::string name = reinterpret_cast<const char*>(brand.data());
  name.erase(name.find_last_not_of(' ') + 1).erase(0, name.find_first_not_of(' '));
  return name.empty() ? "CPU" : name;
}

}  // namespace nybble
