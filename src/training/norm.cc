#include "training/norm.h"

#include "base/error.h"

namespace nybble {
namespace {

void require(bool holds, const char* complaint) {
  if (!holds) fail(ErrorKind::InvalidArgument, "norm: {}", complaint);
}

bool is_supported(DType dtype) { return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16; }

}  // namespace

void validate(const NormProblem& problem) {
  require(is_supported(problem.dtype), "tensors must be float32, float16 or bfloat16");
  require(is_supported(problem.parameter_dtype), "parameters must be float32, float16 or bfloat16");
  constexpr int64_t kMaxElements = int64_t{1} << 56;  // Leaves room for sizes in bytes.
  int64_t elements = 1;
  for (int64_t size : {problem.batch, problem.channels, problem.positions}) {
    require(size >= 0, "a size is negative");
    require(size <= kMaxElements / elements, "the tensor is too large");
    elements *= size > 0 ? size : 1;
  }
  if (problem.kind == NormKind::Batch) return;
  require(!problem.frozen, "only a BatchNorm can be frozen");
  if (problem.groups < 1 || problem.channels % problem.groups != 0) {
    fail(ErrorKind::InvalidArgument, "norm: {} channels do not divide into {} groups", problem.channels,
         problem.groups);
  }
}

void validate(const NormForward& forward) {
  const NormProblem& problem = forward.problem;
  const RunningStatistics& running = forward.running;
  validate(problem);
  require(forward.x != nullptr || problem.elements() == 0, "the input is null");
  const bool updates = running.new_mean != nullptr || running.new_variance != nullptr;
  require(!updates || (problem.kind == NormKind::Batch && !problem.frozen),
          "only a BatchNorm in training updates running statistics");
  if (problem.channels == 0) return;
  require(running.mean != nullptr || (!problem.frozen && running.new_mean == nullptr),
          "the running mean is null");
  require(running.variance != nullptr || (!problem.frozen && running.new_variance == nullptr),
          "the running variance is null");
  require(running.new_variance == nullptr || running.convention == RunningVariance::Biased ||
              problem.elements_per_statistic() != 1,
          "an unbiased variance needs more than one value a channel");
}

void validate(const NormBackward& backward) {
  validate(backward.problem);
  if (backward.problem.elements() == 0) return;
  require(backward.x != nullptr && backward.dy != nullptr, "the input or the output's gradient is null");
  require(backward.mean != nullptr && backward.inverse_deviation != nullptr, "a saved statistic is null");
}

}  // namespace nybble
