// Finds out what each of many roundings costs at the model's output, in a bounded number of trials.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "quantize/options.h"

namespace nybble::quantize {

struct Suspect {
  double own_noise = 0;  // Where it is rounded. It is only a first guess, since the layers after it differ.
  std::string kind;      // The same for those that play the same part in a network's repeated blocks.
};

// The loss when just the suspects at these positions are rounded.
using LossOf = std::function<double(const std::vector<size_t>&)>;

// Losses that are small add up. So it measures each kind together, then each run of neighbours together, and
// fits the single losses to those sums. The last trials go to the likeliest culprits, one by one.
// `suspects` are in the graph's order.
std::vector<double> estimate_losses(std::span<const Suspect> suspects, const LossOf& loss_of,
                                    const Options& options);

}  // namespace nybble::quantize
