// GroupNorm and BatchNorm on plain pointers, described in the same way for every device.
//
// Tensors are dense, need only their elements' alignment, and may not overlap except where noted.
// Every output is written once, and neither outputs nor workspace need any contents beforehand.
#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace nybble {

enum class NormKind {
  Group,  // A mean and a variance for each sample and group, [batch, groups].
  Batch,  // A mean and a variance for each channel, [channels].
};

enum class NormLayout {
  ChannelsFirst,  // [batch, channels, positions]
  ChannelsLast,   // [batch, positions, channels]
};

enum class NormActivation { None, Relu, Silu };

// y = activation((x - mean) / sqrt(variance + epsilon) * scale + bias), computed in float32.
struct NormProblem {
  NormKind kind = NormKind::Group;
  NormLayout layout = NormLayout::ChannelsFirst;
  DType dtype = DType::F32;            // Of x, y and their gradients: F32, F16 or BF16.
  DType parameter_dtype = DType::F32;  // Of scale, bias, their gradients and running statistics.
  int64_t batch = 0;
  int64_t channels = 0;
  int64_t positions = 1;  // The product of the spatial sizes.
  int64_t groups = 1;     // Of a GroupNorm. InstanceNorm has one for each channel.
  float epsilon = 1e-5F;
  NormActivation activation = NormActivation::None;
  // A BatchNorm that uses its running statistics and leaves them alone: inference, or frozen training.
  bool frozen = false;

  int64_t elements() const { return batch * channels * positions; }
  int64_t statistics() const { return kind == NormKind::Group ? batch * groups : channels; }
  int64_t elements_per_statistic() const {
    return kind == NormKind::Group ? channels / groups * positions : batch * positions;
  }
};

// What a running variance follows. Normalisation itself always uses the biased one.
enum class RunningVariance {
  Biased,    // Divided by n, as in ONNX.
  Unbiased,  // Divided by n - 1, as in PyTorch.
};

// Only for a BatchNorm. A frozen one needs both inputs and writes neither output.
struct RunningStatistics {
  const void* mean = nullptr;  // [channels]
  const void* variance = nullptr;
  // (1 - batch_weight) * running + batch_weight * batch. Each is optional, and may be its own input.
  void* new_mean = nullptr;
  void* new_variance = nullptr;
  float batch_weight = 0.1F;  // PyTorch's momentum, and one minus ONNX's.
  RunningVariance convention = RunningVariance::Unbiased;
};

// With no elements, saved statistics are written as 0 and running ones keep their values.
struct NormForward {
  NormProblem problem;
  const void* x = nullptr;
  const void* scale = nullptr;  // [channels], optional, as is the bias.
  const void* bias = nullptr;
  void* y = nullptr;      // Null asks for the statistics alone.
  float* mean = nullptr;  // [statistics()], optional, as is the next. A frozen BatchNorm writes them too.
  float* inverse_deviation = nullptr;
  RunningStatistics running;
  void* workspace = nullptr;  // Aligned to 16 bytes, of the size that the device's query gives.
};

// Each gradient is computed only if its pointer is given. With no elements, those of the parameters are 0.
struct NormBackward {
  NormProblem problem;
  const void* x = nullptr;
  const void* dy = nullptr;  // In the layout of x.
  const void* scale = nullptr;
  const void* bias = nullptr;   // Read only to recompute the activation's argument.
  const float* mean = nullptr;  // As the forward pass saved them.
  const float* inverse_deviation = nullptr;
  void* dx = nullptr;
  void* dscale = nullptr;
  void* dbias = nullptr;
  void* workspace = nullptr;
};

// Each throws an InvalidArgument error that names the fault. Kernels take only what has passed.
// The workspace, whose need depends on the device, is not looked at.
void validate(const NormProblem& problem);
void validate(const NormForward& forward);
void validate(const NormBackward& backward);

}  // namespace nybble
