// What a backend implements. The three classes follow how often their work happens: once a device,
// once a model, once a shape. Each outlives the objects that it makes.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/plan.h"
#include "device/device.h"
#include "device/tuner.h"
#include "ir/target.h"

namespace nybble {

// Fast also allows 16-bit storage and operands, and int8 activations against int4 weights.
enum class Precision { Exact, Fast };

struct BackendOptions {
  std::optional<int> device;  // Among the backend's own devices; the best one if not given.
  int threads = 0;            // 0 for all that affinity and container limits allow.
  Precision precision = Precision::Exact;
  // For tests and tuning: the CPU's instruction set, or the shader features that Vulkan may use.
  std::string variant;
  // A Vulkan device that the application has opened, in place of `device` and `variant`.
  std::shared_ptr<const Device> accelerator;
};

enum class DeviceKind { Cpu, Gpu, SoftwareGpu };

struct DeviceInfo {
  std::string backend;
  int index = 0;
  DeviceKind kind = DeviceKind::Cpu;
  std::string name;
  std::string driver;
  std::vector<std::string> variants;  // The values of BackendOptions::variant that run here, best last.
  std::string variant;                // The one in use.
  int threads = 0;                    // In use on the CPU.
  DType fast_operands = DType::F16;   // To which it may round a product's operands under Precision::Fast.
  bool is_default = true;             // Among the backend's devices.
};

struct MemoryRules {
  int64_t alignment = 64;  // Of offsets in the arena. A tensor's size is padded to it too.
  int64_t largest_block = std::numeric_limits<int64_t>::max();  // A larger tensor gets its own block.
  // A tensor of up to so many bytes outlives its last reader by a step, so that the two steps can be fused or
  // overlap.
  int64_t lingering_bytes = 0;
};

// One kernel or transfer. A step may take several, whose work adds up to the step's.
struct Launch {
  std::string name;
  NodeId node = kAbsent;  // Absent for a transfer.
  Work work;
  Choice choice;  // Empty unless the step has candidates to tune.
};

// On the device's clock, from the start of the run's work there.
struct LaunchTime {
  double start_us = 0;
  double duration_us = 0;
};

// The memory that one run of a plan works on, numbered as in TensorRef. Host memory is aligned only to
// its element size, with nothing readable after it.
struct Bindings {
  std::span<const Address> inputs, outputs, arena;
  Address scratch;

  const Address& of(Storage storage, int32_t number) const {
    return (storage == Storage::Input ? inputs : storage == Storage::Output ? outputs : arena)[number];
  }
};

// A plan with its kernels chosen and its commands recorded. One thread uses it at a time.
class Recording {
 public:
  virtual ~Recording() = default;

  virtual const std::vector<Launch>& launches() const = 0;
  virtual int64_t scratch_bytes() const { return 0; }
  // Between runs, moves to better kernels if they have been compiled meanwhile, or else waits for them.
  virtual void refresh(bool /*wait*/) {}
  // The queue is of the backend's accelerator, if it has one. If `times` is not empty, it gets an entry for
  // each launch when the queue has finished; a run without it pays nothing for timing.
  virtual void enqueue(Queue& queue, const Bindings& bindings, std::span<LaunchTime> times) = 0;
};

// Packed weights and whatever else is the same for all shapes. Safe to share between threads.
class Partition {
 public:
  virtual ~Partition() = default;

  // Never repacks weights. The plan does not outlive the call.
  virtual std::unique_ptr<Recording> record(const Plan& plan) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const DeviceInfo& device() const = 0;
  // Where its tensors are, or null for host memory.
  virtual const Device* accelerator() const { return nullptr; }
  virtual Tuner* tuner() const { return nullptr; }
  virtual MemoryRules memory_rules() const { return {}; }
  // Why the node cannot run here, or nothing if it can at any shape that fits in memory.
  virtual std::optional<std::string> refusal(const Graph& graph, NodeId node) const = 0;
  virtual Target target() const {
    return {.accepts = [this](const Graph& graph, NodeId node) { return !refusal(graph, node); }};
  }
  // Copies, packs or finds every constant operand: Graph::constant is not to be called afterwards. The
  // graph outlives the partition.
  virtual std::unique_ptr<Partition> compile(const Graph& graph, std::span<const NodeId> nodes) const = 0;
};

}  // namespace nybble
