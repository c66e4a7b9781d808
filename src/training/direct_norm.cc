#include "training/direct_norm.h"

#include <map>
#include <mutex>

#include "base/cpu_info.h"
#include "base/error.h"
#include "training/cuda/norm.h"

namespace nybble {
namespace {

constexpr int kMostThreads = ThreadPool::kLargest;

const cpu::InstructionSet& instruction_set() {
  static const cpu::InstructionSet& set = cpu::instruction_set_named("");
  return set;
}

}  // namespace

cpu::NormThreads shared_threads(int count) {
  if (count < 0 || count > kMostThreads)
    fail(ErrorKind::InvalidArgument, "threads must be from 0 to {}, but is {}", kMostThreads, count);
  static const int cores = usable_cores();
  static std::mutex mutex;
  static auto& pools = *new std::map<int, ThreadPool>;  // Other threads may outlive static destructors.
  const int size = count == 0 ? cores : count;
  const std::scoped_lock lock(mutex);
  return cpu::threads_of(pools.try_emplace(size, size).first->second);
}

int64_t norm_workspace_bytes(const NormProblem& problem, const NormPlace& place) {
  validate(problem);
  return place.cuda_device ? cuda::norm_workspace_bytes(problem, *place.cuda_device)
                           : cpu::norm_workspace_bytes(problem, place.threads.count);
}

void run_norm(const NormForward& forward, const NormPlace& place) {
  validate(forward);
  place.cuda_device ? cuda::norm_forward(forward, *place.cuda_device, place.stream)
                    : cpu::norm_forward(forward, instruction_set(), place.threads);
}

void run_norm(const NormBackward& backward, const NormPlace& place) {
  validate(backward);
  place.cuda_device ? cuda::norm_backward(backward, *place.cuda_device, place.stream)
                    : cpu::norm_backward(backward, instruction_set(), place.threads);
}

}  // namespace nybble
