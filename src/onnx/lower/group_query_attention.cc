// ONNX Runtime's GroupQueryAttention. Positions and lengths stay data, so that one plan serves every step.
#include <cmath>

#include "onnx/lower/attention.h"

namespace nybble::onnx {
namespace {

enum GroupQueryInput : uint8_t {
  kPastKey = 3,  // The past value follows, as the value's of each pair below.
  kLastPositions = 5,
  kTotalLength,
  kCosines,
  kSines,
  kPositionIds,
  kScoreBias,
  kHeadSinks,
  kKeyScale,
  kQueryNorm = 14,  // The key's follows.
  kQueryLengths = 16,
};

// How the keys' or the values' cache is stored: as given, or as levels of 8 or 4 bits.
class CacheFormat {
 public:
  CacheFormat(const Lowering& node, size_t which, Value rows) : stored_(rows.dtype()) {
    const char* name = which == 0 ? "k_quant_type" : "v_quant_type";
    const std::string kind = node.choice(name, {"NONE", "PER_TENSOR", "PER_CHANNEL"});
    const int64_t bits = node.integer("kv_cache_bit_width", 0);
    if (kind == "NONE") {
      if (node.has(kKeyScale + which))
        fail(ErrorKind::InvalidModel, "a scale is given, but {} is NONE", name);
      return;
    }
    stored_ = node.has(kPastKey + which) ? node.input(kPastKey + which).dtype()
              : bits == 4                ? DType::U8
                                         : DType::I8;
    if ((stored_ != DType::U8 && stored_ != DType::I8 && stored_ != DType::F8E4M3) ||
        (bits != 0 && bits != (stored_ == DType::U8 ? 4 : 8))) {
      fail(ErrorKind::InvalidModel, "a cache of {} cannot have a kv_cache_bit_width of {}", name_of(stored_),
           bits);
    }
    scale_ = node.input(kKeyScale + which)
                 .cast(DType::F32)
                 .reshape(kind == "PER_TENSOR" ? Dims{} : Dims{rows.dims()[1], 1, rows.dims()[3]});
  }

  Value encode(Value rows) const {
    if (!scale_) return rows;
    const Value levels = rows.cast(DType::F32) / *scale_;
    if (stored_ == DType::I8) return clamp(levels.apply(Round), -128, 127).cast(stored_);
    if (stored_ != DType::U8)
      return clamp(levels, -largest_finite(stored_), largest_finite(stored_)).cast(stored_);
    // Two to a byte, the first in its low half.
    Dims pairs = rows.dims();
    pairs[3] = floor_div(pairs[3], 2);
    pairs.push_back(2);
    const Value nibbles = (clamp(levels.apply(Round), -8, 7) + 8).reshape(pairs);
    return (nibbles.pick(4, 0) + nibbles.pick(4, 1) * 16).cast(stored_);
  }

  Value decode(Value cache) const {
    if (!scale_) return cache;
    if (stored_ != DType::U8) return cache.cast(DType::F32) * *scale_;
    const Value bytes = cache.unsqueeze(4).cast(DType::F32);
    const Value high = (bytes / 16).apply(Floor);
    Dims dims = cache.dims();
    dims[3] = dims[3] * 2;
    return (select(iota(cache.graph(), 2) < 1, bytes - high * 16, high).reshape(dims) - 8) * *scale_;
  }

 private:
  DType stored_;
  std::optional<Value> scale_;
};

class GroupQuery {
 public:
  explicit GroupQuery(Lowering& node)
      : node_(node),
        graph_(node.graph()),
        batch_(node.input_of_rank(0, 3).dims()[0]),
        tokens_(node.input(0).dims()[1]),
        new_keys_(node.has(1) ? node.input_of_rank(1, 3).dims()[1] : tokens_),
        total_(node.size(kTotalLength)),
        capacity_(node.has(kPastKey) ? node.input_of_rank(kPastKey, 4).dims()[2] : 0),
        window_(node.integer("local_window_size", -1)),
        slides_(node.flag("sliding_window_cache")),
        is_padded_(node.has(kQueryLengths)),
        lengths_(per_sequence(kLastPositions) + 1),
        queries_(is_padded_ ? per_sequence(kQueryLengths) : size(tokens_)),
        past_(past_tokens()),
        past_rows_(slides_ ? checked(resident_rows(past_), capacity_, is_misfit()) : past_) {}

