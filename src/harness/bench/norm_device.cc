#include "harness/bench/norm_device.h"

#include <cstring>

#include "backends/cuda/launch_timer.h"
#include "base/clock.h"
#include "base/pages.h"
#include "training/cpu/norm.h"

namespace nybble::bench {
namespace {

// Forward reads x and writes y. Backward reads x and dy, and writes dx.
Work work_of(const NormProblem& problem, bool backward) {
  return {Role::Compute, (backward ? 9 : 5) * problem.elements(),
          (backward ? 3 : 2) * problem.elements() * size_of(problem.dtype)};
}

class CpuDevice : public NormDevice {
 public:
  explicit CpuDevice(const DeviceInfo& device)
      : set_(cpu::instruction_set_named(device.variant)), pool_(device.threads) {}

  std::shared_ptr<void> allocate(int64_t bytes) const override { return allocate_pages(bytes); }
  std::shared_ptr<void> mirror(const Tensor& host) const override {
    return {const_cast<std::byte*>(host.data()), [](void*) {}};
  }
  void copy(void* to, const void* from, int64_t bytes) const override {
    if (to != from) std::memcpy(to, from, bytes);
  }
  int64_t workspace_bytes(const NormProblem& problem) const override {
    return cpu::norm_workspace_bytes(problem, pool_.size());
  }

  void run(const NormForward& forward, const NormBackward* backward,
           std::vector<ProfiledLaunch>* profile) override {
    const double start = steady_clock_us();
    cpu::norm_forward(forward, set_, cpu::threads_of(pool_));
    const double turn = steady_clock_us();
    if (backward != nullptr) cpu::norm_backward(*backward, set_, cpu::threads_of(pool_));
    const double end = steady_clock_us();
    if (profile == nullptr) return;
    profile->push_back({{"forward", kAbsent, work_of(forward.problem, false)}, "cpu", {0, turn - start}});
    if (backward != nullptr)
      profile->push_back(
          {{"backward", kAbsent, work_of(forward.problem, true)}, "cpu", {turn - start, end - turn}});
  }

 private:
  const cpu::InstructionSet& set_;
  ThreadPool pool_;
};

class CudaDevice : public NormDevice {
 public:
  explicit CudaDevice(const DeviceInfo& device)
      : device_(cuda::Device::open(device.index)),
        target_(device_.target_for(device.variant)),
        stream_(device_),
        timer_(device_, stream_) {}

  std::shared_ptr<void> allocate(int64_t bytes) const override {
    return cuda::allocate(device_, std::max<int64_t>(bytes, 1));
  }
  std::shared_ptr<void> mirror(const Tensor& host) const override {
    std::shared_ptr<void> memory = allocate(host.byte_size());
    copy(memory.get(), host.data(), host.byte_size());
    return memory;
  }
  void copy(void* to, const void* from, int64_t bytes) const override {
    stream_.copy(to, from, bytes);
    stream_.wait();
  }
  int64_t workspace_bytes(const NormProblem& problem) const override {
    return cuda::workspace_bytes(problem, target_);
  }

  void run(const NormForward& forward, const NormBackward* backward,
           std::vector<ProfiledLaunch>* profile) override {
    const cuda::NormPlan first = plan_norm(forward, target_);
    const cuda::NormPlan second = backward != nullptr ? plan_norm(*backward, target_) : cuda::NormPlan();
    timer_.restart();
    if (profile != nullptr) timer_.mark();
    enqueue(first, forward, profile != nullptr);
    if (backward != nullptr) enqueue(second, *backward, profile != nullptr);
    stream_.wait();
    if (profile == nullptr) return;
    size_t count = 0;
    for (const bool is_backward : {false, true}) {
      for (const Launch& launch :
           launches_of(is_backward ? second : first, is_backward ? "backward_" : "forward_", kAbsent,
                       work_of(forward.problem, is_backward))) {
        profile->push_back({launch, "cuda", timer_.time_of(count++)});
      }
    }
  }

 private:
  template <class Call>
  void enqueue(const cuda::NormPlan& plan, const Call& call, bool is_timed) {
    for (const cuda::KernelLaunch& launch : plan) {
      device_.launch(stream_.handle(), launch, call);
      if (is_timed) timer_.mark();
    }
  }

  const cuda::Device& device_;
  cuda::Target target_;
  cuda::Stream stream_;
  cuda::LaunchTimer timer_;
};

}  // namespace

std::unique_ptr<NormDevice> make_norm_device(const DeviceInfo& device) {
  if (device.backend == "cpu") return std::make_unique<CpuDevice>(device);
  return device.backend == "cuda" ? std::make_unique<CudaDevice>(device) : nullptr;
}

}  // namespace nybble::bench
