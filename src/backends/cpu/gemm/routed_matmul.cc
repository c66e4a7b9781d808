// Each expert is a product of its own. A run sorts the rows by expert, and hands them over in batches.
#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "backends/cpu/operator.h"
#include "ir/builder.h"
#include "ir/constant_key.h"

namespace nybble::cpu {
namespace {

constexpr uint64_t kLargestBatch = 64;

// The part of a constant that one expert has. The whole is loaded once, and only if it is not yet packed.
class ExpertParts {
 public:
  ExpertParts(Compilation& context, int slot)
      : context_(context), slot_(slot), key_(context.key_for({slot})) {}

  Constant of(int64_t expert) {
    const TensorType& type = context_.graph[context_.node.operands[slot_]].type;
    const Dims dims(type.dims.begin() + 1, type.dims.end());
    auto load = [=, this] {
      if (!whole_) whole_ = context_.take(slot_);
      const int64_t bytes = whole_->byte_size() / whole_->shape()[0];
      return Tensor(whole_->dtype(), *known_shape(dims), whole_->data() + expert * bytes, nullptr);
    };
    return {{type.dtype, dims}, load, [key = Key(key_, expert)] { return key; }};
  }

 private:
  Compilation& context_;
  int slot_;
  Key key_;
  std::optional<Tensor> whole_;
};

std::vector<Binder> compile_experts(Compilation& context) {
  const auto& op = *context.node.as<RoutedMatMul>();
  const Dims& weights = context.graph.dims(context.node.operands[kRoutedWeights]);
  const int64_t depth = *context.graph.dims(context.node.operands[kRoutedInput])[1].known();
  std::array parts = {ExpertParts(context, kRoutedWeights), ExpertParts(context, kRoutedScales),
                      ExpertParts(context, kRoutedZeroPoints)};
  std::vector<Binder> binders;
  for (int64_t expert = 0; expert < *weights[0].known(); ++expert) {
    Graph graph(context.graph.evaluator());
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = add_input(graph, "rows", DType::F32, {-1, depth});
    for (int i = 0; const int slot : {kGemmWeights, kGemmGroupScales, kGemmZeroPoints}) {
      if (context.has(kRoutedWeights + i)) operands[slot] = graph.add(parts[i].of(expert), {});
      ++i;
    }
    const NodeId id = op.bits == 0
                          ? graph.add(MatMul{.transposed_weights = true}, operands)
                          : graph.add(QuantizedMatMul{op.bits, op.group_size, op.allow_int8_input}, operands);
    Compilation own{graph, graph[id], context.isa, context.precision, context.pool, context.store};
    binders.push_back(compile_node(own));
  }
  return binders;
}

class RoutedRun {
 public:
  RoutedRun(std::shared_ptr<const std::vector<Binder>> experts, const Step& step)
      : experts_(std::move(experts)),
        rows_(step.output.shape[0]),
        depth_(step.operands[kRoutedInput].shape[1]),
        columns_(step.output.shape[1]),
        kernels_(std::make_shared<Kernels>()) {
    const auto most =
        static_cast<int64_t>(std::min<uint64_t>(std::bit_floor<uint64_t>(rows_), kLargestBatch));
    int64_t shared = 0;
    for (int64_t count = 1; count <= most; count *= 2) {
      thread_scratch_ = std::max(thread_scratch_, kernel_for(0, count).thread_scratch);
      shared = std::max(shared, kernel_for(0, count).shared_scratch);
    }
    scratch_.add(shared);
    input_at_ = scratch_.add(most * depth_ * sizeof(float));
    output_at_ = scratch_.add(most * columns_ * sizeof(float));
    order_at_ = scratch_.add(rows_ * sizeof(int32_t));
  }

  int64_t thread_scratch() const { return thread_scratch_; }
  int64_t shared_scratch() const { return scratch_.size(); }

  void operator()(const Call& call) const {
    const std::span order(reinterpret_cast<int32_t*>(call.shared_scratch + order_at_), rows_);
    const auto expert_of = [&](int32_t row) { return call.operand<int32_t>(kRoutedExperts)[row]; };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, expert_of);
    for (std::span left = order; !left.empty();) {
      const int32_t expert = expert_of(left[0]);
      const uint64_t alike = std::ranges::upper_bound(left, expert, {}, expert_of) - left.begin();
      const std::span batch = left.first(std::min(std::bit_floor(alike), kLargestBatch));
      multiply(call, expert, batch);
      left = left.subspan(batch.size());
    }
  }

 private:
  using Kernels = std::map<std::pair<int32_t, int64_t>, Kernel>;  // By expert and rows.

  const Kernel& kernel_for(int32_t expert, int64_t rows) const {
    Kernel& kernel = (*kernels_)[{expert, rows}];
    if (kernel.run) return kernel;
    Step step{.operands = {{.shape = {rows, depth_}}, {.shape = {columns_, depth_}}},
              .output = {.shape = {rows, columns_}}};
    return kernel = experts_->at(expert)(step);
  }

  void multiply(const Call& call, int32_t expert, std::span<const int32_t> rows) const {
    auto* input = reinterpret_cast<float*>(call.shared_scratch + input_at_);
    for (const int32_t row : rows)
      input = std::copy_n(call.operand<float>(kRoutedInput) + row * depth_, depth_, input);
    const std::array<const std::byte*, kGemmOperandCount> operands = {call.shared_scratch + input_at_};
    Call own = call;
    own.operands = operands.data();
    own.output = call.shared_scratch + output_at_;
    kernel_for(expert, std::ssize(rows)).run(own);
    const int64_t bytes = columns_ * size_of(DType::F32);
    for (int64_t i = 0; const int32_t row : rows)
      std::copy_n(own.output + i++ * bytes, bytes, call.output + row * bytes);
  }

  std::shared_ptr<const std::vector<Binder>> experts_;
  int64_t rows_, depth_, columns_;
  std::shared_ptr<Kernels> kernels_;  // Bound as they are first needed.
  ScratchLayout scratch_;
  int64_t thread_scratch_ = 0, input_at_, output_at_, order_at_;
};

}  // namespace

Binder compile_routed_matmul(Compilation& context) {
  return [experts = std::make_shared<const std::vector<Binder>>(compile_experts(context))](const Step& step) {
    const RoutedRun run(experts, step);
    return Kernel{"routed_matmul", run, run.thread_scratch(), run.shared_scratch()};
  };
}

}  // namespace nybble::cpu
