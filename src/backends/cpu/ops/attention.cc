#include <algorithm>
#include <cmath>

#include "backends/cpu/operator.h"

namespace nybble::cpu {
namespace {

using Total = AttentionBlock::Total;

constexpr int kHeadAxis = 1;
constexpr int kTokenAxis = 2;
constexpr int64_t kPieceKeys = 192;

class AttentionRun {
 public:
  AttentionRun(const Attention& op, const AttentionKernels& kernels, const Step& step)
      : op_(op),
        kernels_(kernels),
        operands_(step.operands),
        batches_(operands_[0].shape[0]),
        heads_(operands_[0].shape[1]),
        queries_(operands_[0].shape[2]),
        depth_(operands_[0].shape[3]),
        key_heads_(operands_[1].shape[1]),
        most_keys_(operands_[1].shape[2]),
        width_(operands_[2].shape[3]) {}

  int64_t thread_scratch() const { return kernels_.scratch_bytes(depth_, width_); }
  int64_t shared_scratch() const {
    return queries_ > 1 ? 0
                        : batches_ * heads_ * ceil_div(most_keys_, kPieceKeys) *
                              (width_ * sizeof(float) + sizeof(Total));
  }

  void operator()(const Call& call) const { queries_ > 1 ? by_queries(call) : by_keys(call); }

 private:
  int64_t keys_of(const Call& call, int64_t batch) const {
    const int32_t* kept = call.operand<int32_t>(4);
    return kept == nullptr ? most_keys_ : std::clamp<int64_t>(kept[batch] + queries_, 0, most_keys_);
  }

  // Its rows follow `axis` of the queries. It lacks their number, and the output.
  AttentionBlock block_at(const Call& call, int64_t batch, int64_t head, int64_t query, int64_t key,
                          int axis) const {
    const auto rows = [&](int slot, int64_t own_head, int64_t token, int along) -> AttentionBlock::Rows {
      if (call.operands[slot] == nullptr) return {};
      const Shape& strides = operands_[slot].strides;
      const int64_t first = batch * strides[0] + own_head * strides[1] + token * strides[2];
      return {call.operand<float>(slot) + first + (slot == 3 ? key * strides[3] : 0), strides[along]};
    };
    const int64_t key_head = head / (heads_ / key_heads_);
    const int64_t keys = keys_of(call, batch) - key;
    return {.q = rows(0, head, query, axis),
            .k = rows(1, key_head, key, kTokenAxis),
            .v = rows(2, key_head, key, kTokenAxis),
            .mask = rows(3, head, query, axis),
            .mask_varies_by_key = operands_[3].present() && operands_[3].strides[3] != 0,
            .keys = keys,
            .depth = depth_,
            .width = width_,
            .first_query_sees = op_.causal ? query + keys - queries_ + 1 : keys,
            .scale = op_.scale};
  }

  void by_queries(const Call& call) const {
    const int64_t blocks = ceil_div(queries_, kernels_.max_queries);
    call.pool.run(batches_ * heads_ * blocks, [&](Tasks& tasks) {
      while (const auto task = tasks.next()) {
        const int64_t query = *task % blocks * kernels_.max_queries;
        const int64_t head = *task / blocks % heads_;
        const int64_t batch = *task / blocks / heads_;
        AttentionBlock block = block_at(call, batch, head, query, 0, kTokenAxis);
        block.queries = std::min(kernels_.max_queries, queries_ - query);
        block.output =
            reinterpret_cast<float*>(call.output) + ((batch * queries_ + query) * heads_ + head) * width_;
        block.output_stride = heads_ * width_;
        kernels_.attend(block, call.scratch_for(tasks));
      }
    });
  }

  // For one token, reading the keys and values is the cost. So the heads that share them go together, and
  // they are cut into pieces for the threads, in a way that does not depend on how many those are.
  void by_keys(const Call& call) const {
    int64_t pieces = 0;
    for (int64_t batch = 0; batch < batches_; ++batch)
      pieces = std::max(pieces, ceil_div(keys_of(call, batch), kPieceKeys));
    auto* totals =
        reinterpret_cast<Total*>(call.shared_scratch);  // [batch, piece, head], as are the outputs.
    auto* outputs = reinterpret_cast<float*>(totals + batches_ * pieces * heads_);
    call.pool.run(batches_ * key_heads_ * pieces, [&](Tasks& tasks) {
      while (const auto task = tasks.next()) {
        const int64_t piece = *task % pieces;
        const int64_t head = *task / pieces % key_heads_ * (heads_ / key_heads_);
        const int64_t batch = *task / pieces / key_heads_;
        const int64_t row = (batch * pieces + piece) * heads_ + head;
        AttentionBlock block = block_at(call, batch, head, 0, piece * kPieceKeys, kHeadAxis);
        block.keys = std::min(block.keys, kPieceKeys);
        block.queries = heads_ / key_heads_;
        block.output = outputs + row * width_;
        block.output_stride = width_;
        block.totals = totals + row;
        kernels_.attend(block, call.scratch_for(tasks));
      }
    });
    for (int64_t i = 0; i < batches_ * heads_; ++i) {
      const int64_t row = i / heads_ * pieces * heads_ + i % heads_;
      join(totals + row, outputs + row * width_, ceil_div(keys_of(call, i / heads_), kPieceKeys),
           reinterpret_cast<float*>(call.output) + i * width_);
    }
  }

  void join(const Total* totals, const float* pieces, int64_t count, float* output) const {
    float maximum = -INFINITY;
    for (int64_t i = 0; i < count; ++i) maximum = std::max(maximum, totals[i * heads_].maximum);
    float sum = 0;
    for (int64_t i = 0; i < count; ++i)
      sum += totals[i * heads_].sum * std::exp(totals[i * heads_].maximum - maximum);
    std::fill_n(output, width_, 0.0F);
    for (int64_t i = 0; i < count; ++i) {
      const float weight = std::exp(totals[i * heads_].maximum - maximum) / sum;
      for (int64_t e = 0; e < width_; ++e) output[e] += weight * pieces[i * heads_ * width_ + e];
    }
  }

  Attention op_;
  const AttentionKernels& kernels_;
  std::vector<TensorRef> operands_;
  int64_t batches_, heads_, queries_, depth_, key_heads_, most_keys_, width_;
};

}  // namespace

Binder compile_attention(Compilation& context) {
  return [op = *context.node.as<Attention>(), &kernels = context.isa.attention](const Step& step) {
    const AttentionRun run(op, kernels, step);
    return Kernel{"attention", run, run.thread_scratch(), run.shared_scratch()};
  };
}

}  // namespace nybble::cpu
