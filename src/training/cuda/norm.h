// GroupNorm and BatchNorm on a CUDA device's memory. Needs no CUDA to build: the module is loaded on first
// use, and its absence is a Device error.
#pragma once

#include <string>

#include "training/norm.h"

namespace nybble::cuda {

// Why the kernels cannot run on the device; empty if they can.
std::string norm_refusal(int device);

// Enough for either direction. Often 0 for a BatchNorm.
int64_t norm_workspace_bytes(const NormProblem& problem, int device);

// Each takes what `validate` has passed, and only launches kernels on `stream`: it neither waits nor
// allocates, so a graph may capture it. Results depend on the device and the tensors' alignment, but never
// on timing.
void norm_forward(const NormForward& forward, int device, void* stream);
void norm_backward(const NormBackward& backward, int device, void* stream);

}  // namespace nybble::cuda
