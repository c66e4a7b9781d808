// Cuts attention into blocks for the threads. kernels/cpu/attention/attention_kernels.h has the terms.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "backends/cpu/ops/cache_rows.h"
#include "backends/cpu/ops/half_rows.h"

namespace nybble::cpu {
namespace {

using Total = AttentionBlock::Total;

constexpr int kHeadAxis = 1;
constexpr int kTokenAxis = 2;
constexpr int64_t kPieceKeys = 192;
constexpr int64_t kManyQueries = 256;
constexpr int64_t kFewestForHalves = 16;  // Queries.
// Starting above minus infinity keeps tiles that are wholly hidden from giving NaN.
constexpr Total kEmptyTotal = {-FLT_MAX, 0};

class AttentionRun {
 public:
  AttentionRun(const Attention& op, const InstructionSet& isa, const GemmKernels* halves, const Step& step)
      : op_(op),
        kernels_(isa.attention),
        cache_(isa, step.operands[kAttentionK].dtype),
        operands_(step.operands),
        batches_(operands_[kAttentionQ].shape[0]),
        heads_(operands_[kAttentionQ].shape[1]),
        queries_(operands_[kAttentionQ].shape[2]),
        depth_(operands_[kAttentionQ].shape[3]),
        key_heads_(operands_[kAttentionK].shape[1]),
        most_keys_(operands_[kAttentionK].shape[2]),
        width_(step.output.shape[3]) {
    if (halves != nullptr && halves->operands == DType::BF16 && queries_ >= kFewestForHalves && depth_ > 0)
      halves_.emplace(*halves, isa.layout, most_keys_, depth_, width_);
  }

  const char* name() const { return halves_ ? "attention_bf16" : "attention"; }
  int64_t thread_scratch() const {
    return std::max(kernel_scratch() + (queries_ > 1 ? 0 : widened_bytes(kPieceKeys)),
                    halves_ ? halves_->scratch_bytes() : 0);
  }
  int64_t shared_scratch() const {
    const int64_t pieces = ceil_div(std::min(most_keys_, op_.left_window + 1 + op_.right_window), kPieceKeys);
    return queries_ > 1 ? halves_at(batches_, 0)
                        : batches_ * heads_ * pieces * (width_ * sizeof(float) + sizeof(Total));
  }

  void operator()(const Call& call) const { queries_ > 1 ? by_queries(call) : by_keys(call); }

 private:
  struct Span {
    int64_t position, keys, queries;
  };
  struct KeyRange {
    int64_t first, count;
  };

  // Narrow rows are widened. Rows that lie far apart crowd into a few sets of the cache, so for many queries
  // they are gathered too.
  bool copies_rows() const {
    return operands_[kAttentionK].dtype != DType::F32 ||
           (!halves_ && queries_ >= kManyQueries && operands_[kAttentionV].strides[2] > width_);
  }
  int64_t kernel_scratch() const { return round_up(kernels_.scratch_bytes(depth_, width_), kCacheLine); }
  int64_t widened_bytes(int64_t keys) const {
    return copies_rows() ? keys * (depth_ + width_) * size_of(DType::F32) : 0;
  }

  // In the shared scratch, after the widened rows.
  int64_t halves_at(int64_t batch, int64_t key_head) const {
    return round_up(widened_bytes(batches_ * key_heads_ * most_keys_), kCacheLine) +
           (halves_ ? (batch * key_heads_ + key_head) * halves_->bytes() : 0);
  }

  void widen(const Call& call, int64_t batch, int64_t key_head, KeyRange range, float* keys,
             float* values) const {
    for (const int slot : {kAttentionK, kAttentionV}) {
      const TensorRef& rows = operands_[slot];
      const int64_t first =
          batch * rows.strides[0] + key_head * rows.strides[1] + range.first * rows.strides[2];
      cache_.widen(call.operands[slot] + first * size_of(rows.dtype), rows.strides[2], range.count,
                   slot == kAttentionK ? depth_ : width_, slot == kAttentionK ? keys : values);
    }
  }

  // Where many queries find a widened key and its value.
  std::pair<float*, float*> widened_rows(const Call& call, int64_t batch, int64_t key_head,
                                         int64_t key) const {
    float* keys = reinterpret_cast<float*>(call.shared_scratch) +
                  (batch * key_heads_ + key_head) * most_keys_ * (depth_ + width_);
    return {keys + key * depth_, keys + most_keys_ * depth_ + key * width_};
  }

  Span span_of(const Call& call, int64_t batch) const {
    if (call.operands[kAttentionSpans] == nullptr) return {most_keys_ - queries_, most_keys_, queries_};
    const int32_t* span =
        call.operand<int32_t>(kAttentionSpans) + batch * operands_[kAttentionSpans].strides[0];
    const int64_t queries = std::clamp<int64_t>(span[kSpanQueries], 0, queries_);
    return {span[kSpanPosition], std::clamp<int64_t>(span[kSpanKeys], 0, queries > 0 ? most_keys_ : 0),
            queries};
  }

