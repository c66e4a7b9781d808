#include "backends/vulkan/peaks.h"

#include <algorithm>

#include "backends/vulkan/encoder.h"

namespace nybble::vulkan {
namespace {

using SharedDevice = std::shared_ptr<const Device>;

constexpr int64_t kVectorsPerThread = 4;
constexpr int64_t kGroupBytes = kPlainThreads * kVectorsPerThread * 16;
constexpr int64_t kChains = 8;
constexpr int64_t kSteps = 8;
constexpr int64_t kGroupsPerCore = 32;
constexpr double kLongEnoughUs = 2000;  // Hides the cost of a launch, and is far from any watchdog.
constexpr int64_t kMostRounds = 1 << 15;

// Its commands must go before the device does.
struct MemoryStreams {
  SharedDevice device;
  std::optional<CommandList> commands;
};

PeakKernel memory_kernel(const SharedDevice& device, int64_t memory_bytes) {
  const int64_t groups =
      std::max<int64_t>(std::min(memory_bytes / 2, device->capabilities().largest_range) / kGroupBytes, 1);
  const Range first = device->allocator().allocate(Memory::Device, groups * kGroupBytes);
  const Range second = device->allocator().allocate(Memory::Device, groups * kGroupBytes);
  auto stream = [&](bool copies, const Range& from, const Range& to) {
    return Dispatch{
        {Shader::PeakMemory, kPlainThreads, {copies, kVectorsPerThread}}, groups, {groups}, {from, to}, 2};
  };
  const auto streams = std::make_shared<MemoryStreams>(device);
  streams->commands.emplace(*device,
                            std::vector<Command>{stream(true, first, second), stream(true, second, first),
                                                 stream(false, first, second)});
  streams->commands->run();  // Memory that was never written may read faster than real memory does.
  return {Resource::Memory, [streams, bytes = 2 * groups * kGroupBytes] {
            std::array<LaunchTime, 3> times;
            streams->commands->run(times);
            return bytes / std::ranges::min(times, {}, &LaunchTime::duration_us).duration_us;
          }};
}

// `products` is the multiply-adds of one thread in one step of one chain.
PeakKernel arithmetic_kernel(const SharedDevice& device, Resource resource, const PipelineKey& pipeline,
                             double products) {
  return {resource, [=, rounds = int64_t{1}]() mutable {
            const int64_t groups = device->capabilities().cores * kGroupsPerCore;
            const int64_t threads = groups * pipeline.threads;
            const Range results = device->allocator().allocate(Memory::Device, threads * sizeof(float));
            for (LaunchTime time;; rounds *= 2) {
              CommandList(*device, {Dispatch{pipeline, groups, {rounds, 1}, {results}}}).run({&time, 1});
              if (time.duration_us >= kLongEnoughUs || rounds == kMostRounds)
                return 2 * products * threads * kChains * kSteps * rounds / time.duration_us;
            }
          }};
}

}  // namespace

std::vector<PeakKernel> peak_kernels(const SharedDevice& device, int64_t memory_bytes) {
  const Capabilities& has = device->capabilities();
  std::vector<PeakKernel> kernels = {memory_kernel(device, memory_bytes)};
  auto add = [&](Resource resource, Shader shader, double products) {
    kernels.push_back(
        arithmetic_kernel(device, resource, {shader, kPlainThreads, {kChains, kSteps}}, products));
  };
  auto add_matrix = [&](Resource resource, Shader shader, MatrixShape shape, int64_t element_bytes) {
    const int64_t depth = shape.depth_bytes / element_bytes;
    const PipelineKey pipeline{shader, kPlainThreads, {kChains, kSteps, shape.rows, shape.columns, depth}};
    const double products = static_cast<double>(shape.rows * shape.columns * depth) / has.subgroup_size;
    kernels.push_back(arithmetic_kernel(device, resource, pipeline, products));
  };
  add(Resource::Float32, Shader::PeakFloat, 1);
  add(Resource::Int8, Shader::PeakInt8, 1);
  if (has.integer_dot) add(Resource::Int8, Shader::PeakInt8Dot, 4);
  // Emulated matrices are no faster, and a compiler that sees into them lifts the products out of the loop.
  if (has.software) return kernels;
  if (has.int8_matrix) add_matrix(Resource::Int8, Shader::PeakInt8Matrix, *has.int8_matrix, 1);
  if (has.half_matrix) add_matrix(Resource::Float16, Shader::PeakHalfMatrix, *has.half_matrix, 2);
  return kernels;
}

}  // namespace nybble::vulkan
