// attention_kernels.h explains the scheme.
#include "kernels/cpu/elementwise/math.h"
#include "kernels/cpu/gemm/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

constexpr int64_t kQueries = kPanelVectors * kLanes;
constexpr int64_t kKeys = 96;  // In a tile.
constexpr hn::Rebind<uint8_t, Full<float>> kMaskBytes;

// That so many rows take as pairs of halves, in whole squares of a matrix unit.
int64_t paired_steps(int64_t rows) {
  return (rows + 2 * MatrixUnit::kSide - 1) / (2 * MatrixUnit::kSide) * MatrixUnit::kSide;
}

int64_t scratch_bytes(int64_t depth, int64_t width) {
  return (depth + paired_steps(depth) + width + 2 * kKeys) * kQueries * sizeof(float) +
         (kKeys + width + 1) * sizeof(void*);
}

// A scale that shrinks goes on the queries, so that their products overflow only if the scores do.
float query_scale(const AttentionBlock& block) { return std::abs(block.scale) <= 1 ? block.scale : 1; }

bool has_later_scaling(const AttentionBlock& block) {
  return block.softcap > 0 || query_scale(block) != block.scale;
}

HWY_INLINE Floats scale_and_cap(Floats product, const AttentionBlock& block) {
  const Floats score = hn::Mul(product, splat(query_scale(block) == block.scale ? 1 : block.scale));
  if (block.softcap == 0) return score;
  return hn::Mul(tanh(hn::Div(score, splat(block.softcap))), splat(block.softcap));
}

HWY_INLINE auto is_false(hn::Vec<decltype(kMaskBytes)> bytes) {
  return hn::RebindMask(kF32, hn::Eq(hn::PromoteTo(kI32, bytes), hn::Zero(kI32)));
}

HWY_INLINE auto first_lanes(int64_t count) { return hn::FirstN(kF32, std::clamp<int64_t>(count, 0, kLanes)); }

// Each lane holds a query, so softmax needs no sums across lanes, and keys and values are read in place.
class ManyQueries {
 public:
  ManyQueries(const AttentionBlock& block, void* scratch)
      : block_(block),
        vectors_((block.queries + kLanes - 1) / kLanes),
        stride_(vectors_ * kLanes),
        queries_(static_cast<float*>(scratch)),
        outputs_(queries_ + block.depth * stride_),
        scores_(outputs_ + block.width * stride_),
        grid_(scores_ + kKeys * stride_),
        query_pairs_(grid_ + kKeys * stride_),
        key_rows_(reinterpret_cast<const std::byte**>(query_pairs_ + paired_steps(block.depth) * stride_)),
        value_columns_(key_rows_ + kKeys) {}

  void run() {
    std::fill(queries_, block_.queries == stride_ ? queries_ : outputs_, 0.0F);
    if (block_.keys == 0) std::fill(outputs_, scores_, 0.0F);
    maxima_.fill(block_.start.maximum);
    sums_.fill(block_.start.sum);
    kLayout.transpose(sizeof(float),
                      {block_.q.first, block_.q.stride, queries_, stride_, block_.queries, block_.depth});
    const Floats scale = splat(query_scale(block_));
    for (float *q = queries_, *end = outputs_; q < end; q += kLanes) store(hn::Mul(load<float>(q), scale), q);
    const AttentionBlock::Halves& halves = block_.halves;
    if (uses_halves()) pair_rows(queries_, block_.depth, query_pairs_);
    for (int64_t e = 0; e <= block_.width; ++e) {
      value_columns_[e] = uses_halves() ? halves.values + e * halves.value_stride
                                        : reinterpret_cast<const std::byte*>(block_.v.first + e);
    }
    for (int64_t first = 0; first < block_.keys; first += kKeys) {
      const int64_t count = std::min(kKeys, block_.keys - first);
      score(first, count);
      if (block_.mask.first != nullptr) apply_mask(first, count);
      if (block_.bias.stride != 0) transpose_tile(block_.bias, first, count);
      for (int64_t lane = 0; lane < stride_; lane += kLanes) {
        apply_window(first, count, lane);
        weigh(first, count, lane);
      }
      mix(first, count);
    }
    for (int64_t lane = 0; lane < stride_; lane += kLanes) {
      const Floats sum = load<float>(&sums_[lane]);
      rescale(lane, hn::IfThenElse(hn::Eq(sum, splat(0)), splat(block_.blind), hn::Div(splat(1), sum)));
    }
    kLayout.transpose(sizeof(float),
                      {outputs_, stride_, block_.output, block_.output_stride, block_.width, block_.queries});
  }

