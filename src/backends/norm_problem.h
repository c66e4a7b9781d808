// GroupNorm and BatchNorm nodes, in the kernels' terms.
#pragma once

#include "ir/channel_norm.h"
#include "training/norm.h"

namespace nybble {

// `op` is a GroupNorm or a BatchNorm.
inline NormProblem norm_problem(const Op& op, DType dtype, const Shape& x) {
  const ChannelNorm& norm = *channel_norm_of(op);
  const auto* grouped = std::get_if<GroupNorm>(&op);
  const std::span<const int64_t> positions = std::span(x).subspan(norm.channels_last ? 1 : 2, x.size() - 2);
  return {.kind = grouped != nullptr ? NormKind::Group : NormKind::Batch,
          .layout = norm.channels_last ? NormLayout::ChannelsLast : NormLayout::ChannelsFirst,
          .dtype = dtype,
          .batch = x[0],
          .channels = norm.channels_last ? x.back() : x[1],
          .positions = element_count(positions),
          .groups = grouped != nullptr ? grouped->groups : 1,
          .epsilon = norm.epsilon,
          .activation = norm.activation == Activation::Silu    ? NormActivation::Silu
                        : norm.activation == Activation::Clamp ? NormActivation::Relu
                                                               : NormActivation::None,
          .frozen = grouped == nullptr && std::get<BatchNorm>(op).mode == BatchNormMode::Inference};
}

// `operand(slot)` gives an address, or null for an absent operand.
template <class Operand>
NormForward norm_forward_of(const Op& op, const NormProblem& problem, const Operand& operand, void* output,
                            void* workspace) {
  NormForward forward{
      .problem = problem, .x = operand(0), .scale = operand(1), .bias = operand(2), .workspace = workspace};
  const auto* batch = std::get_if<BatchNorm>(&op);
  if (batch != nullptr) {
    forward.running = {.mean = operand(3),
                       .variance = operand(4),
                       .new_mean = batch->mode == BatchNormMode::NewMean ? output : nullptr,
                       .new_variance = batch->mode == BatchNormMode::NewVariance ? output : nullptr,
                       .batch_weight = 1 - batch->momentum,
                       .convention = RunningVariance::Biased};
  }
  if (normalizes(op)) forward.y = output;
  return forward;
}

}  // namespace nybble
