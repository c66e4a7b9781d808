#include "base/os/processor.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace nybble::os {

#if defined(__x86_64__)
bool request_amx_tiles() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return ::syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#elif defined(__aarch64__)
CpuFeatures arm_features() { return {.neon_dot = (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0}; }
#endif

}  // namespace nybble::os