  // Those that the windows of `count` queries reach.
  KeyRange keys_for(const Span& span, int64_t query, int64_t count) const {
    const int64_t position = span.position + query;
    const int64_t first = std::clamp<int64_t>(position - op_.left_window, 0, span.keys);
    return {first, std::clamp(position + count + op_.right_window, first, span.keys) - first};
  }

  Total sink_of(const Call& call, const Span& span, int64_t head) const {
    const float* sinks = call.operand<float>(kAttentionSinks);
    if (sinks == nullptr || span.keys == 0 || sinks[head] == -INFINITY) return kEmptyTotal;
    return {sinks[head], std::isfinite(sinks[head]) ? 1 : NAN};
  }

  // The parts of a block that all of a sequence shares.
  AttentionBlock block_for(const Span& span) const {
    return {.depth = depth_,
            .width = width_,
            .scale = op_.scale,
            .softcap = std::max(op_.softcap, 0.0F),
            .fill = op_.fill.value_or(-INFINITY),
            .hides = !op_.fill,
            .guarded = op_.undefined == UndefinedSoftmax::Guarded,
            .blind = op_.undefined == UndefinedSoftmax::Nan && span.keys > 0 ? NAN : 0,
            .start = kEmptyTotal};
  }

  // Points the block at its operands, with its rows along `axis` of the queries.
  void locate(AttentionBlock& block, const Call& call, int64_t batch, int64_t head, int64_t query,
              int64_t key, int axis) const {
    const auto rows = [&](int slot, int64_t own_head, int64_t token, int along) -> AttentionBlock::Rows {
      const Shape& strides = operands_[slot].strides;
      return {call.operand<float>(slot) + batch * strides[0] + own_head * strides[1] + token * strides[2],
              strides[along]};
    };
    const auto place = [&]<class T>(AttentionBlock::Grid<T>& grid, int slot) {
      if (call.operands[slot] == nullptr) return;
      const Shape& strides = operands_[slot].strides;
      const int64_t first = batch * strides[0] + head * strides[1] + query * strides[2] + key * strides[3];
      grid = {call.operand<T>(slot) + first, strides[axis], strides[3] != 0};
    };
    const int64_t key_head = head / (heads_ / key_heads_);
    block.q = rows(kAttentionQ, head, query, axis);
    if (!copies_rows()) {
      block.k = rows(kAttentionK, key_head, key, kTokenAxis);
      block.v = rows(kAttentionV, key_head, key, kTokenAxis);
    } else if (queries_ > 1) {
      const auto [keys, values] = widened_rows(call, batch, key_head, key);
      block.k = {keys, depth_};
      block.v = {values, width_};
    }
    if (halves_) block.halves = halves_->from(call.shared_scratch + halves_at(batch, key_head), key);
    place(block.bias, kAttentionBias);
    place(block.mask, kAttentionMask);
  }

  void prepare_head(const Call& call, int64_t batch, int64_t key_head, std::byte* scratch) const {
    KeyRange range = keys_for(span_of(call, batch), 0, queries_);
    range = {range.first / 2 * 2, range.count + range.first % 2};
    if (copies_rows()) {
      const auto [keys, values] = widened_rows(call, batch, key_head, range.first);
      widen(call, batch, key_head, range, keys, values);
    }
    if (!halves_) return;
    AttentionBlock whole{.keys = range.count};
    locate(whole, call, batch, key_head * (heads_ / key_heads_), 0, range.first, kTokenAxis);
    halves_->write(whole, range.first, call.shared_scratch + halves_at(batch, key_head), scratch);
  }

  void by_queries(const Call& call) const {
    if (copies_rows() || halves_) {
      call.pool.run(batches_ * key_heads_, [&](Tasks& tasks) {
        while (const auto task = tasks.next())
          prepare_head(call, *task / key_heads_, *task % key_heads_, call.scratch_for(tasks));
      });
    }
    const MatrixUnit* unit = halves_ ? halves_->matrix_unit() : nullptr;
    const int64_t blocks = ceil_div(queries_, kernels_.max_queries);
    call.pool.run(batches_ * heads_ * blocks, [&](Tasks& tasks) {
      if (unit != nullptr) unit->claim();
      while (const auto task = tasks.next()) {
        const int64_t query = *task % blocks * kernels_.max_queries;
        const int64_t head = *task / blocks % heads_;
        const int64_t batch = *task / blocks / heads_;
        const int64_t rows = std::min(kernels_.max_queries, queries_ - query);
        const Span span = span_of(call, batch);
        AttentionBlock block = block_for(span);
        block.queries = std::clamp<int64_t>(span.queries - query, 0, rows);
        const KeyRange keys = keys_for(span, query, block.queries);
        locate(block, call, batch, head, query, keys.first, kTokenAxis);
        block.keys = keys.count;
        block.begin = span.position + query - op_.left_window - keys.first;
        block.end = span.position + query + op_.right_window + 1 - keys.first;
        block.start = sink_of(call, span, head);
        block.output =
            reinterpret_cast<float*>(call.output) + ((batch * queries_ + query) * heads_ + head) * width_;
        block.output_stride = heads_ * width_;
        if (block.queries > 0) kernels_.attend(block, call.scratch_for(tasks));
        for (int64_t row = block.queries; row < rows; ++row)
          std::fill_n(block.output + row * block.output_stride, width_, 0.0F);
      }
      if (unit != nullptr) unit->release();
    });
  }