  void lower() {
    check();
    const auto [q, k, v] = projections();
    const bool causal = node_.flag("causal", true);
    if (!causal && window_ != -1) fail(ErrorKind::InvalidModel, "local_window_size needs causal attention");
    const Value keys = extend_cache(0, k);
    Scoring scoring(
        swap_heads_and_tokens(q), keys, extend_cache(1, v),
        {.scale = scale_or_default(node_, q.dims()[3]),
         .left_window = window_ < 0 ? Attention::kUnbounded : std::min(window_ - 1, Attention::kUnbounded),
         .right_window = causal ? 0 : Attention::kUnbounded,
         .softcap = node_.real("softcap", 0)});
    scoring.place(past_rows_, slides_ ? lengths_ - (past_ - past_rows_) : lengths_, queries_);
    if (node_.has(kScoreBias)) scoring.add_bias(bias_for(keys.dims()[2]));
    const bool is_smooth = node_.integer("smooth_softmax", 0) == 1;
    if (node_.has(kHeadSinks)) {
      scoring.add_sinks(node_.input_of_rank(kHeadSinks, 1));
    } else if (is_smooth) {
      scoring.add_sinks(zeros(graph_, DType::F32, {q.dims()[2]}));
    }
    node_.output(merge_heads(scoring.result()).cast(v.dtype()));
    output_scores(scoring, v.dtype());
  }

 private:
  Value size(const Dim& dim) const { return size_scalar(graph_, dim); }
  Value per_sequence(size_t i) const { return node_.input(i).cast(DType::I64).reshape({batch_, 1}); }
  Dim is_first_prompt() const { return is_padded_ ? 0 : is_equal(total_, tokens_); }
  Value is_real_token() const { return iota(graph_, tokens_) < queries_; }  // [B,S]

  void check() const {
    if (node_.has(1) != node_.has(2) || node_.has(kPastKey) != node_.has(kPastKey + 1) ||
        node_.has(kQueryNorm) != node_.has(kQueryNorm + 1))
      fail(ErrorKind::InvalidModel, "the inputs for keys and values, and the two norms, come in pairs");
    if (window_ < -1 || window_ == 0)
      fail(ErrorKind::InvalidModel, "local_window_size is {}, but must be positive or -1", window_);
    if (!slides_ || !is_padded_)
      graph_.require(Condition::Kind::AtMost, tokens_, total_, "total_sequence_length");
    // A layer with no keys of its own shares another's cache, which holds them all.
    const Dim shares = slides_ || is_padded_ ? 0 : is_equal(new_keys_, 0);
    if (new_keys_ != tokens_) {
      graph_.require(Condition::Kind::Equal, new_keys_, tokens_ * (1 - shares),
                     "the numbers of new keys and of queries");
      graph_.require(Condition::Kind::AtMost, total_ * shares, capacity_, "the length of the shared cache");
    }
    if (!slides_) return;
    if (window_ < 0) fail(ErrorKind::InvalidModel, "sliding_window_cache needs a local_window_size");
    graph_.require(Condition::Kind::AtMost, window_, capacity_, "the length of the sliding cache");
  }

  // Looking `count` up makes it an error to claim more rows than `most`, or to have `misfit` lengths.
  Value checked(Value count, const Dim& most, Value misfit) const {
    return iota(graph_, most + 1).gather(0, select(misfit, size(most + 1), count));
  }

