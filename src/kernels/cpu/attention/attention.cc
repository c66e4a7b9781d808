// Softmax is taken a block of keys at a time, rescaling what came before whenever a maximum grows.
#include "kernels/cpu/elementwise/math.h"
#include "kernels/cpu/gemm/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

constexpr int64_t kQueries = kPanelVectors * kLanes;
constexpr int64_t kKeys = 96;
// Starting above minus infinity keeps blocks that are wholly masked from giving NaN.
constexpr float kFirstMaximum = std::numeric_limits<float>::lowest();

int64_t scratch_bytes(int64_t depth, int64_t width) {
  return (depth + width + 2 * kKeys) * kQueries * sizeof(float) + (kKeys + width) * sizeof(void*);
}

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
        mask_(scores_ + kKeys * stride_),
        key_rows_(reinterpret_cast<const std::byte**>(mask_ + kKeys * stride_)),
        value_columns_(key_rows_ + kKeys) {}

  void run() {
    std::fill(queries_, block_.queries == stride_ ? queries_ : outputs_, 0.0F);
    std::fill(outputs_, scores_, 0.0F);
    maxima_.fill(kFirstMaximum);
    kLayout.transpose(sizeof(float),
                      {block_.q.first, block_.q.stride, queries_, stride_, block_.queries, block_.depth});
    for (int64_t e = 0; e < block_.width; ++e)
      value_columns_[e] = reinterpret_cast<const std::byte*>(block_.v.first + e);
    const int64_t keys = std::min(block_.keys, block_.first_query_sees + block_.queries - 1);
    for (int64_t first = 0; first < keys; first += kKeys) {
      const int64_t count = std::min(kKeys, keys - first);
      score(first, count);
      for (int64_t lane = 0; lane < stride_; lane += kLanes) weigh(first, count, lane);
      mix(first, count);
    }
    for (int64_t lane = 0; lane < stride_; lane += kLanes)
      rescale(lane, block_.keys == 0 ? splat(0) : hn::Div(splat(1), load<float>(&sums_[lane])));
    kLayout.transpose(sizeof(float),
                      {outputs_, stride_, block_.output, block_.output_stride, block_.width, block_.queries});
  }

 private:
  bool mask_is_matrix() const { return block_.mask.first != nullptr && block_.mask.stride != 0; }

  PanelGemm product_of(const float* panel, float* sums) const {
    return {.segment_count = 1,
            .weights = reinterpret_cast<const std::byte*>(panel),
            .weight_step = stride_ * kLaneBytes,
            .vectors = vectors_,
            .sums = sums,
            .sums_stride = stride_};
  }

  void score(int64_t first, int64_t count) {
    for (int64_t t = 0; t < count; ++t)
      key_rows_[t] = reinterpret_cast<const std::byte*>(block_.k.first + (first + t) * block_.k.stride);
    const Segment all{0, block_.depth};
    PanelGemm product = product_of(queries_, scores_);
    product.rows = key_rows_;
    product.row_count = count;
    product.segments = &all;
    block_.depth > 0 ? kFloatGemm.multiply(product) : std::fill(scores_, mask_, 0.0F);
    if (!mask_is_matrix()) return;
    const bool varies = block_.mask_varies_by_key;
    if (block_.queries != stride_) std::fill_n(mask_, count * stride_, 0.0F);
    kLayout.transpose(sizeof(float), {block_.mask.first + (varies ? first : 0), block_.mask.stride, mask_,
                                      stride_, block_.queries, varies ? count : 1});
  }

  // Turns one vector of queries' scores into weights.
  void weigh(int64_t first, int64_t count, int64_t lane) {
    const int64_t stride = stride_;
    const int64_t mask_step = block_.mask_varies_by_key ? 1 : 0;
    const float* mask_row = block_.mask.first;
    const float* mask_matrix = mask_is_matrix() ? mask_ + lane : nullptr;
    const int64_t seen_by_all = block_.first_query_sees + lane - first;
    const Floats scale = splat(block_.scale);
    const Floats old_maximum = load<float>(&maxima_[lane]);
    float* scores = scores_ + lane;
    Floats maximum = old_maximum;
    for (int64_t t = 0; t < count; ++t) {
      const Floats mask = mask_matrix != nullptr ? load<float>(mask_matrix + t * mask_step * stride)
                          : mask_row != nullptr  ? splat(mask_row[(first + t) * mask_step])
                                                 : splat(0);
      Floats score = hn::MulAdd(load<float>(scores + t * stride), scale, mask);
      if (t >= seen_by_all)
        score =
            hn::IfThenElse(hn::FirstN(kF32, std::min(t - seen_by_all + 1, kLanes)), splat(-kInfinity), score);
      store(score, scores + t * stride);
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

  void mix(int64_t first, int64_t count) {
    const int64_t step = block_.v.stride * kLaneBytes;
    const Segment keys{first * step, count};
    PanelGemm product = product_of(scores_, outputs_);
    product.rows = value_columns_;
    product.row_count = block_.width;
    product.segments = &keys;
    product.row_step = step;
    product.start = outputs_;
    product.start_stride = stride_;
    kFloatGemm.multiply(product);
  }

  const AttentionBlock& block_;
  int64_t vectors_, stride_;
  float *queries_, *outputs_, *scores_, *mask_;  // Each row of these has a lane for each query.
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
template <int kRows>
class FewQueries {
 public:
  static void run(int64_t first_query, const AttentionBlock& block) {
    FewQueries(first_query, block).attend();
  }

 private:
  FewQueries(int64_t first_query, const AttentionBlock& block) : block_(block), first_query_(first_query) {
    maxima_.fill(kFirstMaximum);
  }

  void attend() {
    for (int r = 0; r < kRows; ++r) std::fill_n(output(r), block_.width, 0.0F);
    const int64_t keys = std::min(block_.keys, block_.first_query_sees + first_query_ + kRows - 1);
    for (int64_t first = 0; first < keys; first += kKeys) {
      const int64_t count = std::min(kKeys, keys - first);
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
      for_each_vector(block_.keys == 0 ? 0 : block_.width, [&](int64_t e, int64_t part) NYBBLE_LAMBDA {
        store_up_to(hn::Div(load_up_to(kF32, output(r) + e, part), splat(sums_[r])), output(r) + e, part);
      });
    }
  }

  float* output(int r) const { return block_.output + (first_query_ + r) * block_.output_stride; }

  // One vector of keys, in which those past `last` repeat it.
  void score(int64_t first, int64_t last, int64_t place) {
    const float* q = block_.q.first + first_query_ * block_.q.stride;
    const int64_t q_stride = block_.q.stride;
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

  // Turns one row's scores into weights.
  void weigh(int r, int64_t first, int64_t count) {
    const int64_t query = first_query_ + r;
    const int64_t seen = std::min(count, block_.first_query_sees + query - first);
    const float* mask =
        block_.mask.first == nullptr ? nullptr : block_.mask.first + query * block_.mask.stride;
    float* weights = weights_[r].data();
    Floats maximum = splat(maxima_[r]);
    for (int64_t t = 0; t < count; t += kLanes) {
      const Floats added = mask == nullptr             ? splat(0)
                           : block_.mask_varies_by_key ? load_up_to(kF32, mask + first + t, count - t)
                                                       : splat(*mask);
      const Floats score =
          hn::IfThenElse(hn::FirstN(kF32, std::clamp<int64_t>(seen - t, 0, kLanes)),
                         hn::MulAdd(load<float>(weights + t), splat(block_.scale), added), splat(-kInfinity));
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
  std::array<float, kRows> maxima_, sums_{}, decays_{};
  std::array<std::array<float, kKeys>, kRows> weights_;
};

void attend(const AttentionBlock& block, void* scratch) {
  // The product kernel cannot step through values that are broadcast along the keys.
  if (block.queries * 2 > kLanes && block.v.stride != 0 && block.totals == nullptr)
    return ManyQueries(block, scratch).run();
  for_each_tile<FewQueries, 4>(block.queries, block);
}

}  // namespace

constinit const AttentionKernels kAttention = {kQueries, scratch_bytes, attend};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
