#pragma once

#include <map>

#include "base/digest.h"
#include "quantize/samples.h"

namespace nybble::quantize {

// Calibration data is read once, so this keeps a bounded part of it, and sets some of that aside for
// measuring. A hash of each sample decides, so neither part depends on their order, and a sorted folder is
// sampled evenly.
class SamplePool {
 public:
  struct Split {
    std::vector<Sample> calibration;
    std::vector<Sample> held_out;  // Empty if there were too few to spare any.
  };

  std::vector<Sample> add(Sample sample);  // Returns those that no longer fit.
  Split split() &&;

 private:
  std::multimap<Digest, Sample> samples_;
  int64_t bytes_ = 0;
  size_t seen_ = 0;
};

}  // namespace nybble::quantize
