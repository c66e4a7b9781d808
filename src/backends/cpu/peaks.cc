#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/pages.h"
#include "base/thread_pool.h"
#include "kernels/cpu/instruction_set.h"

namespace nybble {
namespace {

constexpr int64_t kRounds = 1 << 16;  // A fraction of a millisecond.
constexpr int64_t kTasksPerThread = 8;
// Not a power of two, so that the streams of one task fall on different sets of the cache.
constexpr int64_t kTaskBytes = 8 * 513 * 256;

// `task` returns the amount that it did.
PeakKernel on_all_threads(Resource resource, const std::shared_ptr<ThreadPool>& pool, int64_t task_count,
                          const std::function<int64_t(int64_t)>& task) {
  return {resource, [=] {
            std::atomic<int64_t> amount = 0;
            const double start = steady_clock_us();
            pool->for_each(task_count, [&](int64_t index) { amount += task(index); });
            return amount / (steady_clock_us() - start);
          }};
}

// A product kernel on a panel that stays in the first-level cache. Returns its operations.
int64_t multiply_halves(const cpu::GemmKernels& kernels) {
  constexpr int64_t kSteps = 64, kRepeats = 64;
  const cpu::MatrixUnit* unit = kernels.matrix_unit;
  const int64_t rows = unit != nullptr ? 2 * cpu::MatrixUnit::kSide : 4 * kernels.tile_rows;
  const int64_t columns = kernels.panel_width(), row_lanes = kSteps + cpu::MatrixUnit::kSide;
  constexpr uint32_t kTwoHalves = 0x3C013C03;  // Ordinary in either type.
  struct alignas(64) Lanes {
    std::array<uint32_t, kSteps * 64> lanes;
  } input, weights, sums;
  input.lanes.fill(kTwoHalves), weights.lanes.fill(kTwoHalves);
  std::vector<const std::byte*> starts;
  for (int64_t r = 0; r < rows; ++r)
    starts.push_back(reinterpret_cast<const std::byte*>(&input.lanes[r * row_lanes]));
  const cpu::Segment all{0, kSteps};
  const cpu::PanelGemm product{.rows = starts.data(),
                               .row_count = rows,
                               .segments = &all,
                               .segment_count = 1,
                               .weights = reinterpret_cast<const std::byte*>(&weights),
                               .weight_step = columns * cpu::kLaneBytes,
                               .vectors = kernels.panel_vectors,
                               .sums = &sums,
                               .sums_stride = columns};
  if (unit != nullptr) unit->claim();
  for (int64_t i = 0; i < kRepeats; ++i) (unit != nullptr ? unit->multiply : kernels.multiply)(product);
  if (unit != nullptr) unit->release();
  return 2 * kRepeats * rows * columns * kSteps * kernels.lane_depth;
}

}  // namespace

std::vector<PeakKernel> make_cpu_peaks(const BackendOptions& options, int64_t memory_bytes) {
  const DeviceInfo device = make_cpu_backend(options)->device();
  const auto& isa = cpu::instruction_set_named(device.variant);
  const auto pool = std::make_shared<ThreadPool>(device.threads);
  std::vector<PeakKernel> kernels;
  for (const auto& [resource, peaks] :
       {std::pair{Resource::Float32, isa.float_peaks}, {Resource::Int8, isa.integer_peaks}}) {
    kernels.push_back(on_all_threads(resource, pool, kTasksPerThread * device.threads,
                                     [multiply = peaks.multiply](int64_t) { return 2 * multiply(kRounds); }));
  }
  if (isa.half_gemm != nullptr) {
    kernels.push_back(on_all_threads(Resource::Float16, pool, kTasksPerThread * device.threads,
                                     [halves = isa.half_gemm](int64_t) { return multiply_halves(*halves); }));
  }

  const int64_t half = ceil_div(memory_bytes, 2 * kTaskBytes);  // In tasks.
  const std::shared_ptr<std::byte> memory = allocate_pages(2 * half * kTaskBytes);
  auto part = [memory](int64_t index) { return memory.get() + index * kTaskBytes; };
  // Pages that were never written all map to one, which stays in the cache.
  pool->for_each(2 * half, [&](int64_t index) { std::fill_n(part(index), kTaskBytes, std::byte{1}); });
  for (const int64_t streams : {1, 4}) {
    kernels.push_back(
        on_all_threads(Resource::Memory, pool, 2 * half, [=, read = isa.float_peaks.read](int64_t index) {
          read(part(index), kTaskBytes, streams);
          return kTaskBytes;
        }));
  }
  kernels.push_back(on_all_threads(Resource::Memory, pool, half, [=](int64_t index) {
    std::copy_n(part(index), kTaskBytes, part(half + index));
    return 2 * kTaskBytes;
  }));
  return kernels;
}

}  // namespace nybble