 private:
  PanelGemm product_of(const float* panel, float* sums) const {
    return {.segment_count = 1,
            .weights = reinterpret_cast<const std::byte*>(panel),
            .weight_step = stride_ * kLaneBytes,
            .vectors = vectors_,
            .sums = sums,
            .sums_stride = stride_};
  }

  bool uses_halves() const { return block_.halves.kernels != nullptr; }

  void pair_rows(const float* rows, int64_t count, float* pairs) const {
    static constexpr std::array<float, kQueries> kZeros{};
    for (int64_t i = 0; i < count; i += 2) {
      const std::array<const float*, 2> pair = {rows + i * stride_,
                                                i + 1 < count ? rows + (i + 1) * stride_ : kZeros.data()};
      block_.halves.kernels->stack(reinterpret_cast<const std::byte* const*>(pair.data()), stride_, 0,
                                   reinterpret_cast<std::byte*>(pairs + i / 2 * stride_));
    }
    std::fill(pairs + (count + 1) / 2 * stride_, pairs + paired_steps(count) * stride_, 0.0F);
  }

  void multiply(const PanelGemm& product) const {
    const GemmKernels& kernels = uses_halves() ? *block_.halves.kernels : kFloatGemm;
    (kernels.matrix_unit != nullptr ? kernels.matrix_unit->multiply : kernels.multiply)(product);
  }

  void score(int64_t first, int64_t count) {
    const auto* keys =
        uses_halves() ? block_.halves.keys : reinterpret_cast<const std::byte*>(block_.k.first);
    const int64_t key_stride = uses_halves() ? block_.halves.key_stride : block_.k.stride * kLaneBytes;
    for (int64_t t = 0; t < std::max<int64_t>(count, 2); ++t) key_rows_[t] = keys + (first + t) * key_stride;
    const Segment all{0, uses_halves() ? (block_.depth + 1) / 2 : block_.depth};
    PanelGemm product = product_of(uses_halves() ? query_pairs_ : queries_, scores_);
    product.rows = key_rows_;
    product.row_count = count;
    product.segments = &all;
    block_.depth > 0 ? multiply(product) : std::fill(scores_, grid_, 0.0F);
    if (!has_later_scaling(block_)) return;
    for (float *scores = scores_, *end = scores + count * stride_; scores < end; scores += kLanes)
      store(scale_and_cap(load<float>(scores), block_), scores);
  }

  template <class T>
  const T* transpose_tile(const AttentionBlock::Grid<T>& grid, int64_t first, int64_t count) {
    if (block_.queries != stride_) std::memset(grid_, 0, count * stride_ * sizeof(T));
    kLayout.transpose(sizeof(T), {grid.at(0, first), grid.stride, grid_, stride_, block_.queries,
                                  grid.key_stride != 0 ? count : 1});
    return reinterpret_cast<const T*>(grid_);
  }

  void apply_mask(int64_t first, int64_t count) {
    const AttentionBlock::Grid<uint8_t> mask = block_.mask;
    const uint8_t* tile = mask.stride != 0 ? transpose_tile(mask, first, count) : nullptr;
    const int64_t stride = stride_;
    const Floats fill = splat(block_.fill);
    float* scores = scores_;
    for (int64_t t = 0; t < count; ++t, scores += stride) {
      if (tile == nullptr && *mask.at(0, first + t) != 0) continue;
      for (int64_t lane = 0; lane < stride; lane += kLanes) {
        const auto bytes = tile == nullptr
                               ? hn::Zero(kMaskBytes)
                               : hn::LoadU(kMaskBytes, tile + t * mask.key_stride * stride + lane);
        store(hn::IfThenElse(is_false(bytes), fill, load<float>(scores + lane)), scores + lane);
      }
    }
  }

  // Only keys at the window's two edges are seen by some of a vector's queries and not by others.
  void apply_window(int64_t first, int64_t count, int64_t lane) {
    const int64_t begin = block_.begin + lane - first, end = block_.end + lane - first;
    const int64_t stride = stride_;
    const Floats hidden = splat(-kInfinity);
    float* scores = scores_ + lane;
    for (int64_t t = 0; t < std::min(count, begin + kLanes - 1); ++t)
      store(hn::IfThenElse(first_lanes(t - begin + 1), load<float>(scores + t * stride), hidden),
            scores + t * stride);
    for (int64_t t = std::max<int64_t>(end, 0); t < count; ++t)
      store(hn::IfThenElse(first_lanes(t - end + 1), hidden, load<float>(scores + t * stride)),
            scores + t * stride);
  }

