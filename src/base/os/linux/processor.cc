#include "base/os/processor.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace nybble::os {

#if defined(__x86_64__)
bool request_amx_tiles() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return ::syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#elif defined(__aarch64__)
CpuFeatures arm_features() {
  constexpr uint64_t kI8mm = 1 << 13;  // Older headers lack its name.
  const uint64_t offered = ::getauxval(AT_HWCAP);
  return {.neon_dot = (offered & HWCAP_ASIMDDP) != 0,
          .neon_i8mm = (::getauxval(AT_HWCAP2) & kI8mm) != 0,
          .neon_half = (offered & HWCAP_ASIMDHP) != 0};
}
#endif

}  // namespace nybble::os
