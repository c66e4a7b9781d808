// GroupNorm and BatchNorm on the caller's own memory, with no graph: what the C API and PyTorch call.
#pragma once

#include <optional>

#include "training/cpu/norm.h"

namespace nybble {

struct NormPlace {
  std::optional<int> cuda_device;  // Else the CPU.
  void* stream = nullptr;
  cpu::NormThreads threads;
};

// From a pool that the whole process shares. 0 takes every core that is allowed.
cpu::NormThreads shared_threads(int count);

// Each validates its argument first.
int64_t norm_workspace_bytes(const NormProblem& problem, const NormPlace& place);
void run_norm(const NormForward& forward, const NormPlace& place);
void run_norm(const NormBackward& backward, const NormPlace& place);

}  // namespace nybble