  // Turns one vector of queries' scores into weights.
  void weigh(int64_t first, int64_t count, int64_t lane) {
    const int64_t stride = stride_;
    const AttentionBlock::Grid<float> bias = block_.bias;
    const float* bias_tile = grid_ + lane;
    const Floats old_maximum = load<float>(&maxima_[lane]);
    float* scores = scores_ + lane;
    Floats maximum = old_maximum;
    for (int64_t t = 0; t < count; ++t) {
      Floats score = load<float>(scores + t * stride);
      if (bias.first != nullptr) {
        score = hn::Add(score, bias.stride != 0 ? load<float>(bias_tile + t * bias.key_stride * stride)
                                                : splat(*bias.at(0, first + t)));
        store(score, scores + t * stride);
      }
      maximum = hn::Max(score, maximum);
    }
    Floats sum = splat(0);
    for (int64_t t = 0; t < count; ++t) {
      const Floats weight = exp_of_negative(hn::Sub(load<float>(scores + t * stride), maximum));
      store(weight, scores + t * stride);
      sum = hn::Add(sum, weight);
    }
    const Floats decay = exp_of_negative(hn::Sub(old_maximum, maximum));
    store(maximum, &maxima_[lane]);
    store(hn::MulAdd(load<float>(&sums_[lane]), decay, sum), &sums_[lane]);
    if (first > 0) rescale(lane, decay);
  }

  void rescale(int64_t lane, Floats factor) {
    for (float *row = outputs_ + lane, *end = scores_; row < end; row += stride_)
      store(hn::Mul(load<float>(row), factor), row);
  }

  // A matrix unit may write past the outputs, over the scores, which are spent by then.
  void mix(int64_t first, int64_t count) {
    if (uses_halves()) pair_rows(scores_, count, grid_);
    const int64_t step = uses_halves() ? kLaneBytes : block_.v.stride * kLaneBytes;
    const Segment keys =
        uses_halves() ? Segment{first / 2 * step, (count + 1) / 2} : Segment{first * step, count};
    PanelGemm product = product_of(uses_halves() ? grid_ : scores_, outputs_);
    product.rows = value_columns_;
    product.row_count = block_.width;
    product.segments = &keys;
    product.row_step = step;
    product.start = first > 0 ? outputs_ : nullptr;
    product.start_stride = stride_;
    multiply(product);
  }

  const AttentionBlock& block_;
  int64_t vectors_, stride_;
  float *queries_, *outputs_, *scores_, *grid_,
      *query_pairs_;  // Each row of these has a lane for each query.
  const std::byte **key_rows_, **value_columns_;
  std::array<float, kQueries> maxima_{}, sums_{};
};

// Lane i of the result is the sum of the lanes of vector i.
template <int64_t kCount = kLanes>
HWY_INLINE Floats sums_of(const Floats* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    const Floats low = sums_of<kCount / 2>(vectors);
    const Floats high = sums_of<kCount / 2>(vectors + kCount / 2);
    return hn::Add(hn::ConcatEven(kF32, high, low), hn::ConcatOdd(kF32, high, low));
  }
}

// Each lane holds a part of the depth, and the rows share each load of a key or a value.
template <int kRows, bool kCareful = false>
class FewQueries {
 public:
  FewQueries(int64_t first_query, const AttentionBlock& block, void* scratch)
      : block_(block), first_query_(first_query), queries_(static_cast<float*>(scratch)) {
    maxima_.fill(block.start.maximum);
    sums_.fill(block.start.sum);
  }

  void attend() {
    const Floats scale = splat(query_scale(block_));
    for (int r = 0; r < kRows; ++r) {
      std::fill_n(output(r), block_.width, 0.0F);
      const float* q = block_.q.first + (first_query_ + r) * block_.q.stride;
      for_each_vector(block_.depth, [&](int64_t d, int64_t part) NYBBLE_LAMBDA {
        store_up_to(hn::Mul(load_up_to(kF32, q + d, part), scale), queries_ + r * block_.depth + d, part);
      });
    }
    const int64_t end = std::min(block_.keys, block_.end + first_query_ + kRows - 1);
    for (int64_t first = std::max<int64_t>(block_.begin + first_query_, 0); first < end; first += kKeys) {
      const int64_t count = std::min(kKeys, end - first);
      for (int64_t t = 0; t < count; t += kLanes) score(first + t, first + count - 1, t);
      for (int r = 0; r < kRows; ++r) weigh(r, first, count);
      int64_t e = 0;
      for (; e + kMixed * kLanes <= block_.width; e += kMixed * kLanes) mix<kMixed>(first, count, e, kLanes);
      for (; e < block_.width; e += kLanes) mix<1>(first, count, e, block_.width - e);
    }
    for (int r = 0; r < kRows; ++r) {
      if (block_.totals != nullptr) {
        block_.totals[first_query_ + r] = {maxima_[r], sums_[r]};
        continue;
      }
      const Floats factor = splat(block_.factor_for(sums_[r]));
      for_each_vector(block_.width, [&](int64_t e, int64_t part) NYBBLE_LAMBDA {
        store_up_to(hn::Mul(load_up_to(kF32, output(r) + e, part), factor), output(r) + e, part);
      });
    }
  }

