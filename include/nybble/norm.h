// GroupNorm and BatchNorm, forward and backward, on the caller's own memory and CUDA stream.
//
//   y = activation((x - mean) / sqrt(variance + epsilon) * scale + bias), computed in float32
//
// Arrays are dense, aligned to their elements, and on the problem's device. They may not overlap,
// except where noted. Each output is written once, and neither it nor the workspace needs any contents
// beforehand. On CUDA a call only launches kernels: it does not wait or allocate, so a graph may capture
// it, once nybble_norm_workspace_size has opened the device.
#pragma once

// NOLINTBEGIN(modernize-use-using): this is C.

#include "nybble/common.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t nybble_norm_kind;
enum {
  NYBBLE_NORM_GROUP = 0,         // Statistics are [batch, groups].
  NYBBLE_NORM_BATCH = 1,         // Statistics are [channels], and those of this batch.
  NYBBLE_NORM_BATCH_FROZEN = 2,  // The running statistics are used, and left alone.
};

typedef int32_t nybble_norm_layout;
enum {
  NYBBLE_CHANNELS_FIRST = 0,  // [batch, channels, positions]
  NYBBLE_CHANNELS_LAST = 1,   // [batch, positions, channels]
};

typedef int32_t nybble_activation;
enum {
  NYBBLE_ACTIVATION_NONE = 0,
  NYBBLE_ACTIVATION_RELU = 1,
  NYBBLE_ACTIVATION_SILU = 2,
};

typedef struct nybble_norm_problem {
  size_t size;  // sizeof(nybble_norm_problem)
  nybble_norm_kind kind;
  nybble_norm_layout layout;
  nybble_activation activation;
  float epsilon;                 // Taken as it is, even if 0. 1e-5 is usual.
  nybble_dtype dtype;            // Of x, y and their gradients: float32 (or all zero), float16 or bfloat16.
  nybble_dtype parameter_dtype;  // Likewise, of scale, bias, their gradients and the running statistics.
  int64_t batch;
  int64_t channels;
  int64_t positions;     // The product of the spatial sizes.
  int64_t groups;        // Of a GroupNorm. InstanceNorm has one for each channel.
  nybble_device device;  // The CPU (or all zero), or a CUDA device.
  int32_t threads;       // On the CPU. 0 takes every core that is allowed.
} nybble_norm_problem;

// What either direction needs. It may be 0.
NYBBLE_API nybble_status nybble_norm_workspace_size(const nybble_norm_problem* problem, size_t* byte_count);

typedef struct nybble_norm_forward_arguments {
  size_t size;      // sizeof(nybble_norm_forward_arguments)
  void* workspace;  // Aligned to 16 bytes.
  size_t workspace_size;
  void* stream;  // A cudaStream_t.

  const void* x;
  const void* scale;  // [channels], optional, as is the bias.
  const void* bias;
  void* y;      // NULL asks for the statistics alone.
  float* mean;  // Optional, as is the next. The backward pass needs both.
  float* inverse_deviation;

  // A BatchNorm's, [channels]. Each new one is optional, may be the old one's own memory, and becomes
  // (1 - batch_weight) * old + batch_weight * the batch's.
  const void* running_mean;
  const void* running_variance;
  void* new_running_mean;
  void* new_running_variance;
  float batch_weight;            // PyTorch's momentum, and one minus ONNX's.
  bool biased_running_variance;  // Divides by n, as ONNX does, and not by n - 1, as PyTorch does.
} nybble_norm_forward_arguments;

NYBBLE_API nybble_status nybble_norm_forward(const nybble_norm_problem* problem,
                                             const nybble_norm_forward_arguments* arguments);

typedef struct nybble_norm_backward_arguments {
  size_t size;  // sizeof(nybble_norm_backward_arguments)
  void* workspace;
  size_t workspace_size;
  void* stream;

  const void* x;  // These five are as in the forward pass.
  const void* scale;
  const void* bias;
  const float* mean;
  const float* inverse_deviation;
  const void* dy;

  void* dx;  // Each gradient is computed only if its pointer is given.
  void* dscale;
  void* dbias;
} nybble_norm_backward_arguments;

NYBBLE_API nybble_status nybble_norm_backward(const nybble_norm_problem* problem,
                                              const nybble_norm_backward_arguments* arguments);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using)
