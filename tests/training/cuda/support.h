// The tests run on every device of the module that nybble loads: the real one, or the emulated one if
// $NYBBLE_CUDA_MODULE names it.
#pragma once

#include <gtest/gtest.h>

#include <set>

#include "harness/bench/norm_arrays.h"
#include "support/backend_check.h"
#include "training/cuda/resources.h"

namespace nybble::cuda {

// Skips, with the reason, where there is no device.
class CudaTest : public testing::Test {
 protected:
  void SetUp() override;

  std::vector<const Device*> devices_;
};

// A device's copy of a tensor, `shift` elements past a multiple of 16 bytes, with NaN around it. It ends
// where its allocation does, unless that leaves room in the last 16 bytes or `is_padded`.
class GuardedArray {
 public:
  GuardedArray(const Device& device, const Tensor& contents, int shift, bool is_padded);

  void* address() const { return static_cast<std::byte*>(memory_.get()) + before_; }
  // Fails the test if a guard has changed.
  Tensor read() const;

 private:
  Stream stream_;
  Tensor like_;
  int64_t before_, bytes_;
  Owned memory_;
};

Tensor poisoned(DType dtype, const Shape& shape);

// Both directions of one problem. A default tensor stands for an absent input or an unwanted output.
struct NormCase {
  NormProblem problem;
  RunningStatistics running;  // Without the pointers.
  std::array<Tensor, bench::kArrays> arrays;
  std::array<int, bench::kArrays> shifts = {};
  bool is_padded = false;
  bool runs_backward = true;

  // Seeded inputs, with `mean` added to x, and all of the outputs, poisoned.
  NormCase(const NormProblem& of, Random& random, double mean = 0.5, double spread = 2);

  // Replaces the outputs. Returns the names of the launches, having checked that there were no others.
  std::vector<std::string> run(const Device& device, const Target& target);
  testing::AssertionResult matches_float64() const;
  testing::AssertionResult has_same_bits(const NormCase& other) const;
  std::string description() const;
};

Target forced(const Device& device, Path path, int largest_block = Target().largest_block);

constexpr Path kPaths[] = {Path::Split, Path::Block, Path::Cluster, Path::Grid, Path::Auto};
constexpr NormLayout kLayouts[] = {NormLayout::ChannelsFirst, NormLayout::ChannelsLast};
constexpr NormKind kKinds[] = {NormKind::Group, NormKind::Batch};
constexpr DType kDTypes[] = {DType::F32, DType::F16, DType::BF16};

}  // namespace nybble::cuda
