#include "kernels/cpu/peak/peak.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

int64_t multiply(int64_t rounds) {
  const Floats half = splat(0.5F);
  run_chains<float>(rounds, [&](Floats sums) NYBBLE_LAMBDA { return hn::MulAdd(sums, half, half); });
  return rounds * kChains * kLanes;
}

void read(const std::byte* data, int64_t bytes, int64_t streams) {
  constexpr int64_t kStep = 256;
  const int64_t length = bytes / streams;
  Ints seen = hn::Zero(kI32);
  for (int64_t position = 0; position < length; position += kStep) {
    for (int64_t stream = 0; stream < streams; ++stream) {
      NYBBLE_UNROLLED for (int64_t i = 0; i < kStep; i += kVectorBytes) {
        seen = hn::Or(seen, load<int32_t>(data + stream * length + position + i));
      }
    }
  }
  keep(seen);
}

}  // namespace

constinit const PeakKernels kFloatPeaks = {multiply, read};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
