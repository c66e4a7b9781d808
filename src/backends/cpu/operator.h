// How an operator gets from a node to running code: compiled once a model, bound once a shape.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/weight_store.h"
#include "base/arithmetic.h"
#include "base/thread_pool.h"
#include "kernels/cpu/instruction_set.h"

namespace nybble::cpu {

constexpr int64_t kCacheLine = 64;

// What one run of one step works on.
struct Call {
  const std::byte* const* operands;  // At their first elements; null if absent or packed.
  std::byte* output;
  ThreadPool& pool;
  std::byte* shared_scratch;
  std::byte* thread_scratch;
  int64_t thread_scratch_stride;

  std::byte* scratch_for(const Tasks& tasks) const {
    return thread_scratch + tasks.thread() * thread_scratch_stride;
  }
  // For a part of the step, which has the threads' scratch but not the shared one.
  Call with(const std::byte* const* own_operands, std::byte* own_output) const {
    return {own_operands, own_output, pool, nullptr, thread_scratch, thread_scratch_stride};
  }
  template <class T>
  const T* operand(int slot) const {
    return reinterpret_cast<const T*>(operands[slot]);
  }
};

struct Kernel {
  std::string name;
  std::function<void(const Call&)> run;
  int64_t thread_scratch = 0;  // In bytes. Neither kind keeps its contents between runs.
  int64_t shared_scratch = 0;
};

using Binder = std::function<Kernel(const Step&)>;

// Divides scratch memory into parts that start on cache lines.
class ScratchLayout {
 public:
  int64_t add(int64_t bytes) { return std::exchange(size_, size_ + round_up(bytes, kCacheLine)); }
  int64_t size() const { return size_; }

 private:
  int64_t size_ = 0;
};

// One node's compilation.
struct Compilation {
  const Graph& graph;
  const Node& node;
  const InstructionSet& isa;
  Precision precision;
  ThreadPool& pool;
  WeightStore& store;
  std::vector<bool> taken = std::vector<bool>(node.operands.size());

  bool has(int slot) const { return node.operands[slot] != kAbsent; }
  DType dtype(int slot) const { return graph.dtype(node.operands[slot]); }
  // A constant operand that the operator keeps in its own form, and is not given again.
  Tensor take(int slot) {
    taken[slot] = true;
    return graph.constant(node.operands[slot]);
  }
  // The 16-bit kernels, if the precision or the file lets the node round its operands for them.
  const GemmKernels* half_kernels() const;
  // For WeightStore::shared, to which the caller adds the layout. It takes the operands too.
  Key key_for(std::initializer_list<int> slots);
};

// The size of the fewest nearly equal parts, of at most `limit`, that make up `total`.
constexpr int64_t even_part(int64_t total, int64_t limit) {
  return total <= 1 ? 1 : ceil_div(total, ceil_div(total, std::max<int64_t>(limit, 1)));
}

// An odd number of cache lines, so that rows this far apart fall in different cache sets.
constexpr int64_t spread_stride(int64_t bytes) { return (ceil_div(bytes, kCacheLine) | 1) * kCacheLine; }

// Enough that a thread which falls behind can be helped.
constexpr int64_t tasks_wanted(int threads) { return threads > 1 ? 4 * threads : 1; }

// From one type of float to another.
Tensor converted(const Tensor& floats, DType dtype, const InstructionSet& isa);

Kernel bind_copy(const Step& step, const LayoutKernels& kernels);

Binder compile_copy(Compilation& context);
Binder compile_concat(Compilation& context);
Binder compile_append(Compilation& context);
Binder compile_gather(Compilation& context);
Binder compile_elementwise(Compilation& context);
Binder compile_reduce(Compilation& context);
Binder compile_pool(Compilation& context);
Binder compile_interpolate(Compilation& context);
Binder compile_pool_arg_max(Compilation& context);
Binder compile_roi_align(Compilation& context);
Binder compile_fourier(Compilation& context);
Binder compile_softmax(Compilation& context);
Binder compile_norm(Compilation& context);
Binder compile_attention(Compilation& context);
Binder compile_linear_attention(Compilation& context);
Binder compile_conv(Compilation& context);
Binder compile_conv_chain(Compilation& context);
Binder compile_matmul(Compilation& context);
Binder compile_quantized_matmul(Compilation& context);
Binder compile_routed_matmul(Compilation& context);
Binder compile_sample(Compilation& context);

std::optional<std::string> refusal_of(const Graph& graph, const Node& node);
Binder compile_node(Compilation& context);

}  // namespace nybble::cpu
