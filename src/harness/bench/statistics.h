#pragma once

#include <vector>

namespace nybble::bench {

// Of times in microseconds.
struct Summary {
  double median = 0;
  double minimum = 0;
  double p90 = 0;
  double spread = 0;  // The interquartile range, as a share of the median.
};

// These take at least one sample.
Summary summarize(std::vector<double> samples);
// Half the width of the median's 95% confidence interval, as a share of the median.
double median_uncertainty(std::vector<double> samples);

}  // namespace nybble::bench
