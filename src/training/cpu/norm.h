// GroupNorm and BatchNorm on the CPU. Results depend on the instruction set, but not on the threads.
#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/instruction_set.h"
#include "training/norm.h"

namespace nybble::cpu {

// The threads that a norm runs on, which may be a host program's own.
struct NormThreads {
  using Body = void (*)(void* argument, int thread);

  int count = 1;
  // Calls the body on up to `count` threads, numbered from 0, and returns when all have finished.
  void (*run)(void* context, int count, Body body, void* argument) = nullptr;
  void* context = nullptr;
};
NormThreads threads_of(ThreadPool& pool);

// Enough for either direction, on up to `threads` threads.
int64_t norm_workspace_bytes(const NormProblem& problem, int threads);

void norm_forward(const NormForward& forward, const InstructionSet& set, const NormThreads& threads);
void norm_backward(const NormBackward& backward, const InstructionSet& set, const NormThreads& threads);

}  // namespace nybble::cpu
