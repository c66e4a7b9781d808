#include "training/cuda/norm.h"

#include "base/error.h"
#include "training/cuda/device.h"

namespace nybble::cuda {
namespace {

template <class Call>
void enqueue(const Call& call, int index, void* stream) {
  const Device& device = Device::open(index);
  const NormPlan plan = plan_norm(call, device.target());
  const auto workspace = reinterpret_cast<uintptr_t>(call.workspace);
  if (plan.workspace_bytes > 0 && (workspace == 0 || workspace % kPackBytes != 0))
    fail(ErrorKind::InvalidArgument, "norm: the workspace is null or not aligned to {} bytes", kPackBytes);
  for (const KernelLaunch& launch : plan) device.launch(stream, launch, call);
}

}  // namespace

std::string norm_refusal(int device) {
  try {
    Device::open(device);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

int64_t norm_workspace_bytes(const NormProblem& problem, int device) {
  return workspace_bytes(problem, Device::open(device).target());
}

void norm_forward(const NormForward& forward, int device, void* stream) { enqueue(forward, device, stream); }
void norm_backward(const NormBackward& backward, int device, void* stream) {
  enqueue(backward, device, stream);
}

}  // namespace nybble::cuda
