#include "base/cpu_info.h"

#include "base/os/processor.h"

#ifdef __x86_64__
#include <cpuinfo_x86.h>
#endif

namespace nybble {
namespace {

CpuFeatures detect_features() {
#if defined(__x86_64__)
  const ::cpu_features::X86Features has = ::cpu_features::GetX86Info().features;
  CpuFeatures features;
  features.avx2 = has.avx2 && has.fma3 && has.f16c && has.bmi1 && has.bmi2;
  features.avx_vnni = features.avx2 && has.avx_vnni;
  features.avx512 =
      features.avx2 && has.avx512f && has.avx512cd && has.avx512vl && has.avx512dq && has.avx512bw;
  features.avx512_vnni = features.avx512 && has.avx512vnni;
  features.amx = features.avx512_vnni && has.amx_tile && has.amx_int8 && os::request_amx_tiles();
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
  std::string name;
#ifdef __x86_64__
  name = ::cpu_features::GetX86Info().brand_string;
#endif
  name.erase(name.find_last_not_of(' ') + 1).erase(0, name.find_first_not_of(' '));
  return name.empty() ? "CPU" : name;
}

}  // namespace nybble
