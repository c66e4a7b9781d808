// Error-compensating rounding (GPTQ), with activation-aware scaling (AWQ).
//
// A product's inputs are correlated, so the weights of one can make up for the rounding error in those of
// another. With U^T U the inputs' covariance and U upper triangular, an error e in a column of weights costs
// |U e|^2. Rounding from the last row to the first, each weight is first moved to cancel the later ones' part
// in its row of U e. Only its own rounding error is then left there, times U's diagonal.
#pragma once

#include "quantize/covariances.h"
#include "quantize/rounding.h"

namespace nybble::quantize {

// What is needed of one input, for all the products that read it.
struct ErrorFeedback {
  std::vector<int64_t> order;  // The features, quietest first, so that the loudest have most help.
  Tensor factors;              // In that order: U, with each row divided by its diagonal element.
  // By feature: the cost of a squared error without the others' help, and with it.
  std::vector<float> powers, costs;
};

// Nothing if the input was always zero, or not finite.
std::optional<ErrorFeedback> error_feedback(const Covariance& covariance, const LinearAlgebra& algebra);

// A factor for each row of these float32 [K,N] matrices, which gives costly rows finer steps. The input must
// be divided by it. Empty unless that should pay.
std::vector<float> choose_row_factors(std::span<const Tensor> matrices, const ErrorFeedback& feedback,
                                      int group_size);

// `weights` is float32 [K,N]. The result stands for them times `row_factors`, and its noise is that of the
// product's output.
Rounded round_with_feedback(const Tensor& weights, const Grouping& grouping, const ErrorFeedback& feedback,
                            std::span<const float> row_factors, LinearAlgebra& algebra);

}  // namespace nybble::quantize