  Value is_misfit() const {
    if (!is_padded_) return lengths_ < 0;
    return (queries_ < 0)
        .apply(Or, lengths_.apply(Min, size(tokens_)) < queries_)
        .apply(Or, size(total_) < lengths_);
  }

  // A first prompt has no past, and may be padded on the right.
  Value past_tokens() const {
    const Value claimed = (lengths_ - queries_).apply(Max, 0) * size(1 - is_first_prompt());
    if (slides_) return claimed;
    return checked(claimed, is_padded_ ? capacity_ : min(capacity_, max(total_ - tokens_, 0)), is_misfit());
  }

  // A full sliding cache drops at once all that the window has left behind.
  Value resident_rows(Value tokens) const {
    const Value stride = size(max(capacity_ - std::max<int64_t>(window_, 1) + 1, 1));
    return tokens - ((tokens - size(capacity_)).apply(Max, 0) + stride - 1) / stride * stride;
  }

  // [B,S]. Those of padding must not run past the tables.
  Value positions() const {
    Value result = past_ + iota(graph_, tokens_);
    if (node_.has(kPositionIds)) {
      result = node_.input_of_rank(kPositionIds, 2).cast(DType::I64);
      graph_.require(Condition::Kind::Equal, result.dims()[1], tokens_,
                     "the numbers of positions and tokens");
      // In a first prompt they count on from the very first.
      const Value start = result.flatten(0).slice(1, 0, min(product(result.dims()), 1));
      result = select(size(0) < size(is_first_prompt()), start + iota(graph_, tokens_), result);
    }
    return is_padded_ ? select(is_real_token(), result, result.scalar(0)) : result;
  }

  Value normalized(Value x, size_t which) const {
    const float shared_epsilon = node_.real("qk_norm_epsilon", 1e-6F);
    const float epsilon = node_.real(which == 0 ? "q_norm_epsilon" : "k_norm_epsilon", shared_epsilon);
    if (!node_.has(kQueryNorm)) return x;
    const NodeId weights = node_.input_of_rank(kQueryNorm + which, 1).widened().id();
    return {graph_, graph_.add(Norm{Normalization::Rms, epsilon}, {x.widened().id(), weights, kAbsent})};
  }

  // The queries, keys and values as [B,S,heads,D], normalised and rotated.
  std::array<Value, 3> projections() const {
    const int64_t heads = node_.integer("num_heads");
    const int64_t key_heads = node_.integer("kv_num_heads");
    if (heads < 1 || key_heads < 1) fail(ErrorKind::InvalidModel, "the numbers of heads must be positive");
    const bool is_packed = !node_.has(1);
    const Value first =
        split_heads(node_.float_input(0), is_packed ? *(Dim(key_heads) * 2 + heads).known() : heads);
    auto part = [&](size_t i, const Dim& start) {
      return is_packed ? first.slice(2, start, key_heads) : split_heads(node_.input(i), key_heads);
    };
    Value q = normalized(first.slice(2, 0, heads), 0);
    Value k = normalized(part(1, heads), 1);
    const Value v = part(2, Dim(heads) + key_heads);

    const bool interleaved = node_.flag("rotary_interleaved");
    if (node_.flag("do_rotary")) {
      const Value at = positions();
      const Value cos = node_.input_of_rank(kCosines, 2).gather(0, at).widened();
      const Value sin = node_.input_of_rank(kSines, 2).gather(0, at).widened();
      auto rotated = [&](Value x) {
        const Dim& rows = x.dims()[1];
        return rotate(x.widened(), cos.slice(1, 0, rows), sin.slice(1, 0, rows), interleaved);
      };
      if (is_packed && !node_.has(kQueryNorm)) {
        const Value both = rotated(first.slice(2, 0, heads + key_heads)).cast(v.dtype());
        return {both.slice(2, 0, heads), both.slice(2, heads, key_heads), v};
      }
      q = rotated(q);
      k = rotated(k);
    } else {
      for (const size_t unused : {kCosines, kSines, kPositionIds}) node_.ignore_input(unused);
    }
    return {q.cast(v.dtype()), k.cast(v.dtype()), v};
  }