 private:
  float* output(int r) const { return block_.output + (first_query_ + r) * block_.output_stride; }

  // One vector of keys, in which those past `last` repeat it.
  void score(int64_t first, int64_t last, int64_t place) {
    const float* q = queries_;
    const int64_t q_stride = block_.depth;
    Floats products[kRows][kLanes];
    for (int64_t t = 0; t < kLanes; t += 2) {
      const float* keys[2] = {block_.k.first + std::min(first + t, last) * block_.k.stride,
                              block_.k.first + std::min(first + t + 1, last) * block_.k.stride};
      const float* values = block_.v.first + std::min(first + t, last) * block_.v.stride;
      Floats sums[kRows][2];
      NYBBLE_UNROLLED
      for (int i = 0; i < 2 * kRows; ++i) sums[i / 2][i % 2] = splat(0);
      for_each_vector(block_.depth, [&](int64_t d, int64_t part) NYBBLE_LAMBDA {
        const Floats pair[2] = {load_up_to(kF32, keys[0] + d, part), load_up_to(kF32, keys[1] + d, part)};
        // A decoder's cache comes from memory, which is idle unless the values are asked for now.
        __builtin_prefetch(values + 2 * d);
        if constexpr (kLanes == 16) __builtin_prefetch(values + 2 * d + kLanes);
        NYBBLE_UNROLLED
        for (int r = 0; r < kRows; ++r) {
          const Floats query = load_up_to(kF32, q + r * q_stride + d, part);
          NYBBLE_UNROLLED
          for (int i = 0; i < 2; ++i) sums[r][i] = hn::MulAdd(query, pair[i], sums[r][i]);
        }
      });
      NYBBLE_UNROLLED
      for (int i = 0; i < 2 * kRows; ++i) products[i / 2][t + i % 2] = sums[i / 2][i % 2];
    }
    for (int r = 0; r < kRows; ++r) store(sums_of(products[r]), &weights_[r][place]);
  }

  // Takes one vector of a row's products, from key `first + t` on, to their scores.
  HWY_INLINE Floats finish_scores(int r, int64_t first, int64_t t, int64_t count) {
    const int64_t query = first_query_ + r, key = first + t;
    const auto& bias = block_.bias;
    const auto& mask = block_.mask;
    Floats score = load<float>(&weights_[r][t]);
    if (has_later_scaling(block_)) score = scale_and_cap(score, block_);
    auto seen = hn::AndNot(first_lanes(block_.begin + query - key),
                           first_lanes(std::min(count - t, block_.end + query - key)));
    if (mask.first != nullptr) {
      const auto masked =
          is_false(mask.key_stride != 0 ? load_up_to(kMaskBytes, mask.at(query, key), count - t)
                                        : hn::Set(kMaskBytes, *mask.at(query, 0)));
      score = hn::IfThenElse(masked, splat(block_.fill), score);
      if (block_.hides) seen = hn::AndNot(masked, seen);
    }
    if (bias.first != nullptr) {
      const Floats added =
          bias.key_stride != 0 ? load_up_to(kF32, bias.at(query, key), count - t) : splat(*bias.at(query, 0));
      score = hn::Add(score, added);
      if (block_.hides) seen = hn::AndNot(hn::Eq(added, splat(-kInfinity)), seen);
    }
    if constexpr (kCareful) {
      store(hn::IfThenElseZero(seen, splat(1)), &seen_[t]);
      // The sum alone records such a score, so that the output still shows what the values hold.
      const auto spoils = hn::AndNot(hn::Lt(score, splat(kInfinity)), seen);
      if (!hn::AllFalse(kF32, spoils)) sums_[r] = NAN;
      seen = hn::AndNot(spoils, seen);
    }
    return hn::IfThenElse(seen, score, splat(-kInfinity));
  }

