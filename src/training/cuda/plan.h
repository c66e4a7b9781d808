// Chooses kernels and launch shapes from a problem and a device's properties. Needs no CUDA.
#pragma once

#include <array>
#include <string>

#include "training/cuda/launch.h"
#include "training/norm.h"

namespace nybble::cuda {

// Who shares a set. Where one cannot be had, the one before it stands in.
enum class Path {
  Split,    // Any number of blocks, in two or three launches.
  Block,    // One block.
  Cluster,  // One cluster.
  Grid,     // Blocks that run at the same time. Only where channels are first.
  Auto,
};

struct Target {
  int multiprocessors = 1;
  int64_t cache_bytes = 0;
  Residency residency;
  bool starts_launches_early = false;
  int largest_block = 1024;  // Tests lower it, so that small tensors take many rounds.
  Path path = Path::Auto;

  int largest_cluster() const;
};

struct NormPlan {
  std::array<KernelLaunch, 4> launches;
  int count = 0;
  int64_t workspace_bytes = 0;

  const KernelLaunch* begin() const { return launches.data(); }
  const KernelLaunch* end() const { return launches.data() + count; }
};

// Of the pointers, only their presence and alignment count. Throws if a count passes 31 bits, which takes
// billions of sets or tens of gigabytes in one.
NormPlan plan_norm(const NormForward& forward, const Target& target);
NormPlan plan_norm(const NormBackward& backward, const Target& target);
// The most that any plan for the problem needs.
int64_t workspace_bytes(const NormProblem& problem, const Target& target);

std::string name_of(const KernelLaunch& launch);  // As "planes_cluster" or "columns_apply".

}  // namespace nybble::cuda