  // Outputs the present keys (0) or values (1), and returns those to attend to.
  Value extend_cache(size_t which, Value rows) const {
    if (is_padded_) rows = select(is_real_token().unsqueeze(2).unsqueeze(3), rows, rows.scalar(0));
    rows = swap_heads_and_tokens(rows);
    const CacheFormat format(node_, which, rows);
    Value kept = past_rows_;
    if (new_keys_ != tokens_) kept = select(size(new_keys_) < 1, lengths_, kept);
    const NodeId past = node_.has(kPastKey) ? node_.input(kPastKey + which).id() : kAbsent;
    const Value cache(
        graph_, graph_.add(Append{slides_ ? capacity_ + tokens_ + 1 : max(total_, capacity_)},
                           {format.encode(rows).id(), kept.reshape({batch_}).cast(DType::I32).id(), past}));
    node_.output(1 + which, slides_ ? slid(cache) : cache);
    if (slides_) return format.decode(cache);
    return format.decode(
        (new_keys_ == 0 && past != kAbsent ? Value(graph_, past) : cache).slice(2, 0, total_));
  }

  // The rows of `staged` that stay resident, and then its last, which is zeros.
  Value slid(Value staged) const {
    const Dims& dims = staged.dims();
    const Value resident = resident_rows(lengths_);
    const Value row = iota(graph_, capacity_);
    const Value last = size(dims[2] - 1);
    const Value dropped = lengths_ - resident - (past_ - past_rows_);
    const Value source = select(row < resident, (row + dropped).apply(Min, last), last);
    const Value matrix = iota(graph_, dims[0] * dims[1]).reshape({dims[0], dims[1], 1});
    return staged.flatten(3).gather(0, matrix * size(dims[2]) + source.unsqueeze(1));
  }

  // The bias has a column for each position, and a sliding cache a row for only the latest.
  Value bias_for(const Dim& keys) const {
    const Value bias = node_.input_of_rank(kScoreBias, 4);
    if (!slides_) return bias;
    graph_.require(Condition::Kind::Equal, bias.dims()[3], total_, "the bias's columns and the total length");
    const Value columns = (past_ - past_rows_ + iota(graph_, keys)).apply(Min, size(total_ - 1));
    const Dims dims = {batch_, bias.dims()[1], bias.dims()[2], keys};
    return gather_elements(bias.expand({dims[0], dims[1], dims[2], total_}),
                           columns.unsqueeze(1).unsqueeze(1).expand(dims), 3);
  }

  void output_scores(const Scoring& scoring, DType dtype) const {
    const int64_t stage = node_.integer("qk_output", 0);
    if (!node_.wants(3)) return;
    if (stage != 1 && stage != 2) fail(ErrorKind::InvalidModel, "output_qk needs a qk_output of 1 or 2");
    if (slides_) fail(ErrorKind::Unsupported, "output_qk is not supported with a sliding cache");
    const Value scores =
        scoring.matrix(stage == 1 ? &AttentionMatrices::biased : &AttentionMatrices::weights);
    Scoring unbiased = scoring;
    unbiased.op.fill = 0;  // Only the spans and the window then hide keys, whose scores are given as 0.
    node_.output(3, select(unbiased.matrix(&AttentionMatrices::seen), scores, scores.scalar(0)).cast(dtype));
  }

  Lowering& node_;
  Graph& graph_;
  Dim batch_, tokens_, new_keys_, total_, capacity_;
  int64_t window_;
  bool slides_, is_padded_;
  // For each sequence, as int64 that broadcasts to [B,1]: its tokens after this step, the real ones among the
  // new, those before them, and how many of those the cache holds.
  Value lengths_, queries_, past_, past_rows_;
};

}  // namespace

void lower_group_query_attention(Lowering& node) { GroupQuery(node).lower(); }

}  // namespace nybble::onnx
