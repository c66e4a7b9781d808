#pragma once

#include <algorithm>
#include <cmath>

namespace nybble {

// log(exp(a) + exp(b)), with no overflow on the way. Equal infinities stay.
inline double log_add_exp(double a, double b) {
  return std::max(a, b) + std::log1p(std::exp(a == b ? 0 : -std::abs(a - b)));
}

}  // namespace nybble