  // For one token, reading the keys and values is the cost. So the heads that share them go together, and
  // they are cut into pieces for the threads, in a way that does not depend on how many those are.
  void by_keys(const Call& call) const {
    const auto pieces_of = [&](const Span& span) { return ceil_div(keys_for(span, 0, 1).count, kPieceKeys); };
    int64_t pieces = 0;
    for (int64_t batch = 0; batch < batches_; ++batch)
      pieces = std::max(pieces, pieces_of(span_of(call, batch)));
    auto* totals =
        reinterpret_cast<Total*>(call.shared_scratch);  // [batch, piece, head], as are the outputs.
    auto* outputs = reinterpret_cast<float*>(totals + batches_ * pieces * heads_);
    call.pool.run(batches_ * key_heads_ * pieces, [&](Tasks& tasks) {
      while (const auto task = tasks.next()) {
        const int64_t piece = *task % pieces;
        const int64_t head = *task / pieces % key_heads_ * (heads_ / key_heads_);
        const int64_t batch = *task / pieces / key_heads_;
        const int64_t row = (batch * pieces + piece) * heads_ + head;
        const Span span = span_of(call, batch);
        if (piece >= pieces_of(span)) continue;
        const KeyRange keys = keys_for(span, 0, 1);
        AttentionBlock block = block_for(span);
        locate(block, call, batch, head, 0, keys.first + piece * kPieceKeys, kHeadAxis);
        block.keys = std::min(keys.count - piece * kPieceKeys, kPieceKeys);
        if (copies_rows()) {
          auto* wide = reinterpret_cast<float*>(call.scratch_for(tasks) + kernel_scratch());
          widen(call, batch, *task / pieces % key_heads_, {keys.first + piece * kPieceKeys, block.keys}, wide,
                wide + block.keys * depth_);
          block.k = {wide, depth_};
          block.v = {wide + block.keys * depth_, width_};
        }
        block.queries = heads_ / key_heads_;
        block.begin = -block.queries;
        block.end = block.keys;
        block.output = outputs + row * width_;
        block.output_stride = width_;
        block.totals = totals + row;
        kernels_.attend(block, call.scratch_for(tasks));
      }
    });
    for (int64_t i = 0; i < batches_ * heads_; ++i) {
      const int64_t row = i / heads_ * pieces * heads_ + i % heads_;
      const Span span = span_of(call, i / heads_);
      AttentionBlock whole = block_for(span);
      whole.start = sink_of(call, span, i % heads_);
      whole.output = reinterpret_cast<float*>(call.output) + i * width_;
      join(totals + row, outputs + row * width_, pieces_of(span), whole);
    }
  }

  void join(const Total* totals, const float* pieces, int64_t count, const AttentionBlock& whole) const {
    float maximum = whole.start.maximum;
    for (int64_t i = 0; i < count; ++i) maximum = std::max(maximum, totals[i * heads_].maximum);
    float sum = whole.start.sum == 0 ? 0 : whole.start.sum * std::exp(whole.start.maximum - maximum);
    for (int64_t i = 0; i < count; ++i)
      sum += totals[i * heads_].sum * std::exp(totals[i * heads_].maximum - maximum);
    const float factor = whole.factor_for(sum);
    std::fill_n(whole.output, width_, 0 * factor);
    for (int64_t i = 0; i < count; ++i) {
      const float weight = std::exp(totals[i * heads_].maximum - maximum) * factor;
      for (int64_t e = 0; e < width_; ++e) whole.output[e] += weight * pieces[i * heads_ * width_ + e];
    }
  }

  Attention op_;
  const AttentionKernels& kernels_;
  CacheRows cache_;
  std::vector<TensorRef> operands_;
  int64_t batches_, heads_, queries_, depth_, key_heads_, most_keys_, width_;
  std::optional<HalfRows> halves_;
};

}  // namespace

Binder compile_attention(Compilation& context) {
  return [op = *context.node.as<Attention>(), &isa = context.isa,
          halves = context.half_kernels()](const Step& step) {
    const AttentionRun run(op, isa, halves, step);
    return Kernel{run.name(), run, run.thread_scratch(), run.shared_scratch()};
  };
}

}  // namespace nybble::cpu
