// Holds a norm's results, in host memory, to its definition computed in float64.
#pragma once

#include <span>

#include "harness/bench/workload.h"
#include "harness/compare.h"
#include "training/norm.h"

namespace nybble::bench {

// Each value may be off by its own type's rounding, and by what float32 arithmetic on its terms explains.
// A group is one of a GroupNorm's, in all samples, or a BatchNorm's channel. Null outputs are passed over.
class NormJudge {
 public:
  // The new running statistics must not have replaced the old.
  void add(const NormForward& forward, int64_t group);
  // Takes the saved statistics as they are.
  void add(const NormBackward& backward, int64_t group);

  Verdict verdict() const { return {problem_, difference_.count(), difference_.snr_db()}; }

 private:
  void expect(const char* name, DType dtype, const void* array, int64_t index, double expected, double slack);

  harness::Difference difference_;
  std::string problem_;
};

inline int64_t group_count(const NormProblem& problem) {
  return problem.kind == NormKind::Group ? problem.groups : problem.channels;
}

}  // namespace nybble::bench
