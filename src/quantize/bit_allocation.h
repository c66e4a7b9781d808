#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace nybble::quantize {

struct Offer {
  int64_t bytes = 0;
  double loss = 0;
};

// Picks one offer from each list, for a small total loss. It starts from the first of each, which is the
// smallest, and buys whatever removes most loss for a byte until `spare_bytes` are spent.
std::vector<size_t> allocate_bytes_among(std::span<const std::vector<Offer>> lists, int64_t spare_bytes);

}  // namespace nybble::quantize