  // Turns one row's products into weights.
  void weigh(int r, int64_t first, int64_t count) {
    float* weights = weights_[r].data();
    Floats maximum = splat(maxima_[r]);
    for (int64_t t = 0; t < count; t += kLanes) {
      const Floats score = finish_scores(r, first, t, count);
      store(score, weights + t);
      maximum = hn::Max(score, maximum);
    }
    maximum = hn::MaxOfLanes(kF32, maximum);
    Floats sum = splat(0);
    for (int64_t t = 0; t < count; t += kLanes) {
      const Floats weight = exp_of_negative(hn::Sub(load<float>(weights + t), maximum));
      store(weight, weights + t);
      sum = hn::Add(sum, weight);
    }
    decays_[r] = hn::GetLane(exp_of_negative(hn::Sub(splat(maxima_[r]), maximum)));
    maxima_[r] = hn::GetLane(maximum);
    sums_[r] = sums_[r] * decays_[r] + hn::ReduceSum(kF32, sum);
  }

  template <int kVectors>
  HWY_INLINE void mix(int64_t first, int64_t count, int64_t column, int64_t part) {
    Floats mixed[kRows][kVectors];
    NYBBLE_UNROLLED
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int r = i / kVectors, v = i % kVectors;
      mixed[r][v] = hn::Mul(load_up_to(kF32, output(r) + column + v * kLanes, part), splat(decays_[r]));
    }
    const int64_t stride = block_.v.stride;
    const float* values = block_.v.first + first * stride + column;
    const float* next_keys = block_.k.first + (first + kKeys) * block_.k.stride + column;
    for (int64_t t = 0; t < count; ++t, values += stride, next_keys += block_.k.stride) {
      if (kCareful && seen_[t] == 0) continue;
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v) {
        if (v * kLanes % 16 == 0) __builtin_prefetch(next_keys + v * kLanes, 0, 2);
        const Floats value = load_up_to(kF32, values + v * kLanes, part);
        NYBBLE_UNROLLED
        for (int r = 0; r < kRows; ++r) mixed[r][v] = hn::MulAdd(splat(weights_[r][t]), value, mixed[r][v]);
      }
    }
    NYBBLE_UNROLLED
    for (int i = 0; i < kRows * kVectors; ++i)
      store_up_to(mixed[i / kVectors][i % kVectors], output(i / kVectors) + column + i % kVectors * kLanes,
                  part);
  }

  static constexpr int kMixed = kHas32Registers || kRows < 3 ? 4 : 2;

  const AttentionBlock& block_;
  int64_t first_query_;
  float* queries_;  // Scaled.
  std::array<float, kRows> maxima_, sums_, decays_{};
  std::array<std::array<float, kKeys>, kRows> weights_;
  std::array<float, kCareful ? kKeys : 0> seen_;  // 1 or 0 for each key of the tile.
};

template <int kRows>
struct QueryTile {
  static void run(int64_t first_query, const AttentionBlock& block, void* scratch) {
    FewQueries<kRows>(first_query, block, scratch).attend();
  }
};

bool has_finite_outputs(const AttentionBlock& block, int64_t first_query, int64_t end) {
  auto finite = hn::Eq(splat(0), splat(0));
  for (int64_t query = first_query; query < end; ++query) {
    const float* output = block.output + query * block.output_stride;
    for_each_vector(block.width, [&](int64_t e, int64_t part) NYBBLE_LAMBDA {
      finite = hn::And(finite, hn::IsFinite(load_up_to(kF32, output + e, part)));
    });
  }
  return hn::AllTrue(kF32, finite);
}

bool may_need_care(const AttentionBlock& block) {
  return block.halves.kernels != nullptr || block.guarded || block.begin + block.queries > 1 ||
         block.end < block.keys ||
         (block.hides && (block.mask.first != nullptr || block.bias.first != nullptr));
}

void attend(const AttentionBlock& block, void* scratch) {
  // The product kernel cannot step through values that are broadcast along the keys.
  if (block.queries * 2 > kLanes && block.v.stride != 0 && block.totals == nullptr) {
    ManyQueries(block, scratch).run();
  } else {
    for_each_tile<QueryTile, 4>(block.queries, block, scratch);
  }
  if (!may_need_care(block) || has_finite_outputs(block, 0, block.queries)) return;
  for (int64_t query = 0; query < block.queries; ++query) {
    if (!has_finite_outputs(block, query, query + 1)) FewQueries<1, true>(query, block, scratch).attend();
  }
}

}  // namespace

constinit const AttentionKernels kAttention = {kQueries, scratch_bytes, attend};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
